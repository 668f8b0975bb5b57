"""OpenAI's Batch API: half the price, and answers within a day. A restart picks its batches up again."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import openai

from genprm.backends.base import Completion, Request, Spec, Transient
from genprm.backends.chat_reply import read_reply
from genprm.backends.faults import Rejected
from genprm.backends.keys import is_openais
from genprm.backends.openai_chat import OpenAIBackend
from genprm.backends.retries import Retries
from genprm.config.settings import Engine
from genprm.errors import Stopped
from genprm.records import Json
from genprm.runtime import progress
from genprm.store.cache import Cache

_MAX_BYTES = 190_000_000  # a file may hold 200 MB and 50,000 requests
_QUIET = 1.0  # seconds with no new request, after which a batch is sent
_ENDED = ("completed", "failed", "expired", "cancelled")


class BatchBackend(OpenAIBackend):
    price_factor = 0.5
    claims = False  # the cache notes the batch that each request is in
    waits_on_close = False  # the provider keeps the replies

    def __init__(self, model: str, url: str, engine: Engine) -> None:
        super().__init__(model, url, engine)
        self.concurrency = min(engine.concurrency or 50_000, 50_000)
        self._prefix, self._cache = self.cache_prefix(engine.template_args), Cache()
        self.sdk: Any = None
        self._queue: dict[str, str] = {}  # key to line
        self._sender: asyncio.Task[None] | None = None
        self._batches: dict[str, asyncio.Task[dict[str, Json]]] = {}

    async def start(self) -> None:
        await super().start()
        self.sdk = openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=self.engine.timeout,
            http_client=openai.DefaultAioHttpClient(),
        )
        if not is_openais(self.url):  # the SDK takes these from the environment, for any host
            self.sdk.organization = self.sdk.project = None

    async def close(self) -> None:
        for task in filter(None, [self._sender, *self._batches.values()]):
            task.cancel()
        if self.sdk:
            await self.sdk.close()
        await super().close()
        self._cache.close()

    async def complete(self, request: Request) -> Completion:
        key, body = self._prefix + request.key, self.body(request)
        if self._cache.batch_of(key) is None:
            line = {"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": body}
            self._queue[key] = json.dumps(line) + "\n"
            while key in self._queue:
                if self._sender is None or self._sender.done():
                    self._sender = asyncio.create_task(self._send())
                await asyncio.shield(self._sender)
        name = self._cache.batch_of(key) or ""
        if name not in self._batches:
            self._batches[name] = asyncio.create_task(self._results(name))
        response = (await asyncio.shield(self._batches[name])).get(key) or {}
        try:
            completion = self._read(response, request, body)
            if completion.storable and not request.lacked_room_for(completion):
                self._cache.put(key, completion.to_dict())  # before its batch is forgotten
            return completion
        finally:
            self._cache.set_batch([key], None)

    def _read(self, response: Json, request: Request, body: Json) -> Completion:
        if not response:
            raise Transient("the batch ended without this request")
        if response.get("status_code") == 200:
            self.answered = True
            return read_reply(response.get("body"), request)
        fault = self.faults.of(response.get("status_code") or 500, json.dumps(response.get("body")), {})
        if not isinstance(fault, Rejected):
            raise fault
        if outcome := self.after_rejection(str(fault), request, body):
            return outcome
        raise Transient(str(fault))

    async def _patiently(self, call: Callable[[], Awaitable[Any]], file: str = "") -> Any:
        """`file` is the input file whose batch the call is about; it is forgotten if the provider no longer has it."""

        async def attempt() -> Any:
            try:
                return await call()
            except openai.NotFoundError:
                raise Rejected("HTTP 404: the batch or its file is gone, or there is no Batch API") from None
            except openai.APIStatusError as error:
                raise self.faults.of(error.status_code, error.response.text, error.response.headers) from None
            except (openai.APIError, aiohttp.ClientError, TimeoutError, ValueError) as error:
                raise Transient(f"no whole reply came ({type(error).__name__})") from None

        try:
            return await Retries(self.engine.retries)(attempt)
        except Rejected as error:
            self._cache.forget_batch(file)
            raise Stopped(f"The Batch API at {self.url} says: {error}. The same command sends it anew.") from None
        except Transient as fault:
            raise Stopped(f"The Batch API does not answer ({fault}). The same command picks it up again.") from None

    async def _send(self) -> None:
        waiting = -1
        while waiting != len(self._queue):
            waiting = len(self._queue)
            await asyncio.sleep(_QUIET)
        lines: dict[str, str] = {}
        size = 0
        for key, line in self._queue.items():
            if lines and (size := size + len(line)) > _MAX_BYTES:
                break
            lines[key] = line
        data = "".join(lines.values()).encode()
        file = await self._patiently(lambda: self.sdk.files.create(file=("genprm.jsonl", data), purpose="batch"))
        # The file is noted before its batch is made. Whenever we are killed, the batch can be found by it.
        self._cache.set_batch(list(lines), file.id)
        for key in lines:
            del self._queue[key]

    async def _batch_for(self, file: str) -> Any:
        async for batch in self.sdk.batches.list(limit=100):
            if batch.input_file_id == file:
                return batch
        return await self.sdk.batches.create(
            input_file_id=file, endpoint="/v1/chat/completions", completion_window="24h"
        )

    async def _results(self, file: str) -> dict[str, Json]:
        batch, pause = await self._patiently(lambda: self._batch_for(file), file), 0.5
        name = batch.id
        progress.note(f"Waiting for batch {name}. It is safe to stop: the same command picks it up again.")
        while batch.status not in _ENDED:
            await asyncio.sleep(pause := min(60, 1.5 * pause))
            batch = await self._patiently(lambda: self.sdk.batches.retrieve(name), file)
        if batch.status == "failed":
            self._cache.forget_batch(file)
            raise Stopped(
                f"Batch {name} failed: {self.faults.redact(str(batch.errors))}. For a full queue, lower concurrency."
            )
        responses = {}
        for part in filter(None, [batch.error_file_id, batch.output_file_id]):
            content = await self._patiently(partial(self.sdk.files.content, part), file)
            for line in filter(str.strip, content.text.split("\n")):
                row = json.loads(line)
                responses[row["custom_id"]] = row.get("response") or {}
        return responses


def endpoint_backend(spec: Spec, adapter: Path | None, engine: Engine) -> OpenAIBackend:
    kind = BatchBackend if engine.batch_api else OpenAIBackend
    return kind(spec.name, spec.url, engine)
