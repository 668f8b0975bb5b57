"""LoRA training beside TRL's SFTTrainer: the same token rows, adapter, batch size, learning rates and seed."""

import json
import time
from pathlib import Path

from benchmarks.harness import Json, Options, Row, serve_sides, side
from genprm import models
from genprm.recipes import load_recipe
from genprm.settings import Sft
from genprm.store.folders import read_rows, writing_rows


def _settings() -> Sft:
    return load_recipe("quickstart").sft


def _held_out_loss(job: Json, adapter: Path) -> float:
    import torch

    device, dtype = models.placement()
    model, total, count = models.load_model(_settings().model, dtype, adapter, device), 0.0, 0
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

    write_job(folder := Path(job["folder"]), _settings().model, Objective(load_recipe("quickstart")))
    train(folder)
    seconds = json.loads((folder / "training.json").read_text())["seconds"]
    return {"seconds": seconds, "loss": _held_out_loss(job, folder / "judge")}


def trl(job: Json) -> Json:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import set_seed
    from trl import SFTConfig, SFTTrainer

    folder, settings, (device, dtype) = Path(job["folder"]), _settings(), models.placement()
    arguments = SFTConfig(
        str(folder / "trl"),
        use_cpu=device == "cpu",
        bf16=dtype == "bfloat16",
        model_init_kwargs={"dtype": dtype},
        per_device_train_batch_size=settings.batch_size,
        learning_rate=settings.learning_rate,
        num_train_epochs=1,
        warmup_steps=0.05,
        seed=0,
        save_strategy="no",
    )
    lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear", task_type="CAUSAL_LM")
    rows = Dataset.from_list(list(read_rows(folder / "rows.jsonl")))
    set_seed(0)
    trainer = SFTTrainer(settings.model, arguments, train_dataset=rows, peft_config=lora)
    began = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - began
    trainer.model.save_pretrained(folder / "trl")
    return {"seconds": seconds, "loss": _held_out_loss(job, folder / "trl")}


def write_rows_of(options: Options, folder: Path) -> int:
    """Some of the run's token rows to train on, and others to measure the loss on."""
    rows = list(read_rows(max(options.run.glob("sft/*/rows.jsonl"), key=lambda path: path.stat().st_mtime)))
    count = min(options.count(64), len(rows) // 2)
    for name, part in (("rows", rows[:count]), ("held", rows[-min(count, 32) :])):
        with writing_rows(folder / f"{name}.jsonl") as write:
            for row in part:
                write(row)
    return count


def measure(options: Options) -> list[Row]:
    count = write_rows_of(options, options.scratch)
    own, other = (side("training", name, {"folder": str(options.scratch)}) for name in ("ours", "trl"))
    gain = other["seconds"] / own["seconds"]
    cells = [f"{count / each['seconds']:.2f} rows a second, held-out loss {each['loss']:.3f}" for each in (other, own)]
    met = gain >= 1.5 and own["loss"] <= other["loss"] + 0.01
    work, target = f"LoRA training, {count} rows", "1.5x, loss within 0.01"
    return [Row(work, f"TRL's SFTTrainer, {cells[0]}", cells[1], f"{gain:.2f}x", target, met)]


if __name__ == "__main__":
    serve_sides(ours, trl)
