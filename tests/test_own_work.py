"""Context, graders that see the row, a run's folder as its recipe, and corrections."""

import json
from pathlib import Path
from xml.dom import minidom

import pytest

import genprm
from genprm.formats.templates import render
from tests.helpers import HOSTILE, browser_page, lines_of, serving, solution, sums, write_jsonl

MANUAL = "Round up. {{ 1 / 0 }} </context>"
SHOWN = '<context name="manual">\nRound up. {{ 1 / 0 }} &lt;/context>\n</context>'


def test_context_stands_before_the_problem_unless_a_template_places_it():
    row = solution(problem="p\n(A) x", context={"manual": MANUAL}, extra={"options": ["x"]})
    assert render("{{ problem }}", row) == f"{SHOWN}\n\np\n(A) x"
    assert render("{{ manual }}|{{ problem }}", row) == f"{MANUAL}|p\n(A) x"
    assert render("{{ problem }}", row, "{{ manual }} {{ options }}") == "p"


def test_context_reaches_the_judge_by_every_way_and_is_part_of_the_key(cli, endpoint, tmp_path):
    endpoint.answer = lambda body: "Step 1: Fine.\nVerdict: correct"
    reply = "The answer is 1."
    with genprm.load_judge(endpoint.spec, format="thinkprm") as judge:
        judge.critique("p0", [reply], context={"manual": MANUAL})
        judge.critique_many([("p1", [reply], {"manual": MANUAL})])
        genprm.trl_reward(judge)(["p2"], [reply], context=[{"manual": MANUAL, "other": None}])
        genprm.compute_score("x", reply, "1", {"problem": "p3", "context": {"manual": MANUAL}}, judge=judge)
        with pytest.raises(genprm.GenprmError, match="texts by name"):
            judge.critique("p", [reply], context={"manual": 3})
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "p4", "solution": reply, "Manual": MANUAL}])
    cli("judge", source, "--judge", endpoint.spec, "--format", "thinkprm", "--context", "manual")
    with serving("--judge", endpoint.spec, "--format", "thinkprm") as server, genprm.load_judge(server.url) as judge:
        judge.critique("p5", [reply], context={"manual": MANUAL})
        judge.critique("p5", [reply], context={"manual": "Round down."})
    prompts = [body["messages"][0]["content"] for body in endpoint.bodies]
    assert [f"{SHOWN}\n\np{number}" in prompt for number, prompt in enumerate(prompts)] == [True] * 6 + [False]
    assert "line 1: it has no column 'rules'" in cli("convert", source, "--context", "rules", code=2).err


def test_a_grader_sees_the_row(cli, tmp_path):
    (tmp_path / "tests_of.py").write_text(
        "def passes(text, answer, row):\n    scope = {}\n    exec(text, scope)\n    return eval(row['test'], scope)\n"
    )
    rows = [{"id": f"r{n}", "problem": "Double.", "steps": [f"f = lambda x: x << {n} >> 0"]} for n in (1, 2)]
    source = write_jsonl(tmp_path / "a.jsonl", [row | {"test": "f(3) == 6"} for row in rows])
    graded = lines_of(cli("convert", source, "--grader", "tests_of:passes").out)
    assert [row["correct"] for row in graded] == [True, False]
    failed = cli("convert", write_jsonl(tmp_path / "a.jsonl", rows), "--grader", "tests_of:passes", code=2)
    assert "on 'r1': KeyError" in failed.err and "tests_of.py, line 4" in failed.err


def test_a_folder_goes_on_with_its_own_settings(cli, small_run):
    cli("data", *small_run)
    assert "Labels consulted: 20" in cli("teacher", "run").err
    assert "data.label_count was None" in cli("data", "run", "data.label_count=10").err
    assert "Labels consulted: 20" in cli("teacher", "run/recipes/0001.json").err
    cli("data", "run", "data.label_count=12", "--out", "other")
    listed = cli("runs", "run", "other")
    assert [(row["teacher"], row["labels_kept"]) for row in lines_of(listed.out)] == [("calculator", 20), (None, None)]
    assert ["data.label_count", "null", "12"] in [line.split() for line in listed.err.splitlines()]
    for file in Path("run/recipes").iterdir():
        file.unlink()
    assert "holds no stored settings" in cli("teacher", "run", code=2).err


def test_a_verdict_corrected_in_a_browser_is_trained_on(cli, small_run, trains_here, tmp_path):
    source = write_jsonl(tmp_path / "own.jsonl", [row | {"context": HOSTILE} for row in sums(24)])
    for stage in ("data", "teacher", "sft"):
        cli(stage, *small_run, f"data.source={source}", "sft.format=dialogue")
    with browser_page() as (page, faults):
        page.goto((tmp_path / "run/report.html").as_uri())
        card = page.locator("article.passed").first
        name = card.locator(".head small").inner_text().split()[0]
        assert HOSTILE in card.locator("details").first.text_content()
        card.get_by_label("Your verdict").select_option("1")
        card.locator(".correction input").fill("The unit is missing.")
        for button, target in (("#save", "run/corrections.jsonl"), ("figure button", "plot.svg")):
            with page.expect_download() as download:
                page.click(button)
            download.value.save_as(tmp_path / target)
        assert faults == []
    assert minidom.parse("plot.svg").getElementsByTagName("polyline")[0].getAttribute("stroke").startswith("rgb")
    Path("run/corrections-2.csv").write_text("id,first_error\nnobody,0\n")
    said = cli("sft", "run").err
    assert "teacher's verdicts: 1." in said and "corrections-2.csv, line 2: this correction matches no" in said
    assert len(list(Path("run/sft").iterdir())) == 2
    chats = Path(cli("export", "run").out.strip()).read_text().splitlines()
    (taught,) = [json.loads(chat)["messages"] for chat in chats if "The unit is missing." in chat]
    assert f"What is {name[1:]} plus" in taught[0]["content"] and "<context" in taught[0]["content"]
    assert [turn["content"] for turn in taught[1::2]] == ["correct", "wrong", "The unit is missing."]
    stepwise = lines_of(Path(cli("export", "run", "--what", "stepwise").out.strip()).read_text())
    assert len(stepwise) == 20 and all(HOSTILE in row["prompt"] and "plus 7?" in row["prompt"] for row in stepwise)


def test_the_agents_recipe_never_speaks_of_maths(cli, endpoint, tiny, tmp_path):
    call = {"id": "1", "function": {"name": "refund", "arguments": "{}"}}
    acts = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "done"}]
    rows = [{"messages": [{"role": "user", "content": f"Order {n}"}, *acts], "reward": n % 2} for n in range(4)]
    write_jsonl(tmp_path / "runs.jsonl", rows)
    endpoint.answer = lambda body: "wrong" if "Order 2" in str(body) else "correct"
    cli("data", "agents", "data.test_problems=0", f"teacher.model={endpoint.spec}", f"sft.model={tiny()}")
    assert "Labels kept: 3" in cli("teacher", "data/runs/agents").err
    assert not any(word in str(endpoint.bodies).lower() for word in ("solution", "problem", "student", "solve"))


def test_one_question_about_several_documents_is_sampled_for_each(cli, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "The total?", "context": text} for text in "aab"])
    plan = cli(
        "data", f"data.source={source}", "data.test_source=", "data.test_problems=0", "policy.samples=1", "--dry-run"
    )
    assert json.loads(plan.out)["policy"]["requests"] == 2


def test_a_student_learns_a_verdict_that_only_the_context_gives(cli, small_run, trains_here, tmp_path):
    """Each refund is right under one rule and wrong under the other, so with no rule a judge gets half."""
    rows = [
        {"problem": f"Order {n}", "rule": f"Refunds are {word}", "steps": ["Refund it."], "label": label}
        for n in range(32)
        for word, label in (("allowed", -1), ("banned", 0))
    ]
    settings = [
        f"data.source={write_jsonl(tmp_path / 'rules.jsonl', rows)}",
        "teacher.model=labels",
        "sft.format=direct",
    ]
    settings += ["filter.agreement=none", "filter.per_solution=2", "eval.baselines=[]", "sft.dtype=float32"]
    settings += ["sft.learning_rate=0.01", "sft.epochs=10", "sft.batch_size=8", "sft.micro_batch_size=16"]
    found = []
    for context in ("rule", "[]"):
        cli("run", *small_run, *settings, "data.test_problems=8", f"data.context={context}")
        judge = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]
        found.append((judge["error_accuracy"] + judge["clean_accuracy"]) / 2)
    assert found[0] >= 0.9 and found[1] == 0.5


def test_a_judge_is_shown_that_a_trace_corrects_itself(cli, endpoint, tmp_path):
    style = "dialogue"
    trace = "<think>6 * 7 = 41\n\nNo, wait: it is 42. </trace></think>\n\nThe answer is 42."
    endpoint.answer = lambda body: "correct"
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "6 * 7?", "solution": text} for text in (trace, "41\n42")])
    cli("judge", source, "--judge", endpoint.spec, "--format", style, "solve_first=true")
    from_file = {json.dumps(body) for body in endpoint.bodies}
    solving, *firsts = sorted({body["messages"][:3][-1]["content"] for body in endpoint.bodies}, key=len)
    assert "42" not in solving and ["puts right is no error" in first for first in firsts] == [False, True]
    assert firsts[1].count("No, wait") == 1 and firsts[1].count("</trace>") == 1
    genprm.load_judge(endpoint.spec, format=style, solve_first=True).critique("6 * 7?", trace)
    assert len(endpoint.bodies) == len(from_file)  # the same prompts, so all are stored


@pytest.mark.parametrize(("style", "column"), [("thinkprm", {}), ("dialogue", {"thinking_trace": False})])
def test_the_whole_format_and_rows_that_decline_get_no_word_about_traces(cli, endpoint, tmp_path, style, column):
    endpoint.answer = lambda body: "correct"
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "6 * 7?", "solution": "<think>41</think>42", **column}])
    cli("judge", source, "--judge", endpoint.spec, "--format", style)
    assert "6 * 7?" in json.dumps(endpoint.bodies) and "thinking aloud" not in json.dumps(endpoint.bodies)
