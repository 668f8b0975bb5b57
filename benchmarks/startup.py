"""How long the command line takes to show its help, or a mistake in a recipe."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.harness import Options, Row


def _seconds(*words: str, code: int = 0) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, *words], capture_output=True)
        times.append(time.perf_counter() - began)
        assert done.returncode == code, done.stderr
    return median(times)


def measure(options: Options) -> list[Row]:
    bare = _seconds("-c", "pass")
    times = {
        "`genprm --help`": _seconds("-m", "genprm", "--help"),
        "A recipe error": _seconds("-m", "genprm", "run", "sft.epoch=2", code=2),
    }
    return [
        Row(work, f"Python alone, {bare:.2f} s", f"{took:.2f} s", f"{took / bare:.0f}x", "under 0.5 s", took < 0.5)
        for work, took in times.items()
    ]
