"""Choose a judge's threshold on validation rows."""

from collections.abc import Sequence

from genprm.config.settings import Eval
from genprm.errors import GenprmError
from genprm.metrics.passes import best_threshold, fit_threshold, scored_solutions, scored_steps
from genprm.metrics.plateau import fit_plateau
from genprm.records import Critique, Json, Solution
from genprm.runtime import progress


def choose_threshold(
    solutions: Sequence[Solution], critiques: Sequence[Critique], settings: Eval
) -> tuple[float, Json]:
    if settings.target_fpr:
        return _for_rate(solutions, critiques, settings.target_fpr)
    threshold, facts = (_on_plateau if settings.tune_threshold == "plateau" else _best)(solutions, critiques)
    if threshold > 0.99:
        progress.warn(
            f"The tuned threshold is {threshold:.4f}. It cuts between scores that are all near 1, so on other data it "
            "may reject everything. Compare with eval.tune_threshold=false, or raise data.validation_problems."
        )
    return threshold, facts


def fitted_to_file(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> tuple[float, Json]:
    if any(step.score is None for critique in critiques if critique.status == "ok" for step in critique.steps):
        raise GenprmError("--fit-threshold needs a score for every step. Judge again with --all-steps.")
    return _on_plateau(solutions, critiques)


def _best(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> tuple[float, Json]:
    items = scored_solutions(solutions, critiques)
    return best_threshold(items), {"level": "solutions", "scored": len(items.row)}


def _on_plateau(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> tuple[float, Json]:
    fitted = fit_plateau(solutions, critiques)
    if fitted is None:
        progress.warn(
            "No threshold tells these right solutions from the wrong ones, so it stays at 0.5. "
            "If either kind is missing, raise data.validation_problems."
        )
        return 0.5, {"level": "solutions", "scored": len(scored_solutions(solutions, critiques).row)}
    if all(solution.first_error in (None, -1) for solution in solutions):
        progress.warn(
            "The threshold is fitted to outcomes alone, so it may be too low to catch an error at its first step. "
            "For that, fit it on solutions with step labels."
        )
    return fitted


def _for_rate(solutions: Sequence[Solution], critiques: Sequence[Critique], target: float) -> tuple[float, Json]:
    """To pass `target` of the wrong work."""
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
