from dataclasses import replace

import pytest

from genprm.evaluation.funnel import Funnel
from genprm.evaluation.summary import Measured
from genprm.report.page import render_page
from genprm.report.terminal import show_critique
from tests.helpers import HOSTILE, browser_page, critique, solution


@pytest.fixture
def show(tmp_path):
    with browser_page() as (page, faults):
        page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))

        def open_page(entries, name="test"):
            funnel = Funnel()
            list(funnel.watch(entry[:2] for entry in entries))
            figures = Measured(*list(zip(*entries[:50], strict=True))[:2]).summary()
            metrics = {
                "labels_consulted": 1,
                "labels_kept": 1,
                "sets": {name: {"judges": {"judge": figures}, "differences": {}}},
            }
            html = render_page(
                name,
                "",
                {"Teacher": name},
                funnel.summary(entry[2] for entry in entries),
                [[1, 0.9], [2, 0.1]],
                metrics,
                {name: [(*entry, []) for entry in entries]},
            )
            (tmp_path / "report.html").write_text(html)
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield open_page
        assert faults == []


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


def test_the_terminal_shows_steps_from_one_and_text_as_text(capsys):
    row = solution(steps=["[bold]fine", "bad \x1b[2J"])
    show_critique(row, critique(row, 1, "the reason"))
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("first error in step 2", "[bold]fine", "the reason"))
    assert "\x1b" not in shown
