"""`max_cost`. Before a request leaves, the most that it can cost is held back; so every reply needs a limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from genprm.backends.base import Request
from genprm.backends.bill import Bill, Tokens
from genprm.config.settings import Engine
from genprm.errors import Stopped

ROOM = 16_384  # tokens for a reply with no max_tokens. It doubles when a reply needs more


class Cap:
    def __init__(self, engine: Engine, bill: Bill) -> None:
        self._engine, self._bill = engine, bill
        self.spent_before = 0.0  # by an earlier stage, which may have been a command of its own
        self._queue = asyncio.Lock()

    @asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[tuple[Request, Tokens]]:
        """Yields the request as it is to be sent, and the most tokens that it can be billed for."""
        bill, extra = self._bill, self._engine.extra_body
        stated = extra.get("max_completion_tokens") or extra.get("max_tokens") or request.max_tokens
        if bill.ledger is None:
            yield request, (request.most_tokens, stated or max(ROOM, bill.longest_reply))
            return
        async with self._queue:
            while not (limit := self._hold(request.most_tokens, stated)):
                await asyncio.sleep(0.01)
        tokens = request.most_tokens, limit
        try:
            yield replace(request, allowance=None if stated or not self._engine.price_output else limit), tokens
        finally:
            bill.ledger.hold(-bill.price(*tokens), -1)

    def _hold(self, prompt: int, stated: int | None) -> int | None:
        """The reply's limit, once its cost is held. None while requests in flight may yet leave enough."""
        bill, ledger, cap = self._bill, self._bill.ledger, self._engine.max_cost
        assert ledger and cap
        # Some providers let thinking pass the limit, so no reply is taken to be shorter than the longest so far.
        least = max(stated or 1, bill.longest_reply)
        limit = least if stated else max(ROOM, 2 * bill.longest_reply)
        with ledger.alone():
            spent = max(ledger.spent(), self.spent_before + (bill.usage.cost or 0.0))
            left = cap - spent - ledger.held() + 1e-12  # sums of floats
            if bill.price(prompt, limit) > left:
                if ledger.is_awaited():
                    return None
                if bill.price(prompt, least) > left:
                    raise self._reached(cap, spent)
                limit = int((left - bill.price(prompt, 0)) / bill.price(0, 1))
            ledger.hold(bill.price(prompt, limit), 1)
        return limit

    def _reached(self, cap: float, spent: float) -> Stopped:
        doubt = self._bill.usage.unconfirmed_cost
        part = f", of which ${doubt:.4f} may have been billed for requests that got no reply" if doubt else ""
        return Stopped(
            f"Stopped at ${spent:.4f}{part}: the next request could pass max_cost (${cap:g}). Every reply is stored. "
            "Raise max_cost and run the same command to go on."
        )
