"""The papers' recipes, with a scripted policy and teacher that continue a reply, and a real student."""

import json
import math
import re
from pathlib import Path

import pytest

import genprm
from genprm.api import JudgeSettings
from genprm.backends.base import Spec
from genprm.config.recipes import load_recipe
from genprm.methods.released import genprm_model
from genprm.tools.sandbox import find_sandbox
from tests.helpers import chat_reply, sums, sums_policy, sums_teacher, write_jsonl


@pytest.fixture
def sandbox():
    try:
        find_sandbox()
    except genprm.GenprmError as error:
        pytest.skip(str(error))


def continuing(answer):
    """An endpoint that passes the probe for prefill, and gives `answer` the turn that was begun."""

    def reply(body):
        last = body["messages"][-1]
        if body["model"] == "policy" or body["messages"][0]["content"] == "Count to ten.":
            return sums_policy(body)
        return answer(body, last["content"] if last["role"] == "assistant" else "")

    return reply


def leaning(word, yes):
    rivals = [{"token": word[:-3] + "Yes", "logprob": math.log(yes)}]
    rivals.append({"token": word[:-3] + "No", "logprob": math.log(1 - yes)})
    return chat_reply(word, "length", {"content": [rivals[0] | {"top_logprobs": rivals}]})


def coding_teacher(body, begun):
    first, total = re.search(r"(\d+) \+ 7 = (\d+)", body["messages"][0]["content"]).groups()
    if not begun:
        return f"### Paragraph 1\nTest it.\n```python\nprint({first} + 7)\n```\n[Code Output]\nmade up"
    if f"```\n{total}\n```" not in begun:
        return "Verdict: incorrect\n</think>\nIs the solution correct? No"
    later = "".join(f"### Paragraph {number}\nIt follows.\nVerdict: correct\n" for number in (2, 3))
    return f"Verdict: correct\n{later}</think>\nIs the solution correct? Yes"


def test_genprm_labels_by_rollouts_and_runs_code_inside_one_turn(cli, trains_here, endpoint, tiny, tmp_path, sandbox):
    endpoint.answer = continuing(coding_teacher)
    rows = [{"problem": row["problem"], "answer": row["answer"]} for row in sums(7)]
    settings = [f"data.source={write_jsonl(tmp_path / 'a.jsonl', rows)}", "data.test_problems=1", "data.test_samples=1"]
    settings += [f"policy.model=openai:policy@{endpoint.url}", "policy.seed=0", "policy.samples=2", "labels.rollouts=4"]
    settings += ['policy.separator="\\n"', f"teacher.model={endpoint.spec}", "filter.min_kept=2", "eval.benchmarks="]
    settings += [f"sft.model={tiny('qwen3', True)}", "eval.max_tokens=4", "eval.baselines=teacher"]
    cli("run", "genprm-paper", *settings, "--out", "run")
    solutions = [json.loads(line) for line in next(Path("run").glob("data/*/train.jsonl")).open()]
    outcomes = {(row["problem"], row["correct"]) for row in solutions}
    assert 0 < len(solutions) == len(outcomes) == 2 * len({problem for problem, _ in outcomes}) < 12
    kept = [json.loads(line) for line in next(Path("run").glob("filter/*/kept.jsonl")).open()]
    assert {row["critique"]["first_error"] for row in kept} == {-1, 0}
    for row in kept:
        step = row["critique"]["steps"][0]
        assert row["critique"]["first_error"] == row["solution"]["first_error"]
        assert (step["rationale"], step["checks"][0]["output"]) == ("Test it.", row["solution"]["answer"])
    asked = [body for body in endpoint.bodies if "paragraph" in str(body)]
    assert {tuple(turn["role"] for turn in body["messages"]) for body in asked} == {("user",), ("user", "assistant")}
    assert "made up" not in str(asked)


def test_thinkprm_scores_a_solution_by_its_closing_question(endpoint):
    chances = iter([0.9, 0.6, 0.8])

    def answer(body, begun):
        if not begun:
            return sums_teacher(body) + "\nIs the solution correct? No"
        assert begun.endswith("incorrect\nIs the solution correct?")
        return leaning(" Yes", next(chances))

    endpoint.answer = continuing(answer)
    settings = load_recipe("thinkprm-paper").eval
    for votes, wanted in ((1, 0.9), (2, 0.7)):
        critique = genprm.load_judge(
            endpoint.spec, format="thinkprm", score=settings.score, votes=votes, seed=votes
        ).critique("p", sums(2)[1]["steps"])
        assert (critique.first_error, critique.score) == (0, pytest.approx(wanted))


def test_the_closing_question_follows_reasoning_that_came_apart_and_never_its_own_answer(endpoint):
    def answer(body, begun):
        if not begun:
            return chat_reply("Is the solution correct? No", reasoning=sums_teacher(body))
        assert begun.startswith("<think>\nStep 1") and begun.endswith("</think>\n\nIs the solution correct?")
        return leaning(" Yes", 0.2)

    endpoint.answer = continuing(answer)
    critique = genprm.load_judge(endpoint.spec, score="closing").critique("p", sums(2)[1]["steps"])
    assert critique.score == pytest.approx(0.2)


@pytest.mark.parametrize("endless", [False, True])
def test_genprms_own_model_sees_its_codes_output_or_loses_a_check_that_runs_on(endpoint, sandbox, endless):
    def answer(body, begun):
        if begun.endswith("boxed{"):
            return leaning("Yes", 0.75)
        if begun.endswith("```python\n"):
            return "print(6 * 7)\n```\n[Code Output]\n41"
        if "<verify>" in begun:
            return "```python\npass\n```\n" if endless else "It holds.\n</verify>\n<output>"
        return " Fine.</analyze>\n<verify>"

    endpoint.answer = continuing(answer)
    with genprm_model.open_genprm(Spec("openai", "m", endpoint.url), JudgeSettings(), "python") as judge:
        (step,) = judge.critique("p", ["6 * 7 = 42"]).steps
    assert (step.score, step.rationale) == (pytest.approx(0.75), "Fine.")
    assert [check.output for check in step.checks] == ([] if endless else ["42"])
    assert ("[Code Output]\n\n```\n42\n```\n" in endpoint.bodies[-1]["messages"][-1]["content"]) != endless


def test_a_large_run_says_what_it_will_take_before_it_asks(cli, endpoint, tiny, tmp_path):
    endpoint.answer = lambda body: (401, {}, {})
    settings = [
        f"data.source={write_jsonl(tmp_path / 'a.jsonl', sums(700))}",
        "eval.benchmarks=",
        f"sft.model={tiny()}",
    ]
    settings += [
        f"teacher.model={endpoint.spec}",
        "teacher.price_input=1",
        "teacher.price_output=2",
        "eval.baselines=[]",
    ]
    planned = json.loads(cli("run", "thinkprm-paper", *settings, "--dry-run").out)["teacher"]
    too_early = cli("teacher", "thinkprm-paper", *settings, code=2).err
    assert "Run `data` first" in too_early and "Ahead" not in too_early
    said = cli("run", "thinkprm-paper", *settings, code=2).err
    assert planned["requests"] == 2400 and planned["completion_tokens"] == 2400 * 2 * 500
    assert re.search(
        rf"2,400 critiques.*teacher +2,400 .* 2,400,000 +\${planned['cost']:.2f}.*API key", said, re.DOTALL
    )


def test_mixed_only_draws_whole_problems_and_a_pilot_scales_by_what_was_drawn(cli, small_run, endpoint, tmp_path):
    """Every other problem has a wrong solution beside its right one, so half of the rows are kept."""
    rows = []
    for n in range(40):
        for text, right in ((f"{n} + 7 = {n + 7}", True), (f"So {n} + 7 = {n + 7 + n % 2}", not n % 2)):
            rows.append({"problem": f"What is {n} + 7?", "steps": [text], "correct": right})
    settings = [*small_run, f"data.source={write_jsonl(tmp_path / 'm.jsonl', rows)}", "data.mixed_only=true"]
    settings.append("data.test_problems=0")
    cli("data", *settings, "data.label_count=12")
    (kept,) = Path("run").glob("data/*/train.jsonl")
    assert len(kept.read_text().splitlines()) >= 4
    endpoint.answer = sums_teacher
    teacher = [f"teacher.{each}" for each in (f"model={endpoint.spec}", "ask=whole", "price_input=0", "price_output=1")]
    pilot = json.loads(cli("teacher", *settings, *teacher, "--pilot", 20).out)["stages"]["teacher"]
    assert pilot["full_cost"] == pytest.approx(2 * pilot["cost"]) and pilot["cost"] > 0
