"""Comparisons from graded solutions, and in other orders."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from genprm.records import STEPS, Critique, Solution, digest, first_false
from genprm.sources.pairs import comparison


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
    pairs += [comparison(pair, (True, False)) for own in sides.values() for pair in zip(*own, strict=False)]
    if both_orders:
        return [row for pair in pairs for row in (pair, replace(reordered(pair, (1, 0)), id=f"{pair.id}-swapped"))]
    return [reordered(pair, (1, 0)) if int(digest(seed, pair.key), 16) % 2 else pair for pair in pairs]
