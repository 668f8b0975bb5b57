"""Work is made again when what decided it has changed, and only then."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import genprm
from genprm.ablation.jobs import Jobs
from genprm.commands.on_runs import open_run
from genprm.config.recipes import FullRecipe
from genprm.judges import card
from genprm.models import loading
from genprm.pipeline import data, staleness
from genprm.sources import reader
from genprm.store.folders import StageFolder
from genprm.training import launch
from genprm.training.objective import Objective
from tests.helpers import any_teacher, lines_of, sums, sums_policy, write_jsonl

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, tiny, monkeypatch):
    """The hub's cache, offline, with two commits of acme/small. Returns a function that makes one the latest."""
    from huggingface_hub import constants
    from safetensors.torch import load_file, save_file

    model = tiny()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "hub/models--acme--small"
    for commit in (OLD, NEW):
        shutil.copytree(model, repository / "snapshots" / commit)
    weights = repository / "snapshots" / NEW / "model.safetensors"
    save_file({name: -tensor for name, tensor in load_file(weights).items()}, weights, {"format": "pt"})
    (repository / "refs").mkdir()

    def publish(commit):
        (repository / "refs/main").write_text(commit)
        loading.config_file.cache_clear()
        card._from_hub.cache_clear()

    publish(OLD)
    yield publish
    loading.config_file.cache_clear()


def score_of(judge):
    shutil.rmtree("cache")
    with genprm.load_judge(judge, dtype="float32") as opened:
        return opened.critique("What is 2 plus 7?", ["2 + 7 = 9"]).score


def card_of(run):
    return json.loads(Path(run, "judge/genprm.json").read_text())


def test_a_judge_keeps_its_bases_commit_and_sft_follows_the_hub(cli, small_run, hub, trains_here):
    words = [*small_run, "sft.model=acme/small", "sft.format=direct", "eval.baselines=[]"]
    cli("run", *words)
    score = score_of("run")
    assert card_of("run")["base_commit"] == OLD
    hub(NEW)
    assert score_of("run") == pytest.approx(score)
    cli("report", "run")
    assert "acme/small has changed, so the sft stage is made anew" in cli("sft", "run").err
    assert card_of("run")["base_commit"] == NEW
    assert score_of("run") != pytest.approx(score)
    (earlier,) = Path("run").glob("sft/*.1/judge")
    assert score_of(earlier) == pytest.approx(score)


@pytest.mark.parametrize(
    ("edited", "stays"), [("README.md", True), ("model.safetensors", False), ("merges.txt", False)]
)
def test_a_commit_that_edits_only_documents_makes_nothing_anew(hub, monkeypatch, edited, stays):
    def model_info(name, revision, **_):
        blobs = dict.fromkeys(["README.md", "config.json", "model.safetensors"], "same") | {edited: revision}
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file, blob_id=blobs[file]) for file in blobs])

    monkeypatch.setattr("huggingface_hub.model_info", model_info)
    folder = StageFolder(Path("run"), "eval", {})
    folder.finish(commits=staleness.hub_commits(["acme/small"]))
    hub(NEW)
    staleness.set_aside_if_moved(folder, lambda: staleness.hub_commits(["acme/small"]))
    assert folder.exists == stays


def test_an_interrupted_training_does_not_go_on_with_other_weights(hub):
    def resumes():
        launch.write_job(Path("sft"), "acme/small", Objective(FullRecipe()))
        return Path("sft/checkpoints/rows").exists()

    Path("sft/checkpoints/rows").mkdir(parents=True)
    assert resumes() and resumes()
    hub(NEW)
    assert not resumes()


def test_a_policy_and_a_teacher_are_asked_again_after_a_new_commit(cli, hub):
    words = ["smoke", "data.resample=true", "data.label_count=2", "data.test_problems=0", "--out", "run"]
    words += ["sft.model=acme/small"]
    words += [f"{role}.{setting}" for role in ("policy", "teacher") for setting in ("model=acme/small", "max_tokens=3")]

    def sampled():
        said = cli("data", *words).err
        return said, next(Path("run").glob("data/????????????/train.jsonl")).read_text()

    _, first = sampled()
    cli("teacher", *words)
    assert "made anew" not in sampled()[0]
    hub(NEW)
    assert "so the teacher stage is made anew" in cli("teacher", *words).err
    assert sampled()[1] != first


def test_a_data_set_is_read_again_after_a_new_commit(cli, small_run, monkeypatch):
    def read(commit, count):
        monkeypatch.setattr(staleness, "data_set_commit", {"acme/sums": commit}.get)
        monkeypatch.setattr(reader, "hub_rows", lambda source: ((source, row) for row in sums(count)))
        cli("data", *small_run, "data.source=acme/sums:train")
        return len(lines_of(next(Path("run").glob("data/????????????/train.jsonl")).read_text()))

    out_of_reach = None
    assert [read(OLD, 10), read(OLD, 12), read(out_of_reach, 12), read(NEW, 12)] == [6, 6, 6, 8]


def test_an_ablations_jobs_work_out_old_figures_again(cli, small_run, trains_here):
    cli("run", *small_run, "sft.format=direct", "eval.baselines=[]")
    run = open_run(["./run"], None)
    metrics = run.eval.path / "metrics.json"
    current = json.loads(metrics.read_text())
    metrics.write_text(json.dumps(current | {"sets": {}}))
    run.eval.note(code={})
    Jobs(2).make(run, "eval")
    assert json.loads(metrics.read_text()) == current


def test_rows_are_graded_again_when_a_module_that_the_grader_imports_is_mended(cli, small_run):
    Path("checks").mkdir()
    Path("checks/mine.py").write_text("def grade(text, answer):\n    from . import rule\n    return rule.RESULT\n")
    for result, counts in (("True", (20, 0)), ("not True", (0, 20))):
        Path("checks/rule.py").write_text(f"RESULT = {result}\n")
        write_jsonl(Path("sums.jsonl"), [{k: v for k, v in row.items() if k != "label"} for row in sums(24)])
        cli("data", *small_run, "data.grader=checks.mine:grade")
        train = json.loads(next(Path("run").glob("data/????????????/manifest.json")).read_text())["sets"]["train"]
        assert (train["right"], train["wrong"]) == counts


@pytest.fixture
def paid_run(cli, small_run, endpoint, trains_here, monkeypatch):
    """A finished run with a paid policy and teacher. Then genprm is upgraded, and may train nothing."""
    endpoint.answer = lambda body: sums_policy(body) if body["model"] == "policy" else any_teacher(body)
    models = [f"policy.model=openai:policy@{endpoint.url}", f"teacher.model={endpoint.spec}", "teacher.ask=whole"]
    words = [*small_run, *models, "data.resample=true", "policy.samples=1", "policy.seed=1", "data.test_samples=1"]
    words += ["filter.agreement=none", "filter.allow_one_verdict=true", "sft.format=direct"]
    for stage in ("data", "teacher", "sft"):
        cli(stage, *words)
    monkeypatch.setattr(staleness, "_package_code", lambda stage: "a later release")
    monkeypatch.setattr(launch, "subprocess", None)
    endpoint.bodies.clear()


def test_rows_that_new_readers_read_the_same_cost_nothing_even_with_no_cache(cli, paid_run, endpoint):
    folders = sorted(Path("run").glob("*/*/"))
    shutil.rmtree("cache")
    for stage in ("sft", "data", "teacher"):
        assert "made anew" not in cli(stage, "run").err
    assert not endpoint.bodies and sorted(Path("run").glob("*/*/")) == folders


def test_rows_that_new_readers_read_otherwise_are_the_only_ones_bought(cli, paid_run, endpoint, monkeypatch):
    first = lines_of(next(Path("run").glob("data/*/train.jsonl")).read_text())[0]["id"]

    def mended(solution, grader, graded=data.graded):
        return graded(replace(solution, steps=solution.steps[:2]) if solution.id == first else solution, grader)

    monkeypatch.setattr(data, "graded", mended)
    cli("report", "run")
    said = cli("sft", "run", code=2).err
    assert "the data stage is made anew" in said and "Run `teacher` first" in said
    cli("teacher", "run")
    assert len(endpoint.bodies) == 1


def test_a_file_that_new_readers_refuse_leaves_the_run_as_it_was(cli, paid_run, monkeypatch):
    def refuse(*_):
        raise genprm.GenprmError("This column has two readings.")

    monkeypatch.setattr("genprm.pipeline.run.Plan", refuse)
    assert "two readings" in cli("run", "run", code=2).err
    assert "What is" in Path(cli("export", "run").out.strip()).read_text()


def test_a_judge_is_published_with_a_threshold_that_was_fitted_for_it(cli, small_run, trains_here):
    fitted = ["sft.format=direct", "data.validation_problems=8", "eval.target_fpr=0.3", "eval.baselines=[]"]
    cli("run", *small_run, *fitted, "filter.min_kept=2")
    first = card_of("run")["threshold"]
    row = lines_of(next(Path("run").glob("filter/*/kept.jsonl")).read_text())[0]["solution"]
    correction = {"id": row["id"], "problem": row["problem"], "steps": row["steps"], "first_error": 1, "reason": "No."}
    write_jsonl(Path("run/corrections.jsonl"), [correction])
    cli("sft", "run")
    second = card_of("run")["threshold"]
    cli("eval", "run")
    assert second == json.loads(Path("run/metrics.json").read_text())["threshold"] not in (first, 0.5)


def test_a_models_file_is_read_once_and_again_when_it_is_replaced(tmp_path, monkeypatch):
    file, read, file_hash = tmp_path / "weights", [], loading.file_hash
    monkeypatch.setattr(loading, "file_hash", lambda path: read.append(path) or file_hash(path))
    monkeypatch.setattr(loading, "time", SimpleNamespace(time=lambda: float("inf")))  # no file is fresh
    file.write_text("old")
    stamp, stat = loading.folder_stamp(tmp_path), file.stat()
    assert (loading.folder_stamp(tmp_path), read) == (stamp, [file])
    Path("next").write_text("new")
    os.utime("next", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    Path("next").replace(file)
    assert loading.folder_stamp(tmp_path) != stamp


def test_a_models_folder_may_hold_a_data_folder(tiny, tmp_path):
    shutil.copytree(tiny(), "model")
    Path("model/data").mkdir()
    with genprm.load_judge("model", format="direct") as judge:
        assert judge.critique("What is 2 plus 7?", ["2 + 7 = 9"]).status == "ok"


def test_figures_are_worked_out_again_from_stored_critiques(cli, small_run, trains_here, monkeypatch):
    cli("run", *small_run, "sft.format=direct", "eval.baselines=teacher")
    (path,) = Path("run").glob("eval/*/metrics.json")
    metrics = path.read_text()
    path.write_text(metrics.replace('"f1_interval": [', '"f1_interval": [2, '))
    shutil.rmtree("cache")
    monkeypatch.setattr(staleness, "_package_code", lambda stage: "a later release")
    monkeypatch.setattr(loading, "load_model", None)
    cli("eval", "run")
    assert Path("run/metrics.json").read_text() == path.read_text() == metrics
