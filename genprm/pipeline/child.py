"""Make a stage in a child process."""

import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import Connection
from pathlib import Path

from genprm.errors import GenprmError, Stopped, Waiting, explained
from genprm.pipeline.run import Run
from genprm.runtime import host


def in_child(run: Run, stage: str, log: Path | None = None, jobs: int = 1) -> None:
    """Only the end of a process frees a GPU for certain."""
    context = multiprocessing.get_context("spawn")
    faults, report = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(run, stage, report, log, jobs))
    child.start()
    try:
        child.join()
    finally:
        child.join()  # Ctrl-C reaches the child too; it stores what it has before the lock is let go
    if faults.poll():
        raise faults.recv()
    if child.exitcode in (130, -signal.SIGINT):
        raise KeyboardInterrupt
    if child.exitcode:
        where = f" See {log}." if log else ""
        raise Stopped(f"The {stage} stage ended with code {child.exitcode}.{where} The same command resumes it.")


def _child(run: Run, stage: str, report: Connection, log: Path | None, jobs: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    host.configure_process()
    if jobs > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // jobs)))
        os.environ["GENPRM_JOBS"] = str(jobs)  # for a trainer's share of the GPU
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            os.dup2(file.fileno(), 2)
    with explained():
        try:
            run.make(stage)
        except GenprmError as error:
            kind = Waiting if isinstance(error, Waiting) else Stopped  # each has its own exit code
            report.send(kind(str(error)[:2000]))


def _end_with_parent() -> None:
    """If it is killed, its lock on the run folder goes with it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
