"""Commits on the Hugging Face hub."""

from functools import cache
from pathlib import Path

from genprm.errors import GenprmError, first_line
from genprm.models.loading import config_file

_DOCUMENTS = (".md", ".pdf", ".png", ".jpg", ".svg", ".gitattributes", "LICENSE")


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


def same_model(name: str, earlier: str, latest: str) -> bool:
    """Whether two commits differ only in their documents. False where that cannot be told, and for a data set."""
    from huggingface_hub import model_info, try_to_load_from_cache

    def files(commit: str) -> dict[str, str | None]:
        listed = model_info(name, revision=commit, files_metadata=True, timeout=10).siblings or []
        return {file.rfilename: file.blob_id for file in listed if not file.rfilename.endswith(_DOCUMENTS)}

    try:
        if not try_to_load_from_cache(name, "config.json", revision=latest):  # `model_commit` has fetched a model's
            return False
        before = files(earlier)
        return any(before.values()) and before == files(latest)
    except Exception:  # as above
        return False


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
