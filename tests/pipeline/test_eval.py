import json
import re
from pathlib import Path

import pytest

import genprm
from genprm.commands.on_runs import open_run
from genprm.evaluation.tables import AT_HALF, did_training_help, set_table
from genprm.pipeline import eval as evaluation
from genprm.store.folders import pairs_in
from tests.helpers import lines_of, sums, write_jsonl


def test_a_student_learns_its_bases_solution_and_meets_its_base_asked_in_the_best_way(
    cli, small_run, endpoint, trains_here
):
    teacher = [f"teacher.model={endpoint.spec}", "teacher.ask=whole", "teacher.solve_first=true"]
    held_out = ["data.validation_problems=4", "eval.tune_threshold=true", "eval.baselines=untrained"]
    said = cli("run", *small_run, *teacher, *held_out, "sft.solve_first=true").err
    row = next(Path("run").glob("sft/*/preview.txt")).read_text()
    assert re.search(r"Solve this.*⟦.*Step 1: We add.*⟦The sum [^\n]*\nVerdict: ", row, re.DOTALL)
    assert "My sum" not in row and json.loads(Path("run/judge/genprm.json").read_text())["check_sums"]

    for role, question in [("judge", "Now check each step"), ("untrained", "correct or wrong")]:
        calls = json.dumps(lines_of(next(Path("run").glob(f"eval/*/{role}/calls-test.jsonl")).read_text())[0])
        assert "Solve this problem" in calls and question in calls
    assert list(json.loads(Path("run/metrics.json").read_text())["baseline_thresholds"]) == ["untrained"]
    assert "for the untrained model" in " ".join(said.split())
    assert "for the untrained model" in Path("run/report.html").read_text().partition("<table")[0]


@pytest.mark.parametrize(
    ("interval", "answer"), [([0.02, 0.2], "helped"), ([-0.02, 0.2], "made no clear"), ([-0.2, -0.01], "did harm")]
)
def test_training_is_held_against_the_stronger_baseline(interval, answer):
    judges = {"judge": {"f1": 0.5}, "untrained": {"f1": 0.1}, "untrained_direct": {"f1": 0.4}}
    gaps = {
        "untrained": {"f1": 0.4, "f1_interval": [0.3, 0.5]},
        "untrained_direct": {"f1": 0.1, "f1_interval": interval},
    }
    (line,) = did_training_help({"sets": {"test": {"judges": judges, "differences": gaps}}})
    assert line.startswith(f"Training {answer}") and "40.0 for the untrained model" in line


def test_a_baseline_judges_at_the_threshold_that_was_fitted_for_it(cli, small_run, trains_here, monkeypatch):
    fits = {"judge": 1e-9, "untrained_direct": 1 - 1e-9}
    monkeypatch.setattr(evaluation, "_threshold", lambda contestants, data, checked, role="judge": (fits[role], None))
    held_out = ["data.validation_problems=4", "eval.tune_threshold=true", "eval.baselines=untrained_direct"]
    cli("run", *small_run, *held_out, "sft.format=direct")
    judges = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]
    assert (judges["judge"]["clean_accuracy"], judges["untrained_direct"]["clean_accuracy"]) == (1, 0)


def test_no_reason_is_written_to_fit_a_threshold(cli, small_run, trains_here, endpoint, monkeypatch):
    endpoint.answer = lambda body: "wrong"
    monkeypatch.setattr(evaluation.Contestants, "open", lambda *_: genprm.load_judge(endpoint.spec))
    for stage in ("data", "teacher", "sft"):
        cli(stage, *small_run, "sft.format=direct", "data.validation_problems=4", "eval.tune_threshold=true")
    assert endpoint.bodies and "what the mistake" not in json.dumps(endpoint.bodies)


def test_a_correction_of_a_test_row_is_its_label_and_trains_nothing(cli, small_run, trains_here):
    write_jsonl(
        Path("sums.jsonl"), [{name: row[name] for name in ("id", "problem", "steps", "answer")} for row in sums(24)]
    )
    cli("run", *small_run, "sft.format=direct", "eval.baselines=[]")
    row = lines_of(next(Path("run").glob("data/*/test.jsonl")).read_text())[2]
    Path("run/corrections.csv").write_text(f"id,first_error\n{row['id']},1\n")
    assert "this correction" not in cli("eval", "run").err
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["checked"] == {"test": 1} and metrics["sets"]["test"]["judges"]["judge"]["with_first_error"] == 1
    judged = [each for each, _ in pairs_in(open_run(["run"], None).eval.path / "judge/test.jsonl")]
    assert [each.step_labels for each in judged] == [None, None, (True, False), None]
    assert len(list(Path("run/sft").iterdir())) == 1


def test_the_threshold_is_fitted_to_corrected_validation_rows(cli, small_run, trains_here, monkeypatch):
    seen = []
    monkeypatch.setattr(evaluation, "choose_threshold", lambda rows, *_: seen.append(rows[0].first_error) or (0.5, {}))
    cli("data", *small_run, "sft.format=direct", "data.validation_problems=4", "eval.tune_threshold=true")
    row = lines_of(next(Path("run").glob("data/*/validation.jsonl")).read_text())[0]
    step = 1 if row["first_error"] != 1 else 0
    Path("run/corrections.csv").write_text(f"id,first_error\n{row['id']},{step}\n")
    cli("teacher", "run")
    cli("sft", "run")
    cli("eval", "run", "eval.baselines=[]")
    assert seen == [step, step]


@pytest.mark.parametrize(("failed", "columns"), [(0, ["", "judge"]), (1, ["", "judge", AT_HALF])])
def test_the_judge_at_one_half_is_shown_only_if_it_differs(failed, columns):
    judge = dict.fromkeys(("n", "problems", "with_first_error", "failed", "tokens_per_solution", "best_of_n_curve"), 0)
    judges = {"judge": judge, AT_HALF: judge | {"failed": failed}}
    table = set_table("test", {"judges": judges, "differences": {AT_HALF: {"many_failures": False}}})
    assert table["header"] == columns and len(table["notes"]) == failed
