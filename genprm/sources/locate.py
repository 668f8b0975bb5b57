"""What a source's name stands for: files, a URL's file, or a data set on the hub."""

import glob
import os
import re
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from genprm.config.recipes import shipped
from genprm.errors import GenprmError, first_line, suggest
from genprm.records import Json, digest, file_hash
from genprm.store.cache import cache_folder

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".traj")
_HUB = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.+\[\]%-]+){0,2}")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_file(folder: Path, split: str) -> Path:
    """In a data set that genprm exported."""
    return folder / f"{split}-genprm.parquet"


def files_of(source: str) -> list[Path]:
    """The files that a source names; none means that it is a hub name."""
    if source.startswith("bundled:"):
        return [shipped(source, "problems/*.jsonl")]
    if re.match("https?://", source):
        return [_fetched(source)]
    path = Path(source).expanduser()
    if path.is_dir() and split_file(path, "train").is_file():  # as on the hub, the other splits must be named
        files = [split_file(path, "train")]
    elif path.is_dir():
        inside = (file for file in sorted(path.rglob("*")) if suffix_of(file) in SUFFIXES)
        files = [file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    elif path.exists():
        return [path]
    elif _HUB.fullmatch(source) and suffix_of(path) not in SUFFIXES and not path.parent.is_dir():
        return []
    elif glob.has_magic(source):
        files = [Path(name) for name in sorted(glob.glob(str(path), recursive=True)) if os.path.isfile(name)]
    else:
        beside = [str(file) for file in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggest(source, beside) if beside else ""
        raise GenprmError(f"No such file: {source}. {hint if hint.startswith('Did') else 'Check the path.'}")
    if not files:
        raise GenprmError(f"{source} holds no data file ({', '.join(SUFFIXES)}).")
    return files


def source_stamp(source: str) -> list[str]:
    """Changes when the source's contents do. A hub data set counts by its name."""
    return [file_hash(path) for path in files_of(source)] or [source]


def hub_rows(source: str) -> Iterator[tuple[str, Json]]:
    """NAME, NAME:SPLIT or NAME:CONFIG:SPLIT. With no split: `train` if there is one, else all of them."""
    import datasets

    name, *rest = source.split(":")
    try:
        loaded = datasets.load_dataset(name, rest[0] if len(rest) == 2 else None, split=rest[-1] if rest else None)
    except Exception as error:  # datasets has no common base for its errors
        raise GenprmError(
            f"'{source}' is not a file here and cannot be loaded from the Hugging Face hub as NAME[:CONFIG]:SPLIT. "
            f"({first_line(error)})"
        ) from error
    splits = [loaded] if rest else [loaded["train"]] if "train" in loaded else loaded.values()
    for split in splits:
        for number, row in enumerate(split, 1):
            yield f"{source}, row {number}", row


def _fetched(source: str) -> Path:
    """A URL's file is downloaded once."""
    path = cache_folder() / "texts" / digest(source) / Path(source).name
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with urlopen(source, timeout=60) as reply, (path.parent / "partial").open("wb") as file:
                file.write(reply.read())  # which raises if the body ends early
        except (OSError, HTTPException) as error:
            remedy = "Download it, and name the file in its place"
            raise GenprmError(f"Cannot fetch {source} ({first_line(error)}). {remedy}.") from None
        (path.parent / "partial").replace(path)
    return path
