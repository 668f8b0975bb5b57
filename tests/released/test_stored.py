"""What users have stored must stay readable. A failure here calls for a new format version and a migration."""

import json
import sqlite3
from pathlib import Path

import pytest

import genprm
from genprm.backends.base import Request
from genprm.backends.spec import open_client, parse_spec
from genprm.commands.on_runs import open_run
from genprm.config.settings import Engine
from genprm.records import say
from genprm.store.cache import Cache
from tests.helpers import sums, write_jsonl


def test_the_cache_key_is_that_of_version_1():
    client = open_client(parse_spec("openai:m@http://127.0.0.1:1/v1"), Engine())
    request = Request((say("user", "q"), say("assistant", "a", "b")), 9, 0.5, stop=("\n",), sample=2)
    assert client._identity + request.key == "924b87d651eecbbb07fb127c82939312be9c1861638481e393d2c55d73fe0f75"


def test_the_folders_of_a_migrated_run_have_the_names_that_they_had(cli, tiny):
    write_jsonl(Path("rows.jsonl"), sums(6))
    Path("mine.toml").write_text('[data]\nsource = "rows.jsonl"\ntest_problems = 1')
    Path("run/data/earlier").mkdir(parents=True)
    Path("run/data/earlier/manifest.json").write_text('{"version": 1, "defaults": 2}')
    for stage in ("data", "teacher"):
        cli(stage, "mine.toml", f"sft.model={tiny()}", "--out", "run")
    run = open_run(["mine.toml"], Path("run"))
    names = [folder.path.name for folder in (run.data, run.teacher, run.filter, run.sft)]
    assert names == ["f92430ad1be5", "16f1dcd8f7ca", "805934c5f359", "2784ce1cbe6c"]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "genprm.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(genprm.GenprmError, match="newer genprm"):
        genprm.load_judge(tmp_path)
    path = Cache().path
    sqlite3.connect(path).execute("PRAGMA user_version = 2")
    with pytest.raises(genprm.GenprmError, match="newer genprm"):
        Cache()
    assert sqlite3.connect(path).execute("PRAGMA user_version").fetchone() == (2,)
