"""Did the judge find the first error, and did it tell faulty solutions from sound ones? A failure counts as wrong."""

import re
from collections.abc import Sequence

import numpy as np

from genprm.metrics.bootstrap import Array, Draws, Figure, Problems, mean_of
from genprm.records import Critique, Solution

_PROCESSBENCH_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")


def f1_of(problems: Problems, hits: Array, misses: Array) -> Figure:
    """The usual F1, from true positives and from false positives plus false negatives."""
    return problems.ratio(2 * hits, 2 * hits + misses)


def _harmonic(first: Figure, second: Figure) -> Figure:
    return lambda draws: 2 * (a := first(draws)) * (b := second(draws)) / np.maximum(a + b, 1e-300)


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

    def blind(draws: Draws) -> Array:
        # A guesser flags the commonest place (right with chance a) at rate p: e = pa and c = 1 - p.
        # Their harmonic mean peaks at p = 1 / (1 + sqrt(a)).
        best = np.max([place(draws) for place in places], axis=0)
        return 2 * best / (1 + np.sqrt(best)) ** 2

    figures = {
        "f1": _harmonic(errors, passes),
        "error_accuracy": errors,
        "clean_accuracy": passes,
        "blind_f1": blind,
        "thinkprm_binary_f1": f1_of(problems, clean & hit, (clean & ~hit) | (faulty & ~(said >= 0))),
    }
    if not clean.any():  # an F1 needs clean rows
        figures["blind_f1"] = figures["thinkprm_binary_f1"] = figures["f1"]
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
    right, wrong = (problems.share([s.correct is outcome for s in solutions], known) for outcome in (True, False))
    return {
        "outcome_accuracy": problems.share(agrees, known),
        "blind_outcome_accuracy": lambda draws: np.maximum(right(draws), wrong(draws)),
    }
