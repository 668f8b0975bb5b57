"""Commits on the Hugging Face hub."""

from functools import cache
from pathlib import Path

from genprm.errors import GenprmError, first_line
from genprm.models.loading import config_file


def model_commit(name: str) -> str | None:
    """The one that the name loads now. None for a folder, and for a model that cannot be fetched."""
    try:
        return None if Path(name).is_dir() else config_file(name).parent.name
    except GenprmError:
        return None


@cache
def data_set_commit(name: str) -> str | None:
    from huggingface_hub import dataset_info

    try:
        return dataset_info(name, timeout=10).sha
    except Exception:  # the hub's client has no common base for its errors; `datasets` then reads its cache
        return None


def at_commit(name: str, commit: str | None) -> str:
    """A name that loads this commit of a model: the model's own while that is its latest, and else a folder."""
    if commit is None or commit == model_commit(name):
        return name
    from huggingface_hub import snapshot_download

    try:
        for weights in ("*.safetensors", "*.bin"):
            wanted = [weights, "*.json", "*.jinja", "*.txt", "*.model"]
            folder = snapshot_download(name, revision=commit, allow_patterns=wanted, ignore_patterns="*/*")
            if any(Path(folder).glob(weights)):
                break
    except (OSError, ValueError) as error:
        raise GenprmError(
            f"This judge was trained on commit {commit} of {name}, which cannot be fetched. ({first_line(error)})"
        ) from error
    return str(folder)
