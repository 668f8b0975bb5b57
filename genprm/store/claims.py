"""Who is buying which reply, so that two commands with one cache never both pay for it.

A claim is a lock on one byte of an empty file. The system frees it when its process ends, however that happens.
"""

import asyncio
import errno
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from genprm.records import digest


@cache
def _descriptor(path: Path) -> int:
    """Never closed: closing any descriptor of a file frees all of the process's locks on it."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


@asynccontextmanager
async def claiming(folder: Path, key: str) -> AsyncIterator[None]:
    """Waits while another process holds the key."""
    file, place = _descriptor(folder.resolve() / "requests.claims"), int(digest(key)[:15], 16)
    while True:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            break
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
        await asyncio.sleep(0.05)
    try:
        yield
    finally:
        fcntl.lockf(file, fcntl.LOCK_UN, 1, place)
