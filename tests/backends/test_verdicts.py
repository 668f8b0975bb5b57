import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import genprm
from tests.helpers import chat_reply


@pytest.mark.parametrize(
    ("chances", "score"),
    [
        ({"Correct": 0.6, "Incorrect": 0.4}, 0.6),
        ({"correct": 0.4, " Correct": 0.2, "WRONG": 0.1, " incorrect": 0.2, "**Invalid": 0.1}, 0.6),
        ({"Correct": 0.6, "In": 0.3, "Wr": 0.1}, 0.6),
        ({"Wrong": 0.4, "Incorrect": 0.3, "Correct": 0.1, "The": 0.2}, 0.125),
    ],
)
def test_an_endpoints_every_spelling_counts(endpoint, chances, score):
    rivals = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    endpoint.answer = lambda body: chat_reply(
        rivals[0]["token"], logprobs={"content": [rivals[0] | {"top_logprobs": rivals}]}
    )
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=False) as judge:
        assert judge.critique("p", ["a"]).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("form", "chances", "score"),
    [
        ("dialogue", {"Correct": 0.6, "Incorrect": 0.3, " wrong": 0.1}, 0.6),
        ("direct", {" correct": 0.5, " Correct": 0.1, " wrong": 0.3, " incorrect": 0.1}, 0.6),
    ],
)
def test_a_local_models_every_spelling_counts(tiny, tmp_path, form, chances, score):
    """All tokens have one embedding and the layers add nothing, so the head's first column decides."""
    model = AutoModelForCausalLM.from_pretrained(tiny(), tie_word_embeddings=False)
    tokenizer = AutoTokenizer.from_pretrained(tiny())
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
        model.model.embed_tokens.weight += 1
        model.model.norm.weight += 1
        model.lm_head.weight[:, 0] = -50
        for word, chance in chances.items():
            model.lm_head.weight[tokenizer.encode(word)[0], 0] = math.log(chance)
    model.save_pretrained(tmp_path / "rigged")
    tokenizer.save_pretrained(tmp_path / "rigged")
    with genprm.load_judge(tmp_path / "rigged", format=form, dtype="float32", solve_first=False) as judge:
        assert judge.critique("p", ["a"]).score == pytest.approx(score, abs=1e-5)
