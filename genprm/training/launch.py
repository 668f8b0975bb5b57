"""Start the training processes: one, or one for each GPU. Their memory is certainly freed when they end."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from genprm.config.settings import Sft
from genprm.errors import GenprmError, Stopped, first_line, missing_extra, suggest
from genprm.models import loading
from genprm.models.revisions import model_commit
from genprm.runtime import progress
from genprm.store.folders import write_json
from genprm.training.objective import Objective

# Changing these would move the checkpoints, or change the batch behind the recipe's back.
_OURS = {
    "per_device_train_batch_size": "sft.micro_batch_size",
    "gradient_accumulation_steps": "sft.batch_size",
    "output_dir": "--out",
}


def batch_plan(batch_size: int, micro_batch_size: int, devices: int) -> tuple[int, int, int]:
    """Processes, rows a pass, and passes a step. Their product is always `batch_size`."""
    processes = max(count for count in range(1, devices + 1) if batch_size % count == 0)
    share = batch_size // processes
    rows = max(count for count in range(1, micro_batch_size + 1) if share % count == 0)
    return processes, rows, share // rows


def check_trainer_arguments(settings: Sft) -> None:
    if settings.qlora and not find_spec("bitsandbytes"):
        raise missing_extra("qlora")
    if (settings.processes or 1) > 1:
        import torch

        if 0 < (gpus := torch.cuda.device_count()) < (settings.processes or 1):
            raise GenprmError(f"sft.processes is {settings.processes}, but each needs a GPU, and PyTorch sees {gpus}.")
    if not settings.trainer:
        return
    from transformers import TrainingArguments

    known = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    for name in settings.trainer:
        if name in _OURS:
            raise GenprmError(f"sft.trainer.{name} cannot be set; use {_OURS[name]}.")
        if name.endswith("_token") and "hub" in name:
            raise GenprmError(f"sft.trainer.{name} would be stored with the run. Set HF_TOKEN instead.")
        if name not in known:
            raise GenprmError(f"Unknown setting 'sft.trainer.{name}'. {suggest(name, known)}"[:300])
    if "lr_scheduler_type" in settings.trainer:
        from transformers import SchedulerType

        try:
            SchedulerType(settings.trainer["lr_scheduler_type"])
        except ValueError as error:
            raise GenprmError(f"sft.trainer.lr_scheduler_type: {first_line(error)}") from None


def write_job(folder: Path, base: str, objective: Objective, place: str = "judge", devices: int = 1) -> int:
    """Returns the number of processes."""
    recipe, kind = objective.recipe, type(objective)
    plan = batch_plan(recipe.sft.batch_size, recipe.sft.rows_a_pass, devices)
    job = {"base": loading.full_name(base), "recipe": recipe.model_dump(), "place": place, "plan": plan}
    path, commit = folder / "job.json", model_commit(base)
    if commit and path.exists() and json.loads(path.read_text()).get("commit", commit) != commit:
        shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        progress.note(f"{base} has changed since its training was interrupted, so that starts again.")
    write_json(path, job | {"objective": f"{kind.__module__}:{kind.__name__}", "commit": commit})
    return plan[0]


def launch(folder: Path, base: str, objective: Objective, place: str = "judge") -> None:
    """Train on the rows in `folder`, going on from its last checkpoint, and write an adapter to `folder`/`place`."""
    devices = 1
    if objective.spreads:
        import torch

        devices = objective.recipe.sft.processes or max(1, torch.cuda.device_count())
    processes = write_job(folder, base, objective, place, devices)
    if objective.recipe.sft.fsdp and processes == 1:
        progress.warn("sft.fsdp has no effect on one process. It needs several GPUs, whose count divides batch_size.")
    (folder / "failure.txt").unlink(missing_ok=True)
    ranks = ["-m", "torch.distributed.run", "--nproc-per-node", str(processes)]
    ranks += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [sys.executable, *(ranks if processes > 1 else []), "-m", "genprm.training.worker", str(folder)]
    # A trainer ends when its standard input does, which the system closes however this process ends.
    lifeline, held = os.pipe()
    try:
        code = subprocess.run(
            command, stdin=lifeline, stdout=sys.stderr if sys.stderr is sys.__stderr__ else None
        ).returncode
    finally:
        os.close(lifeline)
        os.close(held)
    if code:
        failure = folder / "failure.txt"
        reason = failure.read_text() if failure.exists() else f"exit code {code} (-9 is often a lack of memory)"
        raise Stopped(f"Training stopped: {reason}. The same command goes on from the last checkpoint.")
