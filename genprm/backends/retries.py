"""The one policy for faults that another try may not meet."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, stop_after_attempt

from genprm.backends.base import Transient
from genprm.errors import Stopped

T = TypeVar("T")
_GIVE_UP_AFTER = 20  # requests in a row that used up their retries: the other side is down
_LONGEST_PAUSE = 600  # seconds of Retry-After that we wait out


class Retries:
    """One for all the requests to a model or a server, since what happens to one bears on the others."""

    def __init__(self, count: int, per_minute: float | None = None) -> None:
        self._count, self._gap = count, 60 / per_minute if per_minute else 0.0
        self.failures_in_a_row = 0
        self._paused_until = 0.0  # by the rate, or by a Retry-After, which new requests should honour too

    def pause_before_sending(self) -> float:
        """Seconds to wait before asking again. With 0 the request must go now."""
        now = time.monotonic()
        if now < self._paused_until:
            return self._paused_until - now
        self._paused_until = now + self._gap
        return 0.0

    async def __call__(self, attempt: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Raises the last `Transient` when the tries are used up."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Transient),
            stop=stop_after_attempt(self._count + 1),
            wait=self._pause,
            reraise=True,
        )
        try:
            result: T = await retrying(attempt, *arguments)
        except Transient as fault:
            self.failures_in_a_row += 1
            if self.failures_in_a_row >= _GIVE_UP_AFTER:
                reason = f"{_GIVE_UP_AFTER} requests in a row failed ({fault})"
                raise Stopped(f"{reason}. Run again when the endpoint is back.") from None
            raise
        self.failures_in_a_row = 0
        return result

    def _pause(self, state: RetryCallState) -> float:
        fault = state.outcome and state.outcome.exception()
        assert isinstance(fault, Transient)
        if fault.retry_after is None:
            # Doubling from half a second. The random share keeps requests that failed together from returning together.
            return min(30.0, 0.25 * 2.0**state.attempt_number) * random.uniform(0.5, 1)
        if fault.retry_after > _LONGEST_PAUSE:
            raise Stopped(f"The endpoint asks us to wait {fault.retry_after:.0f} s. Run again then. ({fault})")
        self._paused_until = max(self._paused_until, time.monotonic() + fault.retry_after)
        return fault.retry_after
