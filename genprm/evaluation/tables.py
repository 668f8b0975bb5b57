"""Metrics as people read them: in percent, with intervals. The terminal and the report share these tables."""

from genprm.evaluation.figures import DETAILS, HEADLINES, MAIN, YARDSTICKS
from genprm.records import Json

AT_HALF = "threshold=0.5"  # the role of the judge without its fitted threshold
UNTRAINED = ("untrained", "untrained_direct")  # the roles of its base model


def short_name(name: str) -> str:
    """A benchmark's path, without the folders far above it."""
    return "/".join(name.split("/")[-2:])


def percent(figures: Json, name: str, sign: str = "") -> str:
    if figures.get(name) is None:
        return "–"
    low, high = figures[f"{name}_interval"]
    return f"{100 * figures[name]:{sign}.1f} [{100 * low:{sign}.0f}, {100 * high:{sign}.0f}]"


def set_table(name: str, result: Json, details: bool = False) -> Json:
    """A title, a header, rows and notes for one evaluated set."""
    judges, differences, judge = dict(result["judges"]), dict(result["differences"]), result["judges"]["judge"]
    if judges.get(AT_HALF) == judge:  # the fit has changed nothing
        del judges[AT_HALF], differences[AT_HALF]
    names = MAIN | (DETAILS if details else {})
    for key in judge:
        if key.startswith(("f1_", "prmscore_")) and not key.endswith("_interval") and key not in names:
            names[key] = key.replace("f1_", "F1, ").replace("prmscore_", "PRMScore, ")
    if judge["best_of_n_curve"]:
        names["best_of_n"] = f"Best-of-{judge['best_of_n_curve'][-1]['n']}"
    rows = [[label, *(percent(each, key) for each in judges.values())] for key, label in names.items() if key in judge]
    rows.append(["Failed critiques", *(str(each["failed"]) for each in judges.values())])
    rows.append(["Tokens a solution", *(f"{each['tokens_per_solution']:.0f}" for each in judges.values())])
    yardsticks = [f"{label} {100 * judge[key]:.1f}" for key, label in YARDSTICKS.items() if judge.get(key) is not None]
    notes = [f"With no judge: {', '.join(yardsticks)}."] if yardsticks else []
    if 0 < judge["with_first_error"] < judge["n"]:
        notes.append(f"Solutions with step labels, on which the first-error figures rest: {judge['with_first_error']}.")
    for other, gaps in differences.items():
        listed = [f"{names[key]} {percent(gaps, key, '+')}" for key in MAIN if gaps.get(key) is not None]
        flag = " Over 2% of one side's critiques failed, and count as wrong." if gaps["many_failures"] else ""
        notes.append(f"Judge minus {other}: {'; '.join(listed) or 'no labels to compare on'}.{flag}")
    title = f"{short_name(name)}: {judge['n']} solutions to {judge['problems']} problems (percent, 95% intervals)"
    return {"title": title, "header": ["", *judges], "rows": rows, "notes": notes}


def did_training_help(metrics: Json) -> list[str]:
    """A sentence for each set. The judge is held against whichever way of asking its base model did better."""
    lines = []
    for name, result in metrics["sets"].items():
        judges = result["judges"]
        key = next((key for key in HEADLINES if judges["judge"].get(key) is not None), "")
        roles = [role for role in UNTRAINED if result["differences"].get(role, {}).get(key) is not None]
        if not roles:
            continue
        role = max(roles, key=lambda role: judges[role][key])
        low, high = result["differences"][role][f"{key}_interval"]
        answer = "helped" if low > 0 else "did harm" if high < 0 else "made no clear difference"
        lines.append(
            f"Training {answer} on {short_name(name)}. {MAIN.get(key, key)}: {100 * judges['judge'][key]:.1f} for the "
            f"judge, and {100 * judges[role][key]:.1f} for the untrained model. The paired difference is "
            f"{percent(result['differences'][role], key, '+')}."
        )
    return lines


def headline(metrics: Json) -> list[str]:
    lines = [f"Labels consulted: {metrics['labels_consulted']}. Labels kept: {metrics['labels_kept']}."]
    if (fit := metrics.get("threshold_fit")) and "target" not in fit:
        lines.append(f"Threshold {metrics['threshold']:.4g} was chosen on {fit['scored']} validation solutions.")
        if "plateau" in fit:
            lines[-1] += " Those from {:.4g} to {:.4g} do about as well there.".format(*fit["plateau"])
    elif fit:
        lines.append(
            f"Threshold {metrics['threshold']:.4g} passes at most {fit['target']:.1%} of the {fit['wrong']} wrong "
            f"{fit['level']} in the validation split; the rates reached on test data are in the tables."
        )
    return lines
