"""What an ablation found: a row for each cell and set, and curves of quality against labels."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import fmean
from typing import TextIO

from genprm.config.settings import Ablate
from genprm.errors import GenprmError, suggest
from genprm.evaluation.grid import Cell
from genprm.evaluation.summary import Measured
from genprm.judges.tasks import guest_figures
from genprm.metrics.bootstrap import Figure, difference, estimate, mean_of
from genprm.records import Json

_HEADLINES = (*guest_figures(), "prmscore", "step_macro_f1", "f1", "outcome_accuracy")
_COUNTS = ("labels", "labels_consulted", "labels_kept", "optimizer_steps", "teacher_tokens", "validation_labels")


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


def curves(outcomes: Sequence[Outcome], settings: Ablate) -> list[Json]:
    """For each set, a point for each line and amount of labels: the mean over seeds, beside the reference."""
    result, metric, reference = [], settings.metric, settings.reference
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
        curve: Json = {"set": name, "metric": key, "reference": _without_seed(rival[0].cell) if rival else None}
        curve |= {"margin": settings.margin, "blind": first.get(f"blind_{key}"), "points": points}
        result.append(curve | {"levers": _levers(outcomes, settings.levers, name, key)})
    return result


def _levers(outcomes: Sequence[Outcome], levers: dict[str, list[str]], name: str, key: str) -> list[Json]:
    """The arm with each lever minus the arm without it, at every point that both have, over the seeds they share."""
    scored = [outcome for outcome in outcomes if name in outcome.sets]
    effects = []
    for lever, arms in levers.items():
        pairs: dict[str, list[tuple[Measured, Measured]]] = defaultdict(list)
        for own, other in product(*([each for each in scored if each.cell.arm == arm] for arm in arms)):
            if own.cell.point == other.cell.point and own.sets[name].rows == other.sets[name].rows:
                pairs[_without_seed(replace(own.cell, arm=lever))].append((own.sets[name], other.sets[name]))
        for title, seeds in pairs.items():
            effect = {"lever": title, "seeds": len(seeds), "effect": None}
            if len({own.rows for own, _ in seeds}) == 1:
                gaps = [difference(own.figures[key], other.figures[key]) for own, other in seeds]
                effect |= estimate({"effect": mean_of(gaps)}, seeds[0][0].problems.count)
            effects.append(effect)
    return effects


def _without_seed(cell: Cell) -> str:
    return replace(cell, point={key: value for key, value in cell.point.items() if key != "seed"}).name


def _point(own: list[Outcome], rival: list[Outcome], name: str, key: str) -> Json:
    measured, point = [outcome.sets[name] for outcome in own], {"line": own[0].cell.line, "seeds": len(own)}
    for fact in _COUNTS:
        point[fact] = round(fmean(outcome.facts[fact] for outcome in own))
    for fact in ("outcome_precision", "step_precision"):
        if all(fact in outcome.facts for outcome in own):
            point[fact] = fmean(outcome.facts[fact] for outcome in own)
    if all(f"{key}_at_half" in outcome.summaries[name] for outcome in own):
        point["at_half"] = fmean(outcome.summaries[name][f"{key}_at_half"] for outcome in own)
    point["failed_trials"] = sum(outcome.facts.get("failed_trials", 0) for outcome in own)
    point["agreement"] = [
        {fact.removeprefix("agreement_"): value for fact, value in outcome.facts.items() if "agreement_" in fact}
        for outcome in own
        if "agreement_gain" in outcome.facts
    ]
    if any(each.rows != measured[0].rows for each in measured):  # such as seeds of the policy: nothing is paired
        return point | {"value": None, "spread": None}
    figures = {"value": mean_of([each.figures[key] for each in measured])}
    if f"blind_{key}" in measured[0].figures:
        figures["over_blind"] = difference(figures["value"], measured[0].figures[f"blind_{key}"])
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


def write_csv(file: TextIO, rows: Sequence[Json]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value

    writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
