"""The ways of asking a language model: step by step, solving first, and the follow-up."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import genprm
from genprm.backends.base import Completion
from genprm.formats import make_format
from genprm.formats.follow_up import with_answer
from genprm.formats.sentences import finished_part
from genprm.models import loading
from genprm.models.thinking import split_thinking, still_thinking
from genprm.records import say
from tests.helpers import SMOL, chat_reply, critique, solution, step_teacher

PROBLEM = "What is 3 plus 7?"
RIGHT, WRONG = ["3 + 7 = 10", "So 10."], ["Add them.", "3 + 7 = 11", "So 11."]


def judged(endpoint, steps=WRONG, all_steps=False, format="dialogue", **settings):
    with genprm.load_judge(endpoint.spec, format=format, retries=0, **settings) as judge:
        return judge.critique(PROBLEM, steps, all_steps=all_steps)


def last_turn(body):
    return body["messages"][-1]["content"]


def test_it_stops_at_the_first_error_and_asks_why(endpoint):
    found = judged(endpoint)
    assert (found.status, found.first_error) == ("ok", 1)
    assert [(step.verdict, step.score_source, step.rationale) for step in found.steps] == [
        (True, "text", ""),
        (False, "text", "The sum is one too large here."),
        (None, None, ""),
    ]
    assert len(endpoint.bodies) == 3
    assert all(body["messages"][-1]["role"] == "user" and "max_tokens" not in body for body in endpoint.bodies)
    assert "So 11." not in str(endpoint.bodies)


def test_asking_for_every_reason_buys_no_verdict_again(endpoint):
    assert (judged(endpoint, explain="none").first_error, len(endpoint.bodies)) == (1, 2)
    found = judged(endpoint, explain="all")
    assert found.steps[0].rationale == "This follows from the problem."
    assert len(endpoint.bodies) == 4


@pytest.mark.parametrize(
    ("said", "error"), [("The action is correct. It checks the ID.", -1), ("This action is wrong.", 0)]
)
def test_a_verdict_on_an_agents_action_is_read(endpoint, said, error):
    endpoint.answer = lambda body: chat_reply(said)
    assert judged(endpoint).first_error == error


def test_the_probabilities_give_the_score(endpoint):
    rivals = [{"token": "Correct", "logprob": math.log(0.6)}, {"token": "wrong", "logprob": math.log(0.2)}]
    endpoint.answer = lambda body: chat_reply("Correct", logprobs={"content": [rivals[0] | {"top_logprobs": rivals}]})
    step = judged(endpoint, RIGHT).steps[0]
    assert (step.score, step.score_source) == (pytest.approx(0.75), "logprobs")


@pytest.mark.parametrize("format", ["dialogue", "thinkprm"])
def test_it_solves_once_a_problem_without_seeing_a_solution(endpoint, format):
    with genprm.load_judge(endpoint.spec, format=format, solve_first=True) as judge:
        found = judge.critique_many([(PROBLEM, RIGHT), (PROBLEM, WRONG[1:])])
    assert [each.first_error for each in found] == [-1, 0]
    solving, *others = endpoint.bodies
    assert len(solving["messages"]) == 1 and PROBLEM in last_turn(solving) and "3 + 7" not in last_turn(solving)
    assert all(body["messages"][1] == {"role": "assistant", "content": "My sum is 10."} for body in others)
    assert "My sum" not in str([(each.steps, each.feedback, each.reasoning) for each in found])


@pytest.mark.parametrize(
    ("settings", "first"),
    [({}, "Solve"), ({"solve_first": False}, "Check"), ({"prompts": {"system": "Be strict."}}, "Review")],
)
def test_a_bare_model_is_asked_as_it_would_be_as_a_teacher(endpoint, settings, first):
    with genprm.load_judge(endpoint.spec, **settings) as judge:
        assert judge.critique(PROBLEM, WRONG[1:]).first_error == 0
    assert last_turn(endpoint.bodies[0]).startswith(first)


@pytest.mark.parametrize("failing", ["Solve", "Step 2", "sentences"])
def test_a_failed_request_is_never_a_score(endpoint, failing):
    endpoint.answer = lambda body: (500, {}, {}) if failing in last_turn(body) else step_teacher(body)
    found = judged(endpoint, solve_first=True)
    assert (found.status, found.score, found.first_error) == ("error", None, None)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("Hard to say.", "unparsed"),
        ("No", "unparsed"),
        ("Correct or wrong?", "unparsed"),
        ("<think>correct", "truncated"),
        (chat_reply("Correct. Wait", "length"), "truncated"),
    ],
)
def test_an_unclear_verdict_is_a_failure(endpoint, reply, status):
    endpoint.answer = lambda body: reply
    assert judged(endpoint).status == status


def test_a_step_gets_one_follow_up(endpoint):
    endpoint.answer = lambda body: "correct" if last_turn(body).startswith("Answer with one") else "Hmm."
    found = judged(endpoint, RIGHT, follow_up=True)
    assert (found.first_error, found.detail, len(endpoint.bodies)) == (-1, "read after a follow-up", 4)


def test_a_reason_that_is_cut_off_keeps_its_whole_sentences(endpoint):
    cut = chat_reply("Mr. Lee has 10, not 11. It should", "length")
    endpoint.answer = lambda body: cut if "sentences" in last_turn(body) else step_teacher(body)
    assert judged(endpoint).steps[1].rationale == "Mr. Lee has 10, not 11."


@pytest.mark.parametrize(
    ("answer", "first_error"),
    [("2", 1), ("**Step 2**", 1), ("None.", -1), ("Step 1: correct\nStep 2: incorrect", 1)]
    + [(unclear, None) for unclear in ("0", "4", "2 or 3", "None of them is right", "?")],
)
def test_a_whole_reply_with_no_verdict_gets_one_follow_up(endpoint, answer, first_error):
    endpoint.answer = lambda body: "Ten is the sum, and they get eleven." if len(body["messages"]) == 1 else answer
    found = judged(endpoint, format="thinkprm", follow_up=True)
    assert (found.first_error, len(endpoint.bodies), found.tokens) == (first_error, 2, 100)
    assert found.status == ("unparsed" if first_error is None else "ok")
    assert ("Ten is the sum" in found.feedback) == (first_error == 1)


@given(st.text(), st.text("0123456789 none Step:*\n"))
def test_a_follow_up_never_gives_more_verdicts_than_steps(reply, answer):
    assert len(with_answer(reply, answer, WRONG).steps) <= len(WRONG)


@given(st.text("ab .!A\n"))
def test_what_is_kept_of_a_cut_reason_is_its_start(text):
    assert text.strip().startswith(finished_part(text))


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<|channel>thought\n", "<channel|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_each_familys_reasoning_is_not_read_as_its_verdict(endpoint, opening, closing):
    for text in (f"{opening}Wrong.{closing}Correct", f"Wrong.{closing}Correct"):
        reasoning, start = split_thinking(text)
        assert (reasoning, text[start:], still_thinking(text)) == ("Wrong.", "Correct", False)
    assert still_thinking(f"{opening}Wrong.")
    endpoint.answer = lambda body: f"{opening}Wrong.{closing}Correct"
    found = judged(endpoint, RIGHT[:1])
    assert (found.first_error, found.reasoning) == (-1, "Wrong.")


def test_a_local_model_gives_its_verdict_in_one_token_unless_it_means_to_say_more(tiny, monkeypatch):
    limits = []

    async def complete(self, request):
        limits.append(request.max_tokens)
        if "So 10." not in request.messages[-1].text:
            return Completion("correct", "length", odds=((7, 0.6, 0.2),))
        return Completion("<think>", "length", odds=((7, 0.0, 0.01),)) if request.max_tokens == 1 else thought

    thought = Completion("<think>Fine.</think>Correct")
    monkeypatch.setattr("genprm.backends.engine.backend.TransformersBackend.complete", complete)
    with genprm.load_judge(tiny(), format="dialogue", max_tokens=50) as judge:
        found = judge.critique(PROBLEM, RIGHT)
    assert [step.score for step in found.steps] == [pytest.approx(0.75), 1.0]
    assert limits == [1, 1, 50]


def test_a_compact_target_keeps_its_sentence_whole():
    sentence = "Mr. Lee counts " + "one more apple and " * 18 + "stops."
    row = solution(steps=1)
    target = make_format("compact").conversation(row, critique(row, 0, f"We look. {sentence} So no."))[-1].text
    assert target == f"{sentence}\nVerdict: incorrect"


def test_each_prompt_of_a_dialogue_is_a_prefix_of_its_training_row():
    format, encoder, row = make_format("dialogue"), loading.load_encoder(SMOL), solution(steps=3)
    messages = format.conversation(row, critique(row, 1, "It slips."), "My own.")
    ids, _ = encoder.training_row(messages)
    assert [turn.text for turn in messages[1::2]] == ["My own.", "correct", "wrong", "It slips."]
    for count in range(1, len(messages), 2):
        prompt = encoder.prompt(messages[:count])
        assert ids[: len(prompt)] == prompt


def test_a_template_gets_its_arguments_and_always_the_same_date():
    from transformers import AutoTokenizer

    from genprm.models.tokens import Encoder

    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = (
        "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %} {{ enable_thinking }} "
    ) + tokenizer.chat_template
    encoder = Encoder(tokenizer, {"enable_thinking": False})
    assert encoder.decode(encoder.prompt([say("user", "q")])).startswith("01 Jan 2026 False ")


def test_template_arguments_are_in_the_cache_key_and_an_endpoint_may_decline_them(endpoint):
    judged(endpoint, RIGHT[:1])
    refusal = 400, {"error": "Unrecognized request argument supplied: chat_template_kwargs"}, {}
    endpoint.answer = lambda body: refusal if "chat_template_kwargs" in body else step_teacher(body)
    assert judged(endpoint, RIGHT[:1], template_args={"enable_thinking": False}).status == "ok"
    assert [body.get("chat_template_kwargs") for body in endpoint.bodies] == [None, {"enable_thinking": False}, None]


def test_gsm8ks_answer_mark_is_put_into_words_and_a_heading_is_not(endpoint):
    endpoint.answer = lambda body: "correct"
    genprm.load_judge(endpoint.spec, format="dialogue").critique("p", ["#### 1. Add them", "Step 2: #### 1,500"])
    asked = [turn["content"] for turn in endpoint.bodies[-1]["messages"]]
    assert "#### 1. Add them" in asked[0] and asked[-1].startswith("Step 2: The answer is 1,500.")
