"""Small runs of each release, as `record.py` stored them, open whole, and buy and train nothing again."""

import shutil
import tarfile
from pathlib import Path

import pytest

import genprm
from genprm.backends.client import Client
from genprm.config.recipes import bundled
from genprm.models import loading, torch_hooks
from genprm.store import migrate
from genprm.store.folders import pairs_in
from genprm.store.migrate import open_recipe
from genprm.training import launch
from tests.helpers import SMOL, lines_of
from tests.released import record

RENEWED = ("manifest.json", "metrics.json")  # one gains the versions of the code, the other is worked out again
RECORDED_WEIGHTS = "12fd25f77366fa6b3b4b768ec3050bf629380bac"  # the base model's commit is part of a cache key


@pytest.fixture
def unpacked(monkeypatch, name):
    with tarfile.open(record.HERE / f"{record.ARCHIVE_OF[name]}.tar.xz") as archive:
        archive.extractall(filter="data")
    monkeypatch.setattr(launch, "subprocess", None)  # nothing may be trained
    for feature in ("has_bfloat16", "has_amx"):  # what `dtype=auto` chose where they were recorded is part of a key too
        monkeypatch.setattr(torch_hooks, feature, lambda: False)
    if loading.config_file(SMOL).parent.name != RECORDED_WEIGHTS:
        pytest.skip("the base model has a new commit on the hub")


@pytest.fixture
def nothing_is_sent(monkeypatch):
    """The recorded teacher is gone, so nothing may connect to its address either."""

    async def stay_idle(client):
        pass

    monkeypatch.setattr(Client, "start", stay_idle)
    monkeypatch.setattr(Client, "_fetch", None)
    monkeypatch.setattr(loading, "load_model", None)


def stage_files(name):
    files = [path for path in Path(name).glob("*/*/**/*") if path.is_file() and path.name not in RENEWED]
    return {path: path.read_bytes() for path in files}


def added_stages(name, before):
    """The candidates of active labelling now have a folder, for which nothing is bought."""
    after = stage_files(name)
    assert {path: after.get(path) for path in before} == before
    return {path.parts[1] for path in after.keys() - before.keys()} - ({"data"} if name == "active" else set())


@pytest.mark.parametrize("name", record.ARCHIVE_OF)
def test_a_run_resumes_with_no_request_and_no_training(cli, unpacked, nothing_is_sent, name):
    before = stage_files(name)
    assert "Other settings" not in cli(*record.words_of(name)).err
    if name not in ("policy", "ablation"):
        assert "Other settings" not in cli("run", f"./{name}").err
    assert not added_stages(name, before)


@pytest.mark.parametrize("name", record.ARCHIVES["runs-2"])
def test_a_run_is_opened_by_its_folder_alone(cli, unpacked, nothing_is_sent, name):
    before = stage_files(name)
    assert "Other settings" not in cli("run", f"./{name}").err
    assert not added_stages(name, before)


@pytest.mark.parametrize("name", [name for name in record.ARCHIVE_OF if name not in ("policy", "ablation")])
def test_stages_made_again_from_the_cache_are_the_same(cli, unpacked, nothing_is_sent, name):
    """So fingerprints, cache keys, filters and judges all still do what they did."""
    before = stage_files(name)
    page = Path(cli("report", *record.words_of(name)[1:]).out.strip()).read_text()
    assert ("Can I use this judge?" in page) != ("preference_accuracy" in Path(name, "metrics.json").read_text())
    for stage in ("data", "teacher", "filter", "eval"):
        shutil.rmtree(Path(name, stage))
    cli(*record.words_of(name))
    noted = b"the pick was forced: the reply was cut off"  # a detail that the release left empty
    assert {path: path.read_bytes().replace(noted, b"") for path in before} == before


@pytest.mark.parametrize("name", ["prism", "stepwiser", "grm", "plus", "active"])
def test_a_stored_judge_gives_the_scores_that_it_gave(unpacked, name):
    (path,) = Path(name).glob("eval/*/judge/test.jsonl")
    solutions, recorded = zip(*pairs_in(path), strict=True)
    shutil.rmtree("cache")
    with genprm.load_judge(name, max_tokens=3, dtype="float32") as judge:
        critiques = [critique for _, critique, _ in judge.assess_all(solutions, False)]
    for critique, old in zip(critiques, recorded, strict=True):
        assert critique.status == old.status == "ok"
        assert [step.score for step in critique.steps] == pytest.approx([step.score for step in old.steps], abs=1e-3)


@pytest.mark.parametrize("name", ["taught"])
def test_a_run_that_was_cut_short_finds_its_replies(cli, unpacked, nothing_is_sent, name):
    (path,) = Path(name).glob("teacher/*/critiques.jsonl")
    before, words = path.read_text(), record.words_of(name)[1:]
    shutil.rmtree(path.parent)
    cli("data", *words)
    cli("teacher", *words)
    assert path.read_text() == before
    assert '<step number="1">' in cli("show", name, "--row", lines_of(before)[0]["solution"]["id"]).out


@pytest.mark.parametrize("name", ["ablation"])
def test_the_curves_of_a_stored_ablation_are_in_its_report(cli, unpacked, name):
    cli("report", *record.words_of(name)[1:])
    assert "Ablation on test" in Path(name, "report.html").read_text()


@pytest.mark.parametrize("name", ["sampled"])
def test_what_the_user_sets_wins_over_what_a_run_keeps(unpacked, name):
    def settings(recipe, *overrides, out=name):
        recipe = open_recipe(recipe, overrides, None, Path(out))[0]
        return recipe.policy.dtype, recipe.sft.dtype, recipe.teacher.ask, recipe.teacher.follow_up

    assert settings("quickstart", out="new") == ("fastest", "fastest", None, None)
    assert settings("quickstart") == ("auto", "auto", "whole", False)
    assert settings("quickstart", "sft.dtype=fastest", "teacher.follow_up=true") == ("auto", "fastest", "whole", True)
    assert settings("quickstart", "teacher.ask=steps") == ("auto", "auto", "steps", None)
    Path("mine.toml").write_text('policy.dtype = "fastest"\nteacher.ask = "steps"')
    assert settings("mine.toml") == ("fastest", "auto", "steps", None)
    assert not Path("new").exists()


@pytest.mark.parametrize("name", ["steps"])
def test_a_stored_run_does_not_name_openais_key_for_another_host(unpacked, name):
    assert "OPENAI_API_KEY" in Path(name, "recipes/0001.json").read_text()
    assert open_recipe(name, [], None, None)[0].teacher.api_key_env is None


@pytest.mark.parametrize("name", ["whole"])
def test_a_run_keeps_its_prompts_when_the_defaults_change(cli, unpacked, nothing_is_sent, monkeypatch, name):
    from genprm.formats.stepwise import Compact
    from genprm.formats.whole import WholeFormat

    for kind in (Compact, WholeFormat):
        monkeypatch.setattr(kind, "defaults", kind.defaults.model_copy(update={"first": f"Hi. {kind.defaults.first}"}))
    folders = sorted(Path(name).glob("*/*/"))
    for stage in ("teacher", "eval"):
        shutil.rmtree(Path(name, stage))
    cli("run", f"./{name}")
    assert set(folders) <= set(Path(name).glob("*/*/"))


@pytest.mark.parametrize("name", ["steps"])
@pytest.mark.parametrize("named", ["distil", bundled("pipelines/distil.toml")])
def test_a_stored_run_of_distil_goes_on_as_self_taught(unpacked, monkeypatch, name, named):
    read, real = [], migrate.recipe_values
    monkeypatch.setattr(migrate, "recipe_values", lambda file, plan: read.append(file) or real(file, plan))
    Path("data/runs").mkdir(parents=True)
    open_recipe(str(named), [], None, None)
    Path(name).rename("data/runs/distil")
    recipe, folder = open_recipe(str(named), [], None, None)
    assert read == ["distil", "self-taught"]
    assert (recipe.teacher.model, folder) == ("HuggingFaceTB/SmolLM3-3B", Path("data/runs/distil"))


@pytest.mark.parametrize("name", ["steps"])
@pytest.mark.parametrize("recipe", ["agents", "logic"])
def test_a_stored_run_keeps_the_teacher_that_its_recipe_had(unpacked, name, recipe):
    assert open_recipe(recipe, [], None, Path(name))[0].teacher.model.startswith("HuggingFaceTB/")
    assert open_recipe(recipe, ["teacher.model=calculator"], None, Path(name))[0].teacher.model == "calculator"
