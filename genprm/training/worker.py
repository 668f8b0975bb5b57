"""One training process: LoRA on rows that are already tokenised and masked."""

import json
import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from transformers import PrinterCallback, TrainerCallback, TrainingArguments, set_seed

from genprm import models, progress
from genprm.config import Sft
from genprm.errors import GenprmError, first_line
from genprm.store.folders import read_rows, write_json
from genprm.training.trainer import JudgeTrainer

_CHECKPOINT_SECONDS = 60


class Watch(TrainerCallback):
    """Progress, a checkpoint a minute, and a stop when the parent is gone."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._saved, self._parent = stack, time.monotonic(), os.getppid()
        self._advance: Callable[[], None] = lambda: None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self._advance = self._stack.enter_context(
                progress.track("Training", state.max_steps, start=state.global_step)
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if os.getppid() != self._parent:  # it was killed, and its lock on the run folder went with it
            os._exit(1)
        self._advance()
        due = torch.tensor(int(time.monotonic() - self._saved > _CHECKPOINT_SECONDS), device=args.device)
        if torch.distributed.is_initialized():
            torch.distributed.broadcast(due, 0)  # all ranks save, or none
        if due:
            control.should_save, self._saved = True, time.monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.distributed_state.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / "whole").touch()


def last_checkpoint(folder: Path) -> str | None:
    """The latest one that was written to its end."""
    whole = [mark.parent for mark in folder.glob("checkpoint-*/whole")]
    return str(max(whole, key=lambda path: int(path.name.split("-")[1]))) if whole else None


def train(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    settings, (_, rows_a_pass, passes) = Sft.model_validate(job["settings"]), job["plan"]
    device, dtype = models.placement("auto", settings.dtype)
    set_seed(job["seed"])
    arguments = {
        "output_dir": str(folder / "checkpoints"),
        "learning_rate": settings.learning_rate,
        "num_train_epochs": settings.epochs,
        "per_device_train_batch_size": rows_a_pass,
        "gradient_accumulation_steps": passes,
        "warmup_steps": 0.05,
        "train_sampling_strategy": "group_by_length",
        "label_names": ["labels"],
        "remove_unused_columns": False,
        "use_cpu": device == "cpu",
        "bf16": dtype == "bfloat16",
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": device == "cuda",
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "save_total_limit": 2,
        "report_to": "none",
        "disable_tqdm": True,
        "seed": job["seed"],
    }
    targets = "all-linear" if settings.target_modules == ["all-linear"] else settings.target_modules
    lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=targets, task_type="CAUSAL_LM")
    model = get_peft_model(models.load_model(job["base"], dtype), lora)
    if device == "cuda":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    with ExitStack() as stack:
        # Autocast runs the float32 LoRA weights in bfloat16; peft would first copy each input to float32 for nothing.
        stack.enter_context(disable_input_dtype_casting(model, active=arguments["bf16"] and device != "mps"))
        trainer = JudgeTrainer(
            model=model,
            args=TrainingArguments(**arguments | settings.trainer),
            train_dataset=Dataset.from_list(list(read_rows(folder / "rows.jsonl"))),
            callbacks=[Watch(stack)],
        )
        trainer.args._n_gpu = min(
            1, trainer.args.n_gpu
        )  # one process must not spread over idle GPUs and grow the batch
        trainer.remove_callback(PrinterCallback)
        trainer.train(resume_from_checkpoint=last_checkpoint(folder / "checkpoints"))
    losses = [[entry["step"], entry["loss"]] for entry in trainer.state.log_history if "loss" in entry]
    if not all(math.isfinite(loss) for _, loss in losses):
        raise GenprmError("the loss is not finite; lower sft.learning_rate")
    if trainer.is_world_process_zero():
        trainer.model.save_pretrained(folder / "judge")
        gpu = torch.cuda.max_memory_allocated() / 1e9 if device == "cuda" else None
        facts = {
            "optimizer_steps": trainer.state.global_step,
            "seconds": progress.seconds_tracked(),
            "gpu_memory_gb": gpu,
            "loss": losses,
        }
        write_json(folder / "training.json", facts)


if __name__ == "__main__":
    try:
        train(Path(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
    except (GenprmError, OSError, ValueError, TypeError, RuntimeError) as error:
        remedy = "; lower sft.micro_batch_size" if isinstance(error, torch.OutOfMemoryError) else ""
        (Path(sys.argv[1]) / "failure.txt").write_text(first_line(error).rstrip(".") + remedy)
        if os.environ.get("GENPRM_DEBUG"):
            raise
        sys.exit(1)
