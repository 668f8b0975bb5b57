"""One training process. It reads job.json and its rows from a stage's folder, and writes an adapter there."""

import os
import sys
import threading
from pathlib import Path
from pkgutil import resolve_name

from genprm.errors import GenprmError, first_line
from genprm.runtime import host


def _end_with_parent() -> None:
    """If it is killed, its lock on the run folder goes with it."""
    os.read(0, 1)
    os._exit(1)


def train(folder: Path) -> None:
    # This takes ten seconds, during which the parent is already watched.
    from genprm.training.job import Job

    job = Job(folder)
    job.save(resolve_name(job.objective)(job.recipe).fit(job), job.place)
    job.finish()


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    host.configure_process()  # before torch loads, which reads some of it once
    try:
        train(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
    except (GenprmError, OSError, ValueError, TypeError, RuntimeError) as error:
        import torch

        remedy = "; lower micro_batch_size" if isinstance(error, torch.OutOfMemoryError) else ""
        (Path(sys.argv[1]) / "failure.txt").write_text(first_line(error).rstrip(".") + remedy)
        if os.environ.get("GENPRM_DEBUG"):
            raise
        sys.exit(1)
