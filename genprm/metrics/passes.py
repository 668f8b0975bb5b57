"""What the scores are worth: wrong work that passes, ranking, and calibration. "Positive" means passed as correct."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from genprm.metrics.bootstrap import Array, Figure, Problems, mean_of
from genprm.metrics.first_error import f1_of
from genprm.records import Critique, Json, Solution

_BINS = 10


@dataclass(frozen=True)
class Scored:
    """Labelled steps, or whole solutions, that the judge gave a score. What it failed on or never reached is absent."""

    row: Array
    label: Array
    passed: Array
    score: Array


def _scored(items: list[tuple[int, bool, bool, float]]) -> Scored:
    return Scored(*np.array(items, dtype=float).reshape(-1, 4).T)


def is_sound(solution: Solution) -> bool | None:
    """By its step labels if it has them, since a right answer may still hold an error; else by its outcome."""
    return solution.correct if solution.first_error is None else solution.first_error < 0


def scored_steps(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> Scored:
    return _scored(
        [
            (row, label, bool(step.verdict), step.score)
            for row, (solution, critique) in enumerate(zip(solutions, critiques, strict=True))
            if critique.status == "ok"
            for index, (label, step) in enumerate(zip(solution.step_labels or (), critique.steps, strict=False))
            # In PRM800K's one-step rows, the steps before the rated one come again in many other rows.
            if label is not None and step.score is not None and solution.rated_step in (None, index)
        ]
    )


def scored_solutions(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> Scored:
    return _scored(
        [
            (row, sound, not critique.found_error, critique.score)
            for row, (solution, critique) in enumerate(zip(solutions, critiques, strict=True))
            if (sound := is_sound(solution)) is not None and critique.score is not None
        ]
    )


def pass_figures(problems: Problems, items: Scored, prefix: str) -> dict[str, Figure]:
    if not len(items.row):
        return {}
    order = np.argsort(items.score, kind="stable")
    problem, label = problems.of[items.row.astype(int)][order], items.label[order]
    passed, score = items.passed[order], items.score[order]
    ties = np.flatnonzero(np.diff(score, prepend=-1.0))
    bins = np.flatnonzero(np.diff(np.minimum(score * _BINS, _BINS - 1).astype(int), prepend=-1))

    def pass_rate(among: Array) -> Figure:
        return lambda weights: weights[:, problem] @ (passed * among) / (weights[:, problem] @ among)

    def auroc(weights: Array) -> Array:
        good, bad = (np.add.reduceat(weights[:, problem] * side, ties, axis=1) for side in (label, 1 - label))
        return (good * (bad.cumsum(1) - bad / 2)).sum(1) / (good.sum(1) * bad.sum(1))

    def calibration_error(weights: Array) -> Array:
        gaps = np.add.reduceat(weights[:, problem] * (label - score), bins, axis=1)
        return np.abs(gaps).sum(1) / weights[:, problem].sum(1)

    return {
        f"{prefix}false_positive_rate": pass_rate(1 - label),
        f"{prefix}true_positive_rate": pass_rate(label),
        f"{prefix}auroc": auroc,
        f"{prefix}calibration_error": calibration_error,
    }


def macro_f1(problems: Problems, items: Scored) -> Figure:
    """The mean of the F1 for right steps and the F1 for wrong ones."""

    def count(marked: Array) -> Array:
        return np.bincount(items.row.astype(int), marked, len(problems.of)).astype(float)

    agree = items.label == items.passed
    return mean_of(
        [f1_of(problems, count(agree * side), count(1.0 - agree)) for side in (items.label, 1 - items.label)]
    )


def matched_false_positive_rate(problems: Problems, items: Scored, true_positive_rate: Figure) -> Figure:
    """With the threshold lowered, on these very items, until that share of the right ones pass."""
    order = np.argsort(-items.score, kind="stable")
    problem, label = problems.of[items.row.astype(int)][order], items.label[order]
    ties = np.flatnonzero(np.diff(items.score[order], prepend=2.0))

    def rate(weights: Array) -> Array:
        sums = (np.add.reduceat(weights[:, problem] * side, ties, axis=1).cumsum(1) for side in (label, 1 - label))
        right, wrong = (np.pad(own / own[:, -1:], ((0, 0), (1, 0))) for own in sums)
        enough = right >= true_positive_rate(weights)[:, None] - 1e-9
        return np.where(enough.any(1), wrong[np.arange(len(weights)), enough.argmax(1)], np.nan)

    return rate


def best_threshold(items: Scored) -> float:
    """The one with the highest true minus false positive rate, midway between two scores; 0.5 if none does better."""
    wrong, right, scores = items.score[items.label == 0], items.score[items.label == 1], np.unique(items.score)
    if not (len(wrong) and len(right)):
        return 0.5
    return float(max([0.5, *(scores[1:] + scores[:-1]) / 2], key=lambda t: np.mean(right >= t) - np.mean(wrong >= t)))


def threshold_curve(items: Scored) -> list[Json]:
    wrong, right = items.score[items.label == 0], items.score[items.label == 1]
    return [
        {
            "threshold": t,
            "false_positive_rate": float(np.mean(wrong >= t)),
            "true_positive_rate": float(np.mean(right >= t)),
        }
        for t in (step / 50 for step in range(1, 50))
        if len(wrong) and len(right)
    ]


def fit_threshold(items: Scored, target: float) -> float | None:
    """The lowest threshold that passes at most `target` of the wrong items; None if there are none to fit on."""
    wrong = np.sort(items.score[items.label == 0])[::-1]
    if not len(wrong):
        return None
    allowed = int(target * len(wrong) + 1e-9)
    return float(np.nextafter(wrong[allowed], 2.0)) if allowed < len(wrong) else 0.0
