"""A recipe and its folder: which stage folder holds each stage's result under these settings.

A stage's inputs name the contents of what came before it, not its settings. So a change that leaves an output as it
was reruns nothing further on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from genprm.answers.grading import grader_stamp
from genprm.backends.spec import parse_spec
from genprm.config import Recipe, Teacher, ToolName
from genprm.errors import GenprmError
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.models import file_hash
from genprm.records import Critique, Json, Solution, digest
from genprm.sources.locate import source_stamp
from genprm.stages.asking import keeps_first_defaults, settled_teacher
from genprm.store.folders import StageFolder, read_rows

# Raise a stage's number when a change to the code changes what it writes.
CODE = {"data": 2, "teacher": 1, "filter": 2, "sft": 2, "eval": 1, "learn": 1}
_OUTPUT_FILES = {"critiques": "critiques.jsonl", "kept": "kept.jsonl", "adapter": "judge/adapter_model.safetensors"}


def verify(folder: StageFolder) -> None:
    """Refuse a finished stage whose files are no longer those that it wrote."""
    manifest = folder.manifest
    names = {name: own["file"] for name, own in manifest.get("sets", {}).items()} or _OUTPUT_FILES
    for name, written in manifest["output"].items():
        path = folder.path / names[name]
        if not path.is_file() or _hash(path, path.stat().st_size, path.stat().st_mtime_ns) != written:
            raise GenprmError(
                f"{path} has changed since the {folder.stage} stage wrote it. Restore it, or delete {folder.path} "
                "and run the stage again; stored replies are not bought again."
            )


@lru_cache(maxsize=256)
def _hash(path: Path, size: int, changed: int) -> str:
    return file_hash(path)


def solutions_in(path: Path) -> Iterator[Solution]:
    return map(Solution.from_dict, read_rows(path))


def pairs_in(path: Path) -> Iterator[tuple[Solution, Critique]]:
    return ((Solution.from_dict(row["solution"]), Critique.from_dict(row["critique"])) for row in read_rows(path))


def pair_row(solution: Solution, critique: Critique) -> Json:
    return {"solution": solution.to_dict(), "critique": critique.to_dict()}


@dataclass
class Run:
    recipe: Recipe
    out: Path
    pilot: int | None = None  # problems to keep, of those that the full run would use

    @cached_property
    def data(self) -> StageFolder:
        data, policy, evaluation = self.recipe.data, self.recipe.policy, self.recipe.eval
        sources = [*data.source, *data.test_source, *data.validation_source, *evaluation.benchmarks]
        return self._folder(
            "data",
            data=data.essence(),
            policy=policy.essence() | parse_spec(policy.model).stamp(),
            benchmarks=[evaluation.benchmarks, evaluation.max_rows],
            files=[*map(source_stamp, sources), *grader_stamp(data.grader)],
            seed=self.recipe.seed,
            pilot=self.pilot,
            **self._set("chunks", "labels"),
            **({"chunker": parse_spec(chunker).stamp()} if (chunker := self.recipe.chunks.model) else {}),
            **({"comparisons": True} if self.recipe.responses.method else {}),
        )

    @property
    def sources(self) -> str:
        """Changes with the contents of the files that the run reads."""
        return digest(self.data.inputs["files"])

    @property
    def teacher(self) -> StageFolder:
        solutions = self._output(self.data)["train"]
        return self._folder("teacher", teacher=self._teacher, solutions=solutions, **self._set("responses"))

    @property
    def filter(self) -> StageFolder:
        settings = self.recipe.filter.essence()
        return self._folder("filter", filter=settings, critiques=self._output(self.teacher), seed=self.recipe.seed)

    @property
    def sft(self) -> StageFolder:
        sft, style = self.recipe.sft, self.student_format
        return self._folder(
            "sft",
            sft=sft.essence() | parse_spec(sft.model).stamp(),
            format=[style.prompts.model_dump(), style.tool],
            kept=self._output(self.filter),
            consulted=self.data.manifest["counts"]["labels_consulted"],
            seed=self.recipe.seed,
            **self._set("responses", *[sft.objective] * (sft.objective in ("prism", "grpo"))),
        )

    @property
    def eval(self) -> StageFolder:
        settings = self.recipe.eval
        return self._folder(
            "eval",
            eval=settings.essence(),
            judge=[self._output(self.sft), self.sft.path.name],
            teacher=self._teacher if "teacher" in settings.baselines else None,
            sets=self._output(self.data),
        )

    @property
    def student_format(self) -> Format:
        sft, teacher = self.recipe.sft, self.recipe.teacher
        if self.recipe.responses.method or sft.objective in ("discriminative", "prism"):
            return make_format(self.recipe.responses.method or "marked", sft.prompts)
        offered: ToolName = "calculator" if teacher.model == "calculator" else teacher.tool
        usable = make_format(sft.format).tools if sft.format != "thinkprm" else ("none",)
        if sft.tool == "auto":
            return make_format(sft.format, sft.prompts, offered if offered in usable else "none")
        if sft.tool not in usable:
            raise GenprmError(
                f"A '{sft.format}' student cannot use sft.tool={sft.tool}; it takes {' or '.join(usable)}."
            )
        if sft.tool not in ("none", offered):
            remedy = (
                "teacher.tool=python, with a language model" if sft.tool == "python" else "teacher.model=calculator"
            )
            raise GenprmError(f"sft.tool={sft.tool} needs checks that this teacher does not write. Set {remedy}.")
        return make_format(sft.format, sft.prompts, sft.tool)

    @cached_property
    def teaching(self) -> Teacher:
        """The recipe's teacher, with the way of asking it settled."""
        return settled_teacher(self.recipe, keeps_first_defaults(self.out))

    @property
    def teacher_format(self) -> Format:
        teacher = self.teaching
        own = "dialogue" if teacher.ask == "steps" else "thinkprm"
        return make_format(self.recipe.responses.method or own, teacher.prompts, teacher.tool)

    def _set(self, *sections: str) -> Json:
        """Sections that most recipes leave out count only where they are set."""
        return {name: own for name in sections if (own := getattr(self.recipe, name).essence())}

    @cached_property
    def _teacher(self) -> Json:
        teacher = self.teaching
        spec = parse_spec(teacher.model)
        prompts = self.teacher_format.prompts.model_dump()
        replayed = source_stamp(spec.name) if spec.scheme == "replay" else None
        return teacher.essence() | spec.stamp() | {"prompts": prompts, "replayed": replayed}

    def _folder(self, stage: str, **inputs: object) -> StageFolder:
        return StageFolder(self.out, stage, {"code": CODE[stage], **inputs})

    def _output(self, folder: StageFolder) -> Json:
        if not folder.exists:
            stage = "teacher" if folder.stage == "filter" else folder.stage
            others = " It has run with other settings or files." if (self.out / folder.stage).is_dir() else ""
            raise GenprmError(
                f"The {stage} stage has not finished in {self.out} with these settings.{others} "
                f"Run `{stage}` first with the same recipe and settings, or `genprm run` for every stage."
            )
        verify(folder)
        return dict(folder.manifest["output"])
