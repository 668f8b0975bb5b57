"""Sort an update's files into the rows that are new to a run, and those that it leaves out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from genprm.answers.grading import Grader
from genprm.errors import GenprmError
from genprm.pipeline.run import Run
from genprm.records import Solution
from genprm.runtime import progress
from genprm.sources.reader import Reader, graded
from genprm.sources.splits import Plan
from genprm.store.folders import read_versioned, solutions_in
from genprm.store.history import finished

_LEFT_OUT = {
    "repeated": "Repeats of rows that the run has",
    "held_out": "Rows on held-out problems, which would give the test away",
    "continued": "Later turns of conversations that the run has, without their beginning",
    "not_for_training": "Rows marked as not for training",
    "no_steps": "Rows with no steps to judge",
    "no_outcome": "Rows with no outcome or labels to hold a critique to, which the filter would drop",
}


def new_rows(run: Run, files: Sequence[str]) -> tuple[list[Solution], Counter[str]]:
    """And how many rows were read, and left out for each reason."""
    plan = run.plan()
    if not any(plan.sets[name] for name in plan.sets if name != "validation"):
        raise GenprmError("This run has no test rows to compare two judges on. Set data.test_problems above 0.")
    if not run.data.exists and (gone := plan.counts["held_out_rows_gone_from_the_source"]):
        raise GenprmError(
            f"{gone} held-out rows are no longer in {', '.join(run.recipe.data.source)}, so the test would change. "
            "Restore that file and the settings that read it, and give the new logs under another name."
        )
    known, rows, counts = _known(run, plan), list[Solution](), Counter[str]()
    with Grader(run.recipe.data.grader) as grader:
        for file in files:
            reader = Reader([file], run.recipe.data)
            read = list(reader)
            counts["read"] += len(read)
            counts["other_layout"] += _in_other_layouts(file, reader, plan.pool)
            if reader.layouts.keys().isdisjoint(plan.pool.layouts):
                continue
            joined = [row for row in read if row.id in reader.conversations.ids]
            tails = _continued(file, joined, chain(_rows(plan), rows))
            for row in read:
                if row.key in known:
                    fate = "repeated"
                else:
                    fate = "continued" if row.id in tails else _fate(run, plan, graded(row, grader))
                counts[fate] += 1
                if fate == "new":
                    known.add(row.key)
                    rows.append(row)
    if files:
        progress.note(
            f"\nNew rows: {len(rows)} of {counts['read']}." + " Left out:" * any(map(counts.get, _LEFT_OUT)), "bold"
        )
    for fate in filter(counts.get, _LEFT_OUT):
        progress.note(f"  {_LEFT_OUT[fate]}: {counts[fate]}.")
    if files and not (rows or counts["repeated"]):
        raise GenprmError("None of these rows can be trained on, so nothing has changed.")
    return rows, counts


def _known(run: Run, plan: Plan) -> set[str]:
    """The keys of the training rows. If the source has grown since, as a log does, the data stage has them."""
    for folder in () if run.data.exists else finished(run.out, "data"):
        if read_versioned(folder / "manifest.json")["inputs"].get("updates") == run.data.inputs.get("updates"):
            return {row.key for row in solutions_in(folder / "train.jsonl")}
    return {slot.row.key for slot in plan.train()}


def _rows(plan: Plan) -> Iterator[Solution]:
    return (slot.row for slot in chain(plan.train(), *plan.sets.values()))


def _continued(file: str, joined: list[Solution], earlier: Iterable[Solution]) -> set[str]:
    """The known ids that now have another beginning. If most have, the file numbers its conversations anew."""
    problems = {row.id: row.problem for row in earlier} if joined else {}
    ids = {row.id for row in joined if problems.get(row.id, row.problem) != row.problem}
    if 2 * len(ids) <= max(2, min(len(joined), len(problems))):
        return ids
    progress.warn(
        f"{file}: {len(ids)} of {len(joined)} conversations have an id that the run knows, but another beginning. "
        "They are read as new ones that are numbered anew. If they are later turns, give the whole conversations."
    )
    return set()


def _fate(run: Run, plan: Plan, row: Solution) -> str:
    if plan.holds_out(row):
        return "held_out"
    if row.not_for_training:
        return "not_for_training"
    if plan.samples:  # the policy will write its steps
        return "new"
    if not row.steps:
        return "no_steps"
    agreement = "consensus" if run.recipe.teacher.ask == "labels" else run.recipe.filter.agreement
    has_outcome, has_labels = row.correct is not None, row.first_error is not None
    can_agree = {"outcome": has_outcome, "consensus": has_labels, "steps": has_outcome or has_labels}
    return "new" if can_agree.get(agreement, True) else "no_outcome"


def _in_other_layouts(file: str, reader: Reader, source: Reader) -> int:
    """A file that shares no layout with the run is more likely a wrong file than a new kind of log."""
    others = {name: count for name, count in reader.layouts.items() if name not in source.layouts}
    if others:
        found, usual = (", ".join(name or "plain columns" for name in names) for names in (others, source.layouts))
        fate = "They are read all the same."
        if len(others) == len(reader.layouts):
            fate = "The file is left out. If it is meant, add it to data.source."
        progress.warn(
            f"{file}: {sum(others.values())} rows have another layout ({found}) than the run's ({usual}). {fate}"
        )
    return sum(others.values())
