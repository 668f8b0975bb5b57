"""report: gather what the stages have left under these settings into report.html."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, islice, zip_longest
from pathlib import Path

from genprm.errors import GenprmError
from genprm.evaluation.tables import short_name
from genprm.pipeline.eval import metrics_in
from genprm.pipeline.run import Run
from genprm.records import Critique, Json, Solution, digest
from genprm.report.calls import calls_of, key_of_row
from genprm.report.cards import Entry
from genprm.report.page import TRAINING, render_page
from genprm.sources.splits import labels_consulted
from genprm.store.folders import read_rows, read_versioned, replacing

_WITH_CALLS = 1000  # critiques of a group; their prompts would make the page several times as large


def _entries(rows: Iterator[Json], calls_path: Path) -> Iterator[Entry]:
    first = list(islice(rows, _WITH_CALLS))
    keys = list(map(key_of_row, first))
    calls = calls_of(calls_path, set(keys))
    for row, key in zip_longest(chain(first, rows), keys):
        solution, critique = Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"])
        yield Entry(solution, critique, row.get("reason"), calls.get(key, []))


def _mixed(kept: Path, rejected: Path) -> Iterator[Json]:
    """In alternation, so that a page which cannot hold all of them shows both."""
    numbered = merge(enumerate(read_rows(kept)), enumerate(read_rows(rejected)), key=lambda item: item[0])
    return (row for _, row in numbered)


def write_report(run: Run, unless_current: bool = False) -> Path:
    if not run.filter.exists:
        raise GenprmError(f"There is nothing to report in {run.out} with these settings. Run `teacher` first.")
    sft = run.sft if run.sft.exists else None
    evaluation = run.eval if sft and run.eval.exists else None
    target = run.out / "report.html"
    grid = run.out / "ablation.json"
    ablation = read_versioned(grid) if grid.is_file() else {"sources": []}
    curves = ablation["curves"] if run.sources in ablation["sources"] else []
    stamp = digest([folder.manifest for folder in (run.filter, sft, evaluation) if folder], curves)
    if unless_current and target.is_file():
        with target.open("rb") as file:
            if stamp.encode() in file.read(400):
                return target
    groups, metrics, funnel = {}, None, run.filter.manifest["funnel"]
    if evaluation:
        metrics = metrics_in(evaluation)
        for name, result in metrics["sets"].items():
            file_name = run.data.manifest["sets"][name]["file"]
            for role in ("judge", "teacher"):
                if role in result["judges"]:
                    rows = read_rows(evaluation.path / role / file_name)
                    calls = evaluation.path / role / f"calls-{file_name}"
                    groups[f"The {role} on {short_name(name)}"] = _entries(rows, calls)
    rows = _mixed(run.filter.path / "kept.jsonl", run.filter.path / "rejected.jsonl")
    groups[TRAINING] = _entries(rows, run.teacher.path / "calls.jsonl")
    facts = {
        "Teacher": run.recipe.teacher.model,
        "Student": run.recipe.sft.model,
        "Format": run.objective.student_format().name,
        "Labels consulted": str(labels_consulted(run.data.manifest["counts"])),
        "Labels kept": str(metrics["labels_kept"] if metrics else funnel["labels_kept"]),
    }
    loss = sft.manifest["loss"] if sft else []
    with replacing(target) as page:
        page.write(render_page(run.out.resolve().name, stamp, facts, funnel, loss, metrics, groups, curves))
    return target
