"""A threshold from among those that do about equally well. The very best one sits on the luck of a few rows."""

from collections.abc import Sequence

import numpy as np

from genprm.metrics.bootstrap import Array
from genprm.metrics.passes import is_sound
from genprm.records import Critique, Json, Solution

_MOST_CUTS = 2000


def _hit_range(solution: Solution, critique: Critique) -> tuple[float, float]:
    """The thresholds, above the first and up to the second, at which the critique agrees with the label."""
    scores = [step.score for step in critique.steps if step.score is not None]
    if is_sound(solution):
        return -np.inf, min(scores)
    if solution.first_error is None:
        return min(scores), np.inf
    if solution.first_error >= len(scores):
        return np.inf, np.inf
    return scores[solution.first_error], min(scores[: solution.first_error], default=np.inf)


def _hit_rates(ranges: Array, cuts: Array) -> Array:
    return np.array([np.mean((ranges[:, 0] < cut) & (cut <= ranges[:, 1])) for cut in cuts])


def fit_plateau(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> tuple[float, Json] | None:
    """From critiques of every step. None unless some faulty and some sound solutions have scores that differ.

    The figure is first-error F1; where only the outcome is known, any flagged step finds the error. The plateau is the
    run of thresholds around the best that stay within one standard error of it. If 0.5 is on it, these rows give no
    reason to move. Otherwise its middle is taken by value: ranks and log-odds both lead into the crowd of scores near
    1, whose order does not hold on other data.
    """
    sides: dict[bool | None, list[tuple[float, float]]] = {True: [], False: [], None: []}
    for solution, critique in zip(solutions, critiques, strict=True):
        if critique.status == "ok":
            sides[is_sound(solution)].append(_hit_range(solution, critique))
    sound, faulty = np.array(sides[True]), np.array(sides[False])
    if not (len(sound) and len(faulty)):
        return None
    ends = np.unique([*sound.flat, *faulty.flat])
    ends = ends[np.isfinite(ends)]
    ends = ends[:: len(ends) // _MOST_CUTS + 1]
    cuts = ends[1:]  # each stands for the thresholds above the end before it
    passed, found = _hit_rates(sound, cuts), _hit_rates(faulty, cuts)
    f1 = 2 * passed * found / np.maximum(passed + found, 1e-300)
    if not f1.any():
        return None
    best = low = high = int(f1.argmax())
    floor = f1[best] - _standard_error(passed[best], len(sound), found[best], len(faulty))
    while low > 0 and f1[low - 1] >= floor:
        low -= 1
    while high + 1 < len(cuts) and f1[high + 1] >= floor:
        high += 1
    start, end = float(ends[low]), float(cuts[high])
    facts = {"level": "solutions", "scored": len(sound) + len(faulty), "plateau": [start, end]}
    return (0.5 if start < 0.5 <= end else (start + end) / 2), facts


def _standard_error(passed: float, sound: int, found: float, faulty: int) -> float:
    """Of the harmonic mean of two shares, by its slope in each."""
    variance = found**4 * passed * (1 - passed) / sound + passed**4 * found * (1 - found) / faulty
    return float(2 * np.sqrt(variance) / (passed + found) ** 2)
