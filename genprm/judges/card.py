"""genprm.json: what turns a plain PEFT adapter into a judge."""

import re
from functools import cache
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from genprm.config.recipes import is_run
from genprm.config.settings import Judging, Prompts, ToolName, unwritten
from genprm.errors import GenprmError, first_line
from genprm.models.revisions import at_commit
from genprm.records import Json
from genprm.store.folders import read_versioned, write_json

JUDGE_VERSION = 1


class JudgeCard(BaseModel):
    version: int = JUDGE_VERSION
    kind: str = "generative"
    base_model: str
    base_commit: str | None = unwritten(None)  # on the hub
    merged: bool = False  # the folder holds the whole model, not an adapter
    format: str
    prompts: Prompts
    tool: ToolName
    threshold: float = 0.5
    responses: Json | None = None  # the settings of a guest that compares responses
    max_tokens: int
    solve_first: bool = unwritten(False)
    check_sums: bool = unwritten(False)
    template_args: Json = unwritten({})
    dtype: Literal["auto", "fastest"] = unwritten("auto")
    reading: Json = unwritten({})  # the settings that turned a row into steps, where they are not the defaults
    labels_consulted: int
    labels_kept: int
    training_problems: list[str]  # their `problem_key`s

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(read_versioned(folder / "genprm.json", JUDGE_VERSION))
        except ValidationError as error:
            raise GenprmError(f"{folder / 'genprm.json'} is damaged: {first_line(error)}") from None

    @property
    def base(self) -> str:
        """A name that loads the very weights that it was trained on."""
        return at_commit(self.base_model, self.base_commit)

    def filling(self, settings: Judging) -> Judging:
        """The settings, with what the judge was trained for wherever they leave a choice."""
        trained = {
            "max_tokens": settings.max_tokens or self.max_tokens,
            "solve_first": self.solve_first if settings.solve_first is None else settings.solve_first,
            "check_sums": self.check_sums if settings.check_sums is None else settings.check_sums,
            "template_args": self.template_args | settings.template_args,
            "dtype": self.dtype if settings.dtype == "auto" else settings.dtype,
        }
        return settings.model_copy(update=trained)

    def write(self, folder: Path) -> None:
        write_json(folder / "genprm.json", self.model_dump())


def judge_folder(name: str) -> Path | None:
    """The trained judge that a name stands for: a judge's folder, a run's, or a judge on the hub."""
    for folder in (Path(name), Path(name) / "judge"):
        if (folder / "genprm.json").is_file():
            return folder
    if not (Path(name) / "config.json").is_file() and ((Path(name) / ".lock").exists() or is_run(Path(name))):
        raise GenprmError(f"{name} holds no trained judge yet. Run the sft stage first.")
    return _from_hub(name) if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).exists() else None


@cache
def _from_hub(name: str) -> Path | None:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        hf_hub_download(name, "genprm.json")
    except (EntryNotFoundError, OSError, ValueError):  # an ordinary model; or none, which loading it will report
        return None
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.jinja", "*.txt"]))
    except (OSError, ValueError) as error:
        raise GenprmError(f"Cannot fetch the judge {name}: {first_line(error)}") from error
