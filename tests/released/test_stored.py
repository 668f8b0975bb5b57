"""What users have stored must stay readable. A failure here calls for a new format version and a migration."""

import json
import sqlite3

import pytest

import genprm
from genprm.backends.base import Request
from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Engine
from genprm.records import say
from genprm.store.cache import Cache


def test_the_cache_key_is_that_of_version_1():
    client = open_client(parse_spec("openai:m@http://127.0.0.1:1/v1"), Engine())
    request = Request((say("user", "q"), say("assistant", "a", "b")), 9, 0.5, stop=("\n",), sample=2)
    assert client._identity + request.key == "924b87d651eecbbb07fb127c82939312be9c1861638481e393d2c55d73fe0f75"


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "genprm.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(genprm.GenprmError, match="newer genprm"):
        genprm.load_judge(tmp_path)
    path = Cache().path
    sqlite3.connect(path).execute("PRAGMA user_version = 2")
    with pytest.raises(genprm.GenprmError, match="newer genprm"):
        Cache()
    assert sqlite3.connect(path).execute("PRAGMA user_version").fetchone() == (2,)
