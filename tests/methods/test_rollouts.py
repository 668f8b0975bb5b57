import asyncio
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.methods.rollouts.labels import binary_search, full_pass, is_positive
from genprm.methods.rollouts.settings import Labels
from genprm.methods.stepwiser.chunks import chunks_in
from tests.helpers import lines_of, sums_policy, write_jsonl


@pytest.mark.parametrize(
    ("rule", "before", "after", "positive"),
    [
        ("abs_q", 0.9, 0.1, True),
        ("abs_q", 0.9, 0, False),
        ("relative_progress", 0.625, 0.5, True),  # exactly 0.8, which GenPRM passes
        ("rel_ratio", 0.625, 0.5, False),  # and StepWiser does not
        ("rel_ratio", 0.5, 0.45, True),
        ("relative_progress", 0, 0, False),
        ("rel_effective", 1, 0.125, False),  # 0.125 + 0.4 * (0.4138 - 1) = -0.109
        ("rel_effective", 1, 0.25, True),  # 0.25 + 0.4 * (0.6836 - 1) = 0.123
        ("rel_effective", 0, 0, False),
    ],
)
def test_the_rules(rule, before, after, positive):
    assert is_positive(Labels(rule=rule), before, after) is positive


@given(st.integers(1, 40), st.integers(1, 41))
def test_binary_search_finds_the_full_pass_error_in_few_looks(count, dead):
    looks = []

    async def value(steps):
        looks.append(steps)
        return 0.5 * (steps < dead)

    found = asyncio.run(binary_search(value, count))
    assert len(looks) <= 2 + (count - 1).bit_length()
    assert found == asyncio.run(full_pass(value, count, Labels(rule="abs_q"))) == (dead - 1 if dead <= count else -1)


def test_a_problem_that_is_never_solved_gets_no_labels():
    async def value(steps):
        return 0.0

    searches = [full_pass(value, 3, Labels(rule=rule)) for rule in ("rel_ratio", "abs_q")]
    assert [asyncio.run(search) for search in (*searches, binary_search(value, 3))] == [None] * 3


@given(st.lists(st.text("ab<c> .\n", min_size=1).map(lambda text: f"x{text}y"), min_size=1, max_size=5))
def test_chunks_count_only_if_they_reproduce_the_text(pieces):
    text, reply = "\n\n".join(pieces), " ".join(f"<chunk>\n{piece}</chunk>" for piece in pieces)
    assert chunks_in(reply, text) == tuple(pieces)
    assert chunks_in(reply.replace("x", "X", 1), text) is None
    assert chunks_in(reply, text + " more") is None
    assert chunks_in(reply.replace("y<", "</chunk><chunk>y<", 1), text) in (
        None,
        (*pieces[0].rsplit(None, 1), *pieces[1:]),
    )


def test_the_data_stage_chunks_then_labels(cli, endpoint, tiny, tmp_path):
    def answer(body):
        if body["model"] != "chunker":
            return sums_policy(body)
        first, *rest = body["messages"][0]["content"].split("\n\n")[1:]
        return "<chunk>{}</chunk><chunk>{}</chunk>".format(first, "\n\n".join(rest)).replace("<chunk>0 +", "<chunk>O +")

    endpoint.answer = answer
    source = write_jsonl(
        tmp_path / "rows.jsonl", [{"problem": f"What is {n} plus 7?", "answer": n + 7} for n in range(6)]
    )
    settings = [f"data.source={source}", "data.test_problems=0", f"policy.model={endpoint.spec}", "policy.seed=0"]
    settings += [
        f"chunks.model=openai:chunker@{endpoint.url}",
        "labels.rule=abs_q",
        "labels.search=both",
        "labels.rollouts=16",
    ]
    result = cli("data", *settings, f"sft.model={tiny()}", "--out", "run")
    rows = lines_of(next(Path().glob("run/data/*/train.jsonl")).read_text())
    assert {(row["correct"], row["first_error"]) for row in rows} == {(True, -1), (False, 0)}
    assert "20 solutions regrouped, 4 left" in result.err and "agree on 24 of 24" in result.err
    counts = json.loads(next(Path().glob("run/data/*/manifest.json")).read_text())["passes"]["labels"]
    assert counts["rollouts_binary"] == 2 * 16 * sum(not row["correct"] for row in rows) < counts["rollouts_full"]


def test_rollouts_are_graded_with_their_row(cli, endpoint, tiny):
    endpoint.answer = sums_policy
    Path("by_row.py").write_text("def grade(text, answer, row):\n    return text.endswith(f\"is {row['total']}.\")\n")
    write_jsonl(Path("rows.jsonl"), [{"problem": f"What is {n} plus 7?", "total": n + 7} for n in range(2)])
    settings = ["data.source=rows.jsonl", "data.test_problems=0", "data.grader=by_row:grade", "labels.rule=abs_q"]
    cli("data", *settings, f"policy.model={endpoint.spec}", "policy.seed=0", f"sft.model={tiny()}", "--out", "run")
    rows = lines_of(next(Path().glob("run/data/*/train.jsonl")).read_text())
    assert {(row["correct"], row["first_error"]) for row in rows} == {(True, -1), (False, 0)}
