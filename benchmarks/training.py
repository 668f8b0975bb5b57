"""LoRA training beside TRL's SFTTrainer: the same token rows, adapter, batch size, learning rates and seed."""

import json
import time
from pathlib import Path

from benchmarks.harness import Json, Options, Row, peak_gigabytes, serve_sides, side
from genprm.config.recipes import load_recipe
from genprm.config.settings import Recipe
from genprm.models import loading
from genprm.store.folders import read_rows, write_rows


def _recipe(job: Json) -> Recipe:
    return load_recipe("quickstart", job["settings"])


def _held_out_loss(job: Json, adapter: Path) -> float:
    import torch

    device, dtype = loading.placement()
    model, total, count = loading.load_model(_recipe(job).sft.model, dtype, adapter, device), 0.0, 0
    for row in read_rows(Path(job["folder"]) / "held.jsonl"):
        trained = sum(label >= 0 for label in row["labels"])
        with torch.inference_mode():
            loss = model(**{name: torch.tensor([ids], device=device) for name, ids in row.items()}).loss.item()
        total, count = total + trained * loss, count + trained
    return total / count


def ours(job: Json) -> Json:
    from genprm.training.launch import write_job
    from genprm.training.objective import Objective
    from genprm.training.worker import train

    folder, recipe = Path(job["folder"]), _recipe(job)
    write_job(folder, recipe.sft.model, Objective(recipe))
    train(folder)
    seconds = json.loads((folder / "training.json").read_text())["seconds"]
    return {"seconds": seconds, "gigabytes": peak_gigabytes(), "loss": _held_out_loss(job, folder / "judge")}


def trl(job: Json) -> Json:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoConfig, set_seed
    from trl import SFTConfig, SFTTrainer

    folder, settings, (device, dtype) = Path(job["folder"]), _recipe(job).sft, loading.placement()
    arguments = SFTConfig(
        str(folder / "trl"),
        use_cpu=device == "cpu",
        bf16=dtype == "bfloat16",
        model_init_kwargs={"dtype": dtype, "use_kernels": False},
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        num_train_epochs=1,
        warmup_steps=0.05,
        seed=0,
        save_strategy="no",
    )
    lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear", task_type="CAUSAL_LM")
    if settings.top_layers:
        depth = AutoConfig.from_pretrained(settings.model).num_hidden_layers
        lora.target_modules = {f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")}
        lora.layers_to_transform = list(range(depth - settings.top_layers, depth))
    rows = Dataset.from_list(list(read_rows(folder / "rows.jsonl")))
    set_seed(0)
    trainer = SFTTrainer(settings.model, arguments, train_dataset=rows, peft_config=lora)
    began = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - began
    trainer.model.save_pretrained(folder / "trl")
    return {"seconds": seconds, "gigabytes": peak_gigabytes(), "loss": _held_out_loss(job, folder / "trl")}


def run_rows(options: Options) -> list[Json]:
    return list(read_rows(max(options.run.glob("sft/*/rows.jsonl"), key=lambda path: path.stat().st_mtime)))


def compare(
    options: Options, work: str, settings: list[str], rows: list[Json], full: int, target: float
) -> tuple[Row, float]:
    """On some of the token rows, with the loss measured on others. Our seconds come with the result."""
    count = min(options.count(full), len(rows) // 2)
    write_rows(options.scratch / "rows.jsonl", rows[:count])
    write_rows(options.scratch / "held.jsonl", rows[-max(1, count // 2) :])
    job = {"folder": str(options.scratch), "settings": settings}
    measured, other = side("training", "ours", job), side("training", "trl", job)

    def cell(result: Json) -> str:
        return f"{result['seconds']:.0f} s, {result['gigabytes']:.1f} GB, held-out loss {result['loss']:.3f}"

    gain = other["seconds"] / measured["seconds"]
    met = gain >= target and measured["loss"] <= other["loss"] + 0.01
    baseline = f"TRL's SFTTrainer, {cell(other)}"
    row = Row(f"{work}, {count} rows", baseline, cell(measured), f"{gain:.2f}x", f"{target}x, loss within 0.01", met)
    return row, measured["seconds"]


def measure(options: Options) -> list[Row]:
    return [compare(options, "LoRA training", ["sft.dtype=auto"], run_rows(options), 64, 1.5)[0]]


if __name__ == "__main__":
    serve_sides(ours, trl)
