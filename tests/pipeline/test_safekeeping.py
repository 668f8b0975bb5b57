"""A run's files are what its stages wrote, and what a user put beside them stays."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from genprm.pipeline.sft import _remove_checkpoints
from tests.helpers import sums, write_jsonl


@pytest.mark.parametrize("name", ["data/*/train.jsonl", "teacher/*/critiques.jsonl", "filter/*/kept.jsonl"])
def test_a_finished_file_that_lost_rows_is_refused(cli, small_run, name):
    for stage in ("data", "teacher"):
        cli(stage, *small_run)
    (path,) = Path("run").glob(name)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[::2]))
    for command in ("teacher", "export"):
        assert f"{path} has changed" in cli(command, *small_run, code=2).err


@pytest.mark.parametrize(("long", "message"), [(range(2, 24), "min_kept"), (range(1, 24, 2), "all of them are passed")])
def test_too_little_that_fits_stops_the_training(cli, small_run, tmp_path, long, message):
    rows = sums(24)
    for number in long:
        rows[number]["problem"] += " Take your time." * 60
    words = [f"data.source={write_jsonl(tmp_path / 'long.jsonl', rows)}", "sft.max_length=200"]
    error = cli("run", *small_run, *words, code=2).err
    assert message in error and "Raise sft.max_length" in error


def test_a_users_files_stay_in_the_judges_folder(cli, small_run, trains_here):
    words = [*small_run, "data.label_count=8"]
    for stage in ("data", "teacher", "sft"):
        cli(stage, *words)
    weights = Path("run/judge/adapter_model.safetensors").read_bytes()
    Path("run/judge/mine").mkdir()
    own = [Path("run/judge", name) for name in ("notes.txt", "mine/plot.txt", "README.md")]
    for path in own:
        path.write_text("mine")
    cli("sft", *words, "sft.learning_rate=0.01")
    assert Path("run/judge/adapter_model.safetensors").read_bytes() != weights
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert "export --what merged" in cli("run", *words, "sft.model=run", code=2).err


def test_logs_outlive_the_checkpoints(tmp_path):
    for name in ("rows/checkpoint-3/state", "rows/runs/events", "grpo/checkpoint-1/state"):
        (path := tmp_path / "checkpoints" / name).parent.mkdir(parents=True)
        path.touch()
    _remove_checkpoints(tmp_path / "checkpoints")
    assert sorted(path.name for path in (tmp_path / "checkpoints").rglob("*")) == ["events", "rows", "runs"]


def test_a_misspelt_metric_is_refused_before_any_work(cli, small_run):
    assert "'outcome_accuracy'" in cli("ablate", *small_run, "ablate.metric=outcome_acuracy", code=2).err
    assert not Path("run").exists()


def test_an_ablation_stays_out_of_the_report_on_other_data(cli, small_run, trains_here, tmp_path):
    cli("ablate", *small_run, "ablate.grid.data.label_count=[8]", "eval.baselines=[]")
    for source, shown in (("sums.jsonl", True), (write_jsonl(tmp_path / "other.jsonl", sums(20)), False)):
        for stage in ("data", "teacher", "report"):
            cli(stage, *small_run, f"data.source={source}")
        assert (">labels</text>" in Path("run/report.html").read_text()) == shown


def test_a_run_that_compares_responses_exports_no_step_labels(cli, tiny):
    for stage in ("data", "teacher"):
        cli(stage, "plus", f"sft.model={tiny()}", "data.label_count=8")
    words = ["plus", f"sft.model={tiny()}", "data.label_count=8", "--what", "stepwise"]
    assert "no step labels" in cli("export", *words, code=2).err


def test_a_trainer_whose_parent_is_gone_ends_before_it_reads_its_job(tmp_path):
    command = [sys.executable, "-m", "genprm.training.worker", str(tmp_path)]
    assert subprocess.run(command, stdin=subprocess.DEVNULL).returncode == 1
    assert not (tmp_path / "failure.txt").exists()


HOST = """
import json, os, sys, warnings
import genprm
from genprm.runtime import host
before = dict(os.environ)
with genprm.load_judge(sys.argv[1], format="thinkprm") as judge:
    judge.critique("What is 1 plus 7?", ["1 + 7 = 8"])
with host.starting_children():
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"
if (child := os.fork()) == 0:
    import signal
    signal.alarm(20)
    os._exit(genprm.load_judge("calculator").critique("?", ["1 + 1 = 2", "2 + 2 = 5"]).first_error)
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
print(json.dumps([dict(os.environ) == before, host._ours, "fan_in" in str(warnings.filters), status]))
"""


def test_as_a_library_it_leaves_its_host_alone_and_works_after_a_fork(endpoint):
    environment = {"PATH": os.environ["PATH"], "GENPRM_CACHE": "cache", "VLLM_NO_USAGE_STATS": "0"}
    done = subprocess.run([sys.executable, "-c", HOST, endpoint.spec], env=environment, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [True, False, False, 1], done.stderr
