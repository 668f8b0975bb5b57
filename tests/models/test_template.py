"""Every chat template that TRL ships, through training, judging and serving, against its own rendering."""

import random
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from genprm.config.settings import Judging
from genprm.errors import GenprmError
from genprm.formats import make_format
from genprm.judges.exchange import request_for
from genprm.models import thinking
from genprm.models.tokens import IGNORE, Encoder
from genprm.records import Check, StepCritique, conclude, say
from tests.helpers import solution

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = sorted(path.stem for path in FOLDER.glob("*.jinja") if not path.stem.endswith("_training"))
PICTURES_ONLY = {"idefics2", "idefics3", "llava_next", "smolvlm"}  # they take no plain text
NO_SYSTEM_TURN = {"gemma", "mistral_v3"}
MOVES_SYSTEM_TURN = {"mistral_v2"}  # to the last user turn, and out of a chat that ends in a reply
FORMATS = [("dialogue", "none"), ("compact", "calculator"), ("direct", "none")]


@cache
def tokenizer_with(name):
    """A token for each byte, and for each control token that the template writes."""
    source = (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")
    source = re.sub(r"strftime_now\([^)]*\)", "'2026-01-01'", source)
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    control = re.findall(r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<end_of_\w+>|</assistant>|\[/?(?:INST|THINK)\]", source)
    inner.add_special_tokens(sorted(set(control)))
    return PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=source, bos_token="<B>", eos_token="<E>")


def rendered(tokenizer, messages, variables):
    """As vLLM's server renders a request."""
    begun = messages[-1].role == "assistant"
    chat = [message.to_chat() for message in messages]
    how = {"add_generation_prompt": not begun, "continue_final_message": begun}
    return tokenizer.apply_chat_template(chat, tokenize=False, **variables | how)


def ids_of(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def is_served(tokenizer, prompt, sent, variables):
    """From a reply that is continued, a template may trim line ends, which the model then writes again."""
    served = rendered(tokenizer, sent, variables)
    endings = ("", "\n", "\n\n") if sent[-1].role == "assistant" else ("",)
    return any(prompt == ids_of(tokenizer, served + ending) for ending in endings)


def requests_in(messages):
    """Each prompt that a judge sends on its way through a conversation, with the text that it must then write."""
    for place, message in enumerate(messages):
        for count in range(0, len(message.parts), 2) if message.role == "assistant" else ():
            yield messages[:place] + [say("assistant", *message.parts[:count])] * bool(count), message.parts[count]


def some_conversation(name, tool, chance):
    row = solution(steps=[f"{chance.randrange(99)} + 1 = 7" for _ in range(2)])
    check = (Check("expression", "1=1", "true"),)
    steps = [StepCritique(text != row.steps[-1], 1.0, "text", "It adds one.", check) for text in row.steps]
    return make_format(name, tool=tool).conversation(row, conclude(row, steps))


@pytest.mark.parametrize("name", TEMPLATES)
def test_training_judging_and_serving_have_the_templates_own_ids(name):
    tokenizer, chance = tokenizer_with(name), random.Random(name)
    if name in PICTURES_ONLY:
        with pytest.raises(GenprmError, match="cannot hold the turns"):
            Encoder(tokenizer)
        return
    switches = [{}, {"enable_thinking": False}] if "enable_thinking" in tokenizer.chat_template else [{}]
    for variables in switches:
        teacher = Encoder(tokenizer, variables)
        student = teacher.for_student(thinks=False)
        judge, settings = Encoder(tokenizer, student.template_args, True), Judging(template_args=student.template_args)
        for format, tool in FORMATS:
            messages = some_conversation(format, tool, chance)
            if messages[0].role == "system" and name in NO_SYSTEM_TURN:
                with pytest.raises(GenprmError, match="cannot hold the turns system, user"):
                    teacher.prompt(messages[:2])
                continue
            rows = student.training_rows(messages)
            for asked, reply in requests_in(messages):
                if name in MOVES_SYSTEM_TURN and asked[-1].role == "assistant":
                    continue
                # Templates may trim the end of a reply that is continued.
                assert teacher.decode(teacher.prompt(asked)).rstrip() == rendered(tokenizer, asked, variables).rstrip()
                prompt = judge.prompt(asked)
                sent = request_for(make_format(format), settings, True, asked, 0).messages
                assert is_served(tokenizer, prompt, sent, student.template_args)
                assert not thinking.opened_by(judge.decode(prompt))
                after = [labels[len(prompt) :] for ids, labels in rows if ids[: len(prompt)] == prompt]
                taught = [judge.decode([label for label in labels if label != IGNORE]) for labels in after]
                assert any(text.lstrip().startswith(reply.lstrip()) for text in taught)


@pytest.mark.parametrize("name", sorted(set(TEMPLATES) - PICTURES_ONLY))
def test_a_student_that_thinks_learns_its_thinking_after_the_prompt_that_it_will_get(name):
    tokenizer = tokenizer_with(name)
    student = Encoder(tokenizer).for_student(thinks=True)
    *asked, reply = some_conversation("thinkprm", "none", random.Random(0))
    ((ids, labels),) = student.training_rows([*asked, reply])
    prompt = student.prompt(asked)
    sent = request_for(make_format("thinkprm"), Judging(template_args=student.template_args), True, asked, 0).messages
    assert ids[: len(prompt)] == prompt and is_served(tokenizer, prompt, sent, {})
    taught = student.decode([label for label in labels if label != IGNORE])
    assert "It adds one." in thinking.split_thinking(thinking.as_written(student.decode(prompt), taught))[0]


@pytest.mark.parametrize("name", sorted(set(TEMPLATES) - PICTURES_ONLY))
def test_the_thinking_that_a_template_writes_is_told_from_the_answer(name):
    tokenizer = tokenizer_with(name)
    fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "Maybe 8.")
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "It is 9.", **fields}]
    prompt = tokenizer.apply_chat_template(chat[:1], tokenize=False, add_generation_prompt=True)
    text = tokenizer.apply_chat_template(chat, tokenize=False)
    if "Maybe 8." in text and text.startswith(prompt):
        reply = thinking.as_written(prompt, text.removeprefix(prompt))
        assert thinking.split_thinking(reply)[0] == "Maybe 8."
        assert thinking.without_thinking(reply).lstrip().startswith("It is 9.")
        assert thinking.still_thinking(reply.partition("8.")[0])
    assert Encoder(tokenizer).opened([say("user", "Q")]) == ("<think>" if prompt.rstrip().endswith("<think>") else "")


@pytest.mark.parametrize(
    "name", ["deepseek_r1_distill", "qwen3_thinking_2507", "qwen3_5_think", "olmo3_think", "gptoss"]
)
def test_earlier_thinking_is_left_out_as_the_template_leaves_it_out(name):
    tokenizer = tokenizer_with(name)
    marks = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"
    thought = marks if name == "gptoss" else "<think>\nHm.\n</think>"
    turns = [say("user", "Q"), say("assistant", "correct"), say("user", "R")]
    ours = Encoder(tokenizer).prompt([turns[0], say("assistant", thought + "correct"), turns[2]])
    if name == "olmo3_think":  # which keeps it
        turns[1] = say("assistant", thought + "correct")
    assert ours == ids_of(tokenizer, rendered(tokenizer, turns, {}))


def test_a_stored_judge_keeps_the_turns_that_it_was_trained_on():
    encoder = Encoder(tokenizer_with("qwen3"), {"enable_thinking": False}, trained=True)
    opening = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    ids = encoder.prompt([say("user", "Q"), say("assistant", "A"), say("user", "R")])
    assert encoder.decode(ids) == f"<|im_start|>user\nQ{opening}A<|im_end|>\n<|im_start|>user\nR{opening}"
