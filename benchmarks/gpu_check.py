"""make gpu-check: run each path that needs a GPU, time ours beside its peers, and write what happened to one file.

It needs no network. Paths are checked on random weights of SmolLM2-135M's shape, and timed on OLMo-2-1B's.
"""

import argparse
import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from benchmarks import random_models, writing
from benchmarks.__main__ import hardware
from benchmarks.harness import Json, side
from benchmarks.judging import VLLM_ON_CPU, python_with_vllm
from genprm.config.recipes import load_recipe
from genprm.config.settings import Judging
from genprm.errors import GenprmError, explained, first_line
from genprm.judges.resolve import open_judge
from genprm.models import loading
from genprm.models.tokens import IGNORE
from genprm.pipeline.run import run_of
from genprm.pipeline.stages import run_stages
from genprm.records import Solution
from genprm.runtime import host, progress
from genprm.store.folders import read_rows, write_json, write_rows

# Random weights learn no reasons in seconds, but a `direct` student always gives a score.
_TRAINING = ["data.label_count=24", "sft.format=direct", "sft.batch_size=8", "sft.epochs=3", "sft.processes=1"]
# All rows in each step, or noise would decide whether the loss falls.
_HEAD = ["sft.objective=discriminative", "sft.batch_size=24", "sft.epochs=6", "sft.learning_rate=2e-4"]
_GRPO = ["sft.objective=grpo", "grpo.steps=2", "grpo.prompts=2", "grpo.max_tokens=8", "grpo.held_out=0"]
_LEADS = {
    "writing, over generate": ("write", "write on generate"),
    "writing, over continuous batching": ("write", "write on continuous batching"),
    "writing, over bare vLLM": ("write", "write on bare vLLM"),
    "training, over TRL": ("train", "train on TRL"),
}


class GpuCheck:
    """Each step returns its figures, with `ok`, which is None if it cannot run here. It may need an earlier step."""

    def __init__(self, folder: Path, tiny: bool) -> None:
        self.folder, self.tiny = folder, tiny
        self.small, self.large = folder / "small", folder / "large"
        self.checked = {"model": str(self.small), "count": 4 if tiny else 24, "scheme": "hf", "dtype": "auto"}
        self.timed = {"model": str(self.large), "count": 4 if tiny else 512}

    def steps(self) -> dict[str, Callable[[], Json]]:
        adapted = {"scheme": "vllm", "adapter": str(self.folder / "lora/judge")}
        return {
            "make the models": self.make_models,
            "judge in float32": partial(writing.agrees, self.checked | {"dtype": "float32"}),
            "judge": partial(writing.agrees, self.checked),
            "run out of memory": self.run_out_of_memory,
            "LoRA": partial(self.learn, "lora"),
            "QLoRA": partial(self.learn, "qlora", "sft.qlora=true", "sft.trainer.gradient_checkpointing=true"),
            "a head": partial(self.learn, "head", *_HEAD),
            "GRPO": partial(self.learn, "grpo", *_GRPO),
            "write": partial(writing.ours, self.timed),
            "write on generate": partial(writing.padded, self.timed),
            "write on continuous batching": partial(side, "writing", "continuous", self.timed),
            "train": partial(self.time_training, "ours"),
            "train on TRL": partial(self.time_training, "trl"),
            "judge on vLLM": partial(self.on_vllm, "agrees", self.checked | adapted),
            "write on bare vLLM": partial(self.on_vllm, "bare_vllm", self.timed),
        }

    def make_models(self) -> Json:
        made: Json = {"ok": True}
        for folder, (family, sizes) in (
            (self.small, random_models.SMOLLM2_135M),
            (self.large, random_models.OLMO_2_1B),
        ):
            made[folder.name] = random_models.save_model(folder, family, random_models.TINY if self.tiny else sizes)
        return made

    def run_out_of_memory(self) -> Json:
        if loading.placement()[0] != "cuda":
            return {"ok": None, "reason": "only a GPU's memory can be limited"}
        return writing.short_of_memory({"model": str(self.small), "count": 256})

    def learn(self, name: str, *changes: str) -> Json:
        """Through the pipeline's own stages, and then the student judges."""
        run = run_of(load_recipe("smoke", [f"sft.model={self.small}", *_TRAINING, *changes]), self.folder / name)
        run_stages(run, ["data", "teacher", "sft"])
        solutions = list(map(Solution.from_dict, read_rows(run.data.set_file("test"))))
        with open_judge(f"hf:{run.out / 'judge'}", Judging()) as judge:
            failed = sum(critique.score is None for _, critique, _ in judge.assess_all(solutions, False))
        facts = run.sft.manifest
        losses = [loss for _, loss in facts["loss"]]
        first, lowest = losses[0], min(losses[len(losses) // 2 :])
        memory = {key: facts[key] for key in ("gpu_memory_gb", "estimated_memory_gb")}
        return {"ok": lowest < first and not failed, "losses": losses, "failed_critiques": failed, **memory}

    def time_training(self, trainer: str) -> Json:
        """Rows of 250 to 750 tokens after a shared start of 40, with the last third trained."""
        chance, rows = random.Random(0), []
        for _ in range(8 if self.tiny else 512):
            ids = [*range(2, 42), *chance.choices(range(2, 2000), k=chance.randint(250, 750))]
            given = 2 * len(ids) // 3
            rows.append({"input_ids": ids, "labels": [IGNORE] * given + ids[given:]})
        folder = self.folder / f"timed-{trainer}"
        folder.mkdir()
        write_rows(folder / "rows.jsonl", rows)
        write_rows(folder / "held.jsonl", rows[:4])
        settings = [f"sft.model={self.large}", "sft.dtype=auto", "sft.batch_size=8", "sft.learning_rate=2e-4"]
        found = side("training", trainer, {"folder": str(folder), "settings": settings})
        tokens = sum(len(row["input_ids"]) for row in rows)
        return {"ok": True, "tokens": tokens, "tokens_a_second": tokens / found["seconds"], "loss": found["loss"]}

    def on_vllm(self, name: str, job: Json) -> Json:
        python = python_with_vllm()
        if python is None:
            return {"ok": None, "reason": "vLLM is not installed"}
        return side("writing", name, job, python, VLLM_ON_CPU)


def check(out: Path, tiny: bool) -> Json:
    """A step that fails is recorded, and the others still run. `out` is written after each, in case one hangs."""
    wanted = ("torch", "transformers", "peft", "trl", "bitsandbytes", "vllm")
    packages = {name: metadata.version(name) for name in wanted if find_spec(name)}
    steps: Json = {}
    result = {"version": 2, "hardware": hardware(), "tiny": tiny, "packages": packages, "steps": steps}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        os.environ["GENPRM_CACHE"] = str(Path(folder).resolve() / "cache")
        for name, step in GpuCheck(Path(folder).resolve(), tiny).steps().items():
            progress.note(f"\n{name}", "bold")
            began = time.perf_counter()
            try:
                steps[name] = step()
                loading.release_memory()
            except Exception as error:
                steps[name] = {"ok": False, "error": first_line(error)}
            steps[name]["seconds"] = round(time.perf_counter() - began, 1)
            pace = {name: found["tokens_a_second"] for name, found in steps.items() if "tokens_a_second" in found}
            result["leads"] = {lead: pace[a] / pace[b] for lead, (a, b) in _LEADS.items() if a in pace and b in pace}
            write_json(out, result)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check")
    parser.add_argument("--cpu", action="store_true", help="run the same steps with no GPU, on tiny models")
    parser.add_argument("--out", type=Path, default=Path("data/runs/gpu-check/result.json"))
    given = parser.parse_args()
    host.configure_process()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if given.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif loading.placement()[0] != "cuda":
        raise GenprmError("PyTorch sees no GPU here, so there is nothing to check.")
    result = check(given.out, tiny=given.cpu)
    words = {True: "ok", False: "FAILED", None: "not run"}
    rows = [[name, words[step["ok"]], step["seconds"]] for name, step in result["steps"].items()]
    rows += [[name, f"{lead:.2f}x", ""] for name, lead in result["leads"].items()]
    progress.table(result["hardware"], ["", "", "seconds"], rows)
    print(json.dumps(result))
    if any(step["ok"] is False for step in result["steps"].values()):
        raise GenprmError(f"Some steps failed. {given.out} says why.")


if __name__ == "__main__":
    with explained():
        main()
