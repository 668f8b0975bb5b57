"""Keep a critique, or drop it with a reason."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import groupby, islice

from genprm.config.settings import Filter
from genprm.judges.given import EXPLAINED
from genprm.records import CORRECTED, Critique, Solution, digest
from genprm.store.scratch import Ranking, Tally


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
    OUTVOTED = "outvoted"
    DUPLICATE = "duplicate"
    SURPLUS_CLASS = "surplus_class"
    OVER_LIMIT = "over_limit"


class Drops:
    """Why each critique is dropped, or None for one that is kept. It takes a byte each."""

    _KINDS = (None, *Drop)

    def __init__(self) -> None:
        self._codes = bytearray()

    def append(self, drop: Drop | None) -> None:
        self._codes.append(self._KINDS.index(drop))

    def __getitem__(self, number: int) -> Drop | None:
        return self._KINDS[self._codes[number]]

    def __setitem__(self, number: int, drop: Drop) -> None:
        self._codes[number] = self._KINDS.index(drop)

    def __iter__(self) -> Iterator[Drop | None]:
        return (self._KINDS[code] for code in self._codes)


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
_MY_SOLUTION = re.compile(r"\bmy (?:own |earlier |previous )?solution\b", re.IGNORECASE)


LABEL_FREE = ("none", "majority")  # values of `agreement`
Pairs = Iterable[tuple[Solution, Critique]]
Test = Callable[[Solution, Critique, Filter], Drop | None]


def _words_of(critique: Critique) -> str:
    return "\n".join([critique.reasoning, *(step.rationale for step in critique.steps)])


def well_formed(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return None if critique.status == "ok" else Drop.MALFORMED


def code_agreement(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    contradicted = any(check.contradicted for step in critique.steps for check in step.checks)
    return Drop.CONTRADICTED_BY_CODE if contradicted else None


def no_reference(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    """A student that learns to cite a reference it cannot see learns to make one up.

    The teacher's own solution is such a reference. A number that the critique works out in its text is not.
    """
    if not settings.drop_reference:
        return None
    seen, words = "\n".join([solution.problem, solution.text, *solution.context.values()]).lower(), _words_of(critique)
    for phrase in _REFERENCE.finditer(words):
        if phrase[0].lower() not in seen and not _is_worked_out(words, phrase.start()):
            return Drop.CITES_REFERENCE
    if any(_MY_SOLUTION.search(step.rationale) for step in critique.steps):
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


def agreement(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    if settings.agreement in LABEL_FREE or critique.detail == EXPLAINED:
        return None
    tests = {"outcome": outcome_agreement, "steps": step_agreement, "consensus": consensus}
    return tests[settings.agreement](solution, critique)


def short_enough(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    too_long = settings.max_words and len(_words_of(critique).split()) > settings.max_words
    return Drop.TOO_LONG if too_long else None


# These look at one critique at a time, and the first to object names the reason. The later ones rely on the first.
FILTERS: list[Test] = [well_formed, code_agreement, no_reference, agreement, short_enough]


def reasons(
    pairs: Pairs,
    settings: Filter,
    seed: int,
    filters: Sequence[Test] = FILTERS,
    key_of: Callable[[Solution], str] = lambda solution: solution.key,
) -> Drops:
    """Solutions with one key count as copies."""
    drops, copies, kept = Drops(), Tally(), Ranking()
    for number, (solution, critique, vote) in enumerate(_with_votes(pairs, settings)):
        key = text = key_of(solution)
        if settings.per_solution > 1:
            text = digest(key, _words_of(critique), critique.first_error)
        corrected = critique.detail == CORRECTED  # a person's word stands, and is the last that a limit cuts
        drop = None if corrected else _first_drop(filters, solution, critique, settings) or vote
        drop = drop or _duplicate(copies, key, text, settings)
        drops.append(drop)
        if not drop and (settings.balance or settings.max_kept):
            # A seeded order, so that a smaller cap keeps part of what a larger one does.
            kept.add(number, "" if corrected else digest(seed, text)[:16], bool(critique.found_error))
    _surplus_class(drops, kept, settings)
    _over_limit(drops, kept, settings)
    return drops


def _with_votes(pairs: Pairs, settings: Filter) -> Iterator[tuple[Solution, Critique, Drop | None]]:
    """With `majority`, over half of a solution's critiques must share the first error. A failed one backs none."""
    if settings.agreement != "majority":
        yield from ((solution, critique, None) for solution, critique in pairs)
        return
    for _, together in groupby(pairs, lambda pair: pair[0].id):
        group = list(together)
        found = [critique.first_error for _, critique in group]
        for solution, critique in group:
            yield solution, critique, None if 2 * found.count(critique.first_error) > len(group) else Drop.OUTVOTED


def _first_drop(filters: Sequence[Test], solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return next(filter(None, (test(solution, critique, settings) for test in filters)), None)


def _duplicate(copies: Tally, key: str, text: str, settings: Filter) -> Drop | None:
    """A critique that repeats another, or one too many of its solution."""
    if copies.add(text) > 1 or (text != key and copies.add(key) > settings.per_solution):
        return Drop.DUPLICATE
    return None


def _surplus_class(drops: Drops, kept: Ranking, settings: Filter) -> None:
    """Cut the commoner verdict to `balance` times the rarer."""
    if not settings.balance:
        return
    limit = int(settings.balance * max(1, min(kept.count(False), kept.count(True))))
    for flagged in (False, True):
        for number in islice(kept.numbers(flagged), limit, None):
            drops[number] = Drop.SURPLUS_CLASS


def _over_limit(drops: Drops, kept: Ranking, settings: Filter) -> None:
    if settings.max_kept:
        left = (number for number in kept.numbers() if not drops[number])
        for number in islice(left, settings.max_kept, None):
            drops[number] = Drop.OVER_LIMIT
