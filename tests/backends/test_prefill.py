"""A server that renders the makers' own templates as vLLM's does, through transformers."""

import math
import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

import genprm
from genprm.runtime import loop
from tests.helpers import chat_reply

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")


def rendering(name, answer, continues=True):
    template = (TEMPLATES / f"{name}.jinja").read_text()

    def reply(body):
        continued = continues and body.get("continue_final_message", False)
        try:
            (prompt,), _ = render_jinja_template(
                [body["messages"]],
                chat_template=template,
                bos_token="<s>",
                continue_final_message=continued,
                add_generation_prompt=not continued,
            )
        except ValueError as error:
            return 400, {"error": {"message": str(error)}}, {}
        tokens = len(re.findall(r"<[^<>]+>|\w+|\n+|\S", prompt))
        return answer(body, prompt) | {"usage": {"prompt_tokens": tokens, "completion_tokens": 1}}

    return reply


@pytest.mark.parametrize("continues", [True, False])
@pytest.mark.parametrize("name", ["deepseek_r1_distill", "qwen3", "qwen3_thinking_2507", "qwen2_5", "llama3", "gemma3"])
def test_the_probe_tells_a_continued_turn_from_a_new_one(endpoint, name, continues):
    endpoint.answer = rendering(name, lambda *_: chat_reply("two"), continues)
    with genprm.load_judge(endpoint.spec) as judge:
        assert loop.wait(judge.client.can_prefill()) == continues


@pytest.mark.parametrize("parsed", [False, True], ids=["plain", "with a reasoning parser"])
@pytest.mark.parametrize("name", ["deepseek_r1_distill", "qwen3"])
def test_the_closing_question_follows_the_thinking_on_any_template(endpoint, name, parsed):
    def answer(body, prompt):
        if body.get("max_tokens") != 1:
            return chat_reply("Step 1: It holds.\nVerdict: correct", reasoning="Two and two make four.")
        assert "Two and two make four." in prompt and prompt.endswith("correct?")
        rivals = [{"token": " Yes", "logprob": math.log(0.8)}, {"token": " No", "logprob": math.log(0.2)}]
        logprobs = {"content": [rivals[0] | {"top_logprobs": rivals}]}
        return chat_reply(None if parsed else " Yes", "length", logprobs, reasoning=" Yes" if parsed else None)

    endpoint.answer = rendering(name, answer)
    with genprm.load_judge(endpoint.spec, format="thinkprm", score="closing", solve_first=False) as judge:
        assert judge.critique("p", ["a"]).score == pytest.approx(0.8)
