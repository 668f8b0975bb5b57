"""A figure is a function of how often each problem is counted. Ones give its value; resamples, its interval.

Solutions to one problem are not independent, so problems are what is resampled. Every call draws the same resamples,
which makes the difference of two figures a paired one.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genprm.records import Json, Solution, problem_key

Array = NDArray[np.float64]
Figure = Callable[[Array], Array]  # (resamples, problems) to (resamples,)
RESAMPLES = 1000


class Problems:
    """Which problem each row belongs to."""

    def __init__(self, solutions: Sequence[Solution]) -> None:
        places: dict[str, int] = {}
        self.of = np.array([places.setdefault(problem_key(s.problem), len(places)) for s in solutions], dtype=int)
        self.count = len(places)

    def total(self, values: ArrayLike) -> Figure:
        """The sum of one value a row."""
        sums = np.bincount(self.of, np.asarray(values, dtype=float), self.count)
        return lambda weights: weights @ sums

    def share(self, hits: ArrayLike, among: ArrayLike) -> Figure:
        return ratio(self.total(np.logical_and(hits, among)), self.total(among))


def ratio(top: Figure, bottom: Figure) -> Figure:
    return lambda weights: top(weights) / bottom(weights)


def difference(first: Figure, second: Figure) -> Figure:
    return lambda weights: first(weights) - second(weights)


def mean_of(figures: Sequence[Figure]) -> Figure:
    return lambda weights: np.mean([figure(weights) for figure in figures], axis=0)


def estimate(figures: Mapping[str, Figure], problems: int) -> Json:
    """`name` and `name_interval` (95%, percentile) for each figure; None where it is undefined."""
    rng = np.random.default_rng(0)
    draws: dict[str, list[Array]] = {name: [] for name in figures}
    result: Json = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(RESAMPLES // 50):  # in blocks, to bound memory
            weights = rng.multinomial(problems, np.full(problems, 1 / problems), size=50).astype(float)
            for name, figure in figures.items():
                draws[name].append(figure(weights))
        for name, figure in figures.items():
            value, spread = float(figure(np.ones((1, problems)))[0]), np.concatenate(draws[name])
            defined = np.isfinite(value) and np.isfinite(spread).any()
            result[name] = value if defined else None
            result[f"{name}_interval"] = np.nanpercentile(spread, [2.5, 97.5]).tolist() if defined else None
    return result
