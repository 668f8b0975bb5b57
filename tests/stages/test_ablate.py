import csv
import io
import json
from pathlib import Path

import pytest

from genprm import models
from genprm.evaluation.ablation import write_csv
from genprm.evaluation.grid import cells_of
from genprm.metrics.passes import best_threshold, scored_solutions
from genprm.metrics.summary import Measured
from genprm.recipes import load_recipe
from tests.helpers import ROOT, browser_page, lines_of, scored, solution, sums, write_jsonl

pytestmark = pytest.mark.usefixtures("trains_here")
PLAN = """
[eval]
baselines = []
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
    assert "Failed cells: broken" in result.err
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        assert (page.locator("figure").first.locator("circle").count(), faults) == (4, [])

    monkeypatch.setattr(models, "load_model", None)
    cli("ablate", *small_run, "--plan", "plan.toml")
    assert table() == rows


def test_tuning_sees_the_validation_split_alone(cli, small_run):
    settings = ["sft.objective=discriminative", "data.validation_problems=6", "eval.tune_threshold=true"]
    cli("ablate", *small_run, *settings, "ablate.grid.seed=0", "ablate.tune.sft.learning_rate=[1e-3,1e-2]")
    assert [len(list(Path().glob(f"run/eval/*/judge/{name}.jsonl"))) for name in ("validation", "test")] == [2, 1]
    assert table()[0]["sft.learning_rate"] in ("0.001", "0.01")


def test_filters_are_compared_at_one_size(cli, small_run, tmp_path):
    rows = [row | {"answer": "0"} if n % 4 == 0 else row for n, row in enumerate(sums(24))]
    settings = [f"data.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "sft.objective=discriminative"]
    cli("ablate", *small_run, *settings, "ablate.grid.filter.agreement=[none,outcome]", "ablate.equal_kept=true")
    assert table()[0]["labels_kept"] == table()[1]["labels_kept"] != "20"


def test_a_mistake_in_any_cell_stops_before_any_work(cli, small_run):
    error = cli("ablate", *small_run, "ablate.grid.sft.format=[direct,drect]", code=2).err
    assert "In the cell 'sft.format=drect'" in error and not Path("run").exists()


def test_half_of_a_balanced_draw_is_wrong_at_every_size(cli, small_run, tmp_path):
    rows = [row for n, row in enumerate(sums(60)) if n % 2 == 0 or n < 20]
    for count in (4, 10):
        settings = [f"data.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", f"data.label_count={count}"]
        cli("data", *small_run, *settings, "data.balance=true")
    small, large = sorted((lines_of(path.read_text()) for path in Path().glob("run/data/*/train.jsonl")), key=len)
    assert [sum(row["correct"] for row in own) for own in (small, large)] == [2, 5]
    assert all(row in large for row in small)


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
    rows = [solution(n, 2, first_error=error, extra={"rated_step": 1}) for n, error in enumerate((-1, -1, 1, 1))]
    critiques = [scored(row, [0.99, score]) for row, score in zip(rows, (0.9, 0.7, 0.8, 0.1), strict=True)]
    measured = Measured(rows, critiques)
    assert measured.summary()["step_macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert [measured.false_positive_rate_at({"true_positive_rate": rate}) for rate in (0.5, 1)] == [0, 0.5]
    assert best_threshold(scored_solutions(rows[:3:2], critiques[:3:2])) == pytest.approx(0.85)


def test_text_stays_text_in_a_spreadsheet():
    write_csv(file := io.StringIO(), [{"arm": "=1+1", "gain": -0.5, "error": ""}])
    assert file.getvalue().splitlines()[1] == "'=1+1,-0.5,"
