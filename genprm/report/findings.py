"""An ablation as people read it: tables, plots, and a sentence on what it supports."""

from collections.abc import Iterator, Sequence

from genprm.evaluation.figures import direction
from genprm.evaluation.tables import percent, short_name
from genprm.records import Json
from genprm.report.charts import line_chart


def ablation_tables(curves: Sequence[Json]) -> list[Json]:
    tables = list(map(_curve_table, curves))
    if any(curve["levers"] for curve in curves):
        tables.append(_lever_table(curves))
    return tables


def ablation_charts(curve: Json) -> Iterator[Json]:
    points = [point for point in curve["points"] if point.get("value_interval")]
    axes = {name: [point[name.replace(" ", "_")] for point in points] for name in ("labels", "teacher tokens")}
    if len({(point["line"], point["labels"]) for point in points}) < len(points):  # a line that reads no labels
        axes["solutions"] = [point["labels_consulted"] for point in points]
    title = f"{curve['metric']} on {short_name(curve['set'])} (%, with 95% intervals)"
    levels = [(name, 100 * base["value"]) for name, base in _untrained(curve)]
    levels += [("blind guess", 100 * curve["blind"])] if curve.get("blind") else []
    for axis, places in axes.items():
        lines: dict[str, list[list[float]]] = {}
        for place, point in zip(places, points, strict=True):
            heights = [100 * y for y in (point["value"], *point["value_interval"])]
            lines.setdefault(point["line"], []).append([place, *heights])
        if any(places):
            yield line_chart(title, axis, lines, axis != "teacher tokens" and all(places), levels)


def _untrained(curve: Json) -> list[tuple[str, Json]]:
    bases = curve.get("untrained", [])
    return [("untrained" if len(bases) == 1 else f"untrained {short_name(base['model'])}", base) for base in bases]


def _share(point: Json, name: str) -> str:
    return f"{100 * point[name]:.1f}" if point.get(name) is not None else "–"


def _cells(point: Json, metric: str) -> dict[str, str]:
    has_spread = point["seeds"] > 1 and point["spread"]
    return {
        "": point["line"],
        "labels": str(point["labels"]),
        "seeds": str(point["seeds"]),
        metric: percent(point, "value") if point.get("value_interval") else _share(point, "value"),
        "sd": _share(point, "sd"),
        "range": "{:.1f}–{:.1f}".format(*(100 * end for end in point["spread"])) if has_spread else "–",
        "minus untrained": percent(point, "over_untrained", "+"),
        "minus the reference": percent(point, "gain", "+"),
        "at 0.5": _share(point, "at_half"),
        "solutions": str(point["labels_consulted"]),
        "kept": str(point["labels_kept"]),
        "fit the outcome": _share(point, "outcome_precision"),
        "fit the steps": _share(point, "step_precision"),
        "steps": str(point["optimizer_steps"]),
    }


def _curve_table(curve: Json) -> Json:
    rows = [_cells(point, curve["metric"]) for point in curve["points"]]
    header = [name for name in rows[0] if name == curve["metric"] or any(row[name] != "–" for row in rows)]
    if all(row["solutions"] == row["labels"] for row in rows):
        header.remove("solutions")
    rows += [
        dict.fromkeys(header, "–") | {"": name, curve["metric"]: percent(base, "value")}
        for name, base in _untrained(curve)
    ]
    notes = [note for point in curve["points"] for note in _notes(point)]
    if "range" in header:
        notes.append("Figures are means over seeds. The luck of training shows in sd and range, not in the intervals.")
    else:
        header.remove("seeds")
    validation = max(point["validation_labels"] for point in curve["points"])
    if validation:
        notes.append(f"The labels include up to {validation} on which settings or a threshold were chosen.")
    if curve["blind"] is not None:
        notes.append(f"A blind guess gets {100 * curve['blind']:.1f}.")
    if curve["reference"]:
        notes.append(conclusion(curve))
    title = f"Ablation on {short_name(curve['set'])} (percent, 95% intervals over problems)"
    return {"title": title, "header": header, "rows": [[row[name] for name in header] for row in rows], "notes": notes}


def _notes(point: Json) -> Iterator[str]:
    if point.get("fpr_minus_reference") is not None:
        yield (
            "{line} passes {fpr:.1%} of wrong steps and {tpr:.1%} of right ones. The reference, with its threshold "
            "moved to pass as many right ones, passes {reference_fpr_at_own_tpr:.1%} of wrong ones: a difference "
            "of {}.".format(percent(point, "fpr_minus_reference", "+"), **point)
        )
    if point.get("failed_trials"):
        yield f"{point['line']} at {point['labels']} labels lost {point['failed_trials']} of its tuning trials."
    for seed in point.get("agreement", ()):
        gain = percent({"gain": seed["gain"], "gain_interval": [seed["gain_low"], seed["gain_high"]]}, "gain", "+")
        moved = "on {steps} held-out steps from {before:.1%} to {after:.1%}".format(**seed)
        yield f"{point['line']}: GRPO moved agreement {moved}, by {gain}."


def _may_be_blind(point: Json) -> bool:
    return point.get("over_blind") is not None and point["over_blind_interval"][0] <= 0


def _claim(point: Json, metric: str, margin: float) -> str | None:
    """To draw level with the reference counts only for a judge that knows something."""
    low = min(direction(metric) * end for end in point["gain_interval"])
    if _may_be_blind(point) or low <= -margin:
        return None
    standing = "beats it" if low > 0 else f"is at most {100 * margin:g} points behind it"
    return f"{point['line']} with {point['labels']} labels {standing}"


def conclusion(curve: Json) -> str:
    """For each line, its fewest labels that match or beat the reference, by the low end of the paired interval."""
    if all(map(_may_be_blind, curve["points"])):
        return "No judge is clearly better than a blind guess, so this run supports no claim about labels or levers."
    claims: dict[str, str | None] = {}
    for point in curve["points"]:
        if point.get("gain") is not None and not claims.get(point["line"]):
            claims[point["line"]] = _claim(point, curve["metric"], curve["margin"])
    if not claims:
        return f"Nothing could be paired with the reference, {curve['reference']}."
    supported, others = list(filter(None, claims.values())), [line for line in claims if not claims[line]]
    sentence = f"Against {curve['reference']}, this run "
    if not supported:
        sentence += "does not support that any other judge matches it"
    else:
        sentence += f"supports that {', and that '.join(supported)}"
        if others:
            sentence += f"; it does not support that for {', '.join(others)}"
    doubtful = sum(map(_may_be_blind, curve["points"]))
    if doubtful:
        sentence += f"; {doubtful} of its {len(curve['points'])} judges may be no better than a blind guess"
    return sentence + "."


def _lever_table(curves: Sequence[Json]) -> Json:
    by_set = [{effect["lever"]: effect for effect in curve["levers"]} for curve in curves]
    rows, clear = [], []
    for lever in dict.fromkeys(lever for effects in by_set for lever in effects):
        found = [effects.get(lever, {}) for effects in by_set]
        seeds = max(effect.get("seeds", 0) for effect in found)
        rows.append([lever, str(seeds), *(percent(effect, "effect", "+") for effect in found)])
        for curve, effect in zip(curves, found, strict=True):
            low, high = effect.get("effect_interval") or (0, 0)
            if low > 0 or high < 0:
                clear.append(f"'{lever}' {'raises' if low > 0 else 'lowers'} it on {short_name(curve['set'])}")
    note = f"Intervals that leave out 0: {'; '.join(clear)}." if clear else "Every interval holds 0."
    return {
        "title": "What each lever adds (points, paired 95% intervals over problems)",
        "header": ["", "seeds", *(f"{curve['metric']} on {short_name(curve['set'])}" for curve in curves)],
        "rows": rows,
        "notes": [f"{note} They do not cover the luck of training."],
    }
