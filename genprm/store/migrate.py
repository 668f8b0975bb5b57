"""Bring a run of an earlier release to the current format, once. No other code knows that there was an earlier one.

A run goes on under the defaults that it began with: others would buy its replies and train its judge again.
`kept.toml` lists them. They are written into the run's stored recipes, and into its `kept.json` for when it is named
with a recipe file again.
"""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from genprm.config.recipes import FullRecipe, locate_recipe, merged, place_of, recipe_files, recipe_values, settle
from genprm.config.settings import RECIPE_VERSION, Recipe
from genprm.errors import GenprmError
from genprm.records import Json, digest
from genprm.store.folders import DEFAULTS, RUN_VERSION, read_versioned, write_json


def open_recipe(name: str, overrides: Sequence[str], plan: str | None, out: Path | None) -> tuple[Recipe, Path]:
    """The settings and the folder of the run that a command names."""
    file, folder = locate_recipe(name)
    is_stored = Path(file).suffix == ".json"
    if is_stored:
        migrate(folder)
    kept = migrate(out or folder)
    values, origin = recipe_values(kept["renamed"].get(file, file), plan)
    if not is_stored:
        for setting, value in kept["bundled"].get(file, {}).items():
            table, key = place_of(values, setting)
            table[key] = value
        _fill(values, kept["settings"], asks_by_steps="teacher.ask=steps" in overrides)
    return settle(FullRecipe, values, overrides, origin), out or folder


def migrate(out: Path) -> Json:
    """Returns what the run keeps. `kept.json` is written last, so an interrupted migration is made again."""
    path = out / "kept.json"
    kept: Json = {"version": RUN_VERSION, "settings": {}, "bundled": {}, "renamed": {}}
    kept |= read_versioned(path) if path.is_file() else {"defaults": _first_defaults(out)}
    if kept["defaults"] >= DEFAULTS:
        return kept
    releases = tomllib.loads(Path(__file__).with_name("kept.toml").read_text(encoding="utf-8"))
    for number in range(kept["defaults"], DEFAULTS):
        kept = merged(releases[str(number)], kept)
    for file in [*recipe_files(out), *recipe_files(out / "pilot")]:
        values = read_versioned(file, RECIPE_VERSION)
        _forget_default_key(values)
        with suppress(GenprmError):  # a fault in it is reported if it is ever used
            _fill(values, kept["settings"])
            values = settle(FullRecipe, values).model_dump(mode="json")
        write_json(file, values)
    _complete_ablation(out)
    kept["defaults"] = DEFAULTS
    write_json(path, kept)
    return kept


def _manifests(out: Path, stage: str) -> list[Json]:
    folders = out, out / "pilot", out / "compare"
    return [read_versioned(path) for folder in folders for path in folder.glob(f"{stage}/*/manifest.json")]


def _first_defaults(out: Path) -> int:
    """The first release wrote no number, and the second wrote it for the data stage alone."""
    numbers = [manifest.get("defaults", 1) for manifest in _manifests(out, "data")]
    numbers += [manifest.get("defaults", 2) for stage in ("teacher", "learn") for manifest in _manifests(out, stage)]
    return min(numbers, default=DEFAULTS)


def _fill(values: Json, settings: Json, asks_by_steps: bool = False) -> None:
    """Give a recipe's values the settings that they leave open."""
    if not settings:
        return
    asks_by_steps = asks_by_steps or place_of(values, "teacher.ask")[0].get("ask") == "steps"
    for setting, value in settings.items():
        if setting == "teacher.follow_up" and asks_by_steps:  # that way of asking has always had follow-ups
            continue
        table, key = place_of(values, setting)
        if table.get(key) is None:
            table[key] = value


def _forget_default_key(values: Json) -> None:
    """The default was stored spelt out. Now that would send OpenAI's key to whichever host the section names."""
    for section in values.values():
        if isinstance(section, dict) and section.get("api_key_env") == "OPENAI_API_KEY":
            del section["api_key_env"]


def _complete_ablation(out: Path) -> None:
    """The first release stored fewer facts about an ablation."""
    path = out / "ablation.json"
    if not path.is_file():
        return
    ablation = read_versioned(path)
    ablation.setdefault("sources", sorted({digest(data["inputs"]["files"]) for data in _manifests(out, "data")}))
    for curve in ablation["curves"]:
        curve.update({"margin": 0.0, "blind": None, "levers": []} | curve)
        for point in curve["points"]:
            point.setdefault("labels", point["labels_consulted"] + point["validation_labels"])
    write_json(path, ablation)
