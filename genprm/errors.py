"""Errors that are shown to the user as one message, with no traceback."""

import difflib
import errno
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn


class GenprmError(Exception):
    """Bad input or settings. The message names the cause and the remedy."""


class Stopped(GenprmError):
    """The run cannot go on now (a bad key, a spent quota, a cap); the same command resumes it."""


class Waiting(Stopped):
    """Requests were written to a file, and the command goes on once their replies are beside it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    near = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(known)}."


def missing_extra(name: str) -> GenprmError:
    return GenprmError(f"{name} is not installed. In the genprm checkout, run: pip install '.[{name}]'")


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


@contextmanager
def about(setting: str) -> Iterator[None]:
    """Name the setting that an error is about."""
    try:
        yield
    except GenprmError as error:
        raise type(error)(f"{setting}: {error}") from None


@contextmanager
def explained() -> Iterator[None]:
    """End the process with one message and no traceback: exit code 2, 3 to wait for replies, 130 after Ctrl-C."""
    try:
        yield
    except Waiting as waiting:
        _leave(str(waiting), 3)
    except KeyboardInterrupt:
        _leave("Interrupted. All that was finished is stored; the same command resumes.", 130)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
    except (GenprmError, OSError) as error:
        if os.environ.get("GENPRM_DEBUG"):
            raise
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _leave("Error: the disk is full. Stored work is whole; free some space and run the same command.", 2)
        _leave(f"Error: {error}", 2)


def _leave(message: str, code: int) -> NoReturn:
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", message), file=sys.stderr)
    sys.exit(code)
