"""Choose a judge's threshold on validation rows."""

from collections.abc import Sequence

from genprm import progress
from genprm.errors import GenprmError
from genprm.metrics.passes import best_threshold, fit_threshold, scored_solutions, scored_steps
from genprm.records import Critique, Json, Solution


def choose_threshold(
    solutions: Sequence[Solution], critiques: Sequence[Critique], target: float | None
) -> tuple[float, Json]:
    """To pass `target` of the wrong work or, with none, to tell sound solutions from faulty ones best."""
    if target is None:
        items = scored_solutions(solutions, critiques)
        best = best_threshold(items)
        if best > 0.99:
            progress.warn(
                f"The tuned threshold is {best:.4f}. It cuts between scores that are all near 1, so on other data it "
                "may reject everything. Compare with eval.tune_threshold=false, or raise data.validation_problems."
            )
        return best, {"level": "solutions", "scored": len(items.row)}
    level, items = "steps", scored_steps(solutions, critiques)
    if not len(items.row):
        level, items = "solutions", scored_solutions(solutions, critiques)
    threshold = fit_threshold(items, target)
    if threshold is None:
        raise GenprmError("The judge scored no wrong solution in the validation split. Raise data.validation_problems.")
    if threshold > 1:
        raise GenprmError(
            f"No threshold meets eval.target_fpr: more wrong {level} than that get a score of 1. Raise it."
        )
    wrong, passed = int((items.label == 0).sum()), float((items.score[items.label == 1] >= threshold).sum())
    if wrong * target < 3:
        progress.warn(f"{wrong} wrong {level} are few to fit a rate of {target:g} on. Raise data.validation_problems.")
    if passed < (items.label == 1).sum() / 2:
        progress.warn(f"To pass so few wrong {level}, the judge must reject most of the right ones too.")
    return threshold, {"target": target, "level": level, "wrong": wrong}
