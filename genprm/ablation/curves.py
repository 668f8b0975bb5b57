"""Curves of quality against labels, beside the reference and the untrained base, and what each lever adds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean, stdev

from genprm.ablation.grid import Cell
from genprm.ablation.outcomes import Outcome
from genprm.config.settings import Ablate
from genprm.evaluation.figures import direction, headline_metric
from genprm.evaluation.summary import Measured
from genprm.metrics.bootstrap import Figure, difference, estimate, mean_of, value_of
from genprm.records import Json

_COUNTS = ("labels", "labels_consulted", "labels_kept", "optimizer_steps", "teacher_tokens", "validation_labels")
Bases = dict[tuple[str, str], Measured]  # by the model's name, and the rows that it judged


def curves(outcomes: Sequence[Outcome], settings: Ablate) -> list[Json]:
    """For each set, a point for each line and amount of labels: the mean over seeds, beside the reference."""
    result, metric, reference = [], settings.metric, settings.reference
    for name in dict.fromkeys(name for outcome in outcomes for name in outcome.sets):
        groups: dict[tuple[str, object], list[Outcome]] = defaultdict(list)
        for outcome in (outcome for outcome in outcomes if name in outcome.sets):
            groups[outcome.cell.line, outcome.cell.amount].append(outcome)
        first = next(iter(groups.values()))[0].summaries[name]
        key = headline_metric(first, metric if metric in first else None)
        rivals = [seeds for seeds in groups.values() if reference in (seeds[0].cell.line, seeds[0].cell.arm)]
        rival = max(rivals, key=lambda seeds: seeds[0].facts["labels_consulted"], default=[])
        lines = list(dict.fromkeys(line for line, _ in groups))
        ordered = sorted(groups, key=lambda group: (lines.index(group[0]), groups[group][0].facts["labels_consulted"]))
        bases = _bases(outcomes, name, key)
        points = [_point(groups[group], rival, bases, name, key) for group in ordered]
        curve: Json = {"set": name, "metric": key, "reference": _without_seed(rival[0].cell) if rival else None}
        curve |= {"margin": settings.margin, "blind": first.get(f"blind_{key}"), "points": points}
        curve["untrained"] = [
            {"model": model} | estimate({"value": base.figures[key]}, base.problems.count)
            for (model, _), base in bases.items()
        ]
        result.append(curve | {"levers": _levers(outcomes, settings.levers, name, key)})
    return result


def _bases(outcomes: Sequence[Outcome], name: str, key: str) -> Bases:
    """Each untrained model at its best, whichever cell asked it so. All its students are held against that."""
    asked = defaultdict[tuple[str, str], list[Measured]](list)
    for outcome in outcomes:
        for base in outcome.untrained.get(name, []):
            if key in base.figures and value_of(base.figures[key], base.problems.count) is not None:
                asked[outcome.base_model, base.rows].append(base)

    def merit(base: Measured) -> float:
        return direction(key) * (value_of(base.figures[key], base.problems.count) or 0.0)

    return {place: max(ways, key=merit) for place, ways in asked.items()}


def _levers(outcomes: Sequence[Outcome], levers: dict[str, list[str]], name: str, key: str) -> list[Json]:
    """The arm with each lever minus the arm without it, at every point that both have, over the seeds they share."""
    scored = [outcome for outcome in outcomes if name in outcome.sets]
    effects = []
    for lever, arms in levers.items():
        pairs: dict[str, list[tuple[Measured, Measured]]] = defaultdict(list)
        for one, other in product(*([each for each in scored if each.cell.arm == arm] for arm in arms)):
            if one.cell.point == other.cell.point and one.sets[name].rows == other.sets[name].rows:
                pairs[_without_seed(replace(one.cell, arm=lever))].append((one.sets[name], other.sets[name]))
        for title, seeds in pairs.items():
            effect = {"lever": title, "seeds": len(seeds), "effect": None}
            if len({one.rows for one, _ in seeds}) == 1:
                gaps = [difference(one.figures[key], other.figures[key]) for one, other in seeds]
                effect |= estimate({"effect": mean_of(gaps)}, seeds[0][0].problems.count)
            effects.append(effect)
    return effects


def _without_seed(cell: Cell) -> str:
    return replace(cell, point={key: value for key, value in cell.point.items() if key != "seed"}).name


def _point(seeds: list[Outcome], rival: list[Outcome], bases: Bases, name: str, key: str) -> Json:
    measured, point = [outcome.sets[name] for outcome in seeds], {"line": seeds[0].cell.line, "seeds": len(seeds)}
    for fact in _COUNTS:
        point[fact] = round(fmean(outcome.facts[fact] for outcome in seeds))
    for fact in ("outcome_precision", "step_precision"):
        if all(fact in outcome.facts for outcome in seeds):
            point[fact] = fmean(outcome.facts[fact] for outcome in seeds)
    if all(f"{key}_at_half" in outcome.summaries[name] for outcome in seeds):
        point["at_half"] = fmean(outcome.summaries[name][f"{key}_at_half"] for outcome in seeds)
    point["failed_trials"] = sum(outcome.facts.get("failed_trials", 0) for outcome in seeds)
    point["agreement"] = [
        {fact.removeprefix("agreement_"): value for fact, value in outcome.facts.items() if "agreement_" in fact}
        for outcome in seeds
        if "agreement_gain" in outcome.facts
    ]
    values = [outcome.summaries[name][key] for outcome in seeds]
    point |= {"spread": [min(values), max(values)], "sd": stdev(values) if len(values) > 1 else None}
    if any(each.rows != measured[0].rows for each in measured):  # such as seeds of the policy: nothing is paired
        return point | {"value": fmean(values), "value_interval": None}
    figures = {"value": mean_of([each.figures[key] for each in measured])}
    if f"blind_{key}" in measured[0].figures:
        figures["over_blind"] = difference(figures["value"], measured[0].figures[f"blind_{key}"])
    if base := bases.get((seeds[0].base_model, measured[0].rows)):
        figures["over_untrained"] = difference(figures["value"], base.figures[key])
    others = [outcome.sets[name] for outcome in rival if outcome.sets[name].rows == measured[0].rows]
    if others and seeds is not rival:
        figures["gain"] = difference(figures["value"], mean_of([each.figures[key] for each in others]))
        if key in ("prmscore", "step_macro_f1"):  # where every step is judged, so that a threshold can be moved
            figures |= _rates(measured, others)
    return point | estimate(figures, measured[0].problems.count)


def _rates(measured: list[Measured], others: list[Measured]) -> dict[str, Figure]:
    """Means over the seeds. Each of the reference's judges has its threshold moved to each of ours' true positives."""
    if not all("true_positive_rate" in each.figures for each in (*measured, *others)):
        return {}
    fpr, tpr = ([each.figures[f"{side}_positive_rate"] for each in measured] for side in ("false", "true"))
    matched = mean_of([other.false_positive_rate_at(rate) for other in others for rate in tpr])
    rates = {"fpr": mean_of(fpr), "tpr": mean_of(tpr), "reference_fpr_at_own_tpr": matched}
    return rates | {"fpr_minus_reference": difference(rates["fpr"], matched)}
