"""Keep a critique, or drop it with a reason."""

import re
from array import array
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any

import numpy as np

from genprm.config import Filter
from genprm.judges.responses import TOO_EASY
from genprm.records import Critique, Solution, digest
from genprm.store.tally import Tally


class Drop(StrEnum):
    """In the order in which the filters run."""

    MALFORMED = "malformed"
    CONTRADICTED_BY_CODE = "contradicted_by_code"
    CITES_REFERENCE = "cites_reference"
    OUTCOME_UNKNOWN = "outcome_unknown"
    DISAGREES_WITH_OUTCOME = "disagrees_with_outcome"
    STEPS_UNKNOWN = "steps_unknown"
    DISAGREES_WITH_STEPS = "disagrees_with_steps"
    TOO_EASY = "too_easy"
    TOO_LONG = "too_long"
    DUPLICATE = "duplicate"
    SURPLUS_CLASS = "surplus_class"
    OVER_LIMIT = "over_limit"


_REFERENCE = re.compile(
    r"\b(?:expected|reference|gold|official|model) (?:answer|solution)|\bground[ -]truth\b|\banswer key\b",
    re.IGNORECASE,
)
_NUMBER = r"\d[\d,]*(?:\.\d+)?"
# "The expected answer is 36", or "would be 12 * 3 = 36". After a colon, what follows is a copy of a reference.
_EXPECTED = re.compile(
    rf"expected answer (?:is|of|would be|should be) (?:[^=\n]{{0,40}}?\d[^=\na-z]{{0,8}}= ?)?[\\($*]*({_NUMBER})",
    re.IGNORECASE,
)
_WORKED_OUT = re.compile(rf"[-+*/x×÷][^=\n]{{1,24}}= ?[\\$]*({_NUMBER})")
_OWN_SOLUTION = re.compile(r"\bmy (?:own |earlier |previous )?solution\b", re.IGNORECASE)


def _words_of(critique: Critique) -> str:
    return "\n".join([critique.reasoning, *(step.rationale for step in critique.steps)])


def well_formed(solution: Solution, critique: Critique) -> Drop | None:
    tied = solution.compares and True not in critique.verdicts
    return None if critique.status == "ok" and not tied else Drop.MALFORMED


def code_agreement(solution: Solution, critique: Critique) -> Drop | None:
    contradicted = any(check.contradicted for step in critique.steps for check in step.checks)
    return Drop.CONTRADICTED_BY_CODE if contradicted else None


def no_reference(solution: Solution, critique: Critique) -> Drop | None:
    """A student that learns to cite a reference it cannot see learns to make one up.

    The teacher's own solution is such a reference. A number that the critique works out in its text is not.
    """
    seen, words = f"{solution.problem}\n{solution.text}".lower(), _words_of(critique)
    for phrase in _REFERENCE.finditer(words):
        if phrase[0].lower() not in seen and not _is_worked_out(words, phrase.start()):
            return Drop.CITES_REFERENCE
    if any(_OWN_SOLUTION.search(step.rationale) for step in critique.steps):
        return Drop.CITES_REFERENCE
    return None


def _is_worked_out(words: str, start: int) -> bool:
    expected = _EXPECTED.match(words, start)
    if expected is None:
        return False
    results = _WORKED_OUT.findall(words, 0, expected.end())
    return expected[1].replace(",", "") in (result.replace(",", "") for result in results)


def outcome_agreement(solution: Solution, critique: Critique) -> Drop | None:
    """The critique must find an error exactly when the final answer is wrong."""
    if solution.compares:
        return step_agreement(solution, critique)
    if solution.correct is None:
        return Drop.OUTCOME_UNKNOWN
    return Drop.DISAGREES_WITH_OUTCOME if critique.found_error == solution.correct else None


def step_agreement(solution: Solution, critique: Critique) -> Drop | None:
    """Every verdict must match its step's label. A solution with no step labels is held to its outcome."""
    pairs = zip(solution.step_labels or (), critique.steps, strict=False)
    if any(label is not None and step.verdict not in (None, label) for label, step in pairs):
        return Drop.DISAGREES_WITH_STEPS
    return outcome_agreement(solution, critique) if solution.first_error is None else None


def consensus(solution: Solution, critique: Critique) -> Drop | None:
    """The critique and the step labels must put the first error in the same place."""
    if solution.first_error is None:
        return Drop.STEPS_UNKNOWN
    return None if critique.first_error == solution.first_error else Drop.DISAGREES_WITH_STEPS


def not_too_easy(solution: Solution, critique: Critique) -> Drop | None:
    return Drop.TOO_EASY if critique.detail == TOO_EASY else None


def reasons(pairs: Iterable[tuple[Solution, Critique]], settings: Filter, seed: int) -> list[Drop | None]:
    """Why each critique is dropped, or None for one that is kept."""
    filters: list[Callable[[Solution, Critique], Drop | None]] = [well_formed, code_agreement]
    filters += [no_reference] * settings.drop_reference
    agreements = {"outcome": [outcome_agreement], "steps": [step_agreement], "consensus": [consensus], "none": []}
    filters += [*agreements[settings.agreement], not_too_easy]
    drops: list[Drop | None] = []
    copies = Tally()
    classes = {flagged: array("Q") for flagged in (True, False)}  # a seeded rank and a row number for each member
    for solution, critique in pairs:
        drop = next(filter(None, (test(solution, critique) for test in filters)), None)
        if not drop and settings.max_words and len(_words_of(critique).split()) > settings.max_words:
            drop = Drop.TOO_LONG
        if not drop:
            key = digest(solution.key, solution.extra.get("history")) if solution.compares else solution.key
            text = digest(key, _words_of(critique), critique.first_error) if settings.per_solution > 1 else key
            if copies.add(text) > 1 or (text != key and copies.add(key) > settings.per_solution):
                drop = Drop.DUPLICATE
            elif settings.balance or settings.max_kept:
                classes[bool(critique.found_error)].extend((int(digest(seed, text)[:16], 16), len(drops)))
        drops.append(drop)

    def cut(members: Any, limit: int | None, reason: Drop) -> Any:
        order = members[:, 0].argsort()
        for index in members[order[len(order) if limit is None else limit :], 1]:
            drops[index] = reason
        return members[order[:limit]] if settings.max_kept else members[:0]

    sides = [np.frombuffer(members, np.uint64).reshape(-1, 2) for members in classes.values()]
    limit = int(settings.balance * max(1, min(map(len, sides)))) if settings.balance else None
    cut(np.concatenate([cut(side, limit, Drop.SURPLUS_CLASS) for side in sides]), settings.max_kept, Drop.OVER_LIMIT)
    return drops
