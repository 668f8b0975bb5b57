"""A language model as teacher: how a run asks it, the workbench, and its student."""

import json
import math
from pathlib import Path

import pytest

import genprm
from genprm.config.recipes import load_recipe
from genprm.pipeline.run import run_of
from tests.helpers import (
    HOSTILE,
    any_teacher,
    browser_page,
    chat_reply,
    lines_of,
    step_teacher,
    sums,
    write_jsonl,
)


@pytest.fixture
def taught(tmp_path, tiny, endpoint):
    write_jsonl(tmp_path / "sums.jsonl", sums(40))
    data = ["data.source=sums.jsonl", "data.label_count=", "data.test_problems=4"]
    return ["smoke", *data, f"teacher.model={endpoint.spec}", f"sft.model={tiny()}", "--out", "run"]


def teach(cli, *words, code=0):
    cli("data", *words)
    return cli("teacher", *words, code=code)


def stored(name):
    (path,) = Path("run").glob(name)
    return lines_of(path.read_text())


def test_a_new_run_asks_step_by_step_after_solving_and_the_student_sees_no_such_solution(cli, taught, endpoint):
    planned = json.loads(cli("teacher", *taught, "--dry-run").out)["teacher"]["requests"]
    teach(cli, *taught)
    kept = stored("filter/*/kept.jsonl")
    assert len(kept) == 36
    assert all(row["critique"]["steps"][0]["rationale"] for row in kept)
    assert sum(len(body["messages"]) == 1 for body in endpoint.bodies) == 36
    assert len(endpoint.bodies) <= planned == 36 * 5
    assert json.loads(cli("teacher", *taught, "--dry-run").out)["teacher"]["requests"] == 0
    for format in ("compact", "genprm", "thinkprm", "dialogue"):
        chats = Path(cli("export", *taught, f"sft.format={format}").out.strip()).read_text()
        assert "one too large" in chats and "My sum" not in chats


@pytest.mark.parametrize(
    "settings", [["teacher.tool=python"], ["teacher.prompts.first={{ problem }}{{ steps }}"], ["teacher.ask=whole"]]
)
def test_settings_that_need_the_whole_solution_get_it(settings):
    run = run_of(load_recipe("smoke", ["teacher.model=openai:m", *settings]), Path("run"))
    assert (run.teacher_setup.format.name, run.teacher_setup.settings.solve_first) == ("thinkprm", None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["teacher.ask=stepwise"], "'steps' or 'labels'"),
        (["teacher.prompts.first.file=absent.jinja"], "cannot read the template absent.jinja"),
        (["teacher.prompts.first=mine.jinja"], '{ file = "mine.jinja" }'),
        (["teacher.prompts.solve=Solve it."], "must use {{ problem }}"),
        (["teacher.prompts.solve={{ problem }} {{ steps }}"], "'steps' is undefined"),
        (["teacher.dtype=int8"], "Set dtype=auto"),
        (["teacher.ask=steps", "teacher.tool=python"], "Set teacher.ask=whole"),
        (["teacher.ask=steps", "teacher.model=calculator"], "is for a language model"),
        (["teacher.ask=whole", "teacher.threshold=0.8"], "needs teacher.ask=steps"),
        (["teacher.logprobs=false", "teacher.threshold=0.8"], "leave logprobs on"),
        (["teacher.explain=errors"], "Set teacher.explain=all"),
        (["teacher.replies=absent.jsonl"], "No such file of replies"),
    ],
)
def test_bad_settings_are_refused_before_any_call(cli, taught, endpoint, settings, message):
    assert message in cli("run", *taught, *settings, code=2).err
    assert not endpoint.bodies


@pytest.mark.parametrize(("left_out", "step"), [((), 2), (("answer", "label"), 1)])
def test_no_teacher_is_paid_where_the_filter_would_leave_nothing_to_train_on(cli, taught, endpoint, left_out, step):
    rows = [{name: value for name, value in row.items() if name not in left_out} for row in sums(20)[::step]]
    write_jsonl(Path("sums.jsonl"), rows)
    assert "The teacher was not asked" in teach(cli, *taught, code=2).err
    assert not endpoint.bodies
    teach(cli, *taught, "filter.agreement=none")
    assert endpoint.bodies


def test_a_template_in_a_file_is_its_text(tmp_path):
    (tmp_path / "p.jinja").write_bytes("\ufeffPrüfe {{ problem }}\r\n{{ steps }}".encode())
    filed = load_recipe("smoke", ["teacher.prompts.first.file=p.jinja"])
    assert filed.teacher.prompts.first == "Prüfe {{ problem }}\n{{ steps }}"
    (tmp_path / "p.jinja").write_text("Prüfe {{ problem }}", encoding="utf-16")
    with pytest.raises(genprm.GenprmError, match="Save it as UTF-8"):
        load_recipe("smoke", ["teacher.prompts.first.file=p.jinja"])


def test_an_unreadable_teacher_stops_the_run_early(cli, taught, endpoint):
    endpoint.answer = lambda body: "Lovely weather."
    words = [*taught, "teacher.ask=whole", "teacher.price_input=0", "teacher.price_output=20000"]
    said = teach(cli, *words, code=2).err
    assert "12 of the teacher's first 12" in said and "\nLovely weather.\n" in said
    assert len(endpoint.bodies) == 24  # with a follow-up each
    teach(cli, *words, "teacher.min_read=0")
    manifest = json.loads(next(Path("run").glob("teacher/*/manifest.json")).read_text())
    assert len(endpoint.bodies) == manifest["usage"]["cost"] == 72  # a dollar each


def test_a_rejects_prompts_and_replies_are_shown_word_for_word(cli, taught, endpoint):
    def answer(body):
        asked = body["messages"][-1]["content"]
        return HOSTILE if asked.startswith("Solve") else "Correct" if "= 11" in asked else step_teacher(body)

    endpoint.answer = answer
    assert "without disagrees with outcome" in teach(cli, *taught).err
    (reject,) = stored("filter/*/rejected.jsonl")
    shown = cli("show", *taught, "--row", reject["solution"]["id"]).out
    assert "rejected: disagrees_with_outcome" in shown and HOSTILE in shown
    sent = [body for body in endpoint.bodies if reject["solution"]["problem"] in body["messages"][0]["content"]]
    assert all(turn["content"] in shown for body in sent for turn in body["messages"])
    assert "Did you mean" in cli("show", *taught, "--row", "q3x", code=2).err
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        page.click("button[value=rejected]")
        page.click("text=Prompts and raw replies")
        assert HOSTILE in page.inner_text(".calls") and "Solve this problem" in page.inner_text(".calls")
        assert "97%" in page.inner_text("#funnel") and "100%" in page.inner_text("#funnel")
        assert not faults and page.evaluate("window.ran") is None


def test_teachers_are_compared_on_the_same_rows_and_their_replies_count_toward_the_run(cli, taught, endpoint):
    endpoint.answer = lambda body: "Correct" if body["model"] == "lax" else any_teacher(body)
    tries = ["teacher.ask=whole", f"openai:lax@{endpoint.url} teacher.ask=steps", "calculator"]
    words = [*taught, "teacher.price_input=0", "teacher.price_output=20000"]
    result = cli("compare", *words, "--rows", 10, *(word for tried in tries for word in ("--try", tried)))
    whole, lax, calculator = json.loads(result.out)["teachers"]
    assert [whole[name] for name in ("read", "kept", "outcome_accuracy", "f1")] == [1, 1, 1, 1]
    assert (whole["tokens_per_kept"], whole["cost_per_kept"]) == (150, 1)
    assert (lax["read"], lax["f1"], calculator["f1"]) == (1, 0, 1)
    assert 0 < lax["kept"] == lax["outcome_accuracy"] < 1
    assert [row["right"] / row["critiques"] for row in lax["precision"]] == [lax["kept"], 1]
    assert "teacher 2" in cli("show", "--out", "run", "--row", result.err.split("--row ")[1].strip()).out
    teach(cli, *words, "teacher.ask=whole")
    assert sum(body["model"] == "teacher" for body in endpoint.bodies) == 36


def test_exported_replies_teach_on_another_machine(cli, taught, endpoint, monkeypatch, tmp_path):
    teach(cli, *taught)
    cli("export", *taught, "--what", "replies", "--to", "replies.jsonl")
    text, bought = Path("replies.jsonl").read_text(), len(endpoint.bodies)
    assert "What is" not in text and len(text.splitlines()) == bought
    monkeypatch.setenv("GENPRM_CACHE", str(tmp_path / "elsewhere"))
    words = [*taught[:-1], "other", "teacher.replies=replies.jsonl"]
    Path("replies.jsonl").write_text(text + '{"key": "k", "reply": {"text": 3}}\n')
    assert f"line {bought + 1}" in cli("run", *words, code=2).err
    Path("replies.jsonl").write_text(text)
    teach(cli, *words)
    assert len(endpoint.bodies) == bought
    assert lines_of(next(Path("other").glob("filter/*/kept.jsonl")).read_text()) == stored("filter/*/kept.jsonl")


def test_a_student_that_solves_first_trains_its_top_layer_and_judges_as_it_was_trained(cli, taught, trains_here):
    from safetensors import safe_open

    student = ["sft.format=dialogue", "sft.solve_first=true", "sft.top_layers=1", "sft.dtype=fastest"]
    words = [*taught, *student, "sft.verdict_weight=5", "sft.epochs=1", "data.label_count=6", "eval.baselines=teacher"]
    cli("run", *words, "eval.max_tokens=4")
    with safe_open("run/judge/adapter_model.safetensors", "pt") as weights:
        names = list(weights.keys())
        assert len(names) == 14 and all(".layers.1." in name for name in names)
        assert all(weights.get_tensor(name).any() for name in names)
    preview = next(Path("run").glob("sft/*/preview.txt")).read_text()
    assert "Solve this problem" in preview and "My sum" not in preview
    with genprm.load_judge("run") as judge:
        assert (judge._settings.solve_first, judge._settings.dtype) == (True, "fastest")
    row = stored("eval/*/judge/calls-test.jsonl")[0]
    assert "In eval (test), judge" in cli("show", *words, "eval.max_tokens=4", "--row", row["id"]).out


def test_a_teachers_threshold_decides_its_verdicts_and_which_reason_is_asked_for(cli, taught, endpoint):
    def answer(body):
        text = step_teacher(body)
        if text != "Wrong.":
            return text
        odds = [{"token": word, "logprob": math.log(p)} for word, p in (("correct", 0.7), ("wrong", 0.3))]
        return chat_reply("correct", logprobs={"content": [odds[0] | {"top_logprobs": odds}]})

    endpoint.answer = answer
    tries = ["--try", "teacher.threshold=0.5", "--try", "teacher.threshold=0.8"]
    compared = cli("compare", *taught, "--rows", 10, *tries)
    lenient, strict = json.loads(compared.out)["teachers"]
    assert (lenient["f1"], strict["f1"]) == (0, 1) and "no effect on those" in compared.err
    teach(cli, *taught, "teacher.threshold=0.8")
    flagged = [row["critique"] for row in stored("filter/*/kept.jsonl") if not row["solution"]["correct"]]
    assert flagged and all("one too large" in critique["feedback"] for critique in flagged)
    assert json.loads(cli("teacher", *taught, "teacher.threshold=0.8", "--dry-run").out)["teacher"]["requests"] == 0
