"""How often a pick among N solutions is right. Ties are split evenly, so no figure depends on the order of the file."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from genprm.answers.extract import answer_key
from genprm.metrics.bootstrap import Array, Figure, Problems
from genprm.metrics.prmbench import require_all_steps
from genprm.records import Critique, Json, Solution

_SUBSETS = 70  # of a problem's solutions, for each N; every subset when there are no more than this
AGGREGATES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "last": lambda scores: scores[-1],
    "mean": fmean,
    "product": math.prod,
}


@dataclass(frozen=True)
class Candidate:
    right: bool
    answer: str | None
    score: float  # -1 for a failed critique, which so ranks last


def solution_score(critique: Critique, aggregate: str) -> float:
    if critique.score is None:
        return -1.0
    if aggregate == "min":
        return critique.score
    require_all_steps(critique, f"The aggregate '{aggregate}'")
    return AGGREGATES[aggregate]([step.score for step in critique.steps if step.score is not None])


def _top_score(pool: Sequence[Candidate]) -> float:
    best = max(candidate.score for candidate in pool)
    return fmean(candidate.right for candidate in pool if candidate.score == best)


def _vote(pool: Sequence[Candidate], weight: Callable[[Candidate], float]) -> float:
    camps: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in pool:
        if candidate.answer is not None:
            camps[candidate.answer].append(candidate)
    totals = {answer: math.fsum(map(weight, camp)) for answer, camp in camps.items()}
    winners = [camps[answer] for answer, total in totals.items() if total == max(totals.values())]
    return fmean(fmean(candidate.right for candidate in camp) for camp in winners or [list(pool)])


_PICKS: dict[str, Callable[[Sequence[Candidate]], float]] = {
    "best_of_n": _top_score,
    "weighted_vote": lambda pool: _vote(pool, lambda c: 0.0 if c.score < 0 else c.score + 1e-12),
    "majority_vote": lambda pool: _vote(pool, lambda c: 1.0),
    "random_choice": lambda pool: fmean(candidate.right for candidate in pool),
    "oracle": lambda pool: float(any(candidate.right for candidate in pool)),
}


def _subsets(pool: list[Candidate], size: int) -> list[Sequence[Candidate]]:
    if math.comb(len(pool), size) <= _SUBSETS:
        return list(combinations(pool, size))
    rng = random.Random(0)
    return [rng.sample(pool, size) for _ in range(_SUBSETS)]


def majority_rate(pool: list[Candidate], size: int) -> float:
    """How often a vote among `size` of these is right."""
    return fmean(map(_PICKS["majority_vote"], _subsets(pool, size)))


def best_of_n(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
) -> tuple[dict[str, Figure], list[Json]]:
    """Figures at the full N, and the curve up to it. Nothing, unless most problems have several graded solutions."""
    rows: dict[int, list[int]] = defaultdict(list)
    for row, problem in enumerate(problems.of):
        rows[problem].append(row)
    rows = {p: own for p, own in rows.items() if len(own) > 1 and any(solutions[r].correct is not None for r in own)}
    if 2 * len(rows) <= problems.count:
        return {}, []
    pools = [
        [
            Candidate(
                bool(solutions[row].correct),
                None if solutions[row].unfinished else answer_key(solutions[row].text),
                solution_score(critiques[row], aggregate),
            )
            for row in sorted(own, key=lambda row: solutions[row].key)
        ]
        for own in rows.values()
    ]
    largest, curve = max(map(len, pools)), []
    for size in sorted({*(2**power for power in range(largest.bit_length())), largest}):
        subsets = [_subsets(pool, min(size, len(pool))) for pool in pools]
        rates = {name: np.array([fmean(map(pick, own)) for own in subsets]) for name, pick in _PICKS.items()}
        curve.append({"n": size, "problems": len(pools)} | {name: float(rate.mean()) for name, rate in rates.items()})
    columns = list(rows)

    def figure(rate: Array) -> Figure:
        return lambda weights: weights[:, columns] @ rate / weights[:, columns].sum(1)

    rates["gain_over_random"] = rates["best_of_n"] - rates["random_choice"]
    return {name: figure(rate) for name, rate in rates.items()}, curve
