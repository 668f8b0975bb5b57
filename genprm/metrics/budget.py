"""A way of solving beside majority vote, when both may spend the same policy tokens."""

import math
from collections.abc import Sequence

import numpy as np

from genprm.metrics.best_of_n import Candidate, majority_rate
from genprm.metrics.bootstrap import Figure, Problems, difference, estimate
from genprm.records import Json


def against_majority(
    problems: Problems, right: Sequence[bool], pools: Sequence[list[Candidate]], samples: float
) -> Json:
    """A budget of 2.3 samples is a vote of three on 30% of the problems, and of two on the rest."""

    def mean(values: Sequence[float]) -> Figure:
        top, bottom = problems.total(values), problems.total(np.ones(len(values)))
        return lambda weights: top(weights) / bottom(weights)

    low, high, share = math.floor(samples), math.ceil(samples), samples % 1
    voted = mean([(1 - share) * majority_rate(pool, low) + share * majority_rate(pool, high) for pool in pools])
    figures = {"accuracy": mean(right), "majority_vote": voted, "gain": difference(mean(right), voted)}
    return {"majority_samples": samples} | estimate(figures, problems.count)
