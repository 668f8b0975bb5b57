"""One background event loop for all engines, so that the same calls work in scripts, notebooks and servers."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_models = ThreadPoolExecutor(1)


def _forget() -> None:
    """A forked child has the loop, but not the thread that runs it."""
    global _lock, _loop, _models
    _lock, _loop, _models = threading.Lock(), None, ThreadPoolExecutor(1)


os.register_at_fork(after_in_child=_forget)


def submit(work: Coroutine[Any, Any, R]) -> Future[R]:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="genprm", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, _loop)


def wait(work: Coroutine[Any, Any, R]) -> R:
    future = submit(work)
    try:
        return future.result()
    finally:
        future.cancel()


async def run_model(device: str, work: Callable[..., R], *arguments: Any) -> R:
    """One thread runs every model that is on the CPU.

    Each thread that calls torch keeps helpers until it ends. Once those outnumber the cores, OpenMP puts them to sleep
    after every operation, and waking them slows every pass.
    """
    return await asyncio.get_running_loop().run_in_executor(_models if device == "cpu" else None, work, *arguments)


async def load_model(work: Callable[..., R], *arguments: Any) -> R:
    """In a thread that then ends, so that it leaves no helpers, and a download holds up no other model."""
    thread = ThreadPoolExecutor(1)
    future = thread.submit(work, *arguments)
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(future)


def in_order(
    work: Callable[[T], Coroutine[Any, Any, R]],
    items: Iterable[T],
    concurrency: int,
    on_done: Callable[[], None] = lambda: None,
) -> Iterator[tuple[T, R]]:
    """Yield results in input order. A slow item holds back no work until thousands have finished behind it."""
    gate = asyncio.Semaphore(concurrency)

    async def gated(item: T) -> R:
        async with gate:
            result = await work(item)
        on_done()
        return result

    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in items:
            pending.append((item, submit(gated(item))))
            while pending and (pending[0][1].done() or len(pending) > concurrency + 4096):
                yield pending[0][0], pending[0][1].result()
                pending.popleft()
        while pending:
            yield pending[0][0], pending[0][1].result()
            pending.popleft()
    finally:
        for _, future in reversed(pending):
            future.cancel()
