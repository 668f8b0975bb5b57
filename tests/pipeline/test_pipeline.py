import json
import re
from pathlib import Path

import pytest

import genprm
from genprm.config.recipes import load_recipe
from genprm.models import loading
from genprm.pipeline import teacher
from genprm.pipeline.run import Run
from genprm.pipeline.stages import run_stages
from genprm.store.folders import exclusive
from tests.helpers import ROOT, any_teacher, lines_of, sums, sums_teacher, write_jsonl


def metrics():
    return json.loads(Path("run/metrics.json").read_text())


def test_a_run_from_stage_to_stage_and_then_in_use(cli, small_run, monkeypatch):
    settings = [*small_run, "data.validation_problems=4", "sft.format=direct"]
    for stage in ("data", "teacher", "sft", "eval"):
        cli(stage, *settings)
    first = metrics()
    assert (first["labels_consulted"], first["labels_kept"]) == (16, 16)
    assert list(first["sets"]["test"]["judges"]) == ["judge", "untrained", "untrained_direct", "teacher"]
    assert first["sets"]["test"]["judges"]["teacher"]["outcome_accuracy"] == 1

    with monkeypatch.context() as patch:  # a second run does no work
        patch.setattr(loading, "load_encoder", None)
        cli("run", *settings)
    assert metrics() == first

    cli("run", *settings, "eval.target_fpr=0.01", "eval.baselines=[]")
    threshold = metrics()["threshold"]
    assert threshold == json.loads(Path("run/judge/genprm.json").read_text())["threshold"] != 0.5
    assert (len(list(Path("run/sft").iterdir())), len(list(Path("run/eval").iterdir()))) == (1, 2)

    judged = cli("judge", "sums.jsonl", "--judge", "run")
    assert "16 of 24 solutions are to problems that this judge was trained on" in judged.err
    assert [c["id"] for c in lines_of(judged.out)] == [row["id"] for row in sums(24)]

    scores = []
    for folder in ("run", cli("export", *settings, "--what", "merged").out.strip()):
        with genprm.load_judge(folder, dtype="float32") as judge:
            (step,) = judge.critique("p", ["1 + 1 = 2"]).steps
        assert step.verdict == (step.score >= threshold)
        scores.append(step.score)
    rounded = loading.placement()[1] == "bfloat16"  # the type that a merged model is stored in
    assert scores[0] == pytest.approx(scores[1], abs=0.01 if rounded else 1e-4)


def test_exports_for_other_trainers(cli, small_run):
    cli("data", *small_run)
    cli("teacher", *small_run)
    chat, stepwise = (
        lines_of(Path(cli("export", *small_run, "--what", what).out.strip()).read_text())
        for what in ("chat", "stepwise")
    )
    assert len(chat) == len(stepwise) == 20
    assert all(row["messages"][-1]["content"].endswith("correct") for row in chat)
    assert {(len(row["completions"]), tuple(row["labels"])) for row in stepwise} == {(1, (False,)), (2, (True, True))}


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("data", ["sft.epoch=1"], "Did you mean 'sft.epochs'"),
        ("data", ["data.source=sum.jsonl"], "No such file: sum.jsonl. Did you mean 'sums.jsonl'"),
        ("data", ["eval.benchmarks=gone.json"], "No such file"),
        ("data", ["teacher.model=openai:m@https://127.0.0.1:1/v1"], "OPENAI_API_KEY"),
        ("data", ["teacher.model=opnai:m"], "Did you mean 'openai'"),
        ("data", ["teacher.model=openai:m@http://me:pw@127.0.0.1:1/v1"], "no credentials"),
        ("data", ["sft.model=./no/such/model"], "sft.model: Model './no/such/model'"),
        ("data", ["sft.tool=python", "sft.format=genprm"], "teacher.tool=python"),
        ("data", ["sft.trainer.weight_decy=0.1"], "Did you mean 'weight_decay'"),
        ("data", ["sft.prompts.next={{ step }} {{ topic }}"], "'topic' is undefined"),
        ("data", ["data.test_problems=24"], "too few to hold out"),
        ("teacher", [], "Run `data` first"),
        ("eval", [], "Run `data` first"),
    ],
)
def test_a_mistake_gives_one_message_before_any_work(cli, small_run, command, settings, message):
    result = cli(command, *small_run, *settings, code=2)
    assert message in result.err
    assert len([line for line in result.err.splitlines() if "; unused: " not in line]) == 1
    assert not list(Path().glob("run/*/*"))


def test_too_little_to_train_on_says_what_to_change(cli, small_run, endpoint):
    endpoint.answer = lambda body: "Looks nice."
    error = cli("run", *small_run, f"teacher.model={endpoint.spec}", "teacher.min_read=0", code=2).err
    assert re.search("Error: Too little.*kept 0 of 20.*20 unparsed.*stronger teacher", error)
    assert len(lines_of(next(Path().glob("run/filter/*/rejected.jsonl")).read_text())) == 20
    assert "raise sft.max_length" in cli("run", *small_run, "sft.max_length=16", code=2).err


def test_a_second_command_in_one_folder_is_turned_away(cli, small_run):
    with exclusive(Path("run")):
        assert "Another genprm command" in cli("data", *small_run, code=2).err


def test_with_a_gpu_each_stage_gets_a_process(small_run, monkeypatch):
    monkeypatch.setattr(loading, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(teacher, "write_judged", None)  # a fresh process has the real one
    run = Run(load_recipe("smoke", small_run[1:-2]), Path("run"))
    run_stages(run, ["data", "teacher"])
    assert run.filter.manifest["funnel"]["labels_kept"] == 20


def test_requests_that_wait_in_files_give_their_exit_code_on_a_gpu_too(cli, small_run, monkeypatch):
    words = [*small_run, "teacher.model=files:box"]
    cli("data", *words)
    monkeypatch.setattr(loading, "has_nvidia_gpu", lambda: True)
    said = cli("run", *words, code=3).err
    assert "20 requests wait" in said and "Error" not in said


def test_a_dry_run_counts_the_teacher_on_the_sets_that_eval_measures(cli, small_run):
    words = [*small_run, "teacher.model=files:box", "data.validation_problems=3", "eval.baselines=teacher"]

    def requests(*settings):
        return json.loads(cli("eval", *words, *settings, "--dry-run").out)["teacher in eval"]["requests"]

    assert (requests(), requests("eval.sets=validation"), requests('eval.sets=["test","validation"]')) == (4, 3, 7)


def test_a_dry_run_prices_a_hosted_rival(cli, trains_here, small_run, endpoint):
    endpoint.answer = lambda body: "correct"
    words = [*small_run, "sft.format=direct", f"eval.baselines={endpoint.spec}"]
    words += ["eval.price_input=1", "eval.price_output=1"]

    def planned():
        return json.loads(cli("run", *words, "--dry-run").out)[endpoint.spec]

    before = planned()
    assert before["cost"] > 0 and not endpoint.bodies
    cli("run", *words)
    assert before["requests"] == len(endpoint.bodies) == planned()["stored"]


def test_a_dry_run_sends_nothing_and_a_pilot_counts_toward_the_run(cli, trains_here, small_run, endpoint, tmp_path):
    rows = sums(20)
    rows[7]["problem"] += " Take your time." * 9
    settings = [
        *small_run,
        "data.source=" + write_jsonl(tmp_path / "long.jsonl", rows),
        "data.test_source=sums.jsonl",
        "data.test_problems=1",
    ]
    settings += [
        f"teacher.model={endpoint.spec}",
        "teacher.ask=whole",
        "teacher.price_input=10",
        "teacher.price_output=20",
        "eval.baselines=[]",
    ]
    planned = json.loads(cli("run", *settings, "--dry-run").out)["teacher"]
    assert planned["cost"] == pytest.approx((10 * planned["prompt_tokens"] + 20 * planned["completion_tokens"]) / 1e6)
    assert (endpoint.bodies, Path("run").exists()) == ([], False)

    report = json.loads(cli("run", *settings, "--pilot", 4).out)
    assert (len(endpoint.bodies), report["yield"], list(report["stages"])) == (4, 1, ["data", "teacher", "sft", "eval"])
    assert any("Take your time" in str(body) for body in endpoint.bodies)
    assert report["stages"]["teacher"]["full_cost"] == pytest.approx(0.002 * planned["requests"])
    assert json.loads(cli("teacher", *settings, "--dry-run").out)["teacher"]["stored"] == 4
    cli("data", *settings)
    cli("teacher", *settings)
    assert len(endpoint.bodies) == planned["requests"]


def python_teacher(body):
    if len(body["messages"]) == 1:
        first = re.search(r"(\d+) \+ 7", body["messages"][0]["content"])[1]
        return f"Step 1: Test it.\n<verify>\n```python\nprint({first} + 7)\n```\n"
    return sums_teacher(body).removeprefix("Step 1: ")


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in (ROOT / "pipelines").glob("*.toml")} - {"smoke", "agents", "genprm-paper"})
)
def test_every_recipe_runs_with_small_overrides(cli, trains_here, endpoint, tiny, tmp_path, name):
    """The policy and a language-model teacher are scripted; the student is real."""
    rows = [
        {"problem": f"What is {n} plus 7?", "answer": "A" if name == "logic" else n + 7, "options": "(A) x"}
        for n in range(12)
    ]

    def answer(body):
        if body["model"] == "teacher":
            return (python_teacher if name == "genprm" else any_teacher)(body)
        n = int(re.search(r"What is (\d+)", body["messages"][-1]["content"])[1])
        return f"{n} + 7 = {n + 7 + n % 2}\nThe answer is {'AB'[n % 2] if name == 'logic' else n + 7 + n % 2}."

    endpoint.answer = answer
    settings = [
        "data.source=" + write_jsonl(tmp_path / "problems.jsonl", rows),
        "data.test_source=",
        "data.test_problems=1",
    ]
    settings += [
        "data.test_samples=2",
        "policy.samples=1",
        f"policy.model=openai:policy@{endpoint.url}",
        "filter.min_kept=2",
    ]
    if name.startswith("distil"):
        settings += ["data.validation_source=", "data.validation_problems=2", "eval.baselines=teacher"]
    settings += [f"sft.model={tiny('qwen3', name in ('thinkprm', 'genprm'))}", "sft.epochs=1", "eval.max_tokens=4"]
    settings += [
        "eval.benchmarks="
        + write_jsonl(tmp_path / "bench.jsonl", [row | {"options": "(A) x"} for row in sums(24)[-2:]])
    ]
    settings += [f"teacher.model={endpoint.spec}"] * (name not in ("quickstart", "gsm8k"))
    cli("run", name, *settings, "--out", "run")
    assert metrics()["labels_kept"] >= 8
    assert metrics()["sets"][str(tmp_path / "bench.jsonl")]["judges"]["teacher"]["f1"] == 1
    if name == "genprm":
        assert re.search(
            r"</verify>\n⟧<result>\n\d+\n</result>\n⟦Verdict", next(Path().glob("run/sft/*/preview.txt")).read_text()
        )
        with pytest.raises(genprm.GenprmError, match="tool=python"):
            genprm.load_judge("run")


def test_a_generative_student_learns_to_beat_its_untrained_self(cli, trains_here, small_run, tmp_path):
    """One word gives the wrong step away. The student must learn that, and to write its verdict out."""
    rows = [
        {"problem": f"Task {n}", "steps": ["Begin.", f"This is {word}"], "step_labels": [True, word == "fine"]}
        for n in range(24)
        for word in ("fine", "broken")
    ]
    for row in rows:
        verdict = "correct" if row["step_labels"][1] else "incorrect"
        row["critique"] = f"Step 1: Read\nVerdict: correct\nStep 2: Read\nVerdict: {verdict}"
    source = write_jsonl(tmp_path / "words.jsonl", rows)
    settings = [f"data.source={source}", f"teacher.model=replay:{source}"]
    settings += ["filter.agreement=none", "sft.learning_rate=0.01", "sft.epochs=12", "sft.batch_size=8"]
    cli("run", *small_run, *settings, "sft.dtype=float32", "sft.verdict_weight=3")
    judges = metrics()["sets"]["test"]["judges"]
    assert judges["judge"]["f1"] >= 0.85
    assert max(judges["untrained"]["f1"], judges["untrained_direct"]["f1"]) <= 0.5
