"""The one wrapper around every backend. A request is answered from the cache, or else bought once and stored."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import Self, TypeVar

from genprm.backends.base import Backend, Completion, Request, Transient, Unanswered
from genprm.backends.bill import Bill, Tokens, Usage
from genprm.backends.cap import Cap
from genprm.backends.prefill import continues_replies
from genprm.backends.replies import read_replies
from genprm.backends.retries import Retries
from genprm.backends.transcript import Call, record
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Stopped
from genprm.runtime import loop, progress
from genprm.store.cache import Cache
from genprm.store.claims import claiming

T = TypeVar("T")
_only_stored = ContextVar("only_stored", default=False)


class Client:
    def __init__(self, backend: Backend, engine: Engine) -> None:
        self.backend, self.engine = backend, engine
        self.generated = 0  # tokens that were not in the cache
        self.patience = math.inf  # seconds that closing waits for replies in flight
        self._identity = backend.cache_prefix(engine.template_args)
        self._cache = Cache()
        for name in engine.replies:
            for row in read_replies(name):
                self._cache.put(row.key, row.reply.to_dict())
        self.costs = Bill(backend, engine, self._cache)
        self.usage: Usage = self.costs.usage
        self.cap = Cap(engine, self.costs)
        self._retries = Retries(engine.retries, engine.requests_per_minute)
        self._started: asyncio.Task[None] | None = None
        self._closed: asyncio.Task[None] | None = None
        self._flying: dict[str, asyncio.Task[Completion]] = {}
        self._waiters: Counter[str] = Counter()
        self._sent = 0
        self._halt: GenprmError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        loop.wait(self.close())

    async def start(self) -> None:
        self._started = self._started or asyncio.create_task(self._start())
        await asyncio.shield(self._started)

    async def _start(self) -> None:
        await self.backend.start()
        self._gate = asyncio.Semaphore(self.backend.concurrency)  # which may depend on what has answered

    def stored(self, request: Request) -> Completion | None:
        row = self._cache.get(self._identity + request.key)
        return Completion.from_dict(row) if row else None

    def count_stored(self, work: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
        """Stored replies count toward `max_cost`, wherever their rows stand. Call this before any reply is bought.

        It does the work once for nothing: every request that is not stored fails.
        """

        async def rehearse(item: T) -> None:
            _only_stored.set(True)  # for this task, and those that it starts
            with suppress(GenprmError):  # the real work will tell of it
                await work(item)

        if self.engine.max_cost:
            for _ in loop.in_order(rehearse, items, self.backend.concurrency):
                pass

    def refuse(self, error: GenprmError) -> None:
        """From now on, a request that is not stored raises this."""
        self._halt = error

    def go_on(self) -> None:
        """For a server, which must outlive a fault that would end a run."""
        if not self._closed:
            self._halt, self._retries.failures_in_a_row = None, 0

    def bill(self, share_done: float) -> str:
        return self.usage.cost_so_far(share_done)

    async def can_prefill(self) -> bool:
        return not self.backend.remote or await continues_replies(self.complete)

    async def complete(self, request: Request) -> Completion:
        if self._closed:
            raise GenprmError("This judge is closed.")
        key = self._identity + request.key
        stored = None if key in self._flying else self._recall(key)
        if not stored and _only_stored.get():
            return Completion("", "error", detail="its reply is not stored")
        reply = stored or await self._join(key, request)
        record(Call(key, request, reply))
        return reply

    def _recall(self, key: str) -> Completion | None:
        if self.backend.remote:
            self.costs.count_losses(key)
        row = self._cache.get(key)
        if not row:
            return None
        self.backend.answered = True
        reply = Completion.from_dict(row)
        self.usage.stored += self.costs.count(key, reply)
        return reply

    async def _join(self, key: str, request: Request) -> Completion:
        """All who want one reply wait for one purchase."""
        if key not in self._flying:
            task = self._flying[key] = asyncio.create_task(self._fetch(key, request))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._waiters[key] += 1
        try:
            return await asyncio.shield(self._flying[key])  # a reply that is paid for is stored even if nobody waits
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]

    async def _fetch(self, key: str, request: Request) -> Completion:
        try:
            if self._halt:
                raise self._halt
            await self.start()
            async with self._gate:
                if not self.backend.claims:
                    return await self._buy(key, request)
                async with claiming(self._cache.path.parent, key):
                    return self._recall(key) or await self._buy(key, request)  # another command may have paid
        finally:
            del self._flying[key]

    async def _buy(self, key: str, request: Request) -> Completion:
        try:
            while True:
                if reply := await self._retries(self._try, key, request):
                    return reply
        except Transient as fault:
            failure = Completion("", "error", detail=str(fault))
            self.costs.count(key, failure)
            return failure
        except GenprmError as error:
            self._halt = self._halt or error
            raise

    async def _try(self, key: str, request: Request) -> Completion | None:
        """Each try may be billed, so each is held to the cap. None means that it left the reply too little room."""
        async with self.cap.holding(request) as (limited, most):
            while not self._halt and (pause := self._retries.pause_before_sending()):
                await asyncio.sleep(pause)
            if self._halt:
                raise self._halt
            if key not in self._waiters:  # its callers have hung up
                raise asyncio.CancelledError
            try:
                reply = await self._send(key, limited, most)
            except Transient as fault:
                if fault.billed:
                    self.costs.note_waste(key, fault.billed)
                self.costs.count_losses(key)
                raise
            self.generated += reply.completion_tokens
            if limited.lacked_room_for(reply):
                self.costs.note_waste(key, reply)
                self.costs.longest_reply = max(self.costs.longest_reply, most[1] + 1)
                return None
            if reply.storable:
                self._cache.put(key, reply.to_dict())
            self.costs.count(key, reply)
            return reply

    async def _send(self, key: str, request: Request, most: Tokens) -> Completion:
        answered = True
        self.costs.note_unanswered(key, most)
        self._sent += 1
        try:
            return await self.backend.complete(request)
        except (Unanswered, asyncio.CancelledError):
            answered = False
            raise
        finally:
            self._sent -= 1
            if answered:
                self.costs.note_unanswered(key, (-most[0], -most[1]))

    async def close(self) -> None:
        self._closed = self._closed or asyncio.create_task(self._close())
        await self._closed

    async def _close(self) -> None:
        self._halt = self._halt or Stopped("This judge is closed.")
        tasks = list(self._flying.values())
        if self.backend.waits_on_close and self._sent:
            progress.note(f"Waiting for {self._sent} replies that are paid for. Ctrl-C abandons them.")
            deadline = time.monotonic() + self.patience
            while self._sent and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *filter(None, [self._started]), return_exceptions=True)
        try:
            await self.backend.close()
        finally:
            self._cache.close()
