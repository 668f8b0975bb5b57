"""`make` from an empty request cache: alone, and beside one busy process."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import ROOT, Json, Options, Row, peak_of_children, serve_sides, side


def make(job: Json) -> Json:
    out, began = Path(job["out"]), time.perf_counter()
    command = [sys.executable, "-m", "genprm", "run", "quickstart", *job["settings"], "--out", str(out)]
    subprocess.run(command, cwd=ROOT, check=True)
    seconds = time.perf_counter() - began
    return {
        "seconds": seconds,
        "gigabytes": peak_of_children(),
        "metrics": json.loads((out / "metrics.json").read_text()),
    }


def _accuracy(result: Json, role: str) -> float:
    return float(100 * result["metrics"]["sets"]["test"]["judges"][role]["outcome_accuracy"])


def _cell(result: Json) -> str:
    accuracy = f"outcome accuracy {_accuracy(result, 'judge'):.1f} (teacher {_accuracy(result, 'teacher'):.1f})"
    return f"{result['seconds']:.0f} s, {result['gigabytes']:.1f} GB, {accuracy}"


def measure(options: Options) -> list[Row]:
    settings = [f"data.label_count={options.count(400)}", f"data.test_problems={options.count(64)}"]

    def timed(name: str) -> Json:
        return side("first_run", "make", {"out": str(options.scratch / name), "settings": settings})

    alone = timed("alone")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = timed("beside")
        finally:
            busy.kill()
    slower = beside["seconds"] / alone["seconds"]
    return [Row("`make` beside a busy process", _cell(alone), _cell(beside), f"{slower:.2f}x", "2.5x", slower <= 2.5)]


if __name__ == "__main__":
    serve_sides(make)
