"""What every kind of training shares: its settings, its LoRA model, progress, checkpoints and the record of it."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, TrainingArguments, set_seed

from genprm.config.recipes import FullRecipe
from genprm.errors import GenprmError
from genprm.models import loading, torch_hooks
from genprm.models.tokens import IGNORE
from genprm.records import Json
from genprm.runtime import host, progress
from genprm.store.folders import read_rows, write_json
from genprm.training import memory
from genprm.training.student import new_student

_CHECKPOINT_SECONDS = 60


class Watch(TrainerCallback):
    """Progress, and a checkpoint a minute and one at the end."""

    def __init__(self, stack: ExitStack, title: str, saves: bool) -> None:
        self._stack, self._title, self._saves = stack, title, saves
        self._saved = time.monotonic()
        self._advance: Callable[[], None] = lambda: None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            display = progress.track(self._title, state.max_steps, start=state.global_step)
            self._advance = self._stack.enter_context(display)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._advance()
        late = time.monotonic() - self._saved > _CHECKPOINT_SECONDS or state.global_step == state.max_steps
        due = torch.tensor(int(late and self._saves), device=args.device)
        if torch.distributed.is_initialized():
            torch.distributed.broadcast(due, 0)  # all ranks save, or none
        if due:
            control.should_save, self._saved = True, time.monotonic()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        host.trim_heap()  # the kernels that a CPU keeps for each shape of a pack leave gaps in it
        args.distributed_state.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / "whole").touch()


def last_checkpoint(folder: Path) -> str | None:
    """The latest one that was written to its end."""
    whole = [mark.parent for mark in folder.glob("checkpoint-*/whole")]
    return str(max(whole, key=lambda path: int(path.name.split("-")[1]))) if whole else None


def _tokens_in(row: Json) -> int:
    return sum(len(ids) for name, ids in row.items() if isinstance(ids, list) and name != "labels")


def _trained_in(row: Json) -> int:
    return sum(label != IGNORE for label in row.get("labels", ()))


class Job:
    def __init__(self, folder: Path) -> None:
        given = json.loads((folder / "job.json").read_text())
        self.folder, self.base, self.plan = folder, given["base"], given["plan"]
        self.objective, self.place = given["objective"], given["place"]
        self.recipe = FullRecipe.model_validate(given["recipe"])
        self.settings = self.recipe.sft
        self.device, dtype = loading.placement("auto", self.settings.dtype)
        self.dtype = loading.floating(dtype)
        self.shards = self.settings.fsdp and self.plan[0] > 1
        self._int8 = dtype == "int8" and not (self.settings.qlora or self.shards)
        self.tokens_a_pass: int | None = None  # on a GPU, once `new_model` knows what fits
        self.facts: Json = {"optimizer_steps": 0, "loss": []}
        self.leads = int(os.environ.get("RANK", 0)) == 0
        host.configure_process()
        set_seed(self.recipe.seed)

    def rows(self, name: str) -> list[Json]:
        path = self.folder / f"{name}.jsonl"
        return list(read_rows(path)) if path.exists() else []

    def new_model(self, head: bool = False) -> Any:
        """The base model with a fresh adapter, once it is known to fit."""
        settings, (processes, rows_a_pass, passes) = self.settings, self.plan
        rows, dtype = self.rows("rows"), "int8" if self._int8 else self.dtype
        longest = max(map(_tokens_in, rows), default=settings.max_length)
        tokens = rows_a_pass * longest
        trained = 0 if head else rows_a_pass * max(map(_trained_in, rows), default=0)
        need = memory.estimate(self.base, settings, dtype, tokens, trained, processes if self.shards else 1)
        room = memory.capacity(self.device, processes)
        # Activations are kept while they fit this job's share of what the weights leave, and else computed twice.
        spare = (room - need.weights) / max(4, int(os.environ.get("GENPRM_JOBS", 1)))
        recomputes = settings.trainer.get("gradient_checkpointing", self.device == "cuda" and need.kept > spare)
        if self.device == "cuda" and all("labels" in row for row in rows):  # pairs go by rows
            most = tokens if settings.micro_batch_size else tokens * passes
            self.tokens_a_pass = max(longest, min(most, need.tokens_in(spare, tokens, recomputes)))
            need = need.times(self.tokens_a_pass / tokens)
        if self.leads:
            memory.check_fit(self.base, settings, need, recomputes, room, self.device == "cuda")
        self.facts["estimated_memory_gb"] = need.total(recomputes) / 1e9
        # FSDP moves each layer to its GPU as it shards it, so the whole model is never there.
        model = new_student(self.base, settings, dtype, "cpu" if self.shards else self.device, head)
        if recomputes:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return model

    @property
    def whole_steps(self) -> Json:
        """Arguments for a trainer that takes `tokens_a_pass`. It gets all of a step's rows, unless limited."""
        if not self.tokens_a_pass or self.settings.micro_batch_size:
            return {}
        return {"per_device_train_batch_size": self.plan[1] * self.plan[2], "gradient_accumulation_steps": 1}

    def arguments(self, phase: str, changes: Json, kind: Any = TrainingArguments) -> Any:
        defaults = {
            "output_dir": str(self.folder / "checkpoints" / phase),
            "learning_rate": self.settings.learning_rate,
            "num_train_epochs": self.settings.epochs,
            "per_device_train_batch_size": self.plan[1],
            "gradient_accumulation_steps": self.plan[2],
            "warmup_steps": 0.05,
            "label_names": ["labels"],
            "remove_unused_columns": False,
            "use_cpu": self.device == "cpu",
            "bf16": self.dtype == "bfloat16",
            "ddp_find_unused_parameters": False,
            "dataloader_pin_memory": self.device == "cuda",
            "logging_steps": 1,
            "logging_nan_inf_filter": False,
            "save_strategy": "no",
            "save_total_limit": 2,
            "report_to": "none",
            "disable_tqdm": True,
            "seed": self.recipe.seed,
        }
        if self.shards:  # a whole state would gather the frozen weights too, at every checkpoint
            defaults |= {"fsdp": True, "fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}
        arguments = kind(**defaults | changes)
        torch_hooks.keep_to_one_gpu(arguments)
        return arguments

    def fit(self, trainer: Any, title: str = "Training", resumable: bool = True) -> list[Json]:
        """Run one phase, going on from its last checkpoint, and return its log."""
        trainer.remove_callback(PrinterCallback)
        with ExitStack() as stack:
            trainer.add_callback(Watch(stack, title, resumable))
            trainer.train(resume_from_checkpoint=last_checkpoint(Path(trainer.args.output_dir)))
        log = [entry for entry in trainer.state.log_history if "loss" in entry]
        if not all(math.isfinite(entry["loss"]) for entry in log):
            raise GenprmError("the loss is not finite; lower the learning rate")
        self.facts["loss"] += [[self.facts["optimizer_steps"] + entry["step"], entry["loss"]] for entry in log]
        self.facts["optimizer_steps"] += trainer.state.global_step
        return log

    def save(self, model: Any, place: str) -> None:
        weights = None
        if self.shards:  # every process takes part in gathering
            weights = {name: weight.full_tensor() for name, weight in model.named_parameters() if weight.requires_grad}
        if self.leads:
            loading.save_model(model, self.folder / place, selected_adapters=["default"], state_dict=weights)
            (self.folder / place / "README.md").unlink(missing_ok=True)  # peft's blank form

    def finish(self) -> None:
        gpu = torch.cuda.max_memory_allocated() / 1e9 if self.device == "cuda" else None
        if self.leads:
            # After an earlier round, `facts` holds what that one took.
            seconds = self.facts.get("seconds", 0) + progress.seconds_tracked()
            spent = {"seconds": seconds, "gpu_memory_gb": gpu and max(gpu, self.facts.get("gpu_memory_gb") or 0)}
            write_json(self.folder / "training.json", self.facts | spent)
