"""A recipe and its folder: which stage folder holds each stage's result under these settings.

A stage's inputs name the contents of what came before it, not its settings. So a change that leaves an output as it
was reruns nothing further on.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from genprm.answers.grading import grader_stamp
from genprm.backends.base import Spec
from genprm.backends.spec import parse_spec
from genprm.config.settings import Active, Recipe, Teacher
from genprm.errors import GenprmError
from genprm.formats.base import Format
from genprm.judges.base import Judge
from genprm.judges.tasks import Task, task_named
from genprm.judges.teachers import for_use, settled_teacher
from genprm.models.loading import file_hash
from genprm.records import Json, digest
from genprm.sources.locate import source_stamp
from genprm.store.folders import StageFolder
from genprm.training.objective import Objective, objective_of

# Raise a stage's number when a change to the code changes what it writes.
CODE = {"data": 2, "teacher": 1, "filter": 2, "sft": 2, "eval": 1}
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


def _present(**inputs: object) -> Json:
    """What most runs lack counts toward a fingerprint only where it is there."""
    return {name: value for name, value in inputs.items() if value}


@lru_cache(maxsize=256)
def _hash(path: Path, size: int, changed: int) -> str:
    return file_hash(path)


@dataclass
class Run:
    recipe: Recipe
    out: Path
    pilot: int | None = None  # problems to keep, of those that the full run would use

    @cached_property
    def data(self) -> StageFolder:
        data, policy, evaluation = self.recipe.data, self.recipe.policy, self.recipe.eval
        chunks = self.recipe.chunks
        chunker = chunks.model and parse_spec(chunks.model).stamp()
        sources = [*data.source, *data.test_source, *data.validation_source, *evaluation.benchmarks]
        return self._folder(
            "data",
            data=data.essence(),
            policy=policy.essence() | parse_spec(policy.model).stamp(),
            benchmarks=[evaluation.benchmarks, evaluation.max_rows],
            files=[*map(source_stamp, sources), *grader_stamp(data.grader)],
            seed=self.recipe.seed,
            pilot=self.pilot,
            **self._where_set("data", chunks=chunks.essence(), labels=self.recipe.labels.essence(), chunker=chunker),
            **_present(active=self.scout and [self.recipe.active.essence(), self.scout.way_to_a_judge]),
        )

    @cached_property
    def scout(self) -> "Run | None":
        """With `active`, the run on the first labels, whose judge chooses the others. A pilot takes them at random."""
        recipe = self.recipe
        if not recipe.active.candidates or self.pilot:
            return None
        data = recipe.data.model_copy(update={"label_fraction": recipe.data.label_fraction * recipe.active.first})
        return Run(recipe.model_copy(update={"data": data, "active": Active()}), self.out)

    @property
    def way_to_a_judge(self) -> Json:
        """All that lies between its solutions and its judge, but for corrections: they must not undo a paid choice."""
        sft = self.recipe.sft
        student = sft.essence() | parse_spec(sft.model).stamp()
        return self._where_set("sft", teacher=self._teacher_stamp, filter=self.recipe.filter.essence(), sft=student)

    @property
    def sources(self) -> str:
        """Changes with the contents of the files that the run reads."""
        return digest(self.data.inputs["files"])

    @property
    def teacher(self) -> StageFolder:
        solutions = self._output(self.data)["train"]
        return self._folder("teacher", teacher=self._teacher_stamp, solutions=solutions, **self._where_set("teacher"))

    @property
    def filter(self) -> StageFolder:
        settings = self.recipe.filter.essence()
        corrections = _present(corrections=[file_hash(path) for path in self.corrections])
        critiques = self._output(self.teacher)
        return self._folder("filter", filter=settings, critiques=critiques, seed=self.recipe.seed, **corrections)

    @property
    def corrections(self) -> list[Path]:
        """Oldest first. A browser numbers the second download, as in "corrections (1).jsonl"."""
        files = [*self.out.glob("corrections*.jsonl"), *self.out.glob("corrections*.csv")]
        return sorted(files, key=lambda path: (path.stat().st_mtime_ns, path.name))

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
            **self._where_set("sft", solutions=self.objective.learns_again and self._output(self.data)["train"]),
        )

    @property
    def eval(self) -> StageFolder:
        settings = self.recipe.eval
        return self._folder(
            "eval",
            eval=settings.essence(),
            judge=[self._output(self.sft), self.sft.path.name],
            teacher=self._teacher_stamp if "teacher" in settings.baselines else None,
            sets=self._output(self.data),
            **_present(rivals=[parse_spec(name).stamp() for name in settings.rivals]),
        )

    def set_file(self, name: str) -> Path:
        return self.data.path / self.data.manifest["sets"][name]["file"]

    @property
    def task(self) -> Task:
        return task_named(self.recipe.data.task)

    @property
    def objective(self) -> Objective:
        return objective_of(self.recipe)

    @property
    def student_format(self) -> Format:
        return self.objective.student_format()

    @property
    def student(self) -> Spec:
        """The base model, on the backend that judges with it."""
        spec, backend = parse_spec(self.recipe.sft.model), self.recipe.eval.backend
        if spec.scheme not in ("", "hf"):
            raise GenprmError("The student is trained here, so it must be a hub name or a model's folder.")
        return Spec("" if backend == "auto" else backend, spec.name)

    @cached_property
    def teacher_settings(self) -> Teacher:
        """The teacher, with the way of asking it settled."""
        return settled_teacher(self.recipe.teacher, self.task.takes_turns(self.recipe))

    @property
    def teacher_format(self) -> Format:
        return self.task.teacher_format(self.recipe, self.teacher_settings)

    def open_teacher(self, teaching: bool) -> Judge:
        """To teach, or else to be measured."""
        return self.task.open_teacher(self.recipe, for_use(self.teacher_settings, teaching), teaching)

    def _where_set(self, stage: str, **inputs: object) -> Json:
        """With what the guests' sections add."""
        for section in self.recipe.guests:
            inputs |= section.stamp(stage, self.recipe)
        return _present(**inputs)

    @cached_property
    def _teacher_stamp(self) -> Json:
        teacher = self.teacher_settings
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
