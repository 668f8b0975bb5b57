"""The one wrapper around every backend: the cache, retries, limits and the bill."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Self

from genprm.backends.base import Backend, Completion, Request, Transient
from genprm.backends.replies import read_replies
from genprm.backends.retries import Retries
from genprm.backends.transcript import Call, record
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Stopped
from genprm.records import digest, say
from genprm.runtime import loop, progress
from genprm.store.cache import Cache
from genprm.store.claims import claiming
from genprm.store.ledger import shared_ledger
from genprm.store.scratch import Tally


@dataclass
class Usage:
    """Tokens and cost cover stored replies too, so they are the same after a resumed run as after a clean one."""

    requests: int = 0
    stored: int = 0
    failed: int = 0
    cut_off: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    hidden_tokens: int = 0
    cost: float | None = None


def price_of(engine: Engine, prompt_tokens: float, completion_tokens: float) -> float:
    return (prompt_tokens * (engine.price_input or 0) + completion_tokens * (engine.price_output or 0)) / 1e6


class Client:
    def __init__(self, backend: Backend, engine: Engine) -> None:
        self.backend, self.engine = backend, engine
        self.usage = Usage(cost=None if engine.price_input is None else 0.0)
        self.generated = 0  # tokens that were not in the cache
        self.spent_before = 0.0  # by earlier stages, toward the same cap
        self.partner: Client | None = None  # works at the same time, under the same cap
        template = {"template_args": engine.template_args} if engine.template_args else {}
        self._identity = digest(backend.identity() | template)
        self._cache = Cache()
        for name in engine.replies:
            for row in read_replies(name):
                self._cache.put(row.key, row.reply.to_dict())
        self._gate = asyncio.Semaphore(backend.concurrency)
        self._started: asyncio.Task[None] | None = None
        self._closed: asyncio.Task[None] | None = None
        self._flying: dict[str, asyncio.Task[Completion]] = {}
        self._waiters: Counter[str] = Counter()
        self._counted = Tally()
        self._ledger = shared_ledger(type(engine).__name__) if engine.max_cost else None
        self.patience = math.inf  # seconds that closing waits for replies in flight
        self._sent = self._reservations = 0
        self._halt: GenprmError | None = None
        self._next_send = self.reserved = 0.0
        self._longest_reply = 0
        self._retries = Retries(engine.retries)
        self._settled = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        loop.wait(self.close())

    async def start(self) -> None:
        self._started = self._started or asyncio.create_task(self.backend.start())
        await asyncio.shield(self._started)

    def stored(self, request: Request) -> Completion | None:
        row = self._cache.get(self._identity + request.key)
        return Completion.from_dict(row) if row else None

    def refuse(self, error: GenprmError) -> None:
        """From now on, a request that is not stored raises this."""
        self._halt = error

    async def complete(self, request: Request) -> Completion:
        if self._closed:
            raise GenprmError("This judge is closed.")
        key = self._identity + request.key
        if self.backend.remote:
            self._recall_waste(key)
        reply = await self._reply(key, request)
        record(Call(key, request, reply))
        return reply

    async def _reply(self, key: str, request: Request) -> Completion:
        if key not in self._flying:
            if stored := self._recall(key):
                return stored
            task = self._flying[key] = asyncio.create_task(self._fetch(key, request))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._waiters[key] += 1
        try:
            return await asyncio.shield(self._flying[key])  # a reply that is paid for is stored even if nobody waits
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]

    def _recall_waste(self, key: str) -> None:
        """What an earlier command paid for broken replies to this request belongs on the bill too."""
        wasted = self._cache.wasted(key)
        if wasted and self._counted.add(f"wasted {key}") == 1:
            self._charge(f"wasted {key}", Completion("", prompt_tokens=wasted[0], completion_tokens=wasted[1]))

    def _recall(self, key: str) -> Completion | None:
        row = self._cache.get(key)
        if not row:
            return None
        self.backend.answered = True
        reply = Completion.from_dict(row)
        self.usage.stored += self._count(key, reply)
        return reply

    async def can_prefill(self) -> bool:
        """An endpoint that continues a turn counts one more token for it; one that starts a new turn, several."""
        if not self.backend.remote:
            return True
        question = say("user", "Count to ten.")
        plain = await self.complete(Request((question,), max_tokens=2))
        begun = await self.complete(Request((question, say("assistant", "One")), max_tokens=2))
        for probe in (plain, begun):
            if probe.finish == "error" and not probe.detail.startswith("HTTP 4"):  # a 4xx is an answer: it cannot
                raise Stopped(f"The endpoint did not say whether it continues a reply ({probe.detail}). Try again.")
        return begun.finish in ("stop", "length") and 0 < begun.prompt_tokens - plain.prompt_tokens <= 2

    def go_on(self) -> None:
        """For a server, which must outlive a fault that would end a run."""
        if not self._closed:
            self._halt, self._retries.failures_in_a_row = None, 0

    async def close(self) -> None:
        self._closed = self._closed or asyncio.create_task(self._close())
        await self._closed

    async def _close(self) -> None:
        self._halt = self._halt or Stopped("This judge is closed.")
        self._settled.set()
        tasks = list(self._flying.values())
        if self.backend.waits_on_close and self._sent:
            progress.note(f"Waiting for {self._sent} replies that are paid for. Ctrl-C abandons them.")
            deadline = time.monotonic() + self.patience
            while self._sent and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *filter(None, [self._started]), return_exceptions=True)
        await self.backend.close()
        self._cache.close()
        if self._ledger:
            self._ledger.close()

    def price(self, prompt_tokens: float, completion_tokens: float) -> float:
        return price_of(self.engine, prompt_tokens, completion_tokens) * self.backend.price_factor

    def bill(self, share_done: float) -> str:
        """For the progress line."""
        if (cost := self.usage.cost) is None:
            return ""
        return f", ${cost:.4f}" + (f" of about ${cost / share_done:.2f}" if share_done < 1 else "")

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
            return await self._retries(self._send, key, request)
        except Transient as fault:
            failure = Completion("", "error", detail=str(fault))
            self._count(key, failure)
            return failure
        except GenprmError as error:
            self._halt = self._halt or error
            raise

    async def _send(self, key: str, request: Request) -> Completion:
        """One try. Each may be billed, so each is held to the cap."""
        reserve = await self._reserve(request)
        self._reservations += 1
        try:
            await self._wait_turn()
            if self._halt:
                raise self._halt
            if key not in self._waiters:  # its callers have hung up
                raise asyncio.CancelledError
            self._sent += 1
            try:
                completion = await self.backend.complete(request)
            finally:
                self._sent -= 1
            self.generated += completion.completion_tokens
            if completion.finish not in ("error", "too_long"):
                self._cache.put(key, completion.to_dict())
            self._count(key, completion)
            return completion
        except Transient as fault:
            if fault.billed:
                self._cache.add_wasted(key, fault.billed.prompt_tokens, fault.billed.completion_tokens)
                self._counted.add(f"wasted {key}")
                self._charge(None, fault.billed)
            raise
        finally:
            self.reserved -= reserve
            self._reservations -= 1
            self._settled.set()

    async def _reserve(self, request: Request) -> float:
        """Hold back the most that a request should cost, so that requests in flight cannot carry us past the cap."""
        while (cap := self.engine.max_cost) and not self._halt:
            known = request.max_tokens or self._longest_reply
            reserve = self.price(request.estimated_tokens, known)
            spent = self._ledger.total if self._ledger else self.spent_before + (self.usage.cost or 0.0)
            held = self.reserved
            if self.partner:
                spent += 0.0 if self._ledger else self.partner.usage.cost or 0.0
                held += self.partner.reserved
            alone = not self._reservations
            if spent < cap and spent + held + reserve <= cap and (known or alone):
                self.reserved += reserve
                return reserve
            if alone:
                self._halt = Stopped(
                    f"Stopped at ${spent:.4f}: the next request could pass max_cost (${cap:g}). Every reply is stored. "
                    "Raise max_cost and run the same command to go on."
                )
            else:
                self._settled.clear()
                await self._settled.wait()
        return 0.0

    async def _wait_turn(self) -> None:
        while not self._halt and (pause := max(self._retries.paused_until, self._next_send) - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self.engine.requests_per_minute:
            self._next_send = time.monotonic() + 60 / self.engine.requests_per_minute

    def _count(self, key: str, reply: Completion) -> bool:
        """A reply that several rows share is paid for once, so it counts once. Says whether it is new."""
        if reply.finish not in ("error", "too_long") and self._counted.add(key) > 1:
            return False
        self.usage.requests += 1
        # An endpoint's limit on length can be raised under the same name, so such a row is worth sending again.
        self.usage.failed += reply.finish == "error" or (reply.finish == "too_long" and self.backend.remote)
        self.usage.cut_off += reply.finish == "length" and reply.completion_tokens != 1  # a verdict needs one token
        self._charge(key, reply)
        return True

    def _charge(self, key: str | None, reply: Completion) -> None:
        usage = self.usage
        usage.prompt_tokens += reply.prompt_tokens
        usage.completion_tokens += reply.completion_tokens
        usage.hidden_tokens += reply.hidden_tokens
        if usage.cost is not None:
            usage.cost = self.price(usage.prompt_tokens, usage.completion_tokens)
        dollars = self.price(reply.prompt_tokens, reply.completion_tokens)
        if self._ledger and dollars:
            self._ledger.add(key, dollars)
        self._longest_reply = max(self._longest_reply, reply.completion_tokens)
