"""Votes, the contest among candidates, and rechecks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import genprm
from genprm.judges.votes import average, still_needed
from genprm.runtime import loop
from tests.helpers import chat_reply, critique, scored, solution, sums_policy

ROW = solution(steps=3)
PASS, FLAG = "Step 1: Fine.\nVerdict: correct", "Step 1: A slip.\nVerdict: incorrect"


def vote(scores):
    if scores is None:
        return critique(ROW, None)
    return scored(ROW, scores[: next((n for n, score in enumerate(scores) if score < 0.5), 2) + 1])


SCORES = st.lists(st.sampled_from([0.0, 0.3, 0.6, 0.99, 1.0]), min_size=3, max_size=3)


@given(st.lists((st.none() | SCORES | SCORES).map(vote), min_size=2, max_size=9))
def test_stopping_early_never_changes_the_first_error(votes):
    cast = 0
    while more := still_needed(ROW, votes[:cast], len(votes), 0.5):
        cast += more
    early, whole = (average(ROW, some, 0.5, False) for some in (votes[:cast], votes))
    assert early.first_error == whole.first_error


def test_five_like_votes_of_eight_are_enough(endpoint):
    endpoint.answer = lambda body: PASS
    with genprm.load_judge(endpoint.spec, format="thinkprm", votes=8) as judge:
        assert (judge.critique("p", ["a"]).first_error, len(endpoint.bodies)) == (-1, 5)
        judge.critique("p", ["a"], all_steps=True)
    assert len(endpoint.bodies) == 5 + 8


def test_a_contest_spends_its_votes_on_the_leaders(endpoint):
    endpoint.answer = lambda body: PASS if "of 11" in body["messages"][0]["content"] else FLAG
    candidates = [solution(n, 1, problem="p") for n in range(16)]
    with genprm.load_judge(endpoint.spec, format="thinkprm", votes=8) as judge:
        best, critiques = loop.wait(judge.contest([*candidates, candidates[0]]))
    assert (best, len(critiques), len(endpoint.bodies)) == (11, 17, 16 + 8 + 4 * 2 + 2 * 4)


@pytest.mark.parametrize(("second", "first_error"), [(FLAG, 0), ("Hm.", -1)])
def test_a_recheck_goes_on_from_the_reply_and_its_last_readable_pass_counts(endpoint, second, first_error):
    def answer(body):
        if body["messages"][0]["content"] == "Count to ten.":
            return sums_policy(body)
        return chat_reply(
            second if len(body["messages"]) > 1 else f"<think>\n{PASS}\n</think>\nIs the solution correct? Yes"
        )

    endpoint.answer = answer
    with genprm.load_judge(endpoint.spec, rechecks=2) as judge:
        result = judge.critique("p", ["a"])
    begun = endpoint.bodies[-1]["messages"][-1]["content"]
    assert (result.first_error, result.tokens) == (first_error, 150)
    assert begun.startswith(f"<think>\n{PASS}\n\nWait.") and "</think>" not in begun and second in begun
