"""Correcting and checking rows in a run's report, in Chromium."""

import json
from pathlib import Path
from xml.dom import minidom

import pytest

from tests.helpers import HOSTILE, browser_page, lines_of, sums, write_jsonl


@pytest.fixture
def page(cli, small_run, endpoint):
    cli("data", *small_run, f"teacher.model={endpoint.spec}", "teacher.ask=whole", "teacher.samples=2")
    cli("teacher", "run")
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        yield page
        assert faults == []


def cards_of(page, name):
    page.fill("#search", f"What is {name[1:]} plus")
    return page.locator("article")


def correct(card, verdict, reason=""):
    card.get_by_label("Your verdict").select_option(str(verdict))
    if reason:
        card.locator(".correction input").fill(reason)


def shown(card):
    return card.get_by_label("Your verdict").input_value(), card.locator(".correction input").input_value()


def save(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := Path("run") / download.value.suggested_filename)
    return {row["id"]: (row["first_error"], row["reason"]) for row in lines_of(path.read_text())}


def names_in_training():
    return [row["id"] for row in lines_of(next(Path("run").glob("data/*/train.jsonl")).read_text())]


def test_corrections_outlive_a_reload_and_the_screen_agrees_with_the_file(page):
    first, second, third, *_ = names_in_training()
    correct(cards_of(page, first).nth(0), 0, "An early guess.")
    correct(cards_of(page, first).nth(1), 1, "No unit.")
    assert [shown(card) for card in cards_of(page, first).all()] == [("1", "No unit.")] * 2
    correct(cards_of(page, second).first, 0, "I take this back.")
    correct(cards_of(page, second).first, -1)
    correct(cards_of(page, third).first, 0)
    correct(cards_of(page, third).first, "")
    page.reload()
    report = page.url
    page.goto("about:blank")
    page.goto(report)
    assert shown(cards_of(page, first).first) == ("1", "No unit.")
    assert save(page) == {first: (1, "No unit."), second: (-1, "")}


def test_a_second_round_keeps_the_first(page, cli):
    *earlier, later = names_in_training()[:4]
    for name in earlier:
        correct(cards_of(page, name).first, 1, "No unit. ")
    save(page)
    assert "teacher's verdicts: 3." in cli("teacher", "run").err
    page.reload()
    card = cards_of(page, earlier[0]).first
    assert not page.is_visible("#save") and page.evaluate("localStorage.length") == 0
    assert (
        shown(card)[0] == "1" and "No unit." in shown(card)[1] and "Verdict:" in card.locator(".calls").text_content()
    )
    correct(cards_of(page, later).first, -1)
    assert list(Path("run").glob("corrections-*.jsonl")) and set(save(page)) == {*earlier, later}
    assert "teacher's verdicts: 4." in cli("teacher", "run").err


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


def test_a_test_row_is_checked_through_a_reload_back_and_a_second_round(cli, small_run, trains_here):
    assert "Can I use this judge?" in cli("run", *small_run, "sft.format=direct", "eval.baselines=").err
    test = lines_of(next(Path("run").glob("data/*/test.jsonl")).read_text())
    first, second = test[0]["id"], test[1]["id"]
    with browser_page() as (page, faults):
        page.goto(Path("run/report.html").resolve().as_uri())
        assert "0 of 4" in page.inner_text("header")
        correct(cards_of(page, first), 1, "No unit.")
        page.reload()
        page.goto("about:blank")
        page.go_back()
        assert shown(page.locator("article")) == ("1", "No unit.") and save(page) == {first: (1, "No unit.")}
        said = cli("run", "run").err
        assert "A person has checked 1 of these 4 rows." in said and "matches no" not in said
        page.reload()
        assert "1 of 4" in page.inner_text("header") and not page.is_visible("#save")
        assert "labelled wrong" in page.locator(".step").nth(1).inner_text()
        page.click("#review")
        assert cards_of(page, first).count() == 0
        correct(cards_of(page, second), -1)
        assert save(page) == {first: (1, "No unit."), second: (-1, "")}
        cli("run", "run")
        page.reload()
        assert "2 of 4" in page.inner_text("header") and faults == []
    assert len(list(Path("run/sft").iterdir())) == 1
