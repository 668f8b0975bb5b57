"""A run's `judge/`: a copy of its latest judge, with a model card. An update keeps the one before it."""

import shutil
from pathlib import Path

from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.judges.card import JudgeCard
from genprm.records import Json, file_hash
from genprm.report.model_card import MARK, model_card
from genprm.store.folders import StageFolder, replacing, write_json

PREVIOUS = "previous-judge"
_LEAVING, _ITS_METRICS = ".judge.old", ".metrics.json"


def adapter_in(judge: Path) -> str | None:
    weights = judge / "adapter_model.safetensors"
    return file_hash(weights) if weights.is_file() else None


def check_room(target: Path) -> None:
    if target.exists() and not (target / "genprm.json").is_file():
        raise GenprmError(f"{target} exists and is not a genprm judge. Move it, or use another --out.")


def publish(
    sft: StageFolder, recipe: Recipe, threshold: float | None, metrics: Json | None, keep: bool = False
) -> None:
    """Copy the judge to `judge/`. The one that it replaces stays in its own stage folder.

    With no `threshold`, a judge that is there already keeps the one that it has.
    """
    source, target = sft.path / "judge", sft.out / "judge"
    check_room(target)
    card = JudgeCard.read(source).model_copy(update={"threshold": threshold} if threshold else {})
    same = not keep and adapter_in(target) == sft.manifest["output"]["adapter"]
    if not same or JudgeCard.read(target).model_copy(update={"threshold": card.threshold}) != card:
        draft = sft.out / ".judge.partial"
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(source, draft)
        card.write(draft)
        if target.exists():
            _copy_users_files(target, draft)
        _install(draft, sft.out, keep)
    elif threshold:
        card.write(target)
    if metrics:
        write_json(sft.out / "metrics.json", metrics)
    readme = target / "README.md"
    if not readme.exists() or (metrics and MARK.encode() in readme.read_bytes()):
        with replacing(readme) as file:
            file.write(model_card(card, recipe, metrics))


def bring_back(out: Path) -> None:
    """`judge/` and the previous one change places."""
    if not (out / PREVIOUS / "genprm.json").is_file():
        raise GenprmError(f"No update has replaced the judge in {out}, so there is none to bring back.")
    _install(out / PREVIOUS, out, keep=True)


def mend_swap(out: Path) -> None:
    """A command may have been killed between the two renames of `_install`."""
    if (out / _LEAVING / "genprm.json").is_file() and not (out / "judge").exists():
        _install((out / _LEAVING).rename(out / ".judge.back"), out, keep=False)


def _install(judge: Path, out: Path, keep: bool) -> None:
    """By renaming, so that the files of a judge that is being served never change. Each takes its metrics along."""
    target, leaving, metrics = out / "judge", out / _LEAVING, out / "metrics.json"
    shutil.rmtree(leaving, ignore_errors=True)
    if target.exists():
        if metrics.exists():
            metrics.replace(target / _ITS_METRICS)
        target.rename(leaving)
    metrics.unlink(missing_ok=True)
    judge.rename(target)
    if (target / _ITS_METRICS).exists():
        (target / _ITS_METRICS).replace(metrics)
    if keep:
        shutil.rmtree(out / PREVIOUS, ignore_errors=True)
        leaving.rename(out / PREVIOUS)
    shutil.rmtree(leaving, ignore_errors=True)


def _copy_users_files(judge: Path, draft: Path) -> None:
    """Whatever else stands in a judge's folder goes with its successor."""
    for path in judge.iterdir():
        our_card = path.name == "README.md" and MARK.encode() in path.read_bytes()
        if our_card or path.name in ("scorer", _ITS_METRICS) or (draft / path.name).exists():
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, draft / path.name, symlinks=True)
        else:
            shutil.copy2(path, draft / path.name, follow_symlinks=False)
