"""Run stages in order, one command at a time in a folder."""

import multiprocessing
import sys
from collections.abc import Sequence

from genprm import models, progress
from genprm.errors import Stopped, explained
from genprm.stages.checks import check_ahead
from genprm.stages.data import run_data
from genprm.stages.evaluate import run_eval
from genprm.stages.report import write_report
from genprm.stages.run import Run
from genprm.stages.sft import run_sft
from genprm.stages.teacher import run_teacher
from genprm.store.folders import exclusive

_STAGES = {"data": run_data, "teacher": run_teacher, "sft": run_sft, "eval": run_eval}


def run_stages(run: Run, stages: Sequence[str]) -> None:
    models.quiet_libraries()
    getattr(run, stages[0])  # a missing file or an earlier stage is an error before any folder is made
    with exclusive(run.out):
        checked = False
        for stage in stages:
            has_work = not getattr(run, stage).done
            if has_work and not checked:
                check_ahead(run, stage, stages)
                checked = True
            if has_work and stage != "sft" and len(stages) > 1 and models.has_nvidia_gpu():
                _in_child(run, stage)
            else:
                _STAGES[stage](run)
            if stage != "data":
                write_report(run, unless_current=True)
    if stages[-1] != "data":
        progress.note(f"Report: {run.out / 'report.html'}")


def _in_child(run: Run, stage: str) -> None:
    """Only the end of a process frees a GPU for certain. Training has processes of its own anyway."""
    child = multiprocessing.get_context("spawn").Process(target=_child, args=(run, stage))
    child.start()
    try:
        child.join()
    finally:
        child.join()  # Ctrl-C reaches the child too; it stores what it has before the lock is let go
    if child.exitcode in (1, 2, 130):  # it has said why
        sys.exit(child.exitcode)
    if child.exitcode:
        raise Stopped(f"The {stage} stage ended with code {child.exitcode}. The same command resumes it.")


def _child(run: Run, stage: str) -> None:
    with explained():
        _STAGES[stage](run)
