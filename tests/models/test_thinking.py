import random

import pytest

from genprm.models import thinking

FAMILIES = [
    ("<think>", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
]


@pytest.mark.parametrize(("opening", "closing"), FAMILIES)
def test_thinking_is_never_the_answer(opening, closing):
    for text in (f"{opening}We try 8.{closing}It is 9.", f"We try 8.{closing}It is 9."):
        assert thinking.split_thinking(text) == ("We try 8.", len(text) - 8)
        assert thinking.without_thinking(text) == "It is 9." and not thinking.still_thinking(text)
    cut = f"{opening}We try 8. The answer is 8."
    assert thinking.still_thinking(cut) and thinking.without_thinking(cut) == ""
    assert thinking.split_thinking(cut) == ("We try 8. The answer is 8.", len(cut))


@pytest.mark.parametrize("text", ["Sure.\n<think>It is 8.", "<think>a</think>It is 8.\n<think>No, it is 7."])
def test_thinking_may_open_late_or_again(text):
    assert thinking.still_thinking(text) and thinking.without_thinking(text) == ""


def test_what_stands_between_thoughts_is_not_thinking():
    assert thinking.without_thinking("2 + 2 = 5\n<think>a</think>So 5.\n<think>b</think>End") == "2 + 2 = 5\nSo 5.\nEnd"


@pytest.mark.parametrize(
    "text",
    ['reply.split("</think>")[-1]', "Strip the `<think>` tag.", "It has a <think> tag.", "analysisResult = run(rows)"],
)
def test_a_mark_that_is_only_mentioned_hides_nothing(text):
    assert thinking.split_thinking(text) == ("", 0) and thinking.without_thinking(text) == text


def test_no_word_is_lost_between_the_thinking_and_the_answer():
    chance = random.Random(0)
    for _ in range(500):
        text = "\n".join(chance.choices(["<think>", "</think>", "[THINK]", "[/THINK]", "word"], k=6))
        thought, start = thinking.split_thinking(text)
        assert (thought + text[start:]).count("word") == text.count("word")
        assert not thinking.still_thinking(text) or start == len(text)
