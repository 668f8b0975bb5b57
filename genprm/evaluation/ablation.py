"""What an ablation found: a row for each cell and set, and curves of quality against labels."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TextIO

from genprm.errors import GenprmError, suggest
from genprm.evaluation.grid import Cell
from genprm.evaluation.summary import Measured
from genprm.evaluation.tables import percent, short_name
from genprm.metrics.bootstrap import Figure, difference, estimate, mean_of
from genprm.records import Json
from genprm.tasks import guest_figures

_HEADLINES = (*guest_figures(), "prmscore", "step_macro_f1", "f1", "outcome_accuracy")


@dataclass
class Outcome:
    cell: Cell
    error: str = ""
    facts: Json = field(default_factory=dict)  # label counts, steps, teacher tokens, and the tuned settings
    sets: dict[str, Measured] = field(default_factory=dict)
    summaries: dict[str, Json] = field(default_factory=dict)


def headline_metric(summary: Json, wanted: str | None) -> str:
    known = [name for name, value in summary.items() if f"{name}_interval" in summary and value is not None]
    for name in [wanted] if wanted else _HEADLINES:
        if name in known:
            return name
    raise GenprmError(f"There is no figure '{wanted or 'f1'}' for this set. {suggest(wanted or '', known)}")


def cell_rows(outcomes: Sequence[Outcome]) -> list[Json]:
    rows = []
    for outcome in outcomes:
        own = {"arm": outcome.cell.arm, **outcome.cell.point, "status": "failed" if outcome.error else "ok"}
        rows += [own | {"error": outcome.error}] * bool(outcome.error)
        for name, summary in outcome.summaries.items():
            figures = {key: value for key, value in summary.items() if not isinstance(value, list | dict | str)}
            for key in [key for key in figures if summary.get(f"{key}_interval")]:
                figures[f"{key}_low"], figures[f"{key}_high"] = summary[f"{key}_interval"]
            rows.append(own | outcome.facts | {"set": name} | figures)
    return [{key: value for key, value in row.items() if not key.endswith("_interval")} for row in rows]


def curves(outcomes: Sequence[Outcome], metric: str | None, reference: str | None) -> list[Json]:
    """For each set, a point for each line and amount of labels: the mean over seeds, beside the reference."""
    result = []
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.sets):
        groups: dict[tuple[str, object], list[Outcome]] = defaultdict(list)
        for outcome in (outcome for outcome in outcomes if name in outcome.sets):
            groups[outcome.cell.line, outcome.cell.amount].append(outcome)
        first = next(iter(groups.values()))[0].summaries[name]
        key = headline_metric(first, metric if metric in first else None)
        rivals = [own for own in groups.values() if reference in (own[0].cell.line, own[0].cell.arm)]
        rival = max(rivals, key=lambda own: own[0].facts["labels_consulted"], default=[])
        lines = list(dict.fromkeys(line for line, _ in groups))
        ordered = sorted(groups, key=lambda group: (lines.index(group[0]), groups[group][0].facts["labels_consulted"]))
        points = [_point(groups[group], rival, name, key) for group in ordered]
        result.append(
            {"set": name, "metric": key, "reference": _without_seed(rival[0].cell) if rival else None, "points": points}
        )
    return result


def _without_seed(cell: Cell) -> str:
    return replace(cell, point={key: value for key, value in cell.point.items() if key != "seed"}).name


def _point(own: list[Outcome], rival: list[Outcome], name: str, key: str) -> Json:
    measured, point = [outcome.sets[name] for outcome in own], {"line": own[0].cell.line, "seeds": len(own)}
    for fact in ("labels_consulted", "labels_kept", "optimizer_steps", "teacher_tokens", "validation_labels"):
        point[fact] = round(fmean(outcome.facts[fact] for outcome in own))
    point["failed_trials"] = sum(outcome.facts.get("failed_trials", 0) for outcome in own)
    point["agreement"] = [
        {fact.removeprefix("agreement_"): value for fact, value in outcome.facts.items() if "agreement_" in fact}
        for outcome in own
        if "agreement_gain" in outcome.facts
    ]
    if any(each.rows != measured[0].rows for each in measured):  # such as seeds of the policy: nothing is paired
        return point | {"value": None, "spread": None}
    figures = {"value": mean_of([each.figures[key] for each in measured])}
    others = [outcome.sets[name] for outcome in rival if outcome.sets[name].rows == measured[0].rows]
    if others and own is not rival:
        figures["gain"] = difference(figures["value"], mean_of([each.figures[key] for each in others]))
        if key in ("prmscore", "step_macro_f1"):  # where every step is judged, so that a threshold can be moved
            figures |= _rates(measured, others)
    values = [outcome.summaries[name][key] for outcome in own]
    return point | {"spread": [min(values), max(values)]} | estimate(figures, measured[0].problems.count)


def _rates(own: list[Measured], others: list[Measured]) -> dict[str, Figure]:
    """Means over the seeds. Each of the reference's judges has its threshold moved to each of ours' true positives."""
    if not all("true_positive_rate" in each.figures for each in (*own, *others)):
        return {}
    fpr, tpr = ([each.figures[f"{side}_positive_rate"] for each in own] for side in ("false", "true"))
    matched = mean_of([other.false_positive_rate_at(rate) for other in others for rate in tpr])
    rates = {"fpr": mean_of(fpr), "tpr": mean_of(tpr), "reference_fpr_at_own_tpr": matched}
    return rates | {"fpr_minus_reference": difference(rates["fpr"], matched)}


def curve_table(curve: Json) -> Json:
    header = ["", "labels consulted", "kept", "steps", curve["metric"], "over seeds", "minus the reference"]
    rows, notes = [], []
    for point in curve["points"]:
        spread = "{:.1f}–{:.1f}".format(*(100 * end for end in point["spread"] or (0, 0)))
        counts = [str(point[name]) for name in ("labels_consulted", "labels_kept", "optimizer_steps")]
        seeds = f"{spread} ({point['seeds']})" if point["seeds"] > 1 and point["spread"] else "–"
        rows.append([point["line"], *counts, percent(point, "value"), seeds, percent(point, "gain", "+")])
        if point.get("fpr_minus_reference") is not None:
            notes.append(
                "{line} passes {fpr:.1%} of wrong steps and {tpr:.1%} of right ones. The reference, with its threshold "
                "moved to pass as many right ones, passes {reference_fpr_at_own_tpr:.1%} of wrong ones: a difference "
                "of {}.".format(percent(point, "fpr_minus_reference", "+"), **point)
            )
        if point.get("failed_trials"):
            notes.append(
                "{line} at {labels_consulted} labels lost {failed_trials} of its tuning trials.".format(**point)
            )
        for own in point.get("agreement", ()):
            gain = percent({"gain": own["gain"], "gain_interval": [own["gain_low"], own["gain_high"]]}, "gain", "+")
            moved = "on {steps} held-out steps from {before:.1%} to {after:.1%}".format(**own)
            notes.append(f"{point['line']}: GRPO moved agreement {moved}, by {gain}.")
    if tuning := max(point["validation_labels"] for point in curve["points"]):
        notes.append(f"Settings or thresholds were also chosen on {tuning} validation labels.")
    if curve["reference"]:
        ahead: Json = {}
        for point in (point for point in curve["points"] if point.get("gain") is not None):
            better = point["gain_interval"][0] > 0
            ahead[point["line"]] = ahead.get(point["line"]) or (point["labels_consulted"] if better else None)
        found = "; ".join(f"{line}, first at {labels} labels" for line, labels in ahead.items() if labels)
        verdict = f"Clearly ahead of it (paired): {found}" if found else "Nothing is clearly ahead of it (paired)"
        notes.append(f"The reference is {curve['reference']}. {verdict}.")
    title = f"Ablation on {short_name(curve['set'])} (percent, 95% intervals over problems)"
    width = len(header) - (not curve["reference"])
    return {"title": title, "header": header[:width], "rows": [row[:width] for row in rows], "notes": notes}


def write_csv(file: TextIO, rows: Sequence[Json]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value

    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
