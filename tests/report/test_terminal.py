from genprm.report.terminal import show_critique
from tests.helpers import critique, solution


def test_the_terminal_shows_steps_from_one_and_text_as_text(capsys):
    row = solution(steps=["[bold]fine", "bad \x1b[2J"])
    show_critique(row, critique(row, 1, "the reason"))
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("first error in step 2", "[bold]fine", "the reason"))
    assert "\x1b" not in shown
