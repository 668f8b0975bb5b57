"""What the scores are worth: wrong work that passes, ranking, and calibration. "Positive" means passed as correct."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from genprm.metrics.bootstrap import Array, Draws, Figure, Problems, difference, mean_of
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


def catch_figures(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique]
) -> dict[str, Figure]:
    """A failure neither catches nor passes. Whatever ignores the solution expects a lead of 0, on any mix of rows."""
    faulty, good = ([is_sound(solution) is sound for solution in solutions] for sound in (False, True))
    if not any(faulty + good):
        return {}
    caught = problems.share([critique.found_error is True for critique in critiques], faulty)
    rejected = problems.share([critique.found_error is not False for critique in critiques], good)
    return {"faulty_caught": caught, "good_rejected": rejected, "lead_over_no_judge": difference(caught, rejected)}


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


def _by_score(problems: Problems, items: Scored) -> Callable[[Draws], tuple[Array, Array]]:
    """The weight of the right items and of the wrong ones at each score, from the lowest."""
    order = np.argsort(items.score, kind="stable")
    problem, label = problems.of[order], items.label[order]
    ties = np.flatnonzero(np.diff(items.score[order], prepend=-1.0))

    def weigh(draws: Draws) -> tuple[Array, Array]:
        weights = draws.weights[:, problem]
        return np.add.reduceat(weights * label, ties, axis=1), np.add.reduceat(weights * (1 - label), ties, axis=1)

    return weigh


def pass_figures(problems: Problems, items: Scored, prefix: str) -> dict[str, Figure]:
    if not len(items.row):
        return {}
    problems = problems.at(items.row)
    by_score, bins = _by_score(problems, items), np.minimum(items.score * _BINS, _BINS - 1).astype(int)
    gaps = np.array([problems.sums((items.label - items.score) * (bins == each)) for each in range(_BINS)]).T
    sizes, observed = problems.sums(np.ones(len(bins))), gaps.sum(0) / len(bins)

    def auroc(draws: Draws) -> Array:
        good, bad = by_score(draws)
        return (good * (bad.cumsum(1) - bad / 2)).sum(1) / (good.sum(1) * bad.sum(1))

    def calibration_error(draws: Draws) -> Array:
        drawn = draws.weights @ gaps / (draws.weights @ sizes)[:, None]
        if draws.high:
            return np.abs(drawn).sum(1)
        # Noise only ever adds to this figure, so for the low end all of a draw's noise is taken off.
        return np.maximum(0, np.abs(observed).sum() - np.abs(drawn - observed).sum(1))

    return {
        f"{prefix}false_positive_rate": problems.share(items.passed, 1 - items.label),
        f"{prefix}true_positive_rate": problems.share(items.passed, items.label),
        f"{prefix}auroc": problems.widened(problems.widened(auroc, items.label), 1 - items.label),
        f"{prefix}calibration_error": problems.widened(calibration_error, np.ones(len(bins))),
    }


def macro_f1(problems: Problems, items: Scored) -> Figure:
    """The mean of the F1 for right steps and the F1 for wrong ones."""
    agree = items.label == items.passed
    return mean_of([f1_of(problems.at(items.row), agree * side, ~agree) for side in (items.label, 1 - items.label)])


def matched_false_positive_rate(problems: Problems, items: Scored, true_positive_rate: Figure) -> Figure:
    """With the threshold lowered, on these very items, until that share of the right ones pass."""
    problems = problems.at(items.row)
    by_score = _by_score(problems, items)

    def rate(draws: Draws) -> Array:
        passed = (side[:, ::-1].cumsum(1) for side in by_score(draws))
        right, wrong = (np.pad(side / side[:, -1:], ((0, 0), (1, 0))) for side in passed)
        enough = right >= true_positive_rate(draws)[:, None] - 1e-9
        return np.where(enough.any(1), wrong[np.arange(len(wrong)), enough.argmax(1)], np.nan)

    return problems.widened(rate, 1 - items.label)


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
