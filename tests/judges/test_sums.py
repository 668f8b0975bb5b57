import math
import random

import pytest

import genprm
from genprm.judges.sums import mended
from tests.helpers import chat_reply


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("She has 16 + 12 - 3 = 23 left; the step has 25.", "She has 16 + 12 - 3 = 25"),
        ("It is 2 * 3 = 6. Then 6 * $1,200 = $7,000 in all.", "It is 2 * 3 = 6. Then 6 * $1,200 = $7200"),
        ("Step 1: 12 packs * 2.5 = 31 kg\nStep 2: 31 + 1 = 33", "Step 1: 12 packs * 2.5 = 30"),
        (r"So \( 7 \times 8 = 54 \) pens.", r"So \( 7 \times 8 = 56"),
        ("Each has 5 * 4 = 20 pens; the step has 5 * 4 = 25.", None),
        ("Each has 5 * 4 = 20 pens, but the step has 5 * 4 = 25.", None),
        ("So 10 / 3 = 3.33, and 2x + 1 = 7.", None),
        ("That is 2 hours - 25 minutes = 95 minutes.", None),
    ],
)
def test_only_a_sum_of_its_own_that_is_surely_wrong_is_mended(text, start):
    assert mended(text) == start


def test_a_mended_text_needs_no_more_mending():
    chance = random.Random(0)
    for _ in range(200):
        first, second = chance.randint(1, 999), chance.randint(1, 99)
        start = mended(f"Now {first} {chance.choice('+-*/')} {second} = 123456 pens.")
        assert start and "123456" not in start and mended(start + " pens.") is None


@pytest.mark.parametrize(("check_sums", "first_error"), [(True, -1), (False, 0)])
def test_the_verdict_and_its_score_follow_the_mended_sum(endpoint, monkeypatch, check_sums, first_error):
    async def continues(_):
        return True

    def answer(body):
        if body["messages"][-1]["role"] == "user":
            return chat_reply("Ann has 6 * 17 = 112 pens; the step has 102.\nVerdict: incorrect")
        assert body["messages"][-1]["content"] == "Ann has 6 * 17 = 102"
        rivals = [{"token": " correct", "logprob": math.log(0.6)}, {"token": " incorrect", "logprob": math.log(0.2)}]
        lead = {"token": " pens; the step has 102.\nVerdict:", "logprob": 0, "top_logprobs": []}
        tokens = [lead, rivals[0] | {"top_logprobs": rivals}]
        return chat_reply(lead["token"] + " correct", logprobs={"content": tokens})

    monkeypatch.setattr("genprm.backends.client.continues_replies", continues)
    endpoint.answer = answer
    with genprm.load_judge(endpoint.spec, format="compact", check_sums=check_sums) as judge:
        critique = judge.critique("Ann has 6 boxes of 17 pens. How many?", ["She has 102."])
    assert critique.first_error == first_error
    if check_sums:
        assert critique.steps[0].rationale == "Ann has 6 * 17 = 102 pens; the step has 102."
        assert critique.score == pytest.approx(0.75)
