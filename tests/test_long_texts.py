"""A model that loops writes one piece again and again. Each of these took minutes, or failed, at this length."""

import pytest

from genprm.answers.choices import chosen_letters
from genprm.answers.extract import answer_key
from genprm.formats.sections import parse_critique
from genprm.sources.steps import split_steps

PIECES = ["\n", " ", "*", "$", r"\boxed{", r"\(", r"\[", r"\begin{a}", "```python\n", "#### 1 2\n", '{"a', "1"]


@pytest.mark.parametrize("piece", PIECES)
def test_a_loop_is_read_and_says_nothing(piece):
    text = f"So{piece * (100_000 // len(piece))}it goes"
    assert "".join("".join(split_steps(text)).split()) == "".join(text.split())
    assert not any(section.verdict is not None for section in parse_critique(text, ["a"]).steps)
    assert chosen_letters(text) == set() and answer_key(text) != "7"
