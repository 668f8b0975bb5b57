"""Everything shown on stderr. Text is printed as it is, never read as markup."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
_spent: list[float] = []
_LOG_EVERY = 20  # seconds between lines when stderr is not a terminal


def printable(text: str) -> str:
    """Control characters in a model's text must not reach the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def note(text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


note_once = cache(note)


def warn(text: str) -> None:
    note_once(f"Warning: {text}", "yellow")


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]], notes: Sequence[str] = ()) -> None:
    grid = Table(box=None, pad_edge=False)
    for place, name in enumerate(header):
        grid.add_column(Text(name), justify="right" if place else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    note(f"\n{title}", "bold")
    (console if console.is_terminal else Console(stderr=True, width=160)).print(grid)
    for line in notes:
        note(line)


def money(dollars: float | None) -> str:
    return "–" if dollars is None else f"${dollars:.{2 if dollars >= 1 else 4}f}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _time_left(marks: Sequence[tuple[float, int]], total: int) -> str:
    """From the first mark on, so that neither a model's loading nor a burst of stored replies sets the pace."""
    if len(marks) < 5 or marks[-1][0] - marks[0][0] < 10:
        return ""
    (then, before), (now, done) = marks[0], marks[-1]
    return f", {clock((now - then) / (done - before) * max(0, total - done))} left"


@contextmanager
def track(
    title: str, total: int, remark: Callable[[float], str] = lambda share: "", start: int = 0
) -> Iterator[Callable[[], None]]:
    """Yield a function to call once an item. `remark` is given the share done, for a running cost."""
    began = logged = drawn = time.monotonic()
    done = start
    marks = deque[tuple[float, int]](maxlen=60)  # times and counts, a second or more apart, for the recent pace
    columns = TextColumn("{task.description}", markup=False), BarColumn(20), TextColumn("{task.fields[state]}")
    hidden = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as display:
        task = display.add_task(title, total=total, completed=start, state=f"{start}/{total}")

        def advance() -> None:
            nonlocal done, logged, drawn
            done += 1
            now = time.monotonic()
            if now - drawn < 0.05:
                return
            drawn = now
            if now - (marks[-1][0] if marks else began) > 1:
                marks.append((now, done))
            state = f"{done}/{total}{_time_left(marks, total)}{remark(done / total)}"
            display.update(task, completed=done, state=state)
            if not console.is_terminal and now - logged > _LOG_EVERY:
                logged = now
                note(f"{title}: {state}")

        yield advance
    _spent.append(time.monotonic() - began)
    note(f"{title}: {done} in {clock(_spent[-1])}{remark(1.0)}")


def seconds_tracked() -> float:
    """The time under progress displays since the last call: a stage's work, without its start-up."""
    seconds = sum(_spent)
    _spent.clear()
    return round(seconds, 2)
