import pytest

from tests.helpers import browser_page, serving


@pytest.fixture(scope="module")
def opened():
    with serving("--judge", "calculator", GENPRM_API_KEY="k") as server, browser_page() as (page, faults):
        yield page, server.url
        assert faults == []


def judge(page, steps):
    page.get_by_label("Solution").fill(steps)
    page.get_by_role("button").focus()
    page.keyboard.press("Enter")
    page.wait_for_selector("form:not([aria-busy])")
    return page.inner_text("#result")


@pytest.fixture
def page(opened):
    page, url = opened
    page.goto(url)
    page.get_by_label("Problem").fill("How many?")
    assert "needs its key" in judge(page, "1 + 1 = 2")
    page.get_by_label("Key").fill("k")
    return page


def test_a_wrong_key_is_called_wrong(page):
    page.get_by_label("Key").fill("j")
    assert "That key is wrong" in judge(page, "1 + 1 = 2")


def test_formulas_are_drawn(page):
    assert "frac" not in judge(page, r"Half is $\frac{1}{2}$.")
    assert page.locator(".step mfrac").bounding_box()["height"] > 10


def test_no_verdict_stays_beside_an_empty_field_and_the_focus_stays(page):
    assert "No error found" in judge(page, "1 + 1 = 2")
    assert page.evaluate("document.activeElement.tagName") == "BUTTON"
    assert judge(page, "") == ""


def test_a_step_that_the_calculator_cannot_check_gets_no_tick(page):
    judge(page, "1 + 1 = 2\n7 / 0 = 0")
    assert page.locator(".mark").all_inner_texts() == ["✓ 1 1.00", "· 2 not checked"]
