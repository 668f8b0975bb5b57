"""The settings that a run's folder has been used with, in `recipes/`. The last are the run's own."""

from pathlib import Path

from genprm.config.recipes import dotted, recipe_files
from genprm.config.settings import RECIPE_VERSION, Recipe
from genprm.records import Json
from genprm.runtime import progress
from genprm.store.folders import read_versioned, write_json


def last_settings(out: Path) -> Json | None:
    files = recipe_files(out)
    return read_versioned(files[-1], RECIPE_VERSION) if files else None


def remember(out: Path, recipe: Recipe) -> None:
    """Every value is written, defaults too, since those may change."""
    files, last, settings = recipe_files(out), last_settings(out), recipe.model_dump(mode="json")
    if settings == last:
        return
    write_json(out / "recipes" / f"{int(files[-1].stem) + 1 if files else 1:04}.json", settings)
    changed = [f"{name} was {old!r}"[:100] for name, old, _ in differences(last or settings, settings)]
    if changed:
        progress.note(f"Other settings than last time: {'; '.join(changed[:6])}. To go back, name {files[-1]}.")


def differences(first: Json, second: Json) -> list[tuple[str, object, object]]:
    """Each setting that differs, with its two values."""
    one, other = dotted(first), dotted(second)
    return [(name, one.get(name), other.get(name)) for name in one | other if one.get(name) != other.get(name)]
