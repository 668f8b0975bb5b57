import csv
import io
import json
from pathlib import Path
from statistics import stdev

import numpy as np
import pytest

from genprm.ablation.curves import _COUNTS, curves
from genprm.ablation.grid import Cell, cells_of
from genprm.ablation.outcomes import Outcome, write_csv
from genprm.answers.grading import Grader
from genprm.config.recipes import load_recipe
from genprm.config.settings import Ablate
from genprm.errors import GenprmError
from genprm.evaluation.summary import Measured
from genprm.metrics.bootstrap import Draws
from genprm.metrics.passes import best_threshold, scored_solutions
from genprm.models import loading
from genprm.pipeline.run import Run, run_of
from genprm.report.findings import ablation_tables
from genprm.sources.locate import files_of
from genprm.sources.reader import graded
from genprm.sources.splits import Plan
from genprm.store.history import remember
from tests.helpers import ROOT, browser_page, critique, lines_of, scored, solution, sums, write_jsonl

pytestmark = pytest.mark.usefixtures("trains_here")
PLAN = """
[eval]
baselines = "untrained_direct"
[filter]
min_kept = 2
[ablate]
reference = "head"
grid = [{ data.label_fraction = [0.5, 1.0] }, { data.label_fraction = 0.5, seed = 1 }]
arms.direct = { sft.format = "direct" }
arms.head = { sft.objective = "discriminative" }
arms.broken = { sft.max_length = 2 }
"""


def table():
    return list(csv.DictReader(Path("run/ablation.csv").read_text().splitlines()))


def test_a_grid_shares_its_work_survives_a_failure_and_resumes(cli, small_run, monkeypatch):
    Path("plan.toml").write_text(PLAN)
    result = cli("ablate", *small_run, "--plan", "plan.toml")
    rows = table()
    assert [row["status"] for row in rows] == ["ok", "ok", "failed"] * 3 and "sft.max_length" in rows[2]["error"]
    assert [(row["labels_consulted"], row["optimizer_steps"]) for row in rows[::3]] == [
        ("10", "5"),
        ("20", "10"),
        ("10", "5"),
    ]
    assert len(list(Path().glob("run/teacher/*"))) == 3 and not Path("run/judge").exists()
    (curve,) = json.loads(Path("run/ablation.json").read_text())["curves"]
    small, _, _, reference = curve["points"]
    seeds = [float(rows[n]["f1"]) for n in (0, 6)]
    assert (small["value"], small["spread"]) == (pytest.approx(sum(seeds) / 2), sorted(seeds))
    assert small["gain"] == pytest.approx(small["value"] - reference["value"])
    (base,) = curve["untrained"]
    leads = [float(rows[n]["f1_minus_untrained_direct"]) for n in (0, 6)]
    assert small["over_untrained"] == pytest.approx(sum(leads) / 2) == pytest.approx(small["value"] - base["value"])
    assert small["sd"] == pytest.approx(stdev(seeds)) and reference["sd"] is None
    assert "minus untrained" in result.err and "Failed cells: broken" in result.err
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        assert (page.locator("figure").first.locator("circle").count(), faults) == (4, [])
        assert "untrained" in page.locator("figure svg").first.text_content()

    monkeypatch.setattr(loading, "load_model", None)
    cli("ablate", "run")
    assert table() == rows


def test_students_are_held_against_their_base_at_its_best_whichever_cell_asked_it():
    rows = [solution(n, 1, first_error=-(n % 2)) for n in range(40)]

    def judge(misses):
        """It finds all errors but these."""
        return Measured(rows, [critique(row, -1 if n < 2 * misses else row.first_error) for n, row in enumerate(rows)])

    def outcome(seed, misses, bases, model="small"):
        facts = dict.fromkeys(_COUNTS, 1)
        cell, measured = Cell(model, {"seed": seed}, []), judge(misses)
        return Outcome(cell, "", facts, {"test": measured}, {"test": measured.summary()}, {"test": bases}, model)

    found = [outcome(0, 0, [judge(18)]), outcome(1, 5, [judge(19), judge(15)]), outcome(0, 0, [], "other")]
    (curve,) = curves(found, Ablate(metric="f1"))
    small, other = curve["points"]
    assert (small["value"], small["sd"]) == pytest.approx((13 / 14, stdev([1, 6 / 7])))
    assert small["over_untrained"] == pytest.approx(13 / 14 - 0.4) and small["over_untrained_interval"][0] > 0
    assert "over_untrained" not in other
    (shown,) = ablation_tables([curve])
    first, _, last = (dict(zip(shown["header"], row, strict=True)) for row in shown["rows"])
    assert [first[name] for name in ("seeds", "sd", "range")] == ["2", "10.1", "85.7–100.0"]
    assert first["minus untrained"].startswith("+52.9 [") and (last[""], last["f1"][:4]) == ("untrained", "40.0")


def test_a_dry_run_prices_what_the_grid_then_buys(cli, small_run, endpoint):
    teacher = [f"model={endpoint.spec}", "ask=whole", "price_input=0", "price_output=20000", "max_tokens=50"]
    grid = ["data.label_count=[4,8]", "teacher.temperature=[0.1,0.2]", "sft.rank=[2,4]"]
    words = [*small_run, "eval.baselines=[]", "filter.min_kept=99", *(f"teacher.{each}" for each in teacher)]
    words += [f"ablate.grid.{each}" for each in grid]
    planned = json.loads(cli("ablate", *words, "--dry-run").out)["teacher"]
    assert (planned["requests"], planned["cost"]) == (16, 16) and not endpoint.bodies and not Path("run").exists()
    cli("ablate", *words, code=2)
    planned = json.loads(cli("ablate", "run", "--dry-run").out)["teacher"]
    assert (len(endpoint.bodies), planned["requests"], planned["stored"]) == (16, 0, 16)


def test_a_dry_run_reads_the_data_that_cells_share_once(cli, small_run, monkeypatch):
    read, plan = [], Run.plan
    monkeypatch.setattr(Run, "plan", lambda run: read.append(run.recipe.data.label_count) or plan(run))
    cli("ablate", *small_run, "ablate.grid.data.label_count=[4,8]", "ablate.grid.sft.rank=[2,4]", "--dry-run")
    assert read == [4, 8]


def test_a_dry_run_tells_the_solutions_of_two_policies_apart(cli, small_run, endpoint):
    problems = write_jsonl(Path("bare.jsonl"), [{"problem": row["problem"], "answer": "1"} for row in sums(3)])
    words = [f"data.source={problems}", "data.test_problems=0", "policy.samples=2", "teacher.ask=whole"]
    words += [f"policy.model={endpoint.spec}", f"teacher.model={endpoint.spec}", "eval.baselines=[]"]
    grid = ["ablate.grid.policy.temperature=[0.5,1.0]", "ablate.grid.seed=[0,1]"]
    planned = json.loads(cli("ablate", *small_run, *words, *grid, "--dry-run").out)
    assert (planned["policy"]["requests"], planned["teacher"]["requests"]) == (12, 12)


def test_a_runs_folder_takes_a_grid_and_keeps_its_settings(cli, small_run):
    cli("data", *small_run, "sft.format=direct", "eval.baselines=[]")
    cli("ablate", "run", "ablate.grid.data.label_count=[8]")
    assert [row["labels_consulted"] for row in table()] == ["8"]
    assert [path.name for path in Path("run/recipes").iterdir()] == ["0001.json"]


def test_a_plan_replaces_the_grid_that_a_folder_has_stored():
    remember(Path("run"), load_recipe("quickstart", plan="labels"))
    assert load_recipe("run/recipes/0001.json", plan="filters").ablate == load_recipe("smoke", plan="filters").ablate


def test_the_plan_on_reasons_gives_its_rival_ten_times_the_labels():
    recipes = {cell.name: cell.candidates[0][1] for cell in cells_of(load_recipe("distil", plan="reasons"))}
    reasons, verdicts, head = (recipes[f"{arm} data.label_count=96"] for arm in ("reasons", "verdicts", "head"))
    assert (reasons.data, reasons.teacher) == (verdicts.data, verdicts.teacher) == (head.data, head.teacher)
    assert recipes["head data.label_count=960"].sft == head.sft
    shipped = sum(len(files_of(source)[0].read_text().splitlines()) for source in reasons.data.source)
    assert max(recipe.data.label_count for recipe in recipes.values()) == shipped
    assert not (verdicts.sft.solve_first or run_of(verdicts, Path()).objective.student_format().reasons_first)


def test_tuning_sees_the_validation_split_alone(cli, small_run):
    settings = ["sft.objective=discriminative", "data.validation_problems=6", "eval.tune_threshold=true"]
    tune = ["ablate.tune.sft.learning_rate=[1e-3,1e-2]", "ablate.tune.sft.max_length=[2,512]"]
    result = cli("ablate", *small_run, *settings, "ablate.grid.seed=0", *tune)
    assert table()[0]["failed_trials"] == "2" and "lost 2 of its tuning trials" in result.err
    assert [len(list(Path().glob(f"run/eval/*/judge/{name}.jsonl"))) for name in ("validation", "test")] == [2, 1]
    assert table()[0]["sft.learning_rate"] in ("0.001", "0.01")


def test_tuning_picks_the_lowest_of_a_figure_where_less_is_better(cli, small_run, trains_here):
    settings = ["sft.objective=discriminative", "data.validation_problems=6", "ablate.grid.seed=0", "eval.baselines=[]"]
    tune = ["ablate.tune.eval.threshold=[0.001,0.999]"]
    for metric, best in (("false_positive_rate", "0.999"), ("true_positive_rate", "0.001")):
        cli("ablate", *small_run, *settings, *tune, f"ablate.tune_metric={metric}")
        assert table()[0]["eval.threshold"] == best


def test_a_grid_may_have_its_own_trials(tmp_path):
    (tmp_path / "plan.toml").write_text("""
        [ablate]
        tune = { sft.epochs = [1, 2] }
        grid = [{ seed = 0 }, { seed = 1, tune = [{ sft.rank = [2, 4], sft.epochs = 3 }, { sft.rank = 8 }] }]
    """)
    shared, own = cells_of(load_recipe("smoke", ["sft.epochs=5", "sft.rank=1"], str(tmp_path / "plan.toml")))
    tried = [[(recipe.sft.rank, recipe.sft.epochs) for _, recipe in cell.candidates] for cell in (shared, own)]
    assert (own.name, tried) == ("seed=1", [[(1, 1), (1, 2)], [(2, 3), (4, 3), (8, 5)]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["ablate.grid={tune=3}"], "tune: Input should be"),
        (["ablate.grid={tune={sft={rank=[2,4]}}}"], "validation_problems"),
        (["ablate.grid={tune={sft={rank=[2,4]}}}", "ablate.tune.sft.rank=[1,8]"], "ablate.tune would have no effect"),
        (["ablate.grid.sft.rank=[1,8]", "ablate.tune.sft.rank=[2,4]"], "'sft.rank' is in a grid and in its tune"),
    ],
)
def test_trials_are_checked_before_any_work(cli, small_run, settings, message):
    assert message in cli("ablate", *small_run, *settings, code=2).err
    assert not Path("run/data").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_one_arm_of_a_grid_can_be_tuned_differently(order):
    grids = ",".join(["{seed=0}", "{arm='direct', seed=0, tune={sft.rank=[2,4]}}"][::order])
    cells = cells_of(load_recipe("quickstart", [f"ablate.grid=[{grids}]"], "labels"))
    assert {cell.arm: len(cell.candidates) for cell in cells} == {"generative": 1, "direct": 2, "discriminative": 1}


def test_a_threshold_among_saturated_scores_comes_with_a_warning(cli, small_run, trains_here, monkeypatch):
    monkeypatch.setattr("genprm.evaluation.threshold.best_threshold", lambda items: 0.9969)
    settings = ["sft.objective=discriminative", "data.validation_problems=2", "eval.tune_threshold=true"]
    assert "The tuned threshold is 0.9969" in cli("run", *small_run, *settings).err


def test_jobs_side_by_side_give_the_same_table(cli, small_run, monkeypatch):
    """Two cells share one training, and the other two share one failure."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    grid = ["ablate.grid.sft.max_length=[2,512]", "ablate.grid.eval.aggregate=[min,last]", "eval.baselines=[]"]
    cli("ablate", *small_run[:-1], "turns", "sft.format=direct", *grid)
    cli("ablate", *small_run, "sft.format=direct", *grid, "ablate.jobs=2")
    wanted = csv.DictReader(Path("turns/ablation.csv").read_text().splitlines())
    names = ("status", "error", "optimizer_steps", "f1", "outcome_accuracy")
    assert [list(map(row.get, names)) for row in table()] == [list(map(row.get, names)) for row in wanted]
    assert [row["status"] for row in table()] == ["failed", "failed", "ok", "ok"]
    logs = "".join(path.read_text() for path in Path().glob("run/sft/*/log.txt"))
    assert logs.count("Training: 10 in") == 1


def test_jobs_refuse_engines_that_would_each_take_the_gpu(cli, small_run):
    assert "eval.backend=hf" in cli("ablate", *small_run, "ablate.jobs=2", "eval.backend=vllm", code=2).err


def test_filters_are_compared_at_one_size(cli, small_run, tmp_path):
    rows = [row | {"answer": "0"} if n % 4 == 0 else row for n, row in enumerate(sums(24))]
    settings = [f"data.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "sft.objective=discriminative"]
    cli("ablate", *small_run, *settings, "ablate.grid.filter.agreement=[none,outcome]", "ablate.equal_kept=true")
    assert table()[0]["labels_kept"] == table()[1]["labels_kept"] != "20"


def test_a_mistake_in_any_cell_stops_before_any_work(cli, small_run):
    error = cli("ablate", *small_run, "ablate.grid.sft.format=[direct,drect]", code=2).err
    assert "In the cell 'sft.format=drect'" in error and not Path("run").exists()


def test_a_grid_can_be_for_some_arms_only():
    cells = cells_of(load_recipe("quickstart", ["ablate.grid=[{arm='direct', seed=[0,1]}, {seed=2}]"], "labels"))
    assert [cell.name for cell in cells][:3] == ["direct seed=0", "direct seed=1", "generative seed=2"]
    with pytest.raises(GenprmError, match="Did you mean 'direct'"):
        cells_of(load_recipe("quickstart", ["ablate.grid=[{arm='drect'}]"], "labels"))


def test_a_length_of_training_splits_a_curve_only_where_an_amount_has_two():
    def lines(*grids):
        return {cell.line for cell in cells_of(load_recipe("quickstart", [f"ablate.grid=[{','.join(grids)}]"]))}

    few = "{data.label_fraction=0.1, sft.epochs=8}"
    assert lines(few, "{data.label_fraction=1.0, sft.epochs=1, seed=[0,1]}") == {"recipe"}
    assert lines(few, "{data.label_fraction=1.0, sft.epochs=[1,8]}") == {"sft.epochs=1", "sft.epochs=8"}
    other = "{data.label_fraction=1.0, sft.rank=2, sft.epochs=[1,2]}"
    assert "recipe" in lines(few, "{data.label_fraction=1.0, sft.epochs=1}", other)


def test_half_of_a_balanced_draw_is_wrong_at_every_size(cli, small_run, tmp_path):
    rows = [row for n, row in enumerate(sums(60)) if n % 2 == 0 or n < 20]
    for count in (4, 10):
        settings = [f"data.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", f"data.label_count={count}"]
        cli("data", *small_run, *settings, "data.balance=true")
    small, large = sorted((lines_of(path.read_text()) for path in Path().glob("run/data/*/train.jsonl")), key=len)
    assert [sum(row["correct"] for row in own) for own in (small, large)] == [2, 5]
    assert all(row in large for row in small)


def test_a_balanced_draw_counts_the_labels_that_it_passes_over(small_run):
    rows = [{"problem": f"Problem {n}", "solution": "Try.", "correct": n % 7 > 0} for n in range(140)]
    settings = [*small_run[1:-2], f"data.source={write_jsonl(Path('rows.jsonl'), rows)}", "data.test_problems=0"]

    def plan(count, balance):
        return Plan(load_recipe("smoke", [*settings, f"data.label_count={count}", f"data.balance={balance}"]))

    read = 10 + plan(10, "true").counts["passed_over"]
    wrong = [sum(not slot.row.correct for slot in plan(count, "false").train()) for count in (read - 1, read)]
    assert wrong == [4, 5]  # a plain draw of that size is the first that holds them all


def test_a_problem_with_no_wrong_solution_costs_a_balanced_validation_split_all_its_labels(small_run):
    rows = [{"problem": "Easy", "solution": f"Try {k}.", "correct": True} for k in range(9)]
    rows += [{"problem": "Hard", "solution": f"Try {k}.", "correct": k > 0} for k in range(2)]
    held = [f"data.validation_source={write_jsonl(Path('held.jsonl'), rows)}", "data.validation_problems=2"]
    plan = Plan(load_recipe("smoke", [*small_run[1:-2], *held, "data.balance=true"]))
    assert (len(plan.sets["validation"]), plan.counts["validation_passed_over"]) == (2, 9)


def test_a_balanced_validation_split_is_half_wrong_in_every_problem(cli, small_run, tmp_path):
    """Or tuning would reward a judge that passes everything."""
    rows = [
        {"problem": f"Problem {n}", "solution": f"Try {k}.", "correct": k >= n % 4} for n in range(16) for k in range(9)
    ]
    settings = [f"data.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "data.validation_problems=8"]
    cli("data", *small_run, *settings, "data.balance=true")
    held = lines_of(next(Path().glob("run/data/*/validation.jsonl")).read_text())
    assert len(held) >= 8 and [row["correct"] for row in held] == [True, False] * (len(held) // 2)
    assert [row["problem"] for row in held[::2]] == [row["problem"] for row in held[1::2]]


def test_with_one_solution_a_problem_validation_is_balanced_across_them(small_run):
    plan = Plan(load_recipe("smoke", [*small_run[1:-2], "data.balance=true", "data.validation_problems=9"]))
    outcomes = [graded(slot.row, Grader("math")).correct for slot in plan.sets["validation"]]
    assert outcomes and outcomes == [True, False] * (len(outcomes) // 2)


def test_single_steps_are_drawn_across_a_benchmarks_problems():
    rows = [
        {"instruction": f"P{n}", "responses": [], "next_response": f"Try {k}", "rating": k % 2 or None}
        for n in range(10)
        for k in range(20)
    ]
    recipe = load_recipe("smoke", [f"eval.benchmarks={write_jsonl(Path('steps.jsonl'), rows)}", "eval.max_rows=20"])
    drawn = Plan(recipe).sets["steps.jsonl"]
    assert len(drawn) == 20 and len({slot.row.problem for slot in drawn}) > 5
    assert {slot.row.step_labels for slot in drawn} == {(True,)}


def test_more_votes_are_charted_against_their_tokens(cli, small_run):
    cli("run", *small_run, "sft.format=direct", "eval.baselines=[]", "eval.scale_votes=[3]")
    judges = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]
    assert judges["votes=3"]["tokens_per_solution"] >= 2 * judges["judge"]["tokens_per_solution"]
    assert "by test-time effort" in Path("run/report.html").read_text()


@pytest.mark.parametrize("plan", sorted((ROOT / "pipelines/ablations").glob("*.toml")), ids=lambda path: path.stem)
def test_every_bundled_plan_has_valid_cells(plan):
    recipe = load_recipe("gsm8k", plan=plan.stem)
    assert recipe.ablate.reference in {None, *(cell.arm for cell in cells_of(recipe))}


def test_thresholds_and_one_step_rows():
    rows = [solution(n, 2, first_error=error, rated_step=1) for n, error in enumerate((-1, -1, 1, 1))]
    critiques = [scored(row, [0.99, score]) for row, score in zip(rows, (0.9, 0.7, 0.8, 0.1), strict=True)]
    measured = Measured(rows, critiques)
    assert measured.summary()["step_macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    weights = np.array([[1.0, 1, 1, 1]] * 3 + [[1, 1, 3, 1], [0, 0, 1, 1]])
    draws = Draws(weights, np.zeros(5), True)
    with np.errstate(invalid="ignore"):
        matched = measured.false_positive_rate_at(lambda _: np.array([0, 0.5, 1, 1, 1]))(draws)
    assert matched == pytest.approx([0, 0, 0.5, 0.75, np.nan], nan_ok=True)
    assert best_threshold(scored_solutions(rows[:3:2], critiques[:3:2])) == pytest.approx(0.85)


def test_text_stays_text_in_a_spreadsheet():
    write_csv(file := io.StringIO(), [{"arm": "=1+1", "gain": -0.5, "error": ""}])
    assert file.getvalue().splitlines()[1] == "'=1+1,-0.5,"


@pytest.mark.parametrize("setting", ["teacher.model", "policy.model", "chunks.model", "eval.baselines"])
def test_a_named_key_goes_to_one_host_of_a_grid(setting):
    section = setting.partition(".")[0]

    def keys(*models):
        words = [f"{section}.api_key_env=ONE_KEY", f"ablate.grid.{setting}={json.dumps(models)}"]
        return [getattr(cell.candidates[0][1], section).api_key_env for cell in cells_of(load_recipe("smoke", words))]

    one, two = "openai:a@https://one.invalid/v1", "openai:b@https://two.invalid/v1"
    assert keys("openai:c", one, "openai:d@http://127.0.0.1:1/v1") == [None, "ONE_KEY", None]
    with pytest.raises(GenprmError, match="would go to both"):
        keys(one, two)
