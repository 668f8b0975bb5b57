"""Read a recipe from TOML and `section.key=value` overrides, and say where each fault is."""

import json
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError, create_model

from genprm import registry
from genprm.config.section import Section
from genprm.config.settings import RECIPE_VERSION, Recipe
from genprm.errors import GenprmError, suggest
from genprm.records import Json

S = TypeVar("S", bound=Section)
_guests = {name: registry.guest("section", name) for name in registry.guest_names("section")}
_fields: Json = {name: (section, Field(default_factory=section)) for name, section in _guests.items()}
FullRecipe = create_model("FullRecipe", __base__=Recipe, __module__=__name__, **_fields)


def bundled(relative: str) -> Path:
    """A file that ships with genprm: inside the package when it is installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / relative


def shipped(name: str, pattern: str) -> Path:
    """What `bundled:NAME` stands for, among the files or folders in `data/` that fit the pattern."""
    known = {f"bundled:{path.stem}": path for path in bundled("data").glob(pattern)}
    if name not in known:
        raise GenprmError(f"No '{name}' ships with genprm's {Path(pattern).parts[0]}. {suggest(name, known)}")
    return known[name]


def recipe_files(out: Path) -> list[Path]:
    return sorted((out / "recipes").glob("[0-9][0-9][0-9][0-9].json"))


def is_run(folder: Path) -> bool:
    return bool(recipe_files(folder)) or any(folder.glob("data/*/manifest.json"))


def locate_recipe(name: str) -> tuple[str, Path]:
    """For a RECIPE: the file or bundled name to read, and the run's folder unless the user names another."""
    path = Path(name)
    if path.suffix == ".json" and path.parent.name == "recipes":
        return name, path.parent.parent
    if path.resolve() == bundled(f"pipelines/{path.stem}.toml").resolve():  # so that a stored run knows it again
        name = path.stem
    if name in {file.stem for file in bundled("pipelines").rglob("*.toml")} or not is_run(path):
        return name, Path("data/runs") / path.stem
    if not recipe_files(path):
        raise GenprmError(
            f"{name} holds no stored settings. Run one stage with its recipe, its overrides and --out {name}; "
            "nothing is made again, and from then on the folder's name is enough."
        )
    return str(recipe_files(path)[-1]), path


def load_recipe(name: str, overrides: Sequence[str] = (), plan: str | None = None) -> Recipe:
    """An ablation's `plan` goes over the recipe, and `overrides` over both."""
    values, origin = recipe_values(name, plan)
    return settle(FullRecipe, values, overrides, origin)


def recipe_values(name: str, plan: str | None) -> tuple[Json, tuple[Path, str] | None]:
    """What the files say, and the path and text of the last one."""
    origin: tuple[Path, str] | None = None
    if Path(name).suffix == ".json" and Path(name).is_file():  # from a run's `recipes/`
        values = _stored(Path(name))
        stored_grid = values.pop("ablate", {})
        if not plan:  # a list of one grid, or none, goes back to the table that `ablate.grid.KEY=` can add to
            values["ablate"] = {key: _unlisted(value) for key, value in stored_grid.items() if value != []}
    else:
        values, origin = _read(name, "Recipe", ["pipelines", "pipelines/methods"])
    if plan:
        changes, origin = _read(plan, "Plan", ["pipelines/ablations"])
        values = merged(values, changes)
    return values, origin


def _stored(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise GenprmError(f"{path} is no stored recipe. Name a run's folder, or a TOML file.") from None


def _unlisted(value: object) -> object:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def merged(values: Json, changes: Json) -> Json:
    both = {key for key in changes if isinstance(changes[key], dict) and isinstance(values.get(key), dict)}
    return values | changes | {key: merged(values[key], changes[key]) for key in both}


def dotted(table: Json, prefix: str = "") -> Json:
    """TOML reads `sft.epochs = 1` as nested tables, and `"sft.epochs" = 1` as one key. Both are meant alike."""
    flat: Json = {}
    for key, value in table.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def place_of(values: Json, name: str) -> tuple[Json, str]:
    """The table that a setting belongs in, which is made if need be, and its key there."""
    *sections, key = name.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise GenprmError(f"Cannot set '{name}': '{section}' is a value, not a section.")
    return values, key


def _read(name: str, kind: str, folders: Sequence[str]) -> tuple[Json, tuple[Path, str]]:
    path = Path(name)
    if not path.is_file():
        known = {file.stem: file for folder in folders for file in bundled(folder).glob("*.toml")}
        if name not in known:
            names = [file.stem for file in bundled(folders[0]).glob("*.toml")]
            raise GenprmError(f"{kind} '{name}' is neither a file nor a bundled one. {suggest(name, names)}")
        path = known[name]
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        values = tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise GenprmError(f"{path}, line {line}: this is not UTF-8 text. Save the recipe as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GenprmError(f"{path} is not valid TOML: {error}") from error
    if not values:
        raise GenprmError(f"{path} holds no settings. Start from a copy of {bundled('pipelines/quickstart.toml')}.")
    if isinstance(values.get("version"), int) and values["version"] != RECIPE_VERSION:
        raise GenprmError(f"{path} has version {values['version']!r}; this genprm reads version {RECIPE_VERSION}.")
    return values, (path, text)


def settle(kind: type[S], values: Json, overrides: Sequence[str] = (), origin: tuple[Path, str] | None = None) -> S:
    """Apply `key=value` overrides and validate, naming the place of each fault."""
    overridden = [_override(values, override) for override in overrides]
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            keys = [key for key in fault["loc"] if isinstance(key, str)]
            name, place = ".".join(keys), ""
            if origin and keys and not any(f"{key}.".startswith(f"{name}.") for key in overridden):
                line = _line_of(keys, origin[1])
                place = f"{origin[0]}, line {line}: " if line else f"{origin[0]}: "
            if fault["type"] == "extra_forbidden":  # the value is not shown: it may be a key typed in the wrong place
                faults.append(f"{place}Unknown setting '{name}'. {suggest(name, _setting_names(kind, keys))}")
            else:
                reason = fault["msg"].removeprefix("Value error, ")
                hidden = isinstance(fault["input"], dict) or name.endswith("api_key_env")
                given = "" if hidden or fault["input"] == "" else f", not {fault['input']!r}"
                faults.append(f"{place}{name or 'recipe'}: {reason}{given}.")
        raise GenprmError("\n".join(faults)) from None


def _override(values: Json, override: str) -> str:
    name, equals, text = override.partition("=")
    if not equals or not name:
        raise GenprmError(f"'{override}' is not a setting. Write section.key=value, such as sft.epochs=2.")
    values, key = place_of(values, name)
    try:
        values[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # a shell strips quotes, so bare words are text
        listed = text.startswith("[") and text.endswith("]")
        values[key] = [item.strip() for item in text[1:-1].split(",")] if listed else text
    if not text:  # back to the default
        del values[key]
    return name


def _setting_names(kind: Any, keys: list[str]) -> list[str]:
    """The settings beside a misspelt one, or the same name in another section."""
    for section, field in kind.model_fields.items():
        if keys[-1] in getattr(field.annotation, "model_fields", {}) and len(keys) == 1:
            return [f"{section}.{keys[-1]}"]
    for key in keys[:-1]:
        kind = kind.model_fields[key].annotation
        kind = getattr(kind, "__args__", [kind])[0]
    return [".".join([*keys[:-1], name]) for name in kind.model_fields]


def _line_of(keys: list[str], text: str) -> int | None:
    section: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        found: list[str] = []
        if header := re.match(r"\s*\[+\s*([\w.-]+)\s*\]", line):
            found = section = header[1].split(".")
        elif setting := re.match(r"\s*([\w.-]+)\s*=", line):
            found = section + setting[1].split(".")
        if found[: len(keys)] == keys:
            return number
    return None
