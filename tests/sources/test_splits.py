import json
import re
from pathlib import Path
from unicodedata import normalize
from unittest.mock import Mock

from genprm.config.recipes import load_recipe
from genprm.sources import reader
from genprm.sources.splits import Plan
from tests.helpers import sums, write_jsonl


def test_every_label_that_balancing_reads_is_counted(cli, small_run, trains_here, tmp_path):
    rows = [row for number, row in enumerate(sums(80)) if number % 2 == 0 or number % 8 == 1]
    settings = [f"data.source={write_jsonl(tmp_path / 'few.jsonl', rows)}", "data.balance=true", "data.label_count=8"]
    read = 8 + Plan(load_recipe("smoke", [*small_run[1:-2], *settings])).counts["passed_over"]
    shown = "".join(cli(stage, *small_run, *settings).err for stage in ("data", "teacher", "sft"))
    (card,) = tmp_path.glob("run/sft/*/judge/genprm.json")
    assert json.loads(card.read_text())["labels_consulted"] == read > 8
    assert set(re.findall(r"Labels consulted: (\d+)", shown)) == {str(read)}


def test_a_benchmarks_problem_leaves_training_however_its_accents_are_stored():
    rows = [{"problem": f"Zo\u00eb has {n} pens. How many?", "steps": ["Some."], "correct": True} for n in range(3)]
    benchmark = write_jsonl(Path("benchmark.jsonl"), [rows[0] | {"problem": normalize("NFD", rows[0]["problem"])}])
    settings = [f"data.source={write_jsonl(Path('rows.jsonl'), rows)}", "data.test_problems=0"]
    counts = Plan(load_recipe("smoke", [*settings, f"eval.benchmarks={benchmark}"])).counts
    assert (counts["benchmark_problems_removed"], counts["pool"]) == (1, 2)


def test_an_added_row_takes_the_first_free_id():
    source = write_jsonl(Path("rows.jsonl"), [{"id": name, "problem": f"Old {name}"} for name in ("a", "a#3")])
    added = write_jsonl(Path("new.jsonl"), [{"id": "a", "problem": f"New {n}", "steps": ["s"]} for n in range(2)])
    recipe = load_recipe("smoke", [f"data.source={source}", "data.test_problems=0", "policy.samples=3"])
    assert [slot.row.id for slot in Plan(recipe, updates=[Path(added)]).train()][-2:] == ["a#2", "a#4"]


def test_a_plan_reads_its_source_once_and_later_plans_do_not_name_its_columns_again(monkeypatch, capsys):
    monkeypatch.setattr(reader, "file_rows", file_rows := Mock(wraps=reader.file_rows))
    source = write_jsonl(Path("rows.jsonl"), sums(20))
    recipe = load_recipe("smoke", [f"data.source={source}", "data.validation_problems=2"])
    plan = Plan(recipe)
    assert list(plan.train()) == list(plan.train()) != []
    assert file_rows.call_count == 1
    Plan(recipe)
    assert capsys.readouterr().err.count("; unused: ") == 1
