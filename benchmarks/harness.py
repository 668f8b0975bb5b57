"""What the benchmarks share: their options, their result rows, and running each side in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
Json = dict[str, Any]


@dataclass(frozen=True)
class Options:
    run: Path  # a finished quickstart run
    rows: str | None
    scale: float
    scratch: Path
    cascade: str | None = None
    judge: str | None = None
    long_rows: str | None = None

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    ours: str
    result: str
    target: str
    met: bool | None  # None: the target was not tested


def skipped(work: str, reason: str, target: str) -> Row:
    return Row(work, reason, "", "not run", target, None)


def peak_gigabytes(process: int | str = "self") -> float:
    """Resident memory at its highest, mapped files included."""
    status = Path(f"/proc/{process}/status")
    if status.exists():  # on Linux, getrusage would also count the parent's peak
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9 if process == "self" else float("nan")


def peak_of_children() -> float:
    """In gigabytes, of the largest process that has ended."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def side(module: str, name: str, job: Json, python: Path | None = None, env: Mapping[str, str] | None = None) -> Json:
    """Run one function of a benchmark's module, with an empty request cache, and return what it returns."""
    print(f"{module}: {name}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        environment = os.environ | {"GENPRM_CACHE": folder, "PYTHONPATH": str(ROOT), "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [python or sys.executable, "-m", f"benchmarks.{module}", name, json.dumps(job), result]
        ended = subprocess.run(list(map(str, command)), env=environment | dict(env or {}), stdout=sys.stderr)
        if ended.returncode:
            raise RuntimeError(f"{name}: {result.read_text() if result.exists() else f'exit code {ended.returncode}'}")
        return dict(json.loads(result.read_text()))


def serve_sides(*sides: Callable[[Json], Json]) -> None:
    """The other end of `side`."""
    name, job, result = sys.argv[1:]
    try:
        Path(result).write_text(json.dumps({each.__name__: each for each in sides}[name](json.loads(job))))
    except Exception as error:
        Path(result).write_text(repr(error))
        raise
