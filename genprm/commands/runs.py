"""runs: what each run's folder holds, from its files alone."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from genprm.config.recipes import is_run
from genprm.errors import GenprmError
from genprm.evaluation.figures import headline_metric
from genprm.evaluation.tables import short_name
from genprm.records import Json
from genprm.runtime import progress
from genprm.sources.splits import labels_consulted
from genprm.store.folders import read_versioned
from genprm.store.history import differences, finished, last_settings


def command(
    places: Annotated[list[Path] | None, Argument(help="Runs, or their parent. [default: data/runs]")] = None,
) -> None:
    folders = []
    for place in places or [Path("data/runs")]:
        found = [place] if is_run(place) else sorted(filter(is_run, place.glob("*")))
        if not found:
            raise GenprmError(f"{place} is no run, and holds none.")
        folders += found
    runs = [_summary(folder) for folder in folders]
    rows = []
    for run in runs:
        facts = (run[key] or "–" for key in ("run", "teacher", "labels_consulted", "labels_kept"))
        rows.append([*facts, progress.money(run["teacher_cost"]), _figure(run["headline"])])
    progress.table("Runs", ["", "teacher", "labels", "kept", "teacher's cost", "headline"], rows)
    if len(folders) == 2:
        _show_differences(*folders)
    for run in runs:
        print(json.dumps(run))


def _newest(folder: Path, stage: str) -> Json:
    folders = finished(folder, stage)
    return read_versioned(folders[0] / "manifest.json") if folders else {}


def _summary(folder: Path) -> Json:
    """Of the latest result of each stage."""
    data, teacher, kept = (_newest(folder, stage) for stage in ("data", "teacher", "filter"))
    return {
        "run": str(folder),
        "teacher": teacher["inputs"]["teacher"].get("model", "calculator") if teacher else None,
        "labels_consulted": labels_consulted(data["counts"]) if data else None,
        "labels_kept": kept["funnel"]["labels_kept"] if kept else None,
        "teacher_cost": teacher["usage"]["cost"] if teacher else None,
        "headline": _headline(folder / "metrics.json"),
    }


def _headline(path: Path) -> Json | None:
    """On the last set that has labels, which is a benchmark if the run has any."""
    sets = read_versioned(path)["sets"] if path.is_file() else {}
    for name, result in reversed(sets.items()):
        figures = result["judges"]["judge"]
        try:
            metric = headline_metric(figures, None)
        except GenprmError:
            continue
        return {"set": name, "metric": metric, "value": figures[metric], "interval": figures[f"{metric}_interval"]}
    return None


def _figure(headline: Json | None) -> str:
    if headline is None:
        return "–"
    return f"{headline['metric']} {100 * headline['value']:.1f} on {short_name(headline['set'])}"


def _show_differences(first: Path, second: Path) -> None:
    one, other = last_settings(first), last_settings(second)
    if not (one and other):
        progress.note("\nOne of them has no stored settings, so they cannot be compared.")
        return
    rows = [[name, *(json.dumps(value)[:60] for value in values)] for name, *values in differences(one, other)]
    if rows:
        progress.table("Settings that differ", ["", first.name, second.name], rows)
    else:
        progress.note("\nTheir settings are the same.")
