"""The core stands without its guests, and grows as docs/development.md says. Each test edits a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

# As with the fixture `trains_here`, the trainer shares the command's process, and so its imports.
MAIN = """
from pathlib import Path
from types import SimpleNamespace

from genprm.commands.cli import main
from genprm.training import launch, worker

launch.subprocess = SimpleNamespace(run=lambda words, **_: SimpleNamespace(returncode=worker.train(Path(words[-1]))))
main()
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "copy"
    for name in ("genprm", "pipelines"):
        shutil.copytree(ROOT / name, copy / name)
    return copy


def run_copy(package, *words):
    environment = os.environ | {"PYTHONPATH": str(package)}
    subprocess.run([sys.executable, "-c", MAIN, "run", *words], env=environment, check=True)
    return json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]


def test_the_main_job_runs_with_no_guest(package, small_run):
    shutil.rmtree(package / "genprm/methods")
    with (package / "genprm/registry.py").open("a") as registry:
        registry.write("GUESTS.clear()\n")
    assert run_copy(package, *small_run)["teacher"]["f1"] == 1


def test_a_format_a_backend_and_an_objective_each_take_one_file_and_one_line(package, small_run):
    tour, registry = (ROOT / "docs/development.md").read_text(), package / "genprm/registry.py"
    files = re.findall(r"```python\n# (genprm/\S+)\n(.*?)```", tour, re.DOTALL)
    lines = re.findall(r"to `(FORMATS|BACKENDS|GUESTS)`: `(.*?)`", tour)
    assert len(files) == len(lines) == 3
    for (name, source), (table, line) in zip(files, lines, strict=True):
        (package / name).write_text(source)
        registry.write_text(registry.read_text().replace(f"\n{table} = {{\n", f"\n{table} = {{\n    {line},\n"))
    toys = ["sft.format=terse", "teacher.model=always:correct", "sft.objective=twice"]
    judges = run_copy(package, *small_run, *toys, "filter.allow_one_verdict=true", "eval.baselines=teacher")
    assert (judges["teacher"]["clean_accuracy"], judges["teacher"]["error_accuracy"]) == (1, 0)
    (sft,) = Path("run/sft").iterdir()
    assert "Is this step sound?" in (sft / "preview.txt").read_text()
    kept = next(Path("run").glob("filter/*/kept.jsonl")).read_text().splitlines()
    assert json.loads((sft / "manifest.json").read_text())["rows"] == 2 * len(kept)
