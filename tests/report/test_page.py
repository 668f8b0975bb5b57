from dataclasses import replace

import pytest

from genprm.evaluation.funnel import Funnel
from genprm.evaluation.summary import Measured
from genprm.report.cards import Entry, Group
from genprm.report.page import TRAINING, render_page
from tests.helpers import HOSTILE, browser_page, critique, lines_of, solution

PHONE, DESK = {"width": 375, "height": 720}, {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def browser():
    with browser_page() as (page, faults):
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
        yield page, faults


@pytest.fixture
def show(browser, tmp_path):
    page, faults = browser

    def open_page(entries, name="test", size=DESK, groups=None, update=None):
        entries, funnel = [Entry(*entry) for entry in entries], Funnel()
        pairs = list(funnel.watch(entry[:2] for entry in entries))
        figures = Measured(*zip(*pairs[:50], strict=True)).summary()
        judges = dict.fromkeys(("judge", "untrained", "untrained_direct", "teacher"), figures)
        metrics = {"labels_consulted": 1, "labels_kept": 1, "threshold": 0.8}
        metrics["sets"] = {name: {"judges": judges, "differences": {}}}
        summary, loss = funnel.summary(entry.drop for entry in entries), [[1, 0.9], [2, 0.1]]
        groups = groups or [Group(name, entries), Group(TRAINING, entries[:60], "teacher", correctable=True)]
        html = render_page(name, "", {"Teacher": name}, summary, loss, metrics, groups, update=update)
        (tmp_path / "report.html").write_text(html)
        page.set_viewport_size(size)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    assert faults == []


def mixed():
    """Every outcome with every verdict, two solutions a problem."""
    reply = {"text": "a raw oddity", "reasoning": "", "completion_tokens": 3, "odds": [], "finish": "stop"}
    for n in range(54):
        correct, found = [True, False, None][n % 3], [-1, 0, None][n // 3 % 3]
        row = solution(n, first_error=n % 2 - 1, problem=f"problem {n // 2}", correct=correct)
        drop = "malformed" if found is None else "outcome_unknown" if correct is None else None
        yield row, critique(row, found), drop, [{"shared": 0, "turns": [], "reply": reply}] * (n == 5)


def test_markup_stays_text_and_maths_is_drawn(show):
    steps = [r"So $\frac{1}{2}$ of $5 and $6.", r"$\text{<script>window.ran = 1</script>} \href{javascript:x}{y}$"]
    row = solution(HOSTILE, steps, first_error=1, problem=HOSTILE)
    page = show([(row, replace(critique(row, 1, HOSTILE), reasoning=HOSTILE), None)], HOSTILE)
    assert page.evaluate("window.ran") is None
    assert page.locator("img, article script, article [href]").count() == 0
    assert page.locator(".problem").inner_text() == page.locator(".bad .why").inner_text() == HOSTILE
    assert page.locator(".good mfrac").bounding_box()["height"] > 10
    assert "of $5 and $6." in page.locator(".good").inner_text()
    assert page.locator("svg polyline").count() == 3


def test_ten_thousand_critiques_can_be_filtered_searched_and_paged(show):
    rows = [solution(n, first_error=n % 2 - 1) for n in range(10_000)]
    page = show(
        [(row, critique(row, 0 if n % 5 == 0 else -1), None if n % 100 else "duplicate") for n, row in enumerate(rows)]
    )
    assert page.locator("article").count() == 25  # the page stays light however many there are
    for label, count in (("False passes", 4000), ("False alarms", 1000), ("Rejects", 100), ("All", 10_000)):
        page.get_by_role("button", name=label + " " + str(count), exact=True).click()
        assert page.locator("#count").inner_text().startswith(f"{count} of 10000")
    page.click("#more")
    assert page.locator("article").count() == 50
    page.fill("#search", "PROBLEM 9876")
    assert page.locator(".problem").all_inner_texts() == ["problem 9876"]


def test_back_returns_to_the_cards_that_were_chosen(show):
    page = show(mixed())
    page.select_option("#group", TRAINING)
    page.click("button[value=failed]")
    page.goto(page.url.removesuffix("report.html"))
    page.go_back()
    assert page.input_value("#group") == TRAINING
    assert page.locator("article.failed .correction").count() == page.locator("article").count() == 18


def test_plots_show_the_judge_on_top_and_give_their_values(show):
    rows = [solution(n, first_error=-1, problem=f"p{n // 2}", correct=True) for n in range(4)]
    page = show([(row, critique(row, -1)) for row in rows])  # every line is at 100
    picks = page.locator("figure", has_text="Picks that are right")
    dot = picks.locator(".line1 circle").first
    dot.scroll_into_view_if_needed()
    box = dot.bounding_box()
    assert (
        page.evaluate("(box) => document.elementFromPoint(box.x + 2, box.y + 2).parentNode.textContent.trim()", box)
        == "judge"
    )
    picks.locator("summary").press("Enter")
    assert picks.get_by_role("row").nth(2).inner_text().split() == ["judge", "2", "100"]
    passed = show(mixed()).locator("figure", has_text="Passed on")
    axis, mark = passed.locator("line").first, passed.locator("line.level")
    left, right, x = map(float, (axis.get_attribute("x1"), axis.get_attribute("x2"), mark.get_attribute("x1")))
    assert (x - left) / (right - left) == pytest.approx(0.8)
    assert "in use: 0.8" in passed.locator("svg").text_content()


def test_rejects_are_found_as_the_funnel_spells_them_and_by_its_links(show):
    page = show(mixed())
    for query, count in (("outcome unknown", 12), ("outcome_unknown", 12), ("raw oddity", 1)):
        page.fill("#search", query)
        assert page.locator("article").count() == count
    assert "solutions with no outcome" in page.inner_text("#funnel")
    page.get_by_role("link", name="malformed").click()
    assert page.input_value("#group") == TRAINING and page.locator("article.rejected.failed").count() == 18


def test_a_new_filter_shows_its_first_result(show):
    page = show(mixed())
    page.locator("article").nth(14).scroll_into_view_if_needed()
    page.evaluate("document.querySelector('button[value=flagged]').click()")
    bar = page.locator(".controls").bounding_box()
    assert bar["y"] + bar["height"] <= page.locator("article").first.bounding_box()["y"] < 400


@pytest.mark.parametrize("size", [PHONE, DESK])
def test_no_bar_hides_the_focus(show, size):
    page = show(mixed(), size=size)
    page.select_option("#group", TRAINING)
    page.get_by_label("Your verdict").nth(12).select_option("0")
    page.get_by_label("Your verdict").nth(12).focus()
    on_top = """() => {
      const { x, y, width, height } = document.activeElement.getBoundingClientRect();
      const seen = [y + 1, y + height - 1].map((at) => document.elementFromPoint(x + width / 2, at));
      return seen.every((node) => node === document.activeElement);
    }"""
    for key in ["Shift+Tab"] * 10 + ["Tab"] * 14:
        page.keyboard.press(key)
        assert page.evaluate(on_top)
    assert page.locator("#saving").bounding_box()["height"] < 90


@pytest.mark.parametrize("size", [PHONE, DESK])
def test_no_table_needs_sideways_scrolling(show, size):
    page = show(mixed(), size=size)
    assert page.eval_on_selector_all("html, .scroll", "(all) => all.every((e) => e.scrollWidth <= e.clientWidth)")
    header = page.locator("#funnel th[scope=col]").all_inner_texts()
    assert [name.split(",")[0] for name in header[1:7]] == ["right"] * 2 + ["wrong"] * 2 + ["ungraded"] * 2


def test_the_page_opens_with_whether_the_judge_is_usable_and_in_use(show):
    rows = [solution(n, correct=n % 2 == 0) for n in range(20)]
    old, new = (Measured(rows, [critique(row, -(row.correct and kind)) for row in rows]) for kind in (True, False))
    update = {"old": old.summary(), "new": new.summary(), "difference": new.minus(old), "set": "test"}
    update |= {"decision": "The old one stays.", "promoted": False, "served": False}
    page = show([(row, critique(row, 0)) for row in rows], size=PHONE, update=update)
    notice, answer = page.locator(".answer").all()
    assert "not in use" in notice.inner_text() and answer.bounding_box()["y"] < 300
    assert all(words in answer.inner_text() for words in ("useless", "catches 10 of 10", "rejects 10 of 10"))
    assert "The old one stays." in page.inner_text("#results")
    cells = page.locator(".update tr", has_text="Good solutions rejected").locator("td").all_inner_texts()
    assert [cell.split()[0] for cell in cells] == ["0.0", "100.0", "+100.0"]


def to_review():
    """Rows by name, each with its outcome and the first errors that the judge and the teacher give."""
    test = {"agreed": (True, -1, -1), "failed": (True, None, -1), "steps": (False, 0, 1), "alarm": (True, 1, -1)}
    train = {f"plain{n}": (True, -1, -1) for n in range(30)} | {"missed": (False, -1, -1), "judged": (True, 2, -1)}
    for held_out, rows in ((True, test), (False, train)):
        for place, speaker in ((1, "judge"), (2, "teacher")):
            solutions = [solution(name, correct=said[0]) for name, said in rows.items()]
            entries = [Entry(row, critique(row, rows[row.id][place])) for row in solutions]
            yield Group(f"{speaker} {held_out}", entries, speaker, correctable=True, held_out=held_out)


@pytest.mark.parametrize("size", [PHONE, DESK])
def test_the_queue_is_reviewed_by_keyboard_alone(show, size):
    page = show(mixed(), size=size, groups=list(to_review()))

    def press(*keys):
        """The card that then has the focus, which must be in full view."""
        for key in keys:
            page.keyboard.press(key)
        card, bar = page.locator("article:focus-within"), page.locator(".controls").bounding_box()
        assert max(0, bar["y"] + bar["height"]) - 1 <= card.bounding_box()["y"] < size["height"] - 150
        return card.locator(".problem").inner_text().removeprefix("problem ")

    assert press(*["Tab"] * 4, "Enter") == "alarm"
    opinions = page.locator(".opinions").first.locator("span").all_inner_texts()
    assert opinions == ["Judge: first error in step 2", "Teacher: no error found", "Outcome: good"]
    assert page.inner_text("button[value=disputed]") == "Disputed 4"
    assert press("r") == "missed"
    assert press("w") == "missed" and page.locator(".blamed").count() == 0  # nobody named a step, so none is guessed
    press(*["ArrowDown"] * 3, "Tab")
    page.keyboard.type("wrong spans")  # the keys are letters here
    assert press("Enter") == "judged"
    assert press("w", "n") == "steps"
    assert [press("n"), press("n"), press("Control+b", "p")] == ["agreed", "failed", "agreed"]
    assert press(*["n"] * 25) == "plain23"  # on the second page
    page.reload()
    assert press("n") == "steps"
    with page.expect_download() as download:
        page.keyboard.press("s")
    saved = {row["id"]: (row["first_error"], row["reason"]) for row in lines_of(download.value.path().read_text())}
    assert saved == {"alarm": (-1, ""), "missed": (1, "wrong spans"), "judged": (2, "")}
