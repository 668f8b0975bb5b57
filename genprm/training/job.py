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
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, TrainerCallback, TrainingArguments, set_seed
from transformers.pytorch_utils import Conv1D

from genprm import host, models, progress, torch_hooks
from genprm.backends.engine import int8
from genprm.errors import GenprmError
from genprm.recipes import FullRecipe
from genprm.records import Json
from genprm.store.folders import read_rows, write_json

_CHECKPOINT_SECONDS = 60
_KEPT_A_NUMBER = 32  # activations that a layer keeps, for each number of its hidden state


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
        args.distributed_state.wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / "whole").touch()


def last_checkpoint(folder: Path) -> str | None:
    """The latest one that was written to its end."""
    whole = [mark.parent for mark in folder.glob("checkpoint-*/whole")]
    return str(max(whole, key=lambda path: int(path.name.split("-")[1]))) if whole else None


def _tokens_in(row: Json) -> int:
    return sum(len(ids) for name, ids in row.items() if isinstance(ids, list) and name != "labels")


class Job:
    def __init__(self, folder: Path) -> None:
        given = json.loads((folder / "job.json").read_text())
        self.folder, self.base, self.plan = folder, given["base"], given["plan"]
        self.objective, self.place = given["objective"], given["place"]
        self.recipe = FullRecipe.model_validate(given["recipe"])
        self.settings = self.recipe.sft
        self.device, dtype = models.placement("auto", self.settings.dtype)
        self.dtype = models.floating(dtype)
        self._int8 = dtype == "int8" and bool(self.settings.top_layers)
        self.facts: Json = {"optimizer_steps": 0, "loss": []}
        self.leads = int(os.environ.get("RANK", 0)) == 0
        host.own_process()
        set_seed(self.recipe.seed)

    def rows(self, name: str) -> list[Json]:
        path = self.folder / f"{name}.jsonl"
        return list(read_rows(path)) if path.exists() else []

    def new_model(self, head: bool = False) -> Any:
        """The base model with a fresh adapter, and with `head` a scalar head in place of the language one."""
        settings, kind = self.settings, "TOKEN_CLS" if head else "CAUSAL_LM"
        targets = "all-linear" if settings.target_modules == ["all-linear"] else settings.target_modules
        lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=targets, task_type=kind)
        lora.modules_to_save = ["score", "classifier"] if head else None  # or "all-linear" would take the head too
        model = models.load_model(self.base, "int8" if self._int8 else self.dtype, None, self.device, head)
        if model.config.get_text_config() is not model.config:  # no gradient reaches these, which stops DDP
            lora.exclude_modules = r".*(vision|audio|multi_modal).*"
        if settings.top_layers:
            self._keep_to_top(model, lora, settings.top_layers)
        model = get_peft_model(model, lora)
        if self.device == "cuda" and settings.trainer.get("gradient_checkpointing", not self._has_room(model)):
            model.gradient_checkpointing_enable({"use_reentrant": False})
        return model

    def _keep_to_top(self, model: Any, lora: LoraConfig, count: int) -> None:
        """No gradient passes below the lowest adapter, so the layers there run forward only, and may run in int8."""
        depth = model.config.get_text_config().num_hidden_layers
        stacks = (own for own in model.named_modules() if isinstance(own[1], torch.nn.ModuleList))
        name, layers = next(own for own in stacks if len(own[1]) == depth)
        lowest = max(0, depth - count)
        if lora.target_modules == "all-linear":  # which peft cannot keep to some layers
            linear = (own for own, layer in layers[-1].named_modules() if isinstance(layer, torch.nn.Linear | Conv1D))
            lora.target_modules = {own.rpartition(".")[2] for own in linear}
        lora.layers_to_transform, lora.layers_pattern = list(range(lowest, depth)), name.rpartition(".")[2]
        if self._int8:
            int8.quantize(layers[:lowest])
            int8.widen(model)

    def _has_room(self, model: Any) -> bool:
        """Whether the longest pass's activations fit this job's share of the GPU, and need not be computed twice."""
        lengths = (_tokens_in(row) for row in self.rows("rows"))
        config, tokens = model.config.get_text_config(), self.plan[1] * max(lengths, default=self.settings.max_length)
        needed = tokens * config.hidden_size * config.num_hidden_layers * _KEPT_A_NUMBER * model.dtype.itemsize
        shares = max(4, int(os.environ.get("GENPRM_JOBS", 1)))
        return bool(needed < torch.cuda.get_device_properties().total_memory / shares)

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
        if self.leads:
            model.save_pretrained(self.folder / place, selected_adapters=["default"])
            (self.folder / place / "README.md").unlink(missing_ok=True)  # peft's blank form

    def finish(self) -> None:
        gpu = torch.cuda.max_memory_allocated() / 1e9 if self.device == "cuda" else None
        if self.leads:
            spent = {"seconds": progress.seconds_tracked(), "gpu_memory_gb": gpu}
            write_json(self.folder / "training.json", self.facts | spent)
