import json
from pathlib import Path

import pytest

from genprm.commands.on_runs import open_run
from genprm.config.recipes import load_recipe
from genprm.sources.splits import Plan
from genprm.store.folders import solutions_in
from tests.helpers import chat_reply, lines_of, sums, write_jsonl


def plan(source, *settings):
    return Plan(load_recipe("smoke", [f"data.source={source}", "data.label_count=", *settings]))


def test_splits_are_by_problem_and_subsets_are_nested(tmp_path):
    rows = [{"problem": f"p{n}", "solution": f"s{k}", "correct": True} for n in range(52) for k in range(4)]
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    whole = plan(source, "data.test_problems=1", "data.validation_problems=1")
    problems = [{slot.row.problem for slot in slots} for slots in (whole.train(), *whole.sets.values())]
    assert ([len(own) for own in problems], len(set.union(*problems))) == ([50, 1, 1], 52)
    small, large, reseeded = (
        {slot.row.id for slot in plan(source, *settings).train()}
        for settings in (["data.label_fraction=0.01"], ["data.label_count=20"], ["data.label_count=20", "seed=1"])
    )
    assert (len(small), len(large)) == (2, 20)
    assert small < large != reseeded


def test_a_benchmark_problem_in_other_case_and_spacing_leaves_training(tmp_path):
    benchmark = write_jsonl(tmp_path / "bench.jsonl", [sums(4)[3] | {"problem": "what  is 3\nPLUS 7 ?"}])
    found = plan(write_jsonl(tmp_path / "rows.jsonl", sums(6)), f"eval.benchmarks={benchmark}", "data.test_problems=0")
    assert [slot.row.id for slot in found.train()] == ["q0", "q1", "q2", "q4", "q5"]
    assert found.counts["benchmark_problems_removed"] == 1


def test_no_threshold_is_fitted_on_a_benchmark_even_one_called_validation(tmp_path):
    (tmp_path / "validation").mkdir()
    write_jsonl(tmp_path / "validation/rows.jsonl", sums(3))
    settings = ["eval.benchmarks=validation", "data.validation_problems=9", "data.test_problems=0"]
    found = plan(
        write_jsonl(tmp_path / "rows.jsonl", sums(9)),
        "data.validation_source=" + write_jsonl(tmp_path / "v.jsonl", sums(4)),
        *settings,
    )
    assert {name: [slot.row.id for slot in own] for name, own in found.sets.items()} == {
        "test": [],
        "validation": ["q3"],
        "./validation": ["q0", "q1", "q2"],
    }


def test_an_edited_grader_grades_again(cli, small_run, tmp_path):
    (tmp_path / "mine").mkdir()
    for verdict in (True, False):
        (tmp_path / "mine/__init__.py").write_text(f"def grade(text, answer): return {verdict}")
        cli("data", *small_run, "data.grader=mine:grade")
    manifests = [json.loads(path.read_text()) for path in tmp_path.glob("run/data/*/manifest.json")]
    assert {manifest["sets"]["train"]["right"] for manifest in manifests} == {0, 20}


def test_only_the_chosen_subset_is_sampled_and_a_cut_off_sample_is_ungraded(cli, endpoint, small_run, tmp_path):
    source = write_jsonl(
        tmp_path / "problems.jsonl", [{"question": f"p{n}", "answer": "work\n#### 4"} for n in range(50)]
    )
    endpoint.answer = lambda body: chat_reply("2 + 2 = 4", "length" if len(endpoint.bodies) == 1 else "stop")
    settings = [
        f"data.source={source}",
        f"policy.model={endpoint.spec}",
        "policy.concurrency=1",
        "data.test_problems=0",
    ]
    cli("data", *small_run, *settings, "data.label_fraction=0.02")
    (folder,) = (tmp_path / "run/data").iterdir()
    assert [row["correct"] for row in lines_of((folder / "train.jsonl").read_text())] == [None, True, True, True]
    assert json.loads((folder / "manifest.json").read_text())["counts"]["labels_consulted"] == 4
    assert len(endpoint.bodies) == 4 + 1  # one more asks whether the model starts inside its thinking
    assert not any("work" in str(body) for body in endpoint.bodies)


def test_one_question_about_several_documents_is_sampled_for_each(cli, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "The total?", "context": text} for text in "aab"])
    plan = cli(
        "data", f"data.source={source}", "data.test_source=", "data.test_problems=0", "policy.samples=1", "--dry-run"
    )
    assert json.loads(plan.out)["policy"]["requests"] == 2


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("balance", ["data.balance=true", "data.balance=false"])
def test_new_data_never_changes_what_is_held_out(cli, small_run, balance, recorded):
    def attempts(problems, tries):
        return [
            {"id": f"{n}-{k}", "problem": f"p{n}", "steps": [f"s{k}"], "correct": k % 2}
            for n in problems
            for k in tries
        ]

    def sets(*settings):
        cli("data", "./run", *settings)
        data = open_run(["./run"], None).data
        return {name: list(solutions_in(data.set_file(name))) for name in ("test", "validation")}

    write_jsonl(Path("sums.jsonl"), attempts(range(12), range(2)))
    cli("data", *small_run, "data.validation_problems=3", balance)
    first = sets()
    if not recorded:  # as in a run of an earlier release
        (path,) = Path("run").glob("data/*/manifest.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"held_out": {}}))
    write_jsonl(Path("more.jsonl"), attempts(range(60), range(1, 4)))
    assert sets("data.source=[sums.jsonl,more.jsonl]") == first
    larger = sets("data.validation_problems=6")
    assert larger["test"] == first["test"] and set(larger["validation"]) > set(first["validation"])
    write_jsonl(Path("other.jsonl"), attempts(range(100, 112), range(2)))
    assert "Held out rows gone from the source: " in cli("data", "./run", "data.source=other.jsonl").err
    assert sets("data.source=[more.jsonl,sums.jsonl]")["test"][0].key == first["test"][0].key
