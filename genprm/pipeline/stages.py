"""The main job.

problems ─data─▶ graded solutions ─teacher─▶ critiques ─filters─▶ kept ─sft─▶ judge ─eval─▶ metrics ─▶ report

A stage reads the folder of the one before it, and writes its own. `Run` names each folder by all that decides its
contents, so a stage that is done is skipped, and a changed setting destroys nothing.
"""

from collections.abc import Callable, Sequence

from genprm.models import loading
from genprm.pipeline.checks import STAGES, check_ahead
from genprm.pipeline.data import make_data, show_data
from genprm.pipeline.eval import make_eval, show_eval
from genprm.pipeline.jobs import in_child
from genprm.pipeline.report import write_report
from genprm.pipeline.run import Run
from genprm.pipeline.sft import make_sft, show_sft
from genprm.pipeline.teacher import make_teacher, show_teacher
from genprm.runtime import progress
from genprm.store.folders import exclusive
from genprm.store.history import remember

MAKE = {"data": make_data, "teacher": make_teacher, "sft": make_sft, "eval": make_eval}
_SHOW = {"data": show_data, "teacher": show_teacher, "sft": show_sft, "eval": show_eval}


def run_stages(run: Run, stages: Sequence[str]) -> None:
    """Make the stages, print what each found, and keep the report and `judge/` up to date."""
    if stages[0] == "sft" and run.corrections and run.teacher.done:
        stages = ["teacher", *stages]  # whose filters take the corrections in
    getattr(run, stages[0])  # a missing file or an earlier stage is an error before any folder is made

    def show(stage: str) -> None:
        remember(run.out, run.recipe)
        _SHOW[stage](run)
        if stage != "data":
            write_report(run, unless_current=True)

    with exclusive(run.out):
        make_stages(run, stages, show, remembered=True)
    if stages[-1] != "data":
        progress.note(f"Report: {run.out / 'report.html'}")


def make_stages(
    run: Run, stages: Sequence[str], then: Callable[[str], None] = lambda stage: None, remembered: bool = False
) -> None:
    """Fill the stages' own folders. Unless the settings are to be `remembered`, nothing else in the run changes."""
    checked = False
    for stage in stages:
        has_work = not getattr(run, stage).done
        if has_work and not checked:
            check_ahead(run, stage, stages)
            checked = True
        # Before long work, so that an interrupted run knows its settings.
        if remembered and (run.data.exists or run.scout):
            remember(run.out, run.recipe)
        if has_work and stage == "data" and run.scout:
            progress.note("A first judge is trained, to choose the rest of the labels.")
            make_stages(run.scout, STAGES[:3])
        if has_work and stage != "sft" and len(stages) > 1 and loading.has_nvidia_gpu():
            in_child(MAKE[stage], run, stage)  # to free the GPU for the next; training has its own processes anyway
        elif has_work or stage == "teacher":  # whose filters have a folder of their own
            MAKE[stage](run)
        then(stage)
