"""What each release offered and stored, as `record.py` wrote it down, still works."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import genprm
from genprm.backends.client import Client
from genprm.models import loading
from genprm.training import launch
from tests.helpers import SMOL
from tests.released import record

RECORDED_WEIGHTS = "12fd25f77366fa6b3b4b768ec3050bf629380bac"  # the base model's commit is part of a cache key


def test_the_public_surface_only_grows():
    assert set(json.loads((record.HERE / "surface-1.json").read_text())) - set(record.surface()) == set()


@pytest.fixture
def unpacked(monkeypatch):
    with tarfile.open(record.HERE / "runs-1.tar.xz") as archive:
        archive.extractall(filter="data")
    monkeypatch.setattr(launch, "subprocess", None)  # nothing may be trained


def stage_files(name):
    return {path: path.read_bytes() for path in Path(name).glob("*/*/**/*") if path.is_file()}


@pytest.mark.parametrize("name", record.RUNS)
def test_a_run_resumes_with_no_request_and_no_training(cli, unpacked, monkeypatch, name):
    monkeypatch.setattr(Client, "complete", None)
    before = stage_files(name)
    cli(*record.words_of(name))
    assert stage_files(name) == before


@pytest.mark.parametrize("name", [name for name in record.RUNS if name not in ("policy", "ablation")])
def test_stages_made_again_from_the_cache_are_the_same(cli, unpacked, monkeypatch, name):
    """So fingerprints, cache keys, filters and judges all still do what they did."""
    if loading.config_file(SMOL).parent.name != RECORDED_WEIGHTS:
        pytest.skip("the base model has a new commit on the hub")
    monkeypatch.setattr(loading, "load_model", None)
    before = {path: data for path, data in stage_files(name).items() if path.name != "manifest.json"}
    for stage in ("data", "teacher", "filter", "eval"):
        shutil.rmtree(Path(name, stage))
    cli(*record.words_of(name))
    noted = b"the pick was forced: the reply was cut off"  # a detail that the release left empty
    assert {path: path.read_bytes().replace(noted, b"") for path in before} == before


@pytest.mark.parametrize("name", ["compact", "prism", "grm", "plus"])
def test_a_judge_loads_and_judges_new_rows(unpacked, name):
    context = {"history": "Be brief."} if name == "plus" else None
    with genprm.load_judge(name, max_tokens=2) as judge:
        critique = judge.critique("What is 2 + 2?", ["It is 4.", "It is 5."], context=context)
    assert len(critique.steps) == 2 and critique.status in ("ok", "truncated", "unparsed")
    assert critique.tokens or critique.score
