"""A figure is a function of how much each problem weighs. Equal weights give its value; random ones, its interval.

Solutions to one problem are not independent, so the weights are the problems'. Weights alone would take 8 right of 8
for 100%. So each draw also has one problem that was not seen: as bad as can be for the low end, and as good as can be
for the high end. For a plain share, this is the exact interval of Clopper and Pearson. Every call draws the same
weights, which makes the difference of two figures a paired one.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genprm.records import Json, Solution, problem_key

Array = NDArray[np.float64]


class Draws(NamedTuple):
    weights: Array  # a row for each draw, and a column for each problem
    unseen: Array  # the weight of the problem that was not seen, in each draw
    high: bool  # whether that problem raises the figure


Figure = Callable[[Draws], Array]  # a value for each draw


class Problems:
    """Which problem each row belongs to."""

    def __init__(self, solutions: Sequence[Solution]) -> None:
        places: dict[str, int] = {}
        self.of = np.array([places.setdefault(problem_key(s.problem), len(places)) for s in solutions], dtype=int)
        self.count = len(places)

    def at(self, rows: ArrayLike) -> Self:
        """For other items, such as steps, given the row of each."""
        items = copy(self)
        items.of = self.of[np.asarray(rows, dtype=int)]
        return items

    def sums(self, values: ArrayLike) -> Array:
        return np.bincount(self.of, np.asarray(values, dtype=float), self.count).astype(float)

    def widened(self, figure: Figure, among: ArrayLike) -> Figure:
        """A figure from 0 to 1 that rests on these rows, with an unseen problem that has as many as the average one."""
        sums = self.sums(among)
        size = sums.sum() / max(1, np.count_nonzero(sums))

        def with_unseen(draws: Draws) -> Array:
            seen, unseen = draws.weights @ sums, draws.unseen * size
            value = figure(draws)
            return value + (draws.high - value) * unseen / (seen + unseen)

        return with_unseen

    def ratio(self, part: ArrayLike, whole: ArrayLike) -> Figure:
        parts, wholes = self.sums(part), self.sums(whole)
        return self.widened(lambda draws: draws.weights @ parts / (draws.weights @ wholes), whole)

    def share(self, hits: ArrayLike, among: ArrayLike) -> Figure:
        return self.ratio(np.logical_and(hits, among), among)

    def mean(self, values: Sequence[float]) -> Figure:
        return self.ratio(values, np.ones(len(values)))


def difference(first: Figure, second: Figure) -> Figure:
    return lambda draws: first(draws) - second(draws._replace(high=not draws.high))


def mean_of(figures: Sequence[Figure]) -> Figure:
    return lambda draws: np.mean([figure(draws) for figure in figures], axis=0)


def value_of(figure: Figure, problems: int) -> float | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(figure(Draws(np.ones((1, problems)), np.zeros(1), True))[0])
    return value if np.isfinite(value) else None


def estimate(figures: Mapping[str, Figure], problems: int) -> Json:
    """`name` and `name_interval` (95%) for each figure; None where it is undefined."""
    result: Json = {}
    values = {name: value_of(figure, problems) for name, figure in figures.items()}
    ends: dict[str, list[list[Array]]] = {name: [] for name, value in values.items() if value is not None}
    rng = np.random.default_rng(0)
    for _ in range(20):  # in blocks, to bound memory. A wide interval needs more draws to be as steady
        weights = rng.standard_exponential((200 if problems <= 100 else 50, problems + 1))
        sides = [Draws(weights[:, 1:], weights[:, 0], high) for high in (False, True)]
        for name, blocks in ends.items():
            blocks.append([figures[name](draws) for draws in sides])
    for name, value in values.items():
        result |= {name: value, f"{name}_interval": None}
        if value is not None:
            lows, highs = np.concatenate(ends[name], axis=1)
            result[f"{name}_interval"] = [float(np.percentile(lows, 2.5)), float(np.percentile(highs, 97.5))]
    return result
