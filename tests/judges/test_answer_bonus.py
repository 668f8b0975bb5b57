import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

import genprm
from genprm.judges.base import as_solution
from tests.helpers import chat_reply

PROBLEM = "Ann has 6 boxes of 17 pens. How many?"
NINE_TO_ONE = math.log(9)


def doubting(endpoint, own="6 * 17 = 102\nThe answer is 102.", finish="stop"):
    """A judge that gives every step one chance in five."""

    def answer(body):
        if "Solve this problem" in body["messages"][-1]["content"]:
            return chat_reply(own, finish=finish)
        is_compact = "of another solution" in json.dumps(body["messages"])
        lead, words = ("It is 102.\nVerdict:", (" incorrect", " correct")) if is_compact else ("", ("wrong", "correct"))
        odds = [{"token": word, "logprob": math.log(p)} for word, p in zip(words, (0.8, 0.2), strict=True)]
        tokens = [{"token": lead, "logprob": 0, "top_logprobs": []}, odds[0] | {"top_logprobs": odds}]
        return chat_reply(lead + words[0], logprobs={"content": tokens})

    endpoint.answer = answer


@pytest.mark.parametrize("format", ["dialogue", "compact"])
@pytest.mark.parametrize(
    ("ending", "bonus", "score", "first_error"),
    [
        (r"So she has \boxed{102}.", NINE_TO_ONE, 9 / 13, -1),
        ("She has 102.0 pens.", NINE_TO_ONE, 9 / 13, -1),
        ("She has 102 pens.", math.log(2), 1 / 3, 0),
        ("She has 102 pens.", None, 0.2, 0),
        ("That is 102. The answer is 112.", NINE_TO_ONE, 0.2, 0),
    ],
)
def test_a_solution_with_the_judges_own_answer_gets_the_bonus(endpoint, format, ending, bonus, score, first_error):
    doubting(endpoint)
    with genprm.load_judge(endpoint.spec, format=format, solve_first=True, answer_bonus=bonus) as judge:
        critique = judge.critique(PROBLEM, ["We multiply.", ending])
    assert (critique.score, critique.first_error) == (pytest.approx(score), first_error)
    assert critique.steps[0].score == pytest.approx(score)


@pytest.mark.parametrize(
    ("own", "finish", "step", "unfinished"),
    [
        ("First, 6 * 10 = 60", "length", "She has 60.", None),
        ("The answer is 102.", "stop", "Now 6 * 17 = 102", True),
        ("I cannot tell.", "stop", "Nor can I.", None),
    ],
)
def test_there_is_no_bonus_without_two_final_answers(endpoint, own, finish, step, unfinished):
    doubting(endpoint, own, finish)
    row = replace(as_solution("0", PROBLEM, [step]), unfinished=unfinished)
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=True, answer_bonus=10) as judge:
        ((_, critique, _),) = judge.assess_all([row], False)
    assert critique.score == pytest.approx(0.2)


def test_a_run_publishes_its_judge_with_the_bonus_that_it_was_measured_with(cli, small_run, trains_here, endpoint):
    words = [*small_run, "sft.format=dialogue", "sft.solve_first=true", "eval.baselines=[]"]
    cli("run", *words, f"eval.answer_bonus={NINE_TO_ONE}")
    doubting(endpoint)
    for settings, score in (({}, 9 / 13), ({"answer_bonus": 0}, 0.2)):
        with genprm.load_judge(endpoint.spec, format="run", **settings) as judge:
            assert judge.critique(PROBLEM, ["She has 102 pens."]).score == pytest.approx(score)
    cli("run", *words, "eval.answer_bonus=0")
    assert "answer_bonus" not in Path("run/judge/genprm.json").read_text() and len(list(Path().glob("run/sft/*"))) == 1
