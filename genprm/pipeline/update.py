"""update: the stages again with new rows, and a new `judge/` only if it is not worse.

Until the two judges are compared, only stage folders are written. So a killed update leaves the run as it was, and
the same command finds what it had finished.
"""

from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from genprm.errors import GenprmError, Stopped
from genprm.evaluation.promotion import objection
from genprm.evaluation.usable import LEAD, update_table
from genprm.judges.card import JudgeCard
from genprm.pipeline.checks import STAGES
from genprm.pipeline.eval import Contestants, judge_all, judged_file, labelled, metrics_in, needs_all_steps, set_names
from genprm.pipeline.report import write_report
from genprm.pipeline.run import Run
from genprm.pipeline.stages import make_stage, make_stages, show_stage
from genprm.records import Json, Solution, digest, problem_key
from genprm.report.calls import replies_in
from genprm.report.publishing import PREVIOUS, adapter_in, bring_back, mend_swap, publish
from genprm.runtime import progress
from genprm.store.cache import Cache
from genprm.store.folders import (
    RUN_VERSION,
    StageFolder,
    pair_row,
    pairs_in,
    read_rows,
    read_versioned,
    solutions_in,
    write_json,
    write_rows,
    write_solutions,
)
from genprm.store.history import finished, remember
from genprm.training.objective import objective_of

_RESTART = "A running server keeps its judge until you restart it."


@dataclass
class Update(Run):
    """The run as it will be with the pending rows. In an added stage, the judge in use scores them and the test set."""

    @property
    def pending(self) -> Path:
        return self.out / ".update.jsonl"

    @property
    def updates(self) -> list[Path]:
        return super().updates + [self.pending] * self.pending.exists()

    @property
    def test_set(self) -> str:
        return set_names(self.recipe.eval, self.data)[0]

    @property
    def served(self) -> StageFolder:
        judge = [adapter_in(self.out / "judge"), JudgeCard.read(self.out / "judge").model_dump(mode="json")]
        inputs = {"judge": digest(judge), "eval": self.recipe.eval.essence(), "checked": self.checked}
        return StageFolder(self.out, "served", inputs | {"sets": self.data.output, "data": self.data.path.name})

    def make(self, stage: str) -> None:
        if stage != "served":
            super().make(stage)
            return
        folder, served = self.served, self.out / "judge"
        pending = solutions_in(self.pending) if self.pending.exists() else ()
        marks = {row.key if row.steps else row.problem for row in pending}  # a policy may have written the steps
        new = [row for row in solutions_in(self.data.set_file("train")) if row.key in marks or row.problem in marks]
        sets = {"new": new, "test": labelled(self.data.set_file(self.test_set), self.checked)}
        settings = self.recipe.eval.model_copy(update={"threshold": None})  # it has its own
        objective = objective_of(self.recipe.model_copy(update={"eval": settings}))
        judges = Contestants(objective, served, self.teacher_setup, {})
        with judges.open("judge", JudgeCard.read(served).threshold) as judge:
            for name, rows in sets.items():
                title, all_steps = f"Judging the {name} rows (judge in use)", needs_all_steps(settings, rows)
                judged = judge_all(judge, title, rows, all_steps) if rows else []
                write_rows(folder.path / f"{name}.jsonl", (pair_row(row, critique) for row, critique, _ in judged))
        folder.finish(failed_requests=judge.usage.failed)


def check_updatable(run: Run) -> None:
    mend_swap(run.out)
    if type(run) is not Run:
        raise GenprmError("A run with data.pairs or [active] cannot be updated. Add the files to its data.source.")
    if not adapter_in(run.out / "judge"):
        raise GenprmError(f"{run.out} has no judge to update. Make the first with `genprm run`.")


def with_rows(run: Run, rows: list[Solution]) -> Update:
    update = Update(run.recipe, run.out)
    update.pending.unlink(missing_ok=True)
    if rows:
        write_solutions(update.pending, rows)
    _restore_replies(update)
    return update


def run_update(update: Update, counts: Json, force: bool) -> Json:
    """Returns what `update.json` then holds, or only the decision if there is no new judge."""
    out = update.out
    make_stages(update, STAGES, partial(_after, update))
    if not (update.served.done and update.eval.done):
        raise Stopped("Some test rows were not judged, so the judges cannot be compared. Run the same command again.")
    metrics, result = metrics_in(update.eval), _compared(update) | {"counts": counts}
    run, adapters = _take_in(update), result["adapters"]
    if adapters["old"] == adapters["new"] and JudgeCard.read(out / "judge").threshold == metrics["threshold"]:
        publish(run.sft, run.recipe, metrics["threshold"], metrics)
        result = {
            "promoted": False,
            "counts": counts,
            "decision": "There was nothing new to learn, so the judge stays.",
        }
        progress.note(f"\n{result['decision']}", "bold")
    else:
        against = objection(result["new"], result["difference"])
        if _last_update(out).get("undone") == adapters["new"]:
            against, result["undone"] = "You undid this very update.", adapters["new"]
        result["promoted"] = force or not against
        if result["promoted"]:
            publish(run.sft, run.recipe, metrics["threshold"], metrics, keep=True)
            then = f"It is now in {out / 'judge'}, and `genprm update {out} --undo` brings the old one back. {_RESTART}"
        else:
            then = f"{out / 'judge'} stays as it is. To replace it all the same: `genprm update {out} --force`."
        result["decision"] = f"{against or 'The new judge is not worse.'} {then}"
        write_json(out / "update.json", result)
        progress.table(**update_table(result))
    progress.note(f"Report: {write_report(run)}")
    return result


def undo(run: Run) -> None:
    out, leaving, last = run.out, adapter_in(run.out / "judge"), _last_update(run.out)
    bring_back(out)
    decision = f"Undone: {out / 'judge'} and {out / PREVIOUS} are swapped. {_RESTART}"
    if last:
        promoted = adapter_in(out / "judge") == last["adapters"]["new"]
        write_json(out / "update.json", last | {"promoted": promoted, "decision": decision, "undone": leaving})
    progress.note(decision)
    with suppress(GenprmError):  # the judge is back, even if the sources have changed since the last report
        write_report(run)


def _last_update(out: Path) -> Json:
    return read_versioned(out / "update.json") if (out / "update.json").is_file() else {}


def _restore_replies(run: Run) -> None:
    """A weekly job may start with an empty cache. The run has its own copy of what the teacher was paid for."""
    folders = [folder for stage in ("teacher", "eval") for folder in finished(run.out, stage)[:1]]
    with closing(Cache()) as cache:
        for folder in folders:
            for path in [*folder.glob("calls.jsonl"), *folder.glob("teacher/calls-*.jsonl")]:
                for row in replies_in(path):
                    cache.put(row["key"], row["reply"])


def _after(update: Update, stage: str) -> None:
    if stage == "sft":
        progress.note(
            f"\nThe new judge is trained. The figures below are its own, not those of {update.out / 'judge'}."
        )
    else:
        show_stage(update, stage)
    if stage == "data":  # so that a judge which does not load is found before the teacher is paid
        make_stage(update, "served")


def _compared(update: Update) -> Json:
    settings, name = update.recipe.eval, update.test_set
    measured, learnt = [], set(JudgeCard.read(update.out / "judge").training_problems)
    for path in (update.served.path / "test.jsonl", judged_file(settings, "judge", name, update.data, update.eval)):
        # A test that was made larger may hold rows that the old judge was trained on.
        fair = [pair for pair in pairs_in(path) if problem_key(pair[0].problem) not in learnt]
        solutions, critiques = zip(*(fair or pairs_in(path)), strict=True)
        measured.append(update.measure(solutions, critiques, settings.aggregate))
    old, new = measured
    return {
        "version": RUN_VERSION,
        "set": name,
        "metric": LEAD,
        "old": old.summary(),
        "new": new.summary(),
        "difference": new.minus(old),
        "adapters": {"old": adapter_in(update.out / "judge"), "new": update.sft.output["adapter"]},
    }


def _take_in(update: Update) -> Run:
    """The new rows and settings become the run's own, whichever judge wins."""
    run, scored = Run(update.recipe, update.out), update.out / "scored.jsonl"
    (run.out / "updates").mkdir(exist_ok=True)
    if update.pending.exists():
        earlier = read_rows(scored) if scored.exists() else ()
        write_rows(scored, chain(earlier, read_rows(update.served.path / "new.jsonl")))
        number = int(run.updates[-1].stem) + 1 if run.updates else 1
        update.pending.rename(run.out / "updates" / f"{number:04}.jsonl")
    remember(run.out, run.recipe)
    return run
