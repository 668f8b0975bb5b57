"""Comparisons from graded solutions, and in other orders."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from genprm.records import STEPS, Critique, Solution, digest, first_false
from genprm.sources.files import BadRow


def comparison(responses: Sequence[Solution], labels: Sequence[bool] | None = None) -> Solution:
    """A `Solution` whose steps are whole responses, and whose labels mark the best."""
    first = responses[0]
    extra = {name: value for name, value in first.extra.items() if name != "preferred"}
    row = replace(first, steps=tuple(response.text for response in responses), extra=extra, task="comparison")
    marks = tuple(labels) if labels else None
    return replace(row, answer=None, correct=None, step_labels=marks, first_error=first_false(marks) if marks else None)


def read_pair(sides: Sequence[Solution], preferred: Sequence[bool]) -> Solution:
    if not all(side.text for side in sides) or sides[0].text == sides[1].text:
        raise BadRow("its two responses must differ, and neither may be empty")
    return comparison(sides, preferred)


def conclusion(critique: Critique) -> str:
    return f"response {critique.verdicts.index(True) + 1} is the best" if True in critique.verdicts else "a tie"


def reordered(row: Solution, order: Sequence[int]) -> Solution:
    labels = row.step_labels and tuple(row.step_labels[place] for place in order)
    steps = tuple(row.steps[place] for place in order)
    return replace(row, steps=steps, step_labels=labels, first_error=first_false(labels) if labels else None)


def comparisons(rows: Iterable[Solution], seed: int, both_orders: bool) -> list[Solution]:
    """The given pairs, and each right solution with a wrong one to its problem, in a seeded order or in both."""
    pairs = []
    sides: dict[str, tuple[list[Solution], list[Solution]]] = defaultdict(lambda: ([], []))
    for row in rows:
        if row.task != STEPS:
            pairs.append(row)
        elif row.correct is not None:
            sides[row.problem][not row.correct].append(row)
    for right, wrong in sides.values():
        pairs += [comparison(pair, (True, False)) for pair in zip(right, wrong, strict=False)]
    if both_orders:
        return [row for pair in pairs for row in (pair, replace(reordered(pair, (1, 0)), id=f"{pair.id}-swapped"))]
    return [reordered(pair, (1, 0)) if int(digest(seed, pair.key), 16) % 2 else pair for pair in pairs]
