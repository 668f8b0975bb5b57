"""report: gather what the stages have left under these settings into report.html."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice, zip_longest
from pathlib import Path

from genprm.errors import GenprmError
from genprm.evaluation.tables import short_name
from genprm.filtering.corrections import Corrections
from genprm.pipeline.eval import metrics_in
from genprm.pipeline.run import Run
from genprm.pipeline.staleness import check_metrics
from genprm.records import Critique, Json, Solution, Status, conclude, digest
from genprm.report.calls import calls_of, key_of_row
from genprm.report.cards import Entry, Group
from genprm.report.page import MAX_SHOWN, TRAINING, render_page
from genprm.sources.splits import labels_consulted
from genprm.store.folders import pair_row, read_rows, read_versioned, replacing, solutions_in

_WITH_CALLS = 1000  # critiques of a group; their prompts would make the page several times as large


def _entries(rows: Iterator[Json], corrections: Corrections | None, calls_path: Path | None = None) -> list[Entry]:
    """One more than the page shows, if there are more."""
    first, entries = list(islice(rows, MAX_SHOWN + 1)), []
    keys = list(map(key_of_row, first[:_WITH_CALLS]))
    calls = calls_of(calls_path, set(keys)) if calls_path else {}
    for row, key in zip_longest(first, keys):
        solution, critique = Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"])
        correction = corrections.of(solution) if corrections else None
        entries.append(Entry(solution, critique, row.get("reason"), calls.get(key, []), correction))
    return entries


def _mixed(kept: Path, rejected: Path) -> Iterator[Json]:
    """In alternation, so that a page which cannot hold all of them shows both."""
    numbered = merge(enumerate(read_rows(kept)), enumerate(read_rows(rejected)), key=lambda item: item[0])
    return (row for _, row in numbered)


def _groups(run: Run, metrics: Json | None, corrections: Corrections) -> Iterator[Group]:
    held_out = [] if run.recipe.data.pairs else ["test", "validation"]  # the sets that a person can check
    for name, result in metrics["sets"].items() if metrics else ():
        for role in ("judge", "teacher"):
            if role in result["judges"]:
                path, correctable = run.eval.path / role / run.data.set_file(name).name, name in held_out
                calls = path.with_name(f"calls-{path.name}")
                entries = _entries(read_rows(path), corrections if correctable else None, calls)
                yield Group(f"The {role} on {short_name(name)}", entries, role, correctable, held_out=True)
    rows = _mixed(run.filter.path / "kept.jsonl", run.filter.path / "rejected.jsonl")
    training = _entries(rows, corrections, run.teacher.path / "calls.jsonl")
    yield Group(TRAINING, training, "teacher", correctable=True)
    if (run.out / "scored.jsonl").is_file():
        shown = {entry.solution.key for entry in training}
        rows = read_rows(run.out / "scored.jsonl")
        latest = {key: row for row in rows if (key := Solution.from_dict(row["solution"]).key) in shown}
        yield Group("The judge on new logs", _entries(iter(latest.values()), corrections), "judge", correctable=True)
    if not metrics and held_out and "test" in run.data.manifest["sets"]:
        waiting: tuple[Status, str] = ("incomplete", "eval has not run")
        rows = (pair_row(row, conclude(row, [], failure=waiting)) for row in solutions_in(run.data.set_file("test")))
        yield Group("The test rows", _entries(rows, corrections), correctable=True, held_out=True)


def _last_update(run: Run, adapter: str | None) -> Json | None:
    """While this run's judge is one of the two that it compared."""
    path = run.out / "update.json"
    update = read_versioned(path) if path.is_file() else None
    if not update or adapter not in update["adapters"].values():
        return None
    return update | {"served": update["promoted"] == (adapter == update["adapters"]["new"])}


def write_report(run: Run, unless_current: bool = False) -> Path:
    if not run.filter.exists:
        raise GenprmError(f"There is nothing to report in {run.out} with these settings. Run `teacher` first.")
    sft = run.sft if run.sft.exists else None
    if sft:
        check_metrics(run)
    evaluation = run.eval if sft and run.eval.exists else None
    target = run.out / "report.html"
    grid = run.out / "ablation.json"
    ablation = read_versioned(grid) if grid.is_file() else {"sources": []}
    curves = ablation["curves"] if run.sources in ablation["sources"] else []
    update = _last_update(run, sft.manifest["output"]["adapter"] if sft else None)
    stamp = digest([folder.manifest for folder in (run.filter, sft, evaluation) if folder], curves, update)
    if unless_current and target.is_file():
        with target.open("rb") as file:
            if stamp.encode() in file.read(400):
                return target
    metrics, funnel = metrics_in(evaluation) if evaluation else None, run.filter.manifest["funnel"]
    corrections = Corrections(run.corrections, run.recipe.filter)
    facts = {
        "Teacher": run.recipe.teacher.model,
        "Student": run.recipe.sft.model,
        "Format": run.objective.student_format().name,
        "Labels consulted": str(labels_consulted(run.data.manifest["counts"])),
        "Labels kept": str(metrics["labels_kept"] if metrics else funnel["labels_kept"]),
    }
    if "test" in run.data.manifest["sets"] and not run.recipe.data.pairs:
        checked = [corrections.of(solution) is not None for solution in solutions_in(run.data.set_file("test"))]
        facts["Test rows checked by a person"] = f"{sum(checked)} of {len(checked)}"
    page = render_page(
        run.out.resolve().name,
        stamp,
        facts,
        funnel,
        sft.manifest["loss"] if sft else [],
        metrics,
        list(_groups(run, metrics, corrections)),
        curves,
        update,
        next_command="update" if (run.out / "update.json").is_file() else "run",
    )
    with replacing(target) as draft:
        draft.write(page)
    return target
