import asyncio
import math
import subprocess
import sys

import pytest

import genprm
from genprm.judges.votes import average
from tests.helpers import chat_reply, critique, scored, solution

STEPS = ["one", "two", "three", "four"]
FLAGS_TWO = "Step 1: Fine.\nVerdict: correct\nStep 2: A slip.\nVerdict: incorrect"


def judged(endpoint, reply, steps=STEPS, all_steps=False, **settings):
    endpoint.answer = reply if callable(reply) else lambda body: reply
    with genprm.load_judge(endpoint.spec, retries=0, **{"format": "thinkprm"} | settings) as judge:
        return judge.critique(f"problem {len(endpoint.bodies)}", steps, all_steps=all_steps)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("Step 1: \\boxed{correct}\nStep 2: \\boxed{correct}", "incomplete"),
        ("Step 2: \\boxed{incorrect}", "incomplete"),
        ("What a nice problem.", "unparsed"),
        ("Step 1: What the step should come to, derived from the problem\nVerdict: incorrect", "unparsed"),
        ((500, {}, {}), "error"),
        (chat_reply(None, "length"), "truncated"),
        (chat_reply(FLAGS_TWO, "length"), "truncated"),
        (chat_reply(None, refusal="I cannot."), "refused"),
        ((400, {"error": {"message": "This model's maximum context length is 8 tokens"}}, {}), "too_long"),
        (b'{"choices": [', "error"),
        (chat_reply(FLAGS_TWO, "aborted"), "error"),
        (chat_reply(FLAGS_TWO, None), "error"),
        (f"<think>{FLAGS_TWO} Wait,", "truncated"),
    ],
)
def test_a_failure_is_never_a_score(endpoint, reply, status):
    result = judged(endpoint, reply)
    assert (result.status, result.score, result.first_error, len(result.steps)) == (status, None, None, 4)


def test_four_ways_to_deliver_reasoning_give_one_record(endpoint):
    replies = [
        chat_reply("Done.", reasoning=FLAGS_TWO),
        chat_reply("Done.", reasoning_content=FLAGS_TWO),
        f"<think>\n{FLAGS_TWO}\n</think>\nDone.",
        f"{FLAGS_TWO}\n</think>\nDone.",
    ]
    (result,) = {judged(endpoint, reply) for reply in replies}
    assert (result.first_error, result.reasoning, result.steps[1].rationale) == (1, FLAGS_TWO, "A slip.")
    assert [step.score for step in result.steps] == [1.0, 0.0, None, None]


@pytest.mark.parametrize(
    ("name", "lead"),
    [("thinkprm", "Step 1: é.\nVerdict:"), ("compact", "Verdict:")],
)
@pytest.mark.parametrize(("yes", "no"), [(" correct", " incorrect"), (" Yes", " No")])
def test_a_step_score_is_the_normalised_probability(endpoint, name, lead, yes, no):
    rivals = [{"token": token, "logprob": math.log(p)} for token, p in ((yes, 0.6), (no, 0.2), (" maybe", 0.1))]
    tokens = [{"token": lead, "logprob": 0}, {"token": yes, "logprob": math.log(0.6), "top_logprobs": rivals}]
    (step,) = judged(endpoint, chat_reply(lead + yes, logprobs={"content": tokens}), ["one"], format=name).steps
    assert (step.score, step.score_source) == (pytest.approx(0.75), "logprobs")


@pytest.mark.parametrize("name", ["thinkprm", "compact"])
def test_not_correct_is_not_scored_by_the_word_correct(endpoint, name):
    rivals = [{"token": " correct", "logprob": -0.01}, {"token": " incorrect", "logprob": -9}]
    tokens = [{"token": "Step 1: Verdict: not"}, {"token": " correct", "top_logprobs": rivals}]
    reply = chat_reply("Step 1: Verdict: not correct", logprobs={"content": tokens})
    assert judged(endpoint, reply, ["one"], format=name).score == 0


def test_a_verdict_inside_think_tags_is_scored_too(endpoint):
    rivals = [{"token": " correct", "logprob": math.log(0.6)}, {"token": " incorrect", "logprob": math.log(0.2)}]
    tokens = [
        {"token": "<think>\nStep 1: Verdict:"},
        {"token": " correct", "top_logprobs": rivals},
        {"token": "\n</think>"},
    ]
    reply = chat_reply("".join(token["token"] for token in tokens), logprobs={"content": tokens})
    assert judged(endpoint, reply, ["one"]).score == pytest.approx(0.75)


def test_a_stepwise_judge_stops_at_the_first_error_unless_asked(endpoint):
    def answer(body):
        return f"<analyze>\nWhy.\n</analyze>\nVerdict: {'in' * ('two' in body['messages'][-1]['content'])}correct"

    result = judged(endpoint, answer, format="genprm")
    assert ([step.verdict for step in result.steps], len(endpoint.bodies)) == ([True, False, None, None], 2)
    assert result.steps[1].rationale == "Why."
    assert [step.verdict for step in judged(endpoint, answer, all_steps=True, format="genprm").steps] == [
        True,
        False,
        True,
        True,
    ]


def test_a_tool_judge_is_refused_by_an_endpoint_that_cannot_continue_a_reply(endpoint):
    with pytest.raises(genprm.GenprmError, match="continues a reply"):
        judged(endpoint, "Check 1+1=2", format="compact", tool="calculator")


def test_a_student_sees_real_results_and_never_an_unreadable_check(endpoint):
    replies = {"": "Check 2*3=6", "Check 2*3=6\n> true\n": "Check 2x=6", "Check 2*3=6\n> true\nVerdict:": " correct"}

    def answer(body):
        begun = body["messages"][-1]["content"] if "continue_final_message" in body else ""
        return chat_reply(replies.get(begun, "Two"), usage={"prompt_tokens": 9 + bool(begun)})

    (step,) = judged(endpoint, answer, ["one"], format="compact", tool="calculator").steps
    assert (step.verdict, step.rationale) == (True, "2*3 is indeed 6. The calculator cannot check 2x=6.")


def test_a_teachers_code_is_run_and_its_invented_output_is_thrown_away(endpoint):
    def answer(body):
        if len(body["messages"]) == 1:
            return "Step 1: Test it.\n```python\nprint(6 * 7)\n```\nOutput: 41\nVerdict: correct"
        assert "42" in body["messages"][-1]["content"]
        return "It is not 41.\nVerdict: incorrect"

    (step,) = judged(endpoint, answer, ["6 * 7 = 41"], tool="python").steps
    assert (step.verdict, step.rationale) == (False, "Test it.\n\nIt is not 41.")
    assert [(check.source, check.output) for check in step.checks] == [("print(6 * 7)", "42")]


def test_votes_are_averaged_and_a_failed_one_is_left_out():
    row = solution(steps=2)
    result = average(row, [scored(row, [0.9, 0.8]), scored(row, [0.7, 0.1]), critique(row, None)], 0.5, False)
    assert ([step.score for step in result.steps], result.first_error) == (pytest.approx([0.8, 0.45]), 1)
    assert average(row, [critique(row, -1), *[critique(row, None)] * 2], 0.5, False).score is None


def test_votes_that_flag_different_steps_do_not_add_up_to_a_pass():
    row = solution(steps=3)
    assert average(row, [critique(row, place) for place in (0, 1, 2, -1)], 0.5, False).first_error == 2


def test_the_python_interface_also_inside_a_running_loop():
    judge = genprm.load_judge("calculator")

    async def notebook():
        return judge.critique("p", "2 + 2 = 4. So 4 * 3 = 13."), await judge.acritique(
            "p", ["2 + 2 = 4.", "So 4 * 3 = 13."]
        )

    direct, awaited = asyncio.run(notebook())
    assert direct == awaited
    assert (direct.first_error, direct.steps[1].rationale) == (1, "4*3 is 12, not 13.")
    many = [("p", "1+1=3"), ("p", "1+1=2")]
    assert [c.first_error for c in judge.critique_many(many)] == [0, -1]
    assert asyncio.run(judge.acritique_many(many)) == judge.critique_many(many)
    with pytest.raises(genprm.GenprmError, match="nothing to judge"):
        judge.critique("p", [])


def test_a_script_that_never_closes_its_judge_ends_quietly(endpoint):
    endpoint.answer = lambda body: FLAGS_TWO
    script = (
        f"import genprm; judge = genprm.load_judge({endpoint.spec!r}, format='thinkprm')\n"
        "print(judge.critique('p', 'a\\nb').first_error)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize(("word", "rival"), [("correct", "incorrect"), ("incorrect", "correct")])
def test_a_verdict_word_with_no_probability_is_read_from_the_text(endpoint, missing, word, rival):
    rivals = [
        {"token": name, "logprob": value} for name, value in ((f" {word}", missing), (f" {rival}", -7), ("x", -9))
    ]
    tokens = [{"token": "Step 1: Verdict:"}, rivals[0] | {"top_logprobs": rivals}]
    (step,) = judged(endpoint, chat_reply(f"Step 1: Verdict: {word}", logprobs={"content": tokens}), ["one"]).steps
    assert (step.verdict, step.score_source) == (word == "correct", "text")


def test_a_probe_that_failed_decides_nothing(endpoint):
    endpoint.answer = lambda body: (503, {}, {})
    with genprm.load_judge(endpoint.spec, format="direct", retries=0) as judge:
        with pytest.raises(genprm.GenprmError, match="Try again"):
            judge.critique("problem", ["one"])
        endpoint.answer = lambda body: chat_reply(" correct", usage={"prompt_tokens": 9 + len(body["messages"])})
        assert judge.critique("problem", ["one"]).first_error == -1


def test_thousands_of_overall_lines_do_not_hide_the_verdict(endpoint):
    reply = "Step 1: Hm.\n" + "Overall it adds up.\n" * 5000 + "Verdict: incorrect"
    assert judged(endpoint, reply).first_error == 0


@pytest.mark.parametrize(("finish", "score"), [("length", pytest.approx(0.75)), ("content_filter", None)])
def test_a_filtered_token_is_no_score(endpoint, finish, score):
    rivals = [{"token": " correct", "logprob": math.log(0.6)}, {"token": " incorrect", "logprob": math.log(0.2)}]

    def answer(body):
        if body["max_tokens"] == 2:
            return chat_reply("two", usage={"prompt_tokens": 9 + len(body["messages"]), "completion_tokens": 1})
        return chat_reply(" correct", finish, {"content": [{"token": " correct", "top_logprobs": rivals}]})

    assert judged(endpoint, answer, ["one"], format="direct").score == score


def test_a_teacher_that_thinks_about_the_stop_string_is_asked_without_it(endpoint):
    endpoint.answer = lambda body: "<think>I could use <verify></verify>. No need.</think>Step 1: Verdict: correct"
    try:
        judge = genprm.load_judge(endpoint.spec, tool="python")
    except genprm.GenprmError as error:
        pytest.skip(str(error))
    assert judge.critique("p", ["a"]).first_error == -1
    assert ["stop" in body for body in endpoint.bodies] == [True, False]
