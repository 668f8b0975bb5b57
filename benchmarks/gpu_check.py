"""make gpu-check: run each path that needs a GPU once, on a small student, and write what happened to one file."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import fmean

from benchmarks.__main__ import hardware
from benchmarks.harness import Json, side
from benchmarks.judging import VLLM_ON_CPU, python_with_vllm
from genprm.config.recipes import load_recipe
from genprm.errors import GenprmError, explained, first_line
from genprm.models import loading
from genprm.pipeline.run import run_of
from genprm.pipeline.stages import run_stages
from genprm.runtime import host, progress
from genprm.store.folders import write_json

_SETTINGS = ["data.label_count=", "data.test_problems=12", "sft.dtype=bfloat16", "sft.epochs=3", "sft.processes=1"]
_SCORE_GAP = 0.05  # two engines round bfloat16 differently
_SAME_SHARE = 0.9


class GpuCheck:
    """Each step returns its figures, with `ok`. A later step may need an earlier one's."""

    def __init__(self, out: Path, overrides: Sequence[str]) -> None:
        self.out, self.overrides = out, overrides
        self.judged: Json = {}
        self._job: Json = {}

    def train(self, name: str, *changes: str) -> Json:
        run = run_of(load_recipe("smoke", [*_SETTINGS, *self.overrides, *changes]), self.out / name)
        run_stages(run, ["data", "teacher", "sft"])
        facts = run.sft.manifest
        first, last = facts["loss"][0][1], fmean(loss for _, loss in facts["loss"][-3:])
        if name == "bfloat16":
            self._job = {"model": str(run.out / "judge"), "rows": str(self.out / "rows.jsonl")}
            Path(self._job["rows"]).write_bytes(run.data.set_file("test").read_bytes())
        memory = {key: facts[key] for key in ("gpu_memory_gb", "estimated_memory_gb")}
        return {"ok": last < first, "first_loss": first, "last_loss": last, **memory}

    def judge(self, engine: str) -> Json:
        python = Path(sys.executable) if engine == "ours" else python_with_vllm()
        if python is None:
            raise GenprmError("vLLM is not installed")
        if not self._job:
            raise GenprmError("there is no student to judge with")
        found = self.judged[engine] = side("judging", engine, self._job, python, VLLM_ON_CPU)
        errors = found.get("first_errors", [])
        failed = errors.count(None)
        return {"ok": failed <= (1 - _SAME_SHARE) * len(errors), "failed": failed, "judging_seconds": found["seconds"]}

    def agree(self) -> Json:
        ours, theirs = self._of("ours"), self._of("vllm")
        same = fmean(a == b for a, b in zip(ours["first_errors"], theirs["first_errors"], strict=True))
        scores = zip(ours["first_scores"], theirs["first_scores"], strict=True)
        gap = fmean(1.0 if None in pair else abs(pair[0] - pair[1]) for pair in scores)
        return {"ok": same >= _SAME_SHARE and gap <= _SCORE_GAP, "same_first_error": same, "mean_score_gap": gap}

    def pace(self) -> Json:
        """Reported, not judged: on so few rows, a second either way decides it."""
        through_us = self._of("vllm")["seconds"]
        self.judge("raw_vllm")
        return {"ok": True, "share_of_bare_speed": self._of("raw_vllm")["seconds"] / through_us}

    def _of(self, engine: str) -> Json:
        if engine not in self.judged:
            raise GenprmError("an earlier step failed")
        return dict(self.judged[engine])


def check(out: Path, overrides: Sequence[str] = ()) -> Json:
    """A step that fails is recorded, and the others still run."""
    checks = GpuCheck(out, overrides)
    steps: dict[str, Callable[[], Json]] = {
        "train in bfloat16": partial(checks.train, "bfloat16"),
        "train with QLoRA": partial(checks.train, "qlora", "sft.qlora=true"),
        "judge on transformers": partial(checks.judge, "ours"),
        "judge on vLLM": partial(checks.judge, "vllm"),
        "the two agree": checks.agree,
        "beside bare vLLM": checks.pace,
    }
    results: Json = {}
    for name, step in steps.items():
        progress.note(f"\n{name}", "bold")
        began = time.perf_counter()
        try:
            results[name] = step()
        except Exception as error:
            results[name] = {"ok": False, "error": first_line(error)}
        results[name]["seconds"] = round(time.perf_counter() - began, 1)
    wanted = ("torch", "transformers", "peft", "bitsandbytes", "vllm")
    packages = {each.name: each.version for each in metadata.distributions() if each.name in wanted}
    return {"version": 1, "hardware": hardware(), "packages": packages, "steps": results}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check")
    parser.add_argument("overrides", nargs="*", metavar="section.key=value", help="on the smoke recipe")
    parser.add_argument("--cpu", action="store_true", help="run the same steps with no GPU")
    parser.add_argument("--out", type=Path, default=Path("data/runs/gpu-check"))
    given = parser.parse_args()
    host.configure_process()
    if given.cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif loading.placement()[0] != "cuda":
        raise GenprmError("PyTorch sees no GPU here, so there is nothing to check.")
    folder = given.out.resolve() / time.strftime("%Y%m%d-%H%M%S")  # a new one, or finished stages would be skipped
    result = check(folder, given.overrides)
    write_json(given.out / "result.json", result)
    rows = [[name, "ok" if step["ok"] else "FAILED", step["seconds"]] for name, step in result["steps"].items()]
    progress.table(result["hardware"], ["", "", "seconds"], rows)
    print(json.dumps(result))
    if not all(step["ok"] for step in result["steps"].values()):
        raise GenprmError(f"Some steps failed. {given.out / 'result.json'} says why.")


if __name__ == "__main__":
    with explained():
        main()
