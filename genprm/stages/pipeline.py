"""Run stages in order, one command at a time in a folder."""

from collections.abc import Callable, Sequence

from genprm import models, progress
from genprm.stages.checks import check_ahead
from genprm.stages.data import make_data, show_data
from genprm.stages.evaluate import make_eval, show_eval
from genprm.stages.jobs import Jobs, in_child
from genprm.stages.report import write_report
from genprm.stages.run import Run
from genprm.stages.sft import make_sft, show_sft
from genprm.stages.teacher import make_teacher, show_teacher
from genprm.store.folders import exclusive

_STAGES = {"data": make_data, "teacher": make_teacher, "sft": make_sft, "eval": make_eval}
_SHOWS = {"data": show_data, "teacher": show_teacher, "sft": show_sft, "eval": show_eval}


def run_stages(run: Run, stages: Sequence[str]) -> None:
    getattr(run, stages[0])  # a missing file or an earlier stage is an error before any folder is made

    def show(stage: str) -> None:
        _SHOWS[stage](run)
        if stage != "data":
            write_report(run, unless_current=True)

    with exclusive(run.out):
        make_stages(run, stages, show)
    if stages[-1] != "data":
        progress.note(f"Report: {run.out / 'report.html'}")


def make_stages(run: Run, stages: Sequence[str], then: Callable[[str], None] = lambda stage: None) -> None:
    """Fill the stages' own folders. Nothing at the top of the run's folder changes."""
    checked = False
    for stage in stages:
        has_work = not getattr(run, stage).done
        if has_work and not checked:
            check_ahead(run, stage, stages)
            checked = True
        if has_work and stage != "sft" and len(stages) > 1 and models.has_nvidia_gpu():
            in_child(_STAGES[stage], run, stage)  # training has processes of its own anyway
        elif has_work or stage == "teacher":  # whose filter has a folder of its own
            _STAGES[stage](run)
        then(stage)


def finish_in(jobs: Jobs, run: Run) -> None:
    """Train and evaluate beside other runs, once the teacher stage is done."""
    for stage in ("sft", "eval"):
        jobs.make(_STAGES[stage], run, getattr(run, stage))
