import json
from pathlib import Path

import pytest

from genprm.metrics.best_of_n import Candidate, against_majority
from genprm.metrics.bootstrap import Problems
from tests.helpers import lines_of, solution, sums, sums_policy, write_jsonl


@pytest.fixture
def solve(cli, endpoint, tmp_path):
    endpoint.answer = sums_policy
    rows = [{"problem": row["problem"], "answer": row["answer"]} for row in sums(20)]
    settings = [f"solve.source={write_jsonl(tmp_path / 'rows.jsonl', rows)}", f"policy.model={endpoint.spec}"]
    return lambda *more, **options: cli("solve", *settings, "policy.seed=0", "--out", "run", *more, **options)


def test_each_method_mends_slips_that_the_judge_can_see(solve, endpoint):
    result = solve("--judge", "calculator", "solve.samples=8", "solve.width=4", "solve.attempts=9")
    methods = json.loads(Path("run/solve.json").read_text())["methods"]
    assert 0.2 < methods.pop("greedy")["accuracy"] < 0.8
    assert {name: own["accuracy"] for name, own in methods.items()} == dict.fromkeys(methods, 1)
    assert (methods["best_of_n"]["policy_tokens"], methods["best_of_n"]["majority_samples"]) == (8 * 15, 8)
    assert 15 < methods["chunk_reset"]["policy_tokens"] < methods["revise"]["policy_tokens"] < 30
    assert methods["chunk_reset"]["gain_interval"][0] > 0
    lines = lines_of(result.out)
    assert len(lines) == 5 * 20 and lines[-1]["final"] == "26"
    assert any("is wrong" in body["messages"][-1]["content"] for body in endpoint.bodies)


def test_what_cannot_work_says_so_first(solve, endpoint):
    assert "holds no judge" in solve(code=2).err
    endpoint.answer = lambda body: "It starts a new turn."
    assert "continues a reply" in solve("--judge", "calculator", code=2).err


def test_problems_with_no_reference_are_answered_by_a_real_policy(cli, tiny, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", [{"problem": "What is 1 plus 7?"}])
    settings = [f"solve.source={source}", f"policy.model={tiny()}", "policy.max_tokens=3"]
    lines = lines_of(cli("solve", *settings, "--judge", "calculator", "--out", "run").out)
    assert [(bool(line["steps"]), line["correct"]) for line in lines] == [(True, None)] * 5


def test_a_thought_is_never_a_step(cli, tiny, tmp_path):
    """The policy is cut off in the thinking that its template opens. Searches by step begin its reply past that."""
    source = write_jsonl(tmp_path / "rows.jsonl", [{"problem": "What is 1 plus 7?"}])
    settings = [f"solve.source={source}", f"policy.model={tiny(thinking=True)}", "policy.max_tokens=3"]
    lines = lines_of(cli("solve", *settings, "--judge", "calculator", "--out", "run").out)
    assert {line["method"] for line in lines if line["steps"]} == {"beam", "chunk_reset"}
    assert "<think>" not in str(lines)


def test_a_budget_between_two_sizes_mixes_them():
    pool = [Candidate(True, "1", 0), Candidate(True, "1", 0), Candidate(False, "2", 0)]
    found = against_majority(Problems([solution()]), [True], [pool], 2.25)
    assert found["majority_vote"] == pytest.approx(0.75 * 2 / 3 + 0.25)
