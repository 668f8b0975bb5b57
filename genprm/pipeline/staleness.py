"""What decides a stage, and changes with no act of the user's: commits on the hub, and code.

These are in a stage's manifest, not in its folder's name. So a finished run can still be read after they change, and
only a command that runs stages looks at them.
"""

import shutil
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path

from genprm.answers.imports import imported_code
from genprm.backends.spec import parse_spec
from genprm.judges.card import judge_folder
from genprm.models.revisions import data_set_commit, model_commit, same_model
from genprm.pipeline.run import Run
from genprm.records import Json, digest, file_hash
from genprm.runtime import progress
from genprm.sources.locate import files_of
from genprm.store.folders import StageFolder

_CODE_OF = {
    "data": ("sources/*.py", "answers/*.py", "sampling/policy.py", "models/thinking.py"),
    "teacher": ("tools/*.py", "judges/calculator.py"),  # for the calculator; a model's critiques were paid for
    "filter": ("filtering/*.py",),
    "eval": ("metrics/*.py", "evaluation/summary.py"),
}


def record_versions(run: Run, stage: str) -> None:
    folder = run.folder(stage)
    folder.note(commits=folder.manifest.get("commits", {}) | commits(run, stage), code=_code(run, stage))


def commits(run: Run, stage: str) -> Json:
    """Of all that a finished stage took from the hub."""
    recipe = run.recipe
    if stage == "data":
        names = [guest(recipe).model for guest in recipe.guests_in_use("pass")]
        names += [recipe.policy.model] if run.data.manifest["usage"] else []
        return hub_commits(names, recipe.sources)
    rivals = [*recipe.eval.rivals, *([recipe.teacher.model] if "teacher" in recipe.eval.baselines else [])]
    return hub_commits({"teacher": [recipe.teacher.model], "sft": [recipe.sft.model], "eval": rivals}.get(stage, []))


def hub_commits(models: list[str], sources: list[str] | None = None) -> Json:
    """One that cannot be told, as when the hub is out of reach, is left out."""
    found = {source: data_set_commit(source.partition(":")[0]) for source in sources or () if not files_of(source)}
    for spec in (part for name in models for part in parse_spec(name).parts or [parse_spec(name)]):
        if spec.has_weights and not Path(spec.name).exists():
            judge = judge_folder(spec.name)
            found[spec.name] = judge.name if judge else model_commit(spec.name)
    return {name: commit for name, commit in found.items() if commit}


def set_aside_if_moved(folder: StageFolder, commits_now: Callable[[], Json]) -> None:
    if not folder.exists:
        return
    recorded = folder.manifest.get("commits", {})
    for name, commit in commits_now().items():
        if recorded.get(name, commit) != commit and not same_model(name, recorded[name], commit):
            _set_aside(folder, folder.path, f"{name} has changed")
            return


def check_code(run: Run, stage: str, make: Callable[[Run, str], None]) -> None:
    """Bring a stage that other code made up to date."""
    folder, code = run.folder(stage), _code(run, stage)
    if stage == "eval":
        check_metrics(run)
    elif folder.exists and folder.manifest.get("code", {}) != code:
        _make_again(run, stage, make)
        folder.note(code=code)


def check_metrics(run: Run) -> None:
    """This needs only the stored critiques, so the report does it too."""
    folder, code = run.eval, _code(run, "eval")
    if folder.exists and folder.manifest.get("code", {}) != code:
        run.measure_again()
        folder.note(code=code)


def _make_again(run: Run, stage: str, make: Callable[[Run, str], None]) -> None:
    """If the same comes of it, or it fails, the run stays as it was."""
    folder = run.folder(stage)
    earlier = folder.manifest
    shutil.rmtree(folder.previous, ignore_errors=True)
    folder.path.rename(folder.previous)
    try:
        make(run, stage)
        if folder.manifest["output"] != earlier["output"]:
            _set_aside(folder, folder.previous, "genprm or the grader has changed, and gives other rows")
    finally:
        if folder.previous.exists():
            shutil.rmtree(folder.path, ignore_errors=True)
            folder.previous.rename(folder.path)
    folder.note(commits=earlier.get("commits", {}))


def _set_aside(folder: StageFolder, path: Path, reason: str) -> None:
    places = (folder.path.with_suffix(f".{number}") for number in count(1))
    place = next(place for place in places if not place.exists())
    path.rename(place)
    progress.note(f"{reason}, so the {folder.stage} stage is made anew. Its earlier result is in {place}.")


def _code(run: Run, stage: str) -> Json:
    if stage not in _CODE_OF or (stage == "teacher" and run.recipe.teacher.model != "calculator"):
        return {}
    return {"genprm": _package_code(stage), "grader": imported_code(run.recipe.data.grader) if stage == "data" else {}}


@cache
def _package_code(stage: str) -> str:
    package = Path(__file__).parents[1]
    return digest([file_hash(path) for pattern in _CODE_OF[stage] for path in sorted(package.glob(pattern))])
