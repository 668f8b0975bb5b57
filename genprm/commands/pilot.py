"""--pilot: measure a run on a few problems, and project the whole."""

import json
import resource
import sys
from collections.abc import Sequence

from genprm.evaluation.funnel import shortfall
from genprm.pipeline.run import Run, run_of
from genprm.pipeline.stages import run_stages
from genprm.records import Json
from genprm.runtime import progress
from genprm.store.folders import write_json


def pilot(run: Run, stages: Sequence[str], problems: int) -> None:
    """The pilot's rows are rows of the full run, so its replies are in the cache when that starts."""
    small = run_of(run.recipe, run.out / "pilot", problems)
    run_stages(small, [stage for stage in stages if stage in ("data", "teacher")])
    funnel = small.filter.manifest["funnel"] if "teacher" in stages else None
    later = [stage for stage in stages if stage in ("sft", "eval")]
    if later and funnel and funnel["critiques_kept"]:
        run_stages(small, later)
    elif funnel and not funnel["critiques_kept"]:
        progress.warn(shortfall(funnel, 1) or "")
        later = []
    report: Json = {"version": 1, "stages": {}}
    for stage in [stage for stage in stages if stage in ("data", "teacher", *later)]:
        report["stages"][stage] = _projection(small, stage)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    report["peak_memory_gb"] = peak / (1e9 if sys.platform == "darwin" else 1e6)
    report["yield"] = funnel and funnel["critiques_kept"] / sum(funnel["rows"]["critiques"].values())
    rows = [
        [
            name,
            row["requests"],
            row["cut_off"],
            progress.money(row["cost"]),
            progress.money(row["full_cost"]),
            progress.clock(row["full_seconds"]),
        ]
        for name, row in report["stages"].items()
    ]
    progress.table(f"Pilot on {problems} problems", ["", "requests", "cut off", "cost", "full cost", "full time"], rows)
    kept = "" if funnel is None else f"The filters kept {report['yield']:.0%} of the critiques. "
    gpu = max(row["gpu_memory_gb"] or 0 for row in report["stages"].values())
    on_gpu = f", and {gpu:.1f} GB on the GPU in training" if gpu else ""
    progress.note(f"{kept}Peak memory: {report['peak_memory_gb']:.1f} GB{on_gpu}.")
    progress.note("Times are scaled from the pilot, whose batches are not full, so they err on the long side.")
    write_json(small.out / "pilot.json", report)
    print(json.dumps(report))


def _projection(small: Run, stage: str) -> Json:
    sets = small.data.manifest["sets"]
    names = {"data": list(sets), "eval": [name for name in sets if name != "train"]}.get(stage, ["train"])
    drawn = {name: facts.get("before_mixed_only", facts["solutions"]) for name, facts in sets.items()}
    scale = sum(sets[name]["planned"] for name in names) / sum(drawn[name] for name in names)
    manifest = small.folder(stage).manifest
    usage = manifest.get("usage") or {}
    usages = list(usage.values()) if stage == "eval" else [usage]
    usages += [facts["usage"] for facts in manifest.get("passes", {}).values()]
    costs = [each["cost"] for each in usages if each.get("cost") is not None]
    return {
        "requests": sum(each.get("requests", 0) for each in usages),
        "cut_off": sum(each.get("cut_off", 0) for each in usages),
        "cost": sum(costs) if costs else None,
        "full_cost": scale * sum(costs) if costs else None,
        "full_seconds": scale * manifest["seconds"],
        "gpu_memory_gb": manifest.get("gpu_memory_gb"),
    }
