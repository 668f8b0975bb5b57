"""report: gather what the stages have left under these settings into report.html."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from pathlib import Path

from genprm.errors import GenprmError
from genprm.evaluation.tables import short_name
from genprm.pipeline.run import Run
from genprm.records import Critique, Solution, digest
from genprm.report.calls import calls_of, critique_key
from genprm.report.page import TRAINING, Entry, render_page
from genprm.store.folders import RUN_VERSION, read_rows, read_versioned, replacing

_WITH_CALLS = 1000  # critiques of a group; their prompts would make the page several times as large


def _entries(path: Path) -> Iterator[Entry]:
    for row in read_rows(path):
        yield Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"]), row.get("reason"), []


def _with_calls(entries: Iterator[Entry], path: Path) -> Iterator[Entry]:
    first = list(islice(entries, _WITH_CALLS))
    keys = [critique_key(solution, critique) for solution, critique, _, _ in first]
    calls = calls_of(path, set(keys))
    for key, (solution, critique, drop, _) in zip(keys, first, strict=True):
        yield solution, critique, drop, calls.get(key, [])
    yield from entries


def _mixed(kept: Path, rejected: Path) -> Iterator[Entry]:
    """In alternation, so that a page which cannot hold all of them shows both."""
    numbered = merge(enumerate(_entries(kept)), enumerate(_entries(rejected)), key=lambda item: item[0])
    return (entry for _, entry in numbered)


def write_report(run: Run, unless_current: bool = False) -> Path:
    if not run.filter.exists:
        raise GenprmError(f"There is nothing to report in {run.out} with these settings. Run `teacher` first.")
    sft = run.sft if run.sft.exists else None
    evaluation = run.eval if sft and run.eval.exists else None
    target = run.out / "report.html"
    grid = run.out / "ablation.json"
    ablation = read_versioned(grid, RUN_VERSION) if grid.is_file() else {"sources": []}
    curves = ablation["curves"] if run.sources in ablation["sources"] else []
    stamp = digest([folder.manifest for folder in (run.filter, sft, evaluation) if folder], curves)
    if unless_current and target.is_file():
        with target.open("rb") as file:
            if stamp.encode() in file.read(400):
                return target
    groups, metrics, funnel = {}, None, run.filter.manifest["funnel"]
    if evaluation:
        metrics = read_versioned(evaluation.path / "metrics.json", RUN_VERSION)
        for name, result in metrics["sets"].items():
            file_name = run.data.manifest["sets"][name]["file"]
            for role in ("judge", "teacher"):
                if role in result["judges"]:
                    entries = _entries(evaluation.path / role / file_name)
                    calls = evaluation.path / role / f"calls-{file_name}"
                    groups[f"The {role} on {short_name(name)}"] = _with_calls(entries, calls)
    entries = _mixed(run.filter.path / "kept.jsonl", run.filter.path / "rejected.jsonl")
    groups[TRAINING] = _with_calls(entries, run.teacher.path / "calls.jsonl")
    facts = {
        "Teacher": run.recipe.teacher.model,
        "Student": run.recipe.sft.model,
        "Format": run.student_format.name,
        "Labels consulted": str(run.data.manifest["counts"]["labels_consulted"]),
        "Labels kept": str(metrics["labels_kept"] if metrics else funnel["labels_kept"]),
    }
    loss = sft.manifest["loss"] if sft else []
    with replacing(target) as page:
        page.write(render_page(run.out.resolve().name, stamp, facts, funnel, loss, metrics, groups, curves))
    return target
