"""How often a pick among N solutions is right. Ties are split evenly, so no figure depends on the order of the file."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from genprm.answers.extract import answer_key
from genprm.metrics.bootstrap import Figure, Problems, difference, estimate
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


def candidate(solution: Solution | None, score: float = 0.0) -> Candidate:
    answer = answer_key(solution.text) if solution and not solution.unfinished else None
    return Candidate(bool(solution and solution.correct), answer, score)


def solution_score(critique: Critique, aggregate: str) -> float:
    if critique.score is None:
        return -1.0
    if aggregate == "min":
        return critique.score
    require_all_steps(critique, f"The aggregate '{aggregate}'")
    return AGGREGATES[aggregate]([step.score for step in critique.steps if step.score is not None])


def _top_score(pool: Sequence[Candidate]) -> float:
    best = max(each.score for each in pool)
    return fmean(each.right for each in pool if each.score == best)


def _vote(pool: Sequence[Candidate], weight: Callable[[Candidate], float]) -> float:
    camps: dict[str, list[Candidate]] = defaultdict(list)
    for each in pool:
        if each.answer is not None:
            camps[each.answer].append(each)
    totals = {answer: math.fsum(map(weight, camp)) for answer, camp in camps.items()}
    winners = [camps[answer] for answer, total in totals.items() if total == max(totals.values())]
    return fmean(fmean(each.right for each in camp) for camp in winners or [list(pool)])


_PICKS: dict[str, Callable[[Sequence[Candidate]], float]] = {
    "best_of_n": _top_score,
    "weighted_vote": lambda pool: _vote(pool, lambda c: 0.0 if c.score < 0 else c.score + 1e-12),
    "majority_vote": lambda pool: _vote(pool, lambda c: 1.0),
    "random_choice": lambda pool: fmean(each.right for each in pool),
    "oracle": lambda pool: float(any(each.right for each in pool)),
}


def _subsets(pool: list[Candidate], size: int) -> list[Sequence[Candidate]]:
    if math.comb(len(pool), size) <= _SUBSETS:
        return list(combinations(pool, size))
    rng = random.Random(0)
    return [rng.sample(pool, size) for _ in range(_SUBSETS)]


def best_of_n(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
) -> tuple[dict[str, Figure], list[Json]]:
    """Figures at the full N, and the curve up to it. Nothing, unless most problems have several graded solutions."""
    by_problem: dict[int, list[int]] = defaultdict(list)
    for row, problem in enumerate(problems.of):
        by_problem[problem].append(row)
    groups = [rows for rows in by_problem.values() if rows[1:] and any(solutions[r].correct is not None for r in rows)]
    if 2 * len(groups) <= problems.count:
        return {}, []
    pools = [
        [
            candidate(solutions[row], solution_score(critiques[row], aggregate))
            for row in sorted(rows, key=lambda row: solutions[row].key)
        ]
        for rows in groups
    ]
    largest, curve = max(map(len, pools)), []
    for size in sorted({*(2**power for power in range(largest.bit_length())), largest}):
        subsets = [_subsets(pool, min(size, len(pool))) for pool in pools]
        rates = {name: [fmean(map(pick, each)) for each in subsets] for name, pick in _PICKS.items()}
        curve.append({"n": size, "problems": len(pools)} | {name: fmean(rate) for name, rate in rates.items()})
    pooled = problems.at([rows[0] for rows in groups])
    figures = {name: pooled.mean(rate) for name, rate in rates.items()}
    return figures | {"gain_over_random": difference(figures["best_of_n"], figures["random_choice"])}, curve


def against_majority(
    problems: Problems, right: Sequence[bool], pools: Sequence[list[Candidate]], samples: float
) -> Json:
    """Beside majority vote on the same tokens: 2.3 samples are a vote of three on 30% of the problems, else of two."""

    def vote(size: int) -> list[float]:
        return [fmean(map(_PICKS["majority_vote"], _subsets(pool, size))) for pool in pools]

    share, votes = samples % 1, zip(vote(math.floor(samples)), vote(math.ceil(samples)), strict=True)
    accuracy, voted = problems.mean(right), problems.mean([(1 - share) * low + share * high for low, high in votes])
    figures = {"accuracy": accuracy, "majority_vote": voted, "gain": difference(accuracy, voted)}
    return {"majority_samples": samples} | estimate(figures, problems.count)
