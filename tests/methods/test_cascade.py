"""Paying less for the same scores: no reasons where none are read, and a small judge in front of a large one."""

import json
import math
import re

import pytest

import genprm
from tests.helpers import chat_reply, lines_of, step_teacher, sums, write_jsonl


def unsure_from_20(body):
    """Sure and right below 20. From there on it leans to "correct", whatever the step says."""
    said = step_teacher(body)
    if "sentences" in body["messages"][-1]["content"]:
        return said
    number = int(re.search(r"What is (\d+)", body["messages"][0]["content"])[1])
    chance = 0.6 + number / 1000 if number >= 20 else 0.99 if said == "Correct" else 0.01
    rivals = [{"token": "correct", "logprob": math.log(chance)}, {"token": "wrong", "logprob": math.log(1 - chance)}]
    chosen = rivals[chance < 0.5]
    return chat_reply(chosen["token"], logprobs={"content": [chosen | {"top_logprobs": rivals}]})


def reasons_asked(endpoint):
    return sum("sentences" in body["messages"][-1]["content"] for body in endpoint.bodies)


def test_a_reward_buys_no_reason_and_is_the_critiques_score(endpoint):
    endpoint.answer, row = unsure_from_20, sums(2)[1]
    with genprm.load_judge(endpoint.spec, format="dialogue") as judge:
        rewards = genprm.trl_reward(judge)([row["problem"]], ["\n".join(row["steps"])])
        assert reasons_asked(endpoint) == 0
        critique = judge.critique(row["problem"], row["steps"])
    assert rewards == [critique.score] == [pytest.approx(0.01)] and critique.steps[0].rationale
    assert (reasons_asked(endpoint), len(endpoint.bodies)) == (1, 2)


def test_the_fitted_band_hands_over_the_doubts_alone(cli, endpoint, tmp_path):
    endpoint.answer = unsure_from_20
    held_out, unseen = write_jsonl(tmp_path / "a.jsonl", sums(30)[6:]), write_jsonl(tmp_path / "b.jsonl", sums(24))
    fitted = cli("cascade", held_out, "--small", endpoint.spec, "--large", "calculator", "--format", "dialogue")
    assert reasons_asked(endpoint) == 0 and re.search(r"cascade +100.0 +38%", fitted.err)
    critiques = lines_of(cli("judge", unseen, "--judge", fitted.out.strip(), "--format", "dialogue").out)
    assert [row["first_error"] for row in critiques] == [row["label"] for row in sums(24)]
    assert [row["judge"] for row in critiques] == [endpoint.spec] * 21 + ["calculator"] * 3
    assert all(row["steps"][0]["rationale"] for row in critiques[1::2])
    assert "judge" not in json.loads(cli("judge", unseen, "--judge", "calculator").out.splitlines()[0])


def test_a_failure_of_the_small_judge_goes_to_the_large_one(endpoint):
    endpoint.answer = lambda body: "No idea."
    critique = genprm.load_judge(f"cascade:{endpoint.spec},calculator,0.5,0.5").critique("p", ["2 + 2 = 5"])
    assert (critique.first_error, critique.judge) == (0, "calculator")


@pytest.mark.parametrize(
    "rest", ["calculator,calculator", "calculator,calculator,0.9,0.1", "calculator,calculator,a,1"]
)
def test_a_bad_cascade_is_refused(rest):
    with pytest.raises(genprm.GenprmError, match="cascade:SMALL,LARGE,LOW,HIGH"):
        genprm.load_judge(f"cascade:{rest}")


def test_two_endpoints_share_one_cap(cli, endpoint, tmp_path):
    endpoint.answer = unsure_from_20
    source, other = write_jsonl(tmp_path / "a.jsonl", sums(12)), endpoint.spec.replace("openai:", "openai:large-")
    settings = ["--format", "dialogue", "price_input=0", "price_output=20000", "max_tokens=50"]  # a dollar a reply
    cli("judge", source, "--judge", f"cascade:{endpoint.spec},{other},0,1", *settings, "max_cost=4", code=2)
    assert len(endpoint.bodies) == 4
    endpoint.bodies.clear()
    cli("cascade", source, "--small", endpoint.spec, "--large", other, *settings, "max_cost=16", "seed=1", code=2)
    assert len(endpoint.bodies) == 16


def test_a_cascade_cannot_teach(cli, small_run):
    refused = cli("run", *small_run, "teacher.model=cascade:calculator,calculator,0,1", code=2)
    assert "cannot teach" in refused.err


def test_a_trained_judge_can_stand_before_one_that_solves_first(cli, endpoint, small_run, trains_here, tmp_path):
    for stage in ("data", "teacher", "sft"):
        cli(stage, *small_run)
    endpoint.answer = unsure_from_20
    spec, source = f"cascade:{tmp_path / 'run'},{endpoint.spec},0,1", write_jsonl(tmp_path / "a.jsonl", sums(1))
    said = cli("judge", source, "--judge", spec, "--format", "dialogue", "solve_first=true", "max_tokens=8")
    assert f'"judge": "{endpoint.spec}"' in said.out
    assert [turn["role"] for turn in endpoint.bodies[-1]["messages"]][:3] == ["user", "assistant", "user"]
