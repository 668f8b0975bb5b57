"""The figures by name: what people call each, which one heads a set, and which way is better."""

from genprm.errors import GenprmError, suggest
from genprm.records import Json
from genprm.registry import guest_figures

MAIN = {
    **guest_figures(),
    "faulty_caught": "Faulty solutions caught",
    "good_rejected": "Good solutions rejected",
    "lead_over_no_judge": "Caught minus rejected",
    "step_macro_f1": "Macro F1, steps",
    "f1": "First-error F1",
    "error_accuracy": "Errors located",
    "clean_accuracy": "Clean solutions passed",
    "f1_mean_of_splits": "F1, mean of splits",
    "prmscore": "PRMScore",
    "outcome_accuracy": "Outcome accuracy",
    "best_of_n": "Best-of-N",
    "weighted_vote": "Weighted vote",
    "false_positive_rate": "Wrong steps passed",
    "true_positive_rate": "Right steps passed",
}
DETAILS = {
    "thinkprm_binary_f1": "Binary F1 (ThinkPRM's)",
    "auroc": "AUROC, steps",
    "solution_auroc": "AUROC, solutions",
    "calibration_error": "Calibration error, steps",
    "solution_calibration_error": "Calibration error, solutions",
}
YARDSTICKS = {
    "blind_f1": "blind F1",
    "blind_prmscore": "blind PRMScore",
    "blind_outcome_accuracy": "blind outcome accuracy",
    "random_choice": "random choice",
    "majority_vote": "majority vote",
    "oracle": "oracle",
}
HEADLINES = (*guest_figures(), "prmscore", "step_macro_f1", "f1", "outcome_accuracy")


def check_metric(setting: str, name: str | None) -> None:
    """The figures of a split or a category are named by the data, so they cannot be checked ahead."""
    known = [*MAIN, *DETAILS, *YARDSTICKS, "solution_false_positive_rate", "solution_true_positive_rate"]
    if name and name not in known and not name.startswith(("f1_", "prmscore_")):
        raise GenprmError(f"{setting}: there is no figure '{name}'. {suggest(name, known)}")


def headline_metric(summary: Json, wanted: str | None) -> str:
    known = [name for name, value in summary.items() if f"{name}_interval" in summary and value is not None]
    for name in [wanted] if wanted else HEADLINES:
        if name in known:
            return name
    raise GenprmError(f"There is no figure '{wanted or 'f1'}' for this set. {suggest(wanted or '', known)}")


def direction(name: str) -> int:
    """-1 for a figure of which less is better, and else 1."""
    return -1 if name.endswith(("false_positive_rate", "calibration_error", "good_rejected")) else 1
