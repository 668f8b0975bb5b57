"""One critique, readable on a terminal."""

from rich.console import Console, Group
from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from genprm import registry
from genprm.formats.base import shown
from genprm.records import STEPS, Critique, Solution, StepCritique
from genprm.runtime import progress
from genprm.runtime.progress import printable

_LOOKS = {True: ("✓", "green"), False: ("✗", "bold red"), None: ("·", "dim")}


def conclusion(solution: Solution, critique: Critique) -> str:
    if critique.first_error is None:
        return f"not judged ({critique.status}){': ' if critique.detail else ''}{critique.detail}"
    if solution.task != STEPS:
        return str(registry.guest("conclusion", solution.task)(critique))
    return "no error found" if critique.first_error < 0 else f"first error in step {critique.first_error + 1}"


def is_unchecked(step: StepCritique) -> bool:
    """The calculator passes a step in which it finds no sum that it can read."""
    return step.score_source == "calculator" and not step.checks


def show_critique(solution: Solution, critique: Critique) -> None:
    grid = Table.grid(padding=(0, 1))
    for number, (text, step) in enumerate(zip(solution.steps, critique.steps, strict=True), 1):
        mark, style = _LOOKS[None if is_unchecked(step) else step.verdict]
        code = [f"{check.source}\n→ {check.output}" for check in step.checks if check.kind == "python"]
        score = "" if step.score is None or is_unchecked(step) else f"{step.score:.2f}"
        grid.add_row(Text(f"{mark} {number}", style), Text(score, "dim"), Text(printable(shown(text)), style))
        if reason := "\n".join(filter(None, [step.rationale, *code])):
            grid.add_row("", "", Text(printable(reason), "italic"))
    colour = {True: "red", False: "green", None: "yellow"}[critique.found_error]
    title = Text(printable(f"{solution.id}: {conclusion(solution, critique)}"), colour)
    body = Group(Padding(Text(printable(solution.problem)), (0, 0, 1, 0)), grid)
    # Through the progress display's console, when that shares the terminal, so neither overwrites the other.
    (progress.console if progress.console.is_terminal else Console()).print(
        Panel(body, title=title, title_align="left", border_style=colour)
    )
