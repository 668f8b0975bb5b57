"""One critique as both pages draw it; see cards.js."""

from collections.abc import Sequence
from typing import NamedTuple

from genprm.backends.transcript import readable
from genprm.filtering.corrections import Correction
from genprm.formats.base import shown
from genprm.metrics.passes import is_sound
from genprm.records import Critique, Json, Solution
from genprm.report.maths import Formulas
from genprm.report.terminal import conclusion, is_unchecked


class Entry(NamedTuple):
    solution: Solution
    critique: Critique
    drop: str | None = None  # why a filter dropped it
    calls: Sequence[Json] = ()  # the requests and replies behind it
    correction: Correction | None = None  # a person's, which the run uses


class Group(NamedTuple):
    name: str
    entries: Sequence[Entry]
    speaker: str = ""  # whose critiques they are
    correctable: bool = False
    held_out: bool = False


def card(entry: Entry, formulas: Formulas) -> Json:
    solution, critique, drop, calls, correction = entry
    sound, flagged = is_sound(solution), critique.found_error
    kinds = {
        "passed": flagged is False,
        "flagged": flagged is True,
        "failed": flagged is None,
        "false_pass": flagged is False and sound is False,
        "false_alarm": flagged is True and sound is True,
        "wrong_step": flagged and solution.first_error not in (None, -1, critique.first_error),
        "rejected": drop,
        "checked": correction,
    }
    outcome = {True: "final answer right", False: "final answer wrong", None: ""}[solution.correct]
    facts = [outcome, solution.answer and f"reference {solution.answer}", correction and "checked by a person"]
    facts.append(drop and f"rejected: {drop.replace('_', ' ')}")
    labels = solution.step_labels or [None] * len(solution.steps)
    return {
        "id": solution.id,
        "key": solution.key,
        "context": list(solution.context.items()),
        "kinds": [kind for kind, holds in kinds.items() if holds],
        "conclusion": conclusion(solution, critique),
        "correction": correction and {"first_error": correction.first_error, "reason": correction.reason},
        "facts": list(filter(None, facts)),
        "problem": formulas.pieces(solution.problem),
        "reasoning": formulas.pieces(critique.reasoning),
        "calls": readable(calls),
        "steps": [
            {
                "text": formulas.pieces(shown(text)),
                "label": label,
                "verdict": None if is_unchecked(step) else step.verdict,
                "score": "not checked" if is_unchecked(step) else "" if step.score is None else f"{step.score:.2f}",
                "why": formulas.pieces(step.rationale),
                "code": [[check.source, check.output] for check in step.checks if check.kind == "python"],
            }
            for text, label, step in zip(solution.steps, labels, critique.steps, strict=True)
        ],
    }
