"""What a run's folder has been used with: the settings in `recipes/`, of which the last are its own, and the data."""

from pathlib import Path

from genprm.config.recipes import dotted, recipe_files
from genprm.config.settings import RECIPE_VERSION, Recipe
from genprm.records import Json, Solution, problem_key
from genprm.runtime import progress
from genprm.store.folders import StageFolder, read_versioned, solutions_in, write_json

HeldOut = dict[str, dict[str, list[str]]]  # by set and by problem, the keys of its rows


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


def finished(out: Path, stage: str) -> list[Path]:
    """A stage's folders, latest first."""
    manifests = sorted(out.glob(f"{stage}/*/manifest.json"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    return [path.parent for path in manifests]


def held_out_before(out: Path, data: StageFolder) -> list[HeldOut]:
    """By each data stage, latest first. One that is being made again goes by its own earlier result."""
    folders = sorted(finished(out, "data"), key=lambda folder: folder.stem != data.path.name)
    return [_held_out(folder) for folder in folders]


def held_rows(out: Path) -> dict[str, Solution]:
    """Those of every data stage, by their keys."""
    files = [folder / f"{name}.jsonl" for folder in finished(out, "data")[::-1] for name in ("test", "validation")]
    return {row.key: row for file in files if file.is_file() for row in solutions_in(file)}


def _held_out(folder: Path) -> HeldOut:
    manifest = read_versioned(folder / "manifest.json")
    held: HeldOut = manifest.get("held_out", {})
    as_read = not (manifest.get("usage") or manifest.get("passes"))  # else its rows are not those of the source
    for name in {"test", "validation"} & manifest.get("sets", {}).keys() - held.keys():
        for row in solutions_in(folder / f"{name}.jsonl"):
            held.setdefault(name, {}).setdefault(problem_key(row.problem), []).extend([row.key] * as_read)
    return held


def differences(first: Json, second: Json) -> list[tuple[str, object, object]]:
    """Each setting that differs, with its two values."""
    one, other = dotted(first), dotted(second)
    return [(name, one.get(name), other.get(name)) for name in one | other if one.get(name) != other.get(name)]
