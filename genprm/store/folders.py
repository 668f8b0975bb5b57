"""Stage folders. Each is named by a fingerprint of all that decides its contents; its manifest is written last."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any, TextIO

from genprm.errors import GenprmError
from genprm.records import Critique, Json, Solution, digest, file_hash

RUN_VERSION = 1
DEFAULTS = 3  # raised in each release that changes a default; see `kept.toml`
_OUTPUTS = {  # the data stage's are its sets
    "teacher": {"critiques": "critiques.jsonl"},
    "filter": {"kept": "kept.jsonl"},
    "sft": {"adapter": "judge/adapter_model.safetensors"},
}


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a file that appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_versioned(path: Path, version: int = RUN_VERSION) -> Json:
    try:
        value = json.loads(path.read_text(encoding="utf-8"))
        found = int(value["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise GenprmError(f"{path} is damaged. Delete it and run its stage again.") from error
    if found > version:
        raise GenprmError(f"{path} has format {found}, from a newer genprm. Upgrade to open it.")
    return dict(value)


@contextmanager
def writing_rows(path: Path) -> Iterator[Callable[[Json], Any]]:
    import jsonlines

    with replacing(path) as file, jsonlines.Writer(file) as writer:
        yield writer.write


def write_rows(path: Path, rows: Iterable[Json]) -> None:
    with writing_rows(path) as write:
        for row in rows:
            write(row)


def read_rows(path: Path) -> Iterator[Json]:
    import jsonlines

    try:
        with jsonlines.open(path) as reader:
            yield from reader
    except (jsonlines.InvalidLineError, FileNotFoundError) as error:
        raise GenprmError(f"{path} is damaged ({error}). Delete its folder and run its stage again.") from error


def solutions_in(path: Path) -> Iterator[Solution]:
    return map(Solution.from_dict, read_rows(path))


def write_solutions(path: Path, solutions: Iterable[Solution]) -> Json:
    """Returns their counts. They may be read from the same file meanwhile."""
    outcomes = Counter[bool | None]()
    with writing_rows(path) as write:
        for solution in solutions:
            outcomes[solution.correct] += 1
            write(solution.to_dict())
    graded = {"right": outcomes[True], "wrong": outcomes[False], "ungraded": outcomes[None]}
    return {"solutions": outcomes.total()} | graded


def pairs_in(path: Path) -> Iterator[tuple[Solution, Critique]]:
    return ((Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"])) for row in read_rows(path))


def pair_row(solution: Solution, critique: Critique) -> Json:
    return {"solution": solution.to_dict(), "critique": critique.to_dict()}


@dataclass(frozen=True)
class StageFolder:
    out: Path
    stage: str
    inputs: Json

    @property
    def path(self) -> Path:
        return self.out / self.stage / digest(self.inputs)[:12]

    @property
    def previous(self) -> Path:
        """Where its earlier result lies while the stage is made again."""
        return self.path.with_suffix(".previous")

    @property
    def exists(self) -> bool:
        return (self.path / "manifest.json").is_file()

    @property
    def manifest(self) -> Json:
        return read_versioned(self.path / "manifest.json")

    @property
    def done(self) -> bool:
        """Finished, with no failed request that another run could mend."""
        return self.exists and not self.manifest.get("failed_requests")

    @property
    def output(self) -> Json:
        """The hashes of what it wrote, by which the next stage is named."""
        if not self.exists:
            command = "teacher" if self.stage == "filter" else self.stage
            others = " It has run with other settings or files." if (self.out / self.stage).is_dir() else ""
            raise GenprmError(
                f"The {command} stage has not finished in {self.out} with these settings.{others} "
                f"Run `{command}` first with the same recipe and settings, or `genprm run` for every stage."
            )
        self.verify()
        return dict(self.manifest["output"])

    def verify(self) -> None:
        """Refuse a finished stage whose files are no longer those that it wrote."""
        hashes = self.manifest["output"]
        for name, path in self._outputs(self.manifest).items():
            if not path.is_file() or _hash(path, path.stat().st_size, path.stat().st_mtime_ns) != hashes[name]:
                raise GenprmError(
                    f"{path} has changed since the {self.stage} stage wrote it. Restore it, or delete {self.path} "
                    "and run the stage again; stored replies are not bought again."
                )

    def set_file(self, name: str) -> Path:
        """Of the data stage."""
        return self.path / str(self.manifest["sets"][name]["file"])

    def note(self, **facts: Any) -> None:
        """Add to a finished stage's manifest. Its time stays that of the stage's end."""
        path = self.path / "manifest.json"
        if self.manifest | facts != self.manifest:
            ended = path.stat().st_mtime_ns
            write_json(path, self.manifest | facts)
            os.utime(path, ns=(ended, ended))

    def finish(self, **facts: Any) -> None:
        packages = {name: metadata.version(name) for name in ("genprm", "torch", "transformers", "peft")}
        manifest = {"version": RUN_VERSION, "defaults": DEFAULTS, "stage": self.stage, "inputs": self.inputs}
        output = {name: file_hash(path) for name, path in self._outputs(facts).items()}
        write_json(self.path / "manifest.json", manifest | {"packages": packages, "output": output} | facts)

    def _outputs(self, facts: Json) -> dict[str, Path]:
        files = _OUTPUTS.get(self.stage) or {name: each["file"] for name, each in facts.get("sets", {}).items()}
        return {name: self.path / file for name, file in files.items()}


@lru_cache(maxsize=256)
def _hash(path: Path, size: int, changed: int) -> str:
    return file_hash(path)


def exclusive(out: Path) -> AbstractContextManager[object]:
    """One command at a time in a run folder. The system frees the lock when its process dies."""
    from filelock import FileLock, Timeout

    out.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise GenprmError(f"Another genprm command is working in {out}. Wait for it, or use another --out.") from None
