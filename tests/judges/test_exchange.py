"""Models whose template opens their thinking, or rewrites their replies."""

from pathlib import Path

import pytest

import genprm
from genprm.backends.base import Request
from genprm.backends.local import completion_of
from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Engine, Policy
from genprm.formats import make_format
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.records import say
from genprm.runtime import loop
from genprm.sampling.policy import policy_reply, policy_request, solution_from
from tests.helpers import chat_reply, solution


@pytest.mark.parametrize("settings", [{"format": "dialogue"}, {"format": "thinkprm"}])
def test_a_local_model_that_is_cut_off_in_its_thinking_has_solved_nothing(tiny, settings):
    with genprm.load_judge(f"hf:{tiny(thinking=True)}", max_tokens=4, solve_first=True, **settings) as judge:
        critique = judge.critique("What is 2 + 2?", ["It is 4."])
    assert (critique.status, critique.tokens) == ("truncated", 4)


@pytest.mark.parametrize("ended", [False, True])
def test_a_policy_that_only_thought_has_no_solution(tiny, ended):
    encoder, row = loading.load_encoder(tiny(thinking=True)), solution()
    request = policy_request(Policy(), row, 0, False)
    replies = (encoder.text(text) + [encoder.end_id] * ended for text in ("It is 4.", "It is 4.</think>It is 5."))
    thought, answered = (
        solution_from(row, 0, completion_of(encoder, request, 1, ids, ended, {}), "auto") for ids in replies
    )
    assert thought is None and answered.steps == ("It is 5.",)


def test_a_verdicts_place_counts_the_opening_mark(tiny):
    encoder = loading.load_encoder(tiny(thinking=True))
    ids = encoder.text("Hm.</think> correct")
    reply = completion_of(encoder, Request((say("user", "Q"),)), 1, ids, False, {len(ids) - 1: (0.9, 0.1)})
    assert reply.text == "<think>Hm.</think> correct" and reply.odds == ((len(reply.text), 0.9, 0.1),)


@pytest.mark.parametrize("cut", ["Solve this", "In one or two"])
@pytest.mark.parametrize(("thought", "status"), [("Let me see.</think>", "truncated"), ("", "ok")])
def test_an_endpoints_unmarked_thinking_is_no_solution_and_no_reason(endpoint, cut, thought, status):
    def answer(body):
        if body["messages"][-1]["content"].startswith(cut):
            return chat_reply("Two and two make four. Then", "length")
        return f"{thought}wrong"

    endpoint.answer = answer
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=True) as judge:
        assert judge.critique("What is 2 + 2?", ["It is 5."]).status == status


@pytest.mark.parametrize(("thought", "steps"), [("Let me see.</think>", None), ("", ("Two and two",))])
def test_an_endpoints_unmarked_thinking_is_no_sample(endpoint, thought, steps):
    endpoint.answer = lambda body: chat_reply("Two and two", "length") if len(endpoint.bodies) == 1 else f"{thought}OK"
    with open_client(parse_spec(endpoint.spec), Engine()) as client:
        reply = loop.wait(policy_reply(client, policy_request(Policy(), solution(), 0, True)))
    assert getattr(solution_from(solution(), 0, reply, "auto"), "steps", None) == steps


def test_a_student_is_asked_as_it_was_trained_where_its_template_opens_the_thinking(cli, tiny, small_run, trains_here):
    cli("run", *small_run, f"sft.model={tiny(thinking=True)}", "eval.baselines=[]")
    (preview,) = Path("run").glob("sft/*/preview.txt")
    assert "<think>" not in preview.read_text()
    with genprm.load_judge("run", max_tokens=2) as judge:
        judge.critique("What is 2 + 2?", ["It is 4."])
        encoder = judge.client.backend.encoder
    assert encoder.decode(encoder.prompt([say("user", "Q")])).endswith("<|im_start|>assistant\n")


def card_in(folder, base, name, tool="none", **template_args):
    counts = {"max_tokens": 16, "labels_consulted": 1, "labels_kept": 1, "training_problems": []}
    prompts = make_format(name).prompts
    folder.mkdir()
    JudgeCard(base_model=base, format=name, prompts=prompts, tool=tool, template_args=template_args, **counts).write(
        folder
    )
    return str(folder)


def test_a_server_is_refused_for_a_judge_that_learnt_other_turns_than_it_writes(tiny, endpoint, tmp_path):
    with pytest.raises(genprm.GenprmError, match="rewrites earlier replies"):
        genprm.load_judge(endpoint.spec, format=card_in(tmp_path / "old", tiny(thinking=True), "dialogue"))


def test_a_server_opens_a_students_reply_as_training_did(tiny, endpoint, tmp_path):
    """Its template also trims the line end off a reply that it continues."""

    def answer(body):
        *_, last = body["messages"]
        if body["max_tokens"] == 2:
            return chat_reply("two", usage={"prompt_tokens": 9 + len(body["messages"]), "completion_tokens": 1})
        assert last["role"] == "assistant" and body["continue_final_message"] and "chat_template_kwargs" not in body
        return "\nVerdict: incorrect" if last["content"] else "Check 2+2=5\n> true"

    endpoint.answer = answer
    folder = card_in(tmp_path / "new", tiny(thinking=True), "compact", "calculator", add_generation_prompt=False)
    with genprm.load_judge(endpoint.spec, format=folder) as judge:
        critique = judge.critique("What is 2 + 2?", ["2 + 2 = 5"])
    assert critique.first_error == 0 and critique.steps[0].checks[0].source == "2+2=5"


def test_a_cut_off_solution_is_not_used_while_it_may_be_thinking(endpoint):
    replies = {"Solve": chat_reply("Two and two make four. Then", "length"), "Reply": (500, {}, {})}
    endpoint.answer = lambda body: replies.get(body["messages"][-1]["content"][:5], "wrong")
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=True, retries=0) as judge:
        assert judge.critique("What is 2 + 2?", ["It is 5."]).status == "truncated"
