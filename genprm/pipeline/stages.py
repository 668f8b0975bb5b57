"""The main job.

problems ─data─▶ graded solutions ─teacher─▶ critiques ─filter─▶ kept ─sft─▶ judge ─eval─▶ metrics ─▶ report

A stage reads the folder of the one before it, and writes its own. `Run` names each folder by all that decides its
contents, so a stage that is done is skipped, and a changed setting destroys nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial

from genprm.evaluation.usable import show_metrics
from genprm.models import loading
from genprm.pipeline.checks import STAGES, check_ahead, check_outcomes
from genprm.pipeline.child import in_child
from genprm.pipeline.data import show_data
from genprm.pipeline.eval import metrics_in
from genprm.pipeline.filter import show_filter
from genprm.pipeline.report import write_report
from genprm.pipeline.run import Run
from genprm.pipeline.sft import show_sft
from genprm.pipeline.staleness import check_code, commits, record_versions, set_aside_if_moved
from genprm.report.publishing import adapter_in, publish
from genprm.runtime import progress
from genprm.store.folders import exclusive
from genprm.store.history import remember


def run_stages(run: Run, stages: Sequence[str]) -> None:
    """Make the stages, print what each found, and keep the report and `judge/` up to date."""
    if stages[0] in ("sft", "eval") and run.corrections and run.teacher.done:
        stages = ["teacher", *stages]  # whose filters take the corrections in
    run.folder(stages[0])  # a missing file or an earlier stage is an error before any folder is made
    with exclusive(run.out):
        for stage in _with_filter(STAGES[: STAGES.index(stages[0])]):
            check_code(run, stage, _make)
        make_stages(run, stages, partial(_after, run), remembered=True)
    if stages[-1] != "data":
        progress.note(f"Report: {run.out / 'report.html'}")


def make_stages(
    run: Run, stages: Sequence[str], then: Callable[[str], None] = lambda stage: None, remembered: bool = False
) -> None:
    """Fill the stages' own folders. Unless the settings are to be `remembered`, nothing else in the run changes."""
    checked = False
    for stage in _with_filter(stages):
        is_due = has_work(run, stage)
        if is_due and not checked and stage != "filter":
            check_ahead(run, stage, stages)
            checked = True
        if is_due and stage == "teacher":
            check_outcomes(run)
        # Before long work, so that an interrupted run knows its settings.
        if remembered and (run.data.exists or run.before):
            remember(run.out, run.recipe)
        if is_due:
            _make(run, stage, is_last=len(stages) == 1)
        record_versions(run, stage)
        then(stage)


def make_stage(run: Run, stage: str) -> None:
    """One stage, with no look at the settings of later ones."""
    if has_work(run, stage):
        _make(run, stage)
    record_versions(run, stage)


def has_work(run: Run, stage: str) -> bool:
    """After any stale result has been set aside or brought up to date."""
    set_aside_if_moved(run.folder(stage), partial(commits, run, stage))
    check_code(run, stage, _make)
    return not run.folder(stage).done


def _with_filter(stages: Sequence[str]) -> list[str]:
    """The command `teacher` runs two stages."""
    return [part for stage in stages for part in (("teacher", "filter") if stage == "teacher" else (stage,))]


def _make(run: Run, stage: str, is_last: bool = False) -> None:
    for reason, (earlier, stages) in run.before.items() if stage == "data" else ():
        progress.note(reason)
        make_stages(earlier, stages)
    if is_last or stage in ("filter", "sft") or not loading.has_nvidia_gpu():
        run.make(stage)
    else:
        in_child(run, stage)  # to free the GPU for the next; training has its own processes anyway


def _after(run: Run, stage: str) -> None:
    remember(run.out, run.recipe)
    if stage in ("sft", "eval"):
        _publish(run)
    show_stage(run, stage)
    if stage not in ("data", "teacher"):
        write_report(run, unless_current=True)


def show_stage(run: Run, stage: str) -> None:
    if stage == "data":
        show_data(run.data)
    elif stage == "filter":
        show_filter(run.recipe.filter, run.data, run.teacher, run.filter)
    elif stage == "sft":
        show_sft(run.sft)
    elif stage == "eval":
        show_metrics(metrics_in(run.eval))
    failed = run.folder(stage).manifest.get("failed_requests")
    if failed:
        what = {"data": "policy requests failed", "teacher": "teacher requests failed"}
        counted = what.get(stage, "requests failed, and count as wrong")
        progress.warn(f"{failed} {counted}. Run the stage again to send only those.")


def _publish(run: Run) -> None:
    """Where the recipe fits a threshold, no judge is published before it has its own."""
    if (run.out / "updates").is_dir() and adapter_in(run.out / "judge") not in (None, run.sft.output["adapter"]):
        progress.warn(
            f"{run.out / 'judge'} stays as it is. `genprm update {run.out}` replaces it, if this one is not worse."
        )
        return
    metrics = metrics_in(run.eval) if run.eval.exists else None
    threshold = metrics["threshold"] if metrics else run.recipe.eval.threshold
    if not metrics and run.recipe.eval.fits_threshold:
        if not run.threshold.done:
            _make(run, "threshold")
        threshold = run.threshold.manifest["threshold"]
    publish(run.sft, run.recipe, threshold, metrics)
