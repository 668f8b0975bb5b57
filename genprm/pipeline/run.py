"""A recipe and its folder: which folder holds each stage's result under these settings, and what each stage is given.

A stage's inputs name the contents of what came before it, not its settings. So a change that leaves an output as it
was reruns nothing further on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from genprm.answers.imports import grader_stamp
from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Recipe
from genprm.evaluation.summary import Measured
from genprm.filtering.corrections import Corrections
from genprm.formats.base import Format
from genprm.judges.teachers import TeacherSetup
from genprm.pipeline.data import count_samples, make_data
from genprm.pipeline.eval import Contestants, make_eval, make_threshold, metrics_in, write_metrics
from genprm.pipeline.filter import Sieve, make_filter
from genprm.pipeline.sft import make_sft
from genprm.pipeline.teacher import make_teacher
from genprm.records import Json, digest, file_hash
from genprm.sources.locate import source_stamp
from genprm.sources.splits import Plan
from genprm.store.folders import StageFolder, solutions_in
from genprm.store.history import held_out_before, held_rows
from genprm.training.objective import Objective, objective_of

# Raising a number renames a folder in every stored run. `staleness` notices new readers, filters and metrics.
_STAGE_VERSIONS = {"data": 2, "teacher": 1, "filter": 2, "sft": 2, "threshold": 1, "eval": 1}


@dataclass
class Run:
    """Get one from `run_of`. A guest that brings its own stages does so as a subclass.

    For each stage, `recipe.STAGE` is its settings and `run.STAGE` its folder. `teacher_setup` opens the teacher.
    """

    recipe: Recipe
    out: Path
    pilot: int | None = None  # problems to keep, of those that the full run would use

    measure = Measured

    def plan(self) -> Plan:
        return Plan(self.recipe, held_out_before(self._home, self.data), self.updates, held_rows(self._home))

    def folder(self, stage: str) -> StageFolder:
        folder: StageFolder = getattr(self, stage)
        return folder

    def make(self, stage: str) -> None:
        """Fill a stage's folder, from its settings and the folders before it."""
        match stage:
            case "data":
                make_data(self.plan(), self.formats, self.pilot, self.data)
            case "teacher":
                make_teacher(self.teacher_setup, self.data, self.teacher)
            case "filter":
                corrections = Corrections(self.corrections, self.recipe.filter)
                make_filter(self.sieve, corrections, self.checked, self.teacher, self.filter)
            case "sft":
                make_sft(self.objective, self.data, self.filter, self.sft)
            case "threshold":
                make_threshold(self._contestants, self.data, self.threshold)
            case "eval":
                make_eval(self._contestants, self.measure, self.data, self.eval)

    def count_stored(self) -> None:
        """Count toward each `max_cost` what earlier commands have paid for these stages."""
        if self.recipe.policy.max_cost:
            plan = self.plan()
            with open_client(parse_spec(self.recipe.policy.model), self.recipe.policy) as client:
                count_samples(self.recipe, client, chain(plan.train(), *plan.sets.values()))
        if self.data.exists:
            self.teacher_setup.count_stored(solutions_in(self.data.set_file("train")))
            self._contestants.count_stored(self.data)

    def measure_again(self) -> None:
        write_metrics(self._contestants, self.measure, self.data, self.eval, metrics_in(self.eval))

    @cached_property
    def data(self) -> StageFolder:
        data, policy, evaluation = self.recipe.data, self.recipe.policy, self.recipe.eval
        return self._folder(
            "data",
            data=data.essence(),
            policy=policy.essence() | parse_spec(policy.model).stamp(),
            benchmarks=[evaluation.benchmarks, evaluation.max_rows],
            files=[*map(source_stamp, self.recipe.sources), *grader_stamp(data.grader)],
            seed=self.recipe.seed,
            pilot=self.pilot,
            **self.where_set("data", updates=[file_hash(path) for path in self.updates]),
        )

    @property
    def teacher(self) -> StageFolder:
        stamp, solutions = self.teacher_setup.stamp, self.data.output["train"]
        return self._folder("teacher", teacher=stamp, solutions=solutions, **self.where_set("teacher"))

    @property
    def filter(self) -> StageFolder:
        settings, seed = self.recipe.filter.essence(), self.recipe.seed
        corrections = _present(corrections=[file_hash(path) for path in self.corrections])
        return self._folder("filter", filter=settings, critiques=self.teacher.output, seed=seed, **corrections)

    @property
    def sft(self) -> StageFolder:
        sft, format = self.recipe.sft, self.objective.student_format()
        return self._folder(
            "sft",
            sft=sft.essence() | parse_spec(sft.model).stamp(),
            format=[format.prompts.model_dump(), format.tool],
            kept=self.filter.output,
            consulted=self.data.manifest["counts"]["labels_consulted"],
            seed=self.recipe.seed,
            **self.where_set("sft", solutions=self.objective.learns_again and self.data.output["train"]),
        )

    @property
    def threshold(self) -> StageFolder:
        return self._folder("threshold", eval=self.eval.inputs)

    @property
    def eval(self) -> StageFolder:
        settings = self.recipe.eval
        return self._folder(
            "eval",
            eval=settings.essence(),
            judge=[self.sft.output, self.sft.path.name],
            teacher=self.teacher_setup.stamp if "teacher" in settings.baselines else None,
            sets=self.data.output,
            **_present(rivals=[parse_spec(name).stamp() for name in settings.rivals], checked=self.checked),
        )

    @cached_property
    def checked(self) -> dict[str, int]:
        """The first error that a person found in a held-out solution, by its key."""
        if not self.corrections:
            return {}
        names = [name for name in self.data.manifest["sets"] if name != "train"]
        rows = (row for name in names for row in solutions_in(self.data.set_file(name)))
        corrections = Corrections(self.corrections, self.recipe.filter)
        return {row.key: found.first_error for row in rows if (found := corrections.of(row))}

    @property
    def before(self) -> "dict[str, tuple[Run, Sequence[str]]]":
        """Other runs that the data stage needs, with their stages, by a sentence that says why."""
        return {}

    @property
    def sources(self) -> str:
        """Changes with the contents of the files that the run reads."""
        return digest(self.data.inputs["files"])

    @property
    def corrections(self) -> list[Path]:
        """Oldest first. A browser numbers the second download, as in "corrections (1).jsonl"."""
        files = [*self.out.glob("corrections*.jsonl"), *self.out.glob("corrections*.csv")]
        return sorted(files, key=lambda path: (path.stat().st_mtime_ns, path.name))

    @property
    def updates(self) -> list[Path]:
        """The rows that each `genprm update` has added, oldest first."""
        return sorted(self._home.glob("updates/[0-9][0-9][0-9][0-9].jsonl"))

    @property
    def _home(self) -> Path:
        """A pilot lies in its run's folder, and takes that run's rows."""
        return self.out.parent if self.pilot else self.out

    @cached_property
    def teacher_setup(self) -> TeacherSetup:
        return TeacherSetup(self.recipe)

    @property
    def sieve(self) -> Sieve:
        return Sieve(self.recipe.filter, self.recipe.seed)

    @property
    def objective(self) -> Objective:
        return objective_of(self.recipe)

    @property
    def formats(self) -> dict[str, Format]:
        """By the setting that holds its prompts."""
        return {"teacher.prompts": self.teacher_setup.format, "sft.prompts": self.objective.student_format()}

    def where_set(self, stage: str, **inputs: object) -> Json:
        """With what the guests' sections add."""
        for section in self.recipe.guests:
            inputs |= section.stamp(stage, self.recipe)
        return _present(**inputs)

    @property
    def _contestants(self) -> Contestants:
        return Contestants(self.objective, self.sft.path / "judge", self.teacher_setup, self.teacher.manifest["usage"])

    def _folder(self, stage: str, **inputs: object) -> StageFolder:
        return StageFolder(self.out, stage, {"code": _STAGE_VERSIONS[stage], **inputs})  # stored names hash this key


def run_of(recipe: Recipe, out: Path, pilot: int | None = None) -> Run:
    kind: type[Run] = next(iter(recipe.guests_in_use("stages")), Run)
    return kind(recipe, out, pilot)


def _present(**inputs: object) -> Json:
    """What most runs lack counts toward a fingerprint only where it is there."""
    return {name: value for name, value in inputs.items() if value}
