import pytest

from genprm.sources.steps import split_steps
from tests.helpers import LOOPS


@pytest.mark.parametrize("text", LOOPS.values(), ids=LOOPS)
def test_a_loop_is_split_with_nothing_lost(text):
    assert "".join("".join(split_steps(text)).split()) == "".join(text.split())
