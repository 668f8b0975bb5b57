"""The stages for a judge of responses. A comparison is a `Solution` whose steps are whole responses."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Filter
from genprm.errors import GenprmError
from genprm.evaluation.funnel import Funnel
from genprm.filtering import filters
from genprm.filtering.filters import Drop, Drops, Pairs
from genprm.formats.base import Format
from genprm.judges.base import Judge
from genprm.judges.given import LabelJudge
from genprm.judges.resolve import trained_folder
from genprm.judges.teachers import TeacherSetup, for_use
from genprm.methods.responses.formats import Comparing, method_format
from genprm.methods.responses.judges import TOO_EASY, CoachedTeacher, ComparingJudge, EachResponse
from genprm.methods.responses.metrics import MeasuredPicks
from genprm.methods.responses.objective import Distilled, Rewarded, pick_of
from genprm.methods.responses.pairs import comparisons
from genprm.methods.responses.settings import Responses
from genprm.pipeline.data import finish_data, refine, write_sets
from genprm.pipeline.filter import Sieve
from genprm.pipeline.run import Run
from genprm.records import STEPS, Critique, Json, Solution, digest
from genprm.runtime import progress
from genprm.store.folders import solutions_in, write_solutions
from genprm.training.objective import Objective


class ComparisonRun(Run):
    measure = MeasuredPicks

    def make(self, stage: str) -> None:
        if stage != "data":
            super().make(stage)
            return
        facts = write_sets(self.plan(), self.formats, self.pilot, self.data)
        refine(self.recipe, self.data.path, facts)
        for name, written in facts["sets"].items():
            path = self.data.path / written["file"]
            rows = comparisons(solutions_in(path), self.recipe.seed, both_orders=name != "train")
            if not rows:
                raise GenprmError(f"'{name}' has no pair: give chosen and rejected, or right and wrong solutions.")
            written |= write_solutions(path, rows)
        finish_data(self.data, facts)

    @property
    def corrections(self) -> list[Path]:
        for path in super().corrections:
            progress.warn(f"{path} is not used: a correction names a step, and this run compares whole responses.")
        return []

    @cached_property
    def teacher_setup(self) -> TeacherSetup:
        return _ComparingTeacher(self.recipe)

    @property
    def sieve(self) -> Sieve:
        return _PickSieve(self.recipe.filter, self.recipe.seed)

    @property
    def objective(self) -> Objective:
        return Rewarded(self.recipe) if self.recipe.sft.objective == "grpo" else Distilled(self.recipe)


class _GivenPreference(LabelJudge):
    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        return replace(await super().assess(solution, True), feedback="")


class _ComparingTeacher(TeacherSetup):
    takes_turns = False

    @property
    def format(self) -> Format:
        return method_format(self.recipe, self.settings.prompts, self.settings.tool)

    def open(self, teaching: bool) -> Judge:
        """A language model is asked in the method's format. A judge of steps rates each response alone."""
        teacher, spec = for_use(self.settings, teaching), parse_spec(self.settings.model)
        if teacher.model == "labels":
            return _GivenPreference()
        if not spec.is_model or trained_folder(spec):
            judge = super().open(teaching)
            return EachResponse(judge) if judge.task == STEPS else judge
        format, client = self.format, open_client(spec, teacher)
        assert isinstance(format, Comparing)
        if teaching:
            return CoachedTeacher(client, format, teacher, Responses.of(self.recipe), teacher.samples)
        return ComparingJudge(client, format, teacher, Responses.of(self.recipe))


class _PickFunnel(Funnel):
    def finding(self, solution: Solution, critique: Critique) -> tuple[str, bool | None]:
        return pick_of(critique), None


class _PickSieve(Sieve):
    def __call__(self, pairs: Pairs) -> tuple[Drops, Json]:
        tests = [_has_a_winner, filters.code_agreement, filters.no_reference, _agreement, _not_too_easy]
        tests.append(filters.short_enough)
        funnel = _PickFunnel()
        drops = filters.reasons(funnel.watch(pairs), self.settings, self.seed, tests, _of_one_user)
        return drops, funnel.summary(drops)


def _of_one_user(row: Solution) -> str:
    return digest(row.key, row.extra.get("history"))


def _has_a_winner(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return None if critique.status == "ok" and True in critique.verdicts else Drop.MALFORMED


def _agreement(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    """A comparison's outcome is which response is the best, and its step labels say that."""
    if settings.agreement == "outcome":
        return filters.step_agreement(solution, critique)
    return filters.agreement(solution, critique, settings)


def _not_too_easy(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return Drop.TOO_EASY if critique.detail == TOO_EASY else None
