"""`make` from an empty request cache: beside the first release, and beside one busy process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import ROOT, Json, Options, Row, peak_of_children, serve_sides, side, skipped

_RELEASE = "51d32e4"


def make(job: Json) -> Json:
    out, began = Path(job["out"]), time.perf_counter()
    command = [sys.executable, "-m", "genprm", "run", "quickstart", *job["settings"], "--out", str(out)]
    subprocess.run(command, cwd=job["code"], env=os.environ | {"PYTHONPATH": job["code"]}, check=True)
    seconds = time.perf_counter() - began
    return {
        "seconds": seconds,
        "gigabytes": peak_of_children(),
        "metrics": json.loads((out / "metrics.json").read_text()),
    }


def _accuracy(result: Json, role: str) -> float:
    return float(100 * result["metrics"]["sets"]["test"]["judges"][role]["outcome_accuracy"])


def _shortfall(result: Json) -> float:
    """Another number type samples other solutions, so each judge is held against the teacher on its own."""
    return _accuracy(result, "teacher") - _accuracy(result, "judge")


def _cell(result: Json) -> str:
    accuracy = f"outcome accuracy {_accuracy(result, 'judge'):.1f} (teacher {_accuracy(result, 'teacher'):.1f})"
    return f"{result['seconds']:.0f} s, {result['gigabytes']:.1f} GB, {accuracy}"


def measure(options: Options) -> list[Row]:
    settings = [f"data.label_count={options.count(400)}", f"data.test_problems={options.count(64)}"]

    def timed(name: str, code: Path) -> Json:
        return side("first_run", "make", {"code": str(code), "out": str(options.scratch / name), "settings": settings})

    alone = timed("alone", ROOT)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            beside = timed("beside", ROOT)
        finally:
            busy.kill()
    slower = beside["seconds"] / alone["seconds"]
    shared = Row("`make` beside a busy process", _cell(alone), _cell(beside), f"{slower:.2f}x", "2.5x", slower <= 2.5)
    archive = subprocess.run(["git", "archive", _RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return [skipped("`make`", f"it needs a clone that holds {_RELEASE}", "2x"), shared]
    code = options.scratch / "release"
    code.mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    old = timed("old", code)
    gain = old["seconds"] / alone["seconds"]
    met = gain >= 2 and _shortfall(alone) <= _shortfall(old) + 2
    return [Row("`make`", f"{_RELEASE}, {_cell(old)}", _cell(alone), f"{gain:.2f}x", "2x", met), shared]


if __name__ == "__main__":
    serve_sides(make)
