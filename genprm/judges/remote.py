"""A judge that `genprm serve` runs elsewhere."""

import asyncio
import os
import random
import time
from dataclasses import fields, replace
from functools import cached_property

import aiohttp

from genprm.backends.base import Transient
from genprm.backends.bill import Usage
from genprm.backends.retries import Retries
from genprm.config.settings import Engine, Reading
from genprm.errors import GenprmError, Stopped
from genprm.judges.base import Judge, Resource
from genprm.records import Critique, Json, Solution, conclude
from genprm.runtime import loop

KEY_VARIABLE = "GENPRM_API_KEY"


class _Connection:
    def __init__(self, url: str, settings: Engine) -> None:
        self.url, self._timeout = url, settings.timeout
        self.variable = settings.api_key_env or KEY_VARIABLE
        self._session: aiohttp.ClientSession | None = None
        self._closed = False
        self.reading: Json | None = None  # the server's, once it has been reached

    @property
    def session(self) -> aiohttp.ClientSession:
        if self._closed:
            raise GenprmError("This judge is closed.")
        if self._session is None:
            key = os.environ.get(self.variable, "").strip()
            self._session = aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=aiohttp.ClientTimeout(self._timeout),
                connector=aiohttp.TCPConnector(limit=0),
            )
        return self._session

    async def start(self) -> None:
        try:
            async with self.session.get(f"{self.url}/health", timeout=aiohttp.ClientTimeout(10)) as reply:
                health = await reply.json() if reply.ok and reply.content_type == "application/json" else None
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise Stopped(f"Nothing answers at {self.url}. Start `genprm serve`, or correct the address.") from None
        if not isinstance(health, dict) or "genprm" not in health:
            raise GenprmError(f"{self.url} is no genprm server. A chat endpoint is named openai:MODEL@URL.")
        self.reading = health.get("reading", {})

    async def close(self) -> None:
        self._closed = True
        if self._session:
            await self._session.close()


class RemoteJudge(Judge):
    """Its replies are not stored here: the server keeps a cache, and may be restarted with another judge."""

    def __init__(self, url: str, settings: Engine) -> None:
        self._connection, self._settings = _Connection(url, settings), settings
        self._gate = asyncio.Semaphore(self._concurrency)
        self._started: asyncio.Task[None] | None = None
        self._retries, self._counts = Retries(settings.retries), Usage()

    @cached_property
    def reading(self) -> Reading:
        if self._connection.reading is None:
            loop.wait(self._connection.start())
        return Reading.model_validate(self._connection.reading)

    @property
    def usage(self) -> Usage:
        return self._counts

    @property
    def engines(self) -> list[Resource]:
        return [self._connection]

    @property
    def _concurrency(self) -> int:
        return self._settings.concurrency or 64

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if sample:
            raise GenprmError("A genprm server gives one critique of a solution. Set teacher.samples=1.")
        if self._started is None or (self._started.done() and self._started.exception()):
            self._started = asyncio.create_task(self._connection.start())
        await asyncio.shield(self._started)
        self._counts.requests += 1
        body: Json = {"problem": solution.problem, "steps": solution.steps, "context": solution.context}
        body["all_steps"] = all_steps
        try:
            async with self._gate:
                status, row = await self._retries(self._ask, body)
        except Transient as fault:
            self._counts.failed += 1
            return conclude(solution, [], failure=("error", str(fault)))
        if status == 401:
            raise Stopped(f"{self._connection.url} wants its key. Set {self._connection.variable}.")
        if status != 200:
            return conclude(solution, [], failure=("too_long" if status == 413 else "error", str(row.get("detail"))))
        known = {field.name: row[field.name] for field in fields(Critique) if field.name in row}
        return replace(Critique.from_dict(known), id=solution.id)

    async def _ask(self, body: Json) -> tuple[int, Json]:
        deadline = time.monotonic() + self._settings.timeout
        status, row = await self._post(body)
        while status == 429 and time.monotonic() < deadline:  # a full queue is no fault, and costs no try
            await asyncio.sleep(random.uniform(0.5, 1.5))
            status, row = await self._post(body)
        if status == 429 or status >= 500:
            raise Transient(f"HTTP {status}")
        return status, row

    async def _post(self, body: Json) -> tuple[int, Json]:
        try:
            async with self._connection.session.post(f"{self._connection.url}/v1/judge", json=body) as reply:
                return reply.status, await reply.json() if reply.content_type == "application/json" or reply.ok else {}
        except (aiohttp.ClientError, TimeoutError, ValueError):
            raise Transient("no reply came") from None
