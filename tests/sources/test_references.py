import gzip
import json

import pytest

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.records import problem_key
from genprm.sources.reader import Reader, read_solutions
from tests.helpers import write_jsonl

PUBLIC = {"question": "What is 2 + 3?", "solution": "It is 2 + 3 = 6.\nThe answer is 6.", "answer": "5"}


def selection(tmp_path):
    rows = [
        {"id": "theirs", "text_key": problem_key(PUBLIC["question"] + PUBLIC["solution"])},
        {"id": "ours", "text_key": problem_key(PUBLIC["question"]), "solution": "The answer is 5."},
    ]
    return [write_jsonl(tmp_path / "selection.jsonl", rows)]


def test_hashes_find_their_texts_at_a_url_which_is_fetched_once(tmp_path, endpoint):
    endpoint.routes["GET", "/v1/public.jsonl.gz"] = lambda raw: gzip.compress(json.dumps(PUBLIC).encode())
    for _ in range(2):
        rows = read_solutions(selection(tmp_path), Reading(texts=f"{endpoint.url}/public.jsonl.gz"))
        assert [(row.id, row.problem, len(row.steps), row.correct) for row in rows] == [
            ("theirs", "What is 2 + 3?", 2, False),
            ("ours", "What is 2 + 3?", 1, True),
        ]
        endpoint.routes.clear()
    assert [row.answer for row in Reader([f"{endpoint.url}/public.jsonl.gz"], Reading())] == ["5"]


def test_a_missing_text_or_file_is_named(tmp_path, endpoint):
    other = write_jsonl(tmp_path / "other.jsonl", [PUBLIC | {"solution": "Five."}])
    with pytest.raises(GenprmError, match=r"line 1: no source in data\.texts"):
        list(Reader(selection(tmp_path), Reading(texts=other)))
    with pytest.raises(GenprmError, match=r"Cannot fetch .*404"):
        list(Reader(selection(tmp_path), Reading(texts=f"{endpoint.url}/gone.jsonl")))
