"""python -m benchmarks [NAME ...]: print a Markdown table, and keep each result beside the run."""

import argparse
import json
import os
import platform
import sys
import tempfile
from dataclasses import asdict, astuple
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Options
from genprm.errors import GenprmError, explained, suggest
from genprm.models import loading
from genprm.runtime import host

NAMES: tuple[str, ...] = ("startup", "judging", "limit", "votes", "teacher", "training", "scale", "serving")
NAMES += ("large", "large_training", "first_run")


def hardware() -> str:
    import torch

    device, dtype = loading.placement()
    name = torch.cuda.get_device_name() if device == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    return f"{name or platform.machine()}, {os.cpu_count()} cores, {dtype}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--run", type=Path, default=Path("data/runs/quickstart"), help="a finished quickstart run")
    parser.add_argument("--rows", help="solutions to judge, such as MR-GSM8K (default: the run's held-out ones)")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of each workload, for a quick look")
    parser.add_argument("--judge", choices=["bundled:small", "bundled:gsm8k"], help="for `large` (default: both)")
    parser.add_argument("--long-rows", help="long solutions, for `large`'s memory (default: ProcessBench's Omni-MATH)")
    parser.add_argument("--cascade", help="a SPEC from `genprm cascade`, of the two bundled judges")
    given = parser.parse_args()
    for name in given.names:
        if name not in NAMES:
            raise GenprmError(f"There is no benchmark '{name}'. {suggest(name, NAMES)}")
    if not (given.run / "judge" / "genprm.json").is_file():
        raise GenprmError(f"{given.run} holds no judge. Run `make` first.")
    host.configure_process()
    (given.run / "bench").mkdir(exist_ok=True)
    table, for_large = [], (given.cascade, given.judge, given.long_rows)
    for name in given.names or NAMES:
        rows = []
        with tempfile.TemporaryDirectory(dir=given.run / "bench") as scratch:
            options = Options(given.run.resolve(), given.rows, given.scale, Path(scratch).resolve(), *for_large)
            for row in import_module(f"benchmarks.{name}").measure(options):  # a later row may be an hour away
                rows.append(asdict(row))
                (given.run / "bench" / f"{name}.json").write_text(json.dumps(rows, indent=2))
                table.append(" | ".join([*astuple(row)[:-1], {True: "yes", False: "no", None: ""}[row.met]]))
                print(table[-1], file=sys.stderr)
    print(f"{hardware()}; workloads at {given.scale:.0%}\n")
    print("| Work | Baseline | genprm | Result | Target | Met |\n|---|---|---|---|---|---|")
    print(*(f"| {line} |" for line in table), sep="\n")


if __name__ == "__main__":
    with explained():
        main()
