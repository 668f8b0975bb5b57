"""A run's `judge/`: a copy of its latest judge, with a model card."""

import shutil
from pathlib import Path

from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.records import Json
from genprm.report.model_card import MARK, model_card
from genprm.store.folders import StageFolder, replacing, write_json


def check_room(target: Path) -> None:
    if target.exists() and not (target / "genprm.json").is_file():
        raise GenprmError(f"{target} exists and is not a genprm judge. Move it, or use another --out.")


def publish(sft: StageFolder, recipe: Recipe, threshold: float | None, metrics: Json | None) -> None:
    """Copy the judge to `judge/`. The one that it replaces stays in its own stage folder.

    With no `threshold`, a judge that is there already keeps the one that it has.
    """
    source, target = sft.path / "judge", sft.out / "judge"
    check_room(target)
    card = JudgeCard.read(source).model_copy(update={"threshold": threshold} if threshold else {})
    weights = target / "adapter_model.safetensors"
    same = weights.is_file() and loading.file_hash(weights) == sft.manifest["output"]["adapter"]
    if not same or JudgeCard.read(target).model_copy(update={"threshold": card.threshold}) != card:
        draft, old = sft.out / ".judge.partial", sft.out / ".judge.old"
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree(source, draft)
        card.write(draft)
        if target.exists():
            _copy_users_files(target, draft)
        (sft.out / "metrics.json").unlink(missing_ok=True)  # it describes the judge that is leaving
        if target.exists():
            target.rename(old)
        draft.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    elif threshold:
        card.write(target)
    if metrics:
        write_json(sft.out / "metrics.json", metrics)
    readme = target / "README.md"
    if not readme.exists() or (metrics and MARK.encode() in readme.read_bytes()):
        with replacing(readme) as file:
            file.write(model_card(card, recipe, metrics))


def _copy_users_files(judge: Path, draft: Path) -> None:
    """Whatever else stands in a judge's folder goes with its successor."""
    for path in judge.iterdir():
        our_card = path.name == "README.md" and MARK.encode() in path.read_bytes()
        if our_card or path.name == "scorer" or (draft / path.name).exists():
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, draft / path.name, symlinks=True)
        else:
            shutil.copy2(path, draft / path.name, follow_symlinks=False)
