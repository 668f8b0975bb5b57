import pytest

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.sources.reader import Reader
from tests.helpers import lines_of, write_jsonl

CHAT = {"messages": [{"role": role, "content": "Hello."} for role in ["user", "assistant"] * 2]}


@pytest.mark.parametrize(
    ("columns", "correct"),
    [
        ({"feedback": "Up"}, True),
        ({"rating": "thumbs_down"}, False),
        ({"outcome": "pass", "feedback": "Too slow."}, True),
        ({"result": "FAIL"}, False),
        ({"correct": "pass"}, True),
        ({"reward": 0.5}, None),
        ({"rating": 1}, None),
    ],
)
def test_words_that_need_no_mapping(columns, correct):
    assert Reader([], Reading()).one(CHAT | columns).correct is correct


def test_a_users_scale_takes_the_place_of_ours(cli, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [CHAT | {"stars": stars} for stars in (5, 1.0, "3", None)])
    words = ["convert", log, "--column", "correct=stars", "--outcome", "5=true", "--outcome", "3=unknown"]
    assert "line 2: its outcome '1' is not in data.outcomes" in " ".join(cli(*words, code=2).err.split())
    found = lines_of(cli(*words, "--outcome", "1=false").out)
    assert [(row["correct"], len(row["steps"])) for row in found] == [(True, 2), (False, 2), (None, 2), (None, 2)]


def test_an_unknown_word_names_the_setting():
    with pytest.raises(GenprmError, match=r"'escalated'.*data\.outcomes"):
        Reader([], Reading(columns={"correct": "status"})).one(CHAT | {"status": "escalated"})
