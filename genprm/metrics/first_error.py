"""Did the judge find the first error, and did it tell faulty solutions from sound ones? A failure counts as wrong."""

import re
from collections.abc import Sequence

import numpy as np

from genprm.metrics.bootstrap import Array, Figure, Problems, mean_of
from genprm.records import Critique, Solution

_PROCESSBENCH_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")


def f1_of(problems: Problems, hits: Array, misses: Array) -> Figure:
    """The usual F1, from true positives and from false positives plus false negatives."""
    found, missed = problems.total(hits), problems.total(misses)
    return lambda weights: 2 * found(weights) / (2 * found(weights) + missed(weights))


def _harmonic(first: Figure, second: Figure) -> Figure:
    return lambda weights: 2 * (a := first(weights)) * (b := second(weights)) / np.maximum(a + b, 1e-300)


def first_error_figures(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique]
) -> dict[str, Figure]:
    truth = np.array([solution.first_error for solution in solutions], dtype=float)  # None is NaN, and equals nothing
    said = np.array([critique.first_error for critique in critiques], dtype=float)
    if np.isnan(truth).all():
        return {}
    hit, faulty, clean = said == truth, truth >= 0, truth == -1
    errors, passes = problems.share(hit, faulty), problems.share(hit, clean)
    places = [problems.share(truth == step, faulty) for step in np.unique(truth[faulty])] or [errors]

    def blind(weights: Array) -> Array:
        # A guesser flags the commonest place (right with chance a) at rate p: e = pa and c = 1 - p.
        # Their harmonic mean peaks at p = 1 / (1 + sqrt(a)).
        best = np.max([place(weights) for place in places], axis=0)
        return 2 * best / (1 + np.sqrt(best)) ** 2

    figures = {
        "f1": _harmonic(errors, passes),
        "error_accuracy": errors,
        "clean_accuracy": passes,
        "blind_f1": blind,
        "thinkprm_binary_f1": f1_of(problems, clean & hit, (clean & ~hit) | (faulty & ~(said >= 0))),
    }
    splits = np.array([match[1] if (match := _PROCESSBENCH_ID.fullmatch(s.id)) else "" for s in solutions])
    if all(splits) and len(names := dict.fromkeys(splits)) > 1:
        for name in names:
            inside = splits == name
            figures[f"f1_{name}"] = _harmonic(problems.share(hit, faulty & inside), problems.share(hit, clean & inside))
        figures["f1_mean_of_splits"] = mean_of([figures[f"f1_{name}"] for name in names])
    return figures


def outcome_figures(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique]
) -> dict[str, Figure]:
    known = [solution.correct is not None for solution in solutions]
    if not any(known):
        return {}
    agrees = [
        c.found_error is not None and c.found_error != s.correct for s, c in zip(solutions, critiques, strict=True)
    ]
    right = problems.share([bool(solution.correct) for solution in solutions], known)
    return {
        "outcome_accuracy": problems.share(agrees, known),
        "blind_outcome_accuracy": lambda weights: np.maximum(right(weights), 1 - right(weights)),
    }
