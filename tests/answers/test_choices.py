import pytest

from genprm.answers.choices import chosen_letters
from genprm.answers.extract import answer_key
from tests.helpers import LOOPS


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_a_loop_gives_no_answer(text):
    assert chosen_letters(text) == set() and answer_key(text) != "7"
