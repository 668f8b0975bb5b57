"""Ways of getting more from few labels."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from genprm.ablation.grid import cells_of
from genprm.config.recipes import load_recipe
from genprm.config.settings import Filter
from genprm.evaluation.summary import Measured
from genprm.filtering.filters import Drop, reasons
from genprm.methods.active.stages import doubt
from genprm.metrics.bootstrap import value_of
from genprm.metrics.plateau import fit_plateau
from genprm.models import loading
from genprm.records import StepCritique, conclude
from genprm.report.findings import conclusion
from tests.helpers import browser_page, critique, lines_of, scored, solution, step_teacher, write_jsonl

pytestmark = pytest.mark.usefixtures("trains_here")
LEARNS = ["sft.format=dialogue", "sft.learning_rate=3e-2", "sft.epochs=4", "eval.baselines=[]"]


def stored(pattern):
    return [lines_of(path.read_text()) for path in sorted(Path().glob(pattern), key=lambda path: path.stat().st_mtime)]


@pytest.mark.parametrize(
    ("found", "drops"),
    [
        ([0, 1, 1], [Drop.OUTVOTED, None, Drop.DUPLICATE]),
        ([-1, -1], [None, Drop.DUPLICATE]),
        ([0, 1], [Drop.OUTVOTED] * 2),
        ([0, None], [Drop.OUTVOTED, Drop.MALFORMED]),
        ([None, None, 1], [Drop.MALFORMED, Drop.MALFORMED, Drop.OUTVOTED]),
    ],
)
@pytest.mark.parametrize("correct", [True, False, None])
def test_a_majority_needs_no_label(found, drops, correct):
    rows = [solution(name, correct=correct) for name in "ab"]
    pairs = [(row, critique(row, first_error)) for row in rows for first_error in found]
    assert list(reasons(pairs, Filter(agreement="majority"), 0)) == drops * 2


def test_a_second_sample_leaves_the_first_critiques_as_they_were(cli, small_run, tiny):
    teacher = [f"teacher.model={tiny()}", "teacher.max_tokens=2", "teacher.min_read=0", "data.label_count=2"]
    for samples in (1, 2):
        cli("data", *small_run, *teacher)
        cli("teacher", *small_run, *teacher, f"teacher.samples={samples}")
    one, two = ([row["calls"] for row in rows] for rows in stored("run/teacher/*/calls.jsonl"))
    assert two[::2] == one
    assert [calls[0]["reply"]["text"] for calls in two[1::2]] != [calls[0]["reply"]["text"] for calls in one]


def test_a_teacher_may_give_verdicts_alone(cli, small_run, endpoint):
    settings = [f"teacher.model={endpoint.spec}", "teacher.explain=none", "eval.baselines=teacher"]
    assert "teacher.explain=none leaves out" in cli("run", *small_run, *settings, code=2).err
    cli("run", *small_run, *settings, "sft.format=dialogue")
    assert not any("sentences" in body["messages"][-1]["content"] for body in endpoint.bodies)
    assert json.loads(Path("run/metrics.json").read_text())["labels_kept"] == 20


def test_a_head_learns_from_outcomes_alone(cli, small_run):
    cli("run", *small_run, "teacher.model=outcomes", "sft.objective=discriminative")
    (kept,), (rows,) = stored("run/filter/*/kept.jsonl"), stored("run/sft/*/rows.jsonl")
    targets = [[label for label in row["labels"] if label >= 0] for row in rows]
    assert targets == [[int(pair["solution"]["correct"])] * 2 for pair in kept] and len(kept) == 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["filter.agreement=majority"], "teacher.samples to 2"),
        (["teacher.model=outcomes"], "sft.objective=discriminative"),
        (["active.candidates=20"], "needs a budget"),
        (["active.candidates=8", "data.label_count=8"], "nothing to choose: 8 labels, and 8 candidates"),
        (["active.candidates=20", "data.label_count=8", "data.balance=true"], "leave out data.balance"),
        (["eval.tune_threshold=plato"], "eval.tune_threshold: it must be true, false or plateau, not 'plato'"),
        (["eval.tune_threshold=plateau"], "data.validation_problems"),
    ],
)
def test_a_lever_that_cannot_work_says_why(cli, small_run, settings, message):
    assert message in cli("run", *small_run, *settings, code=2).err
    assert not list(Path().glob("run/sft/*"))


def test_doubt_is_that_of_the_least_certain_step():
    row = solution()
    doubts = [doubt(each) for each in (scored(row, [0.9, 0.6, 1]), scored(row, [0.99, 0.02]), critique(row, None))]
    assert doubts == pytest.approx([0.4, 0.02, 0.5])


def test_the_rest_of_the_labels_go_where_the_first_judge_is_unsure(cli, small_run, endpoint, monkeypatch):
    settings = [*LEARNS, f"teacher.model={endpoint.spec}", "teacher.solve_first=false", "filter.min_kept=2"]
    settings += ["data.label_count=12", "active.candidates=100", "sft.format=direct"]
    assert "first 6 labels scored 14 candidates, and chose the 6" in cli("run", *small_run, *settings).err
    first, candidates, train = stored("run/data/*/train.jsonl")
    assert len(candidates) == 20
    assert train[:6] == first and json.loads(Path("run/metrics.json").read_text())["labels_consulted"] == 12
    assert len({body["messages"][0]["content"] for body in endpoint.bodies}) == 12

    scout = min(Path().glob("run/sft/*/judge"), key=lambda path: path.stat().st_mtime)
    judged = lines_of(cli("judge", "sums.jsonl", "--judge", scout).out)
    scores = {row["id"]: [step["score"] for step in row["steps"] if step["score"] is not None] for row in judged}
    taken = {row["id"] for rows in (first, *stored("run/data/*/test.jsonl")) for row in rows}
    nearest = sorted(scores.keys() - taken, key=lambda name: min(abs(score - 0.5) for score in scores[name]))
    assert {row["id"] for row in train[6:]} == set(nearest[:6])

    monkeypatch.setattr(loading, "load_model", None)
    cli("run", *small_run, *settings)


def test_dpo_moves_toward_the_critiques_that_fit_the_label(cli, small_run, tiny, endpoint):
    # The tiny model's logits are too small for any word to be likely, so those that it needs are scaled up.
    encoder = loading.load_encoder(tiny())
    weights = load_file(Path(shutil.copytree(tiny(), "sharp"), "model.safetensors"))
    weights["lm_head.weight"][[*encoder.text("correct"), *encoder.text("wrong"), encoder.end_id]] *= 8
    save_file(weights, "sharp/model.safetensors")
    settings = [*small_run, *LEARNS, "sft.model=sharp", "sft.learning_rate=2e-3", f"teacher.model={endpoint.spec}"]
    settings += ["teacher.explain=none", "data.label_count=8", "data.test_problems=1"]
    cli("run", *settings)
    before = load_file("run/judge/adapter_model.safetensors")
    cli("run", *settings, "sft.objective=dpo", "dpo.epochs=3", "dpo.learning_rate=1e-3")
    after = load_file("run/judge/adapter_model.safetensors")
    assert after.keys() == before.keys() and 0 < max(np.abs(after[key] - before[key]).max() for key in after) < 0.2
    (path,) = Path().glob("run/sft/*/pairs.jsonl")
    for pair in lines_of(path.read_text()):
        text = encoder.decode(pair["chosen"]["input_ids"])
        slipped = int(text.split("What is ")[1].split()[0]) % 2
        verdicts = encoder.decode([token for token in pair["chosen"]["labels"] if token >= 0])
        assert verdicts.startswith("wrong") if slipped else "wrong" not in verdicts
    losses = [loss for _, loss in json.loads((path.parent / "manifest.json").read_text())["dpo_loss"]]
    assert losses[0] == pytest.approx(np.log(2), abs=0.01) and np.mean(losses[-4:]) < losses[0]


def test_with_no_pair_the_judge_stays_as_it_was(cli, small_run):
    assert "stays as it was before DPO" in cli("run", *small_run, "sft.objective=dpo", "eval.baselines=[]").err
    assert Path("run/judge/genprm.json").is_file()


def test_the_threshold_is_the_middle_of_the_plateau_and_not_its_luckiest_point():
    wrong = [*np.linspace(0.1, 0.3, 20), 0.305, 0.42, 0.52, 0.62, *np.linspace(0.9, 0.95, 6)]
    right = [*np.linspace(0.01, 0.05, 6), 0.40, 0.41, 0.50, 0.51, 0.60, 0.61, *np.linspace(0.7, 0.8, 18)]
    rows = [solution(n, 1, correct=n >= 30) for n in range(60)]
    threshold, fit = fit_plateau(rows, [scored(row, [s]) for row, s in zip(rows, wrong + right, strict=True)])
    assert fit["plateau"][0] < 0.305 and fit["plateau"][1] > 0.6 and 0.41 < threshold < 0.6


@pytest.mark.parametrize(("wrong", "wanted"), [(0.09, 0.5), (0.6, 0.8)])
def test_scores_that_crowd_near_one_do_not_draw_the_threshold_there(wrong, wanted):
    faulty, sound = [*np.linspace(wrong - 0.05, wrong, 11), 0.9995], [*np.linspace(0.999, 0.9999, 100)]
    rows = [solution(n, 1, correct=n >= 12) for n in range(112)]
    threshold, fit = fit_plateau(rows, [scored(row, [s]) for row, s in zip(rows, faulty + sound, strict=True)])
    assert fit["plateau"][1] > 0.999 and threshold == pytest.approx(wanted, abs=0.01)


def test_a_plateau_needs_both_kinds_and_scores_that_differ():
    rows = [solution(n, 1, correct=bool(n)) for n in range(2)]
    assert fit_plateau(rows, [scored(row, [0.9]) for row in rows]) is None
    assert fit_plateau(rows[:1], [scored(rows[0], [0.9])]) is None


@given(st.lists(st.tuples(st.integers(-1, 2), st.lists(st.integers(1, 9), min_size=3, max_size=3)), max_size=12))
def test_the_plateau_is_of_the_f1_that_evaluation_reports(labelled):
    rows = [solution(n, first_error=first_error) for n, (first_error, _) in enumerate(labelled)]

    def judged(threshold):
        steps = ([StepCritique(tenths / 10 >= threshold, tenths / 10) for tenths in own] for _, own in labelled)
        return [conclude(row, own) for row, own in zip(rows, steps, strict=True)]

    def f1(threshold):
        return value_of(Measured(rows, judged(threshold)).figures["f1"], len(rows))

    fitted = fit_plateau(rows, judged(0.5))
    if fitted:
        low, high = fitted[1]["plateau"]
        tried = {cut: f1(cut) for cut in np.arange(0.15, 0.9, 0.1)}
        assert low <= fitted[0] <= high and f1(fitted[0]) > 0
        assert max(value for cut, value in tried.items() if low - 0.1 < cut < high + 0.1) == max(tried.values())


def test_a_fitted_threshold_is_stored_and_reported_beside_one_half(cli, small_run, monkeypatch):
    settings = ["sft.objective=discriminative", "data.validation_problems=8", "eval.baselines=[]", "filter.min_kept=2"]
    cli("run", *small_run, *settings)
    plain = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]
    monkeypatch.setattr("genprm.evaluation.threshold.fit_plateau", lambda *rows: (0.995, fit_plateau(*rows)[1]))
    assert "do about as well there" in cli("run", *small_run, *settings, "eval.tune_threshold=plateau").err
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert json.loads(Path("run/judge/genprm.json").read_text())["threshold"] == metrics["threshold"] != 0.5
    assert metrics["sets"]["test"]["judges"]["threshold=0.5"] == plain

    monkeypatch.setattr("genprm.evaluation.threshold.fit_plateau", fit_plateau)  # as after an upgrade
    monkeypatch.setattr("genprm.pipeline.staleness._package_code", lambda stage: "newer")
    cli("run", "run")
    assert json.loads(Path("run/metrics.json").read_text()) == metrics


@pytest.mark.parametrize(("labels", "wanted"), [({"label": [-1, 0]}, 0.75), ({"correct": [True, False]}, 0.5)])
def test_only_step_labels_raise_the_threshold_to_the_first_error(cli, labels, wanted):
    ((column, values),) = labels.items()
    rows = [{"id": n, "problem": "Why?", "steps": [f"As {n}.", "So."], column: value} for n, value in enumerate(values)]
    scores = [{"id": 0, "step_scores": [0.9, 0.95]}, {"id": 1, "step_scores": [0.6, 0.1]}]
    files = write_jsonl(Path("rows.jsonl"), rows), write_jsonl(Path("scores.jsonl"), scores)
    result = cli("score", *files, "--fit-threshold")
    assert json.loads(result.out)["fitted_threshold"] == pytest.approx(wanted)
    assert ("outcomes alone" in result.err) == (column == "correct")
    write_jsonl(Path("scores.jsonl"), [scores[0], {"id": 1, "step_scores": [0.1]}])
    assert "--all-steps" in cli("score", *files, "--fit-threshold", code=2).err


def test_a_seed_may_change_the_training_and_leave_the_labels(cli, small_run):
    for settings in (["seed=0"], ["seed=1", "data.seed=0"], ["seed=1"]):
        cli("data", *small_run, "data.label_count=6", *settings)
    first, held, drawn = stored("run/data/*/train.jsonl")
    assert first == held != drawn


PLAN = """
[data]
validation_problems = 4
[teacher]
solve_first = false
[sft]
format = "direct"
[eval]
baselines = []
tune_threshold = "plateau"
[ablate]
reference = "rival"
grid = [{ arm = ["outcome", "none"], seed = [0, 1] }, { arm = "rival", seed = 0 }]
levers = { "A filter" = ["outcome", "none"] }
arms.outcome = {}
arms.none = { filter.agreement = "none" }
arms.rival = { teacher.model = "outcomes", sft.objective = "discriminative" }
"""


def test_a_plan_gives_each_levers_effect_its_labels_and_their_precision(cli, small_run, endpoint):
    endpoint.answer = lambda body: "Correct" if "1 + 7" in body["messages"][-1]["content"] else step_teacher(body)
    Path("plan.toml").write_text(PLAN)
    result = cli("ablate", *small_run, f"teacher.model={endpoint.spec}", "--plan", "plan.toml")
    rows = list(csv.DictReader(Path("run/ablation.csv").read_text().splitlines()))
    assert [row["labels"] for row in rows] == ["20", "20", "4", "4", "20"]
    assert float(rows[0]["step_precision"]) == 1 > float(rows[2]["step_precision"]) == int(rows[0]["labels_kept"]) / 16
    (curve,) = json.loads(Path("run/ablation.json").read_text())["curves"]
    f1 = [float(row["f1"]) for row in rows]
    assert curve["levers"][0]["effect"] == pytest.approx((f1[0] + f1[1] - f1[2] - f1[3]) / 2)
    assert "What each lever adds" in result.err
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        assert conclusion(curve) in page.inner_text("#results") and not faults
        for number, axis in enumerate(("labels", "teacher tokens")):
            chart = page.locator("figure").nth(number)
            assert axis in chart.locator("svg").text_content() and chart.locator("polyline.spread").count() == 3


@pytest.mark.parametrize(("arms", "message"), [("[outcome,non]", "Did you mean 'none'"), ("[none,few]", "no point")])
def test_a_lever_is_checked_before_any_work(cli, small_run, arms, message):
    Path("plan.toml").write_text(PLAN.replace("seed = 0 }]", 'seed = 0 }, { arm = "few" }]') + "arms.few = {}")
    assert message in cli("ablate", *small_run, f"ablate.levers.x={arms}", "--plan", "plan.toml", code=2).err


@pytest.mark.parametrize(
    ("gain", "over_blind", "words"),
    [
        (0.01, 0.1, "supports that few with 308 labels beats it."),
        (-0.04, 0.1, "supports that few with 308 labels is at most 5 points behind it."),
        (-0.06, 0.1, "does not support that any other judge matches it."),
        (0.01, -0.01, "No judge is clearly better than a blind guess"),
    ],
)
def test_the_conclusion_goes_by_the_low_end_of_the_interval(gain, over_blind, words):
    point = {"line": "few", "labels": 308, "gain": 0.1, "over_blind": 0.2}
    point |= {"gain_interval": [gain, 0.3], "over_blind_interval": [over_blind, 0.3]}
    assert words in conclusion({"reference": "many", "metric": "f1", "margin": 0.05, "points": [point]})


def test_fewer_false_passes_beat_the_reference():
    point = {"line": "few", "labels": 8, "gain": -0.2, "gain_interval": [-0.3, -0.1]}
    assert "beats it" in conclusion(
        {"reference": "many", "metric": "false_positive_rate", "margin": 0, "points": [point]}
    )


def test_the_plan_of_the_levers_fits_the_recipe_that_it_is_for():
    cells = cells_of(load_recipe("self-taught", plan="levers"))
    assert {recipe.eval.threshold for cell in cells for _, recipe in cell.candidates} == {None}


def test_a_choice_of_labels_is_forecast_and_is_not_made_again_for_each_trial(cli, small_run, endpoint):
    write_jsonl(Path("problems.jsonl"), [{"problem": f"What is {n} plus 7?", "answer": n + 7} for n in range(40)])
    settings = ["data.source=problems.jsonl", "data.test_problems=0", "data.label_count=8", "active.candidates=30"]
    settings += [f"policy.model={endpoint.spec}", f"teacher.model={endpoint.spec}", "teacher.ask=whole"]
    forecast = json.loads(cli("data", *small_run, *settings, "--dry-run").out)
    assert (forecast["policy"]["requests"], forecast["teacher"]["requests"]) == (30, 4)
    assert "pay again" in cli("ablate", *small_run, *settings, "ablate.equal_kept=true", code=2).err
