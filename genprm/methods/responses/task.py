"""A comparison is a `Solution` whose steps are whole responses, so it passes through the stages of the main job."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Filter, Recipe, Teacher
from genprm.errors import GenprmError
from genprm.filtering import filters
from genprm.filtering.filters import Drop, Drops, Pairs
from genprm.formats.base import Format
from genprm.judges.base import Judge
from genprm.judges.given import LabelJudge
from genprm.judges.resolve import trained_folder
from genprm.judges.tasks import Task
from genprm.methods.responses.formats import Comparing, letter, method_format
from genprm.methods.responses.judges import TOO_EASY, CoachedTeacher, ComparingJudge, EachResponse
from genprm.methods.responses.metrics import preference_figures
from genprm.methods.responses.pairs import comparisons
from genprm.methods.responses.settings import Responses
from genprm.metrics.bootstrap import Figure, Problems
from genprm.records import STEPS, Critique, Json, Solution, digest
from genprm.store.folders import solutions_in, write_rows


class _GivenPreference(LabelJudge):
    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        return replace(await super().assess(solution, True), feedback="")


def _has_a_winner(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return None if critique.status == "ok" and True in critique.verdicts else Drop.MALFORMED


def _agreement(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    """A comparison's outcome is which response is the best, and its step labels say that."""
    if settings.agreement == "outcome":
        return filters.step_agreement(solution, critique)
    return filters.agreement(solution, critique, settings)


def _not_too_easy(solution: Solution, critique: Critique, settings: Filter) -> Drop | None:
    return Drop.TOO_EASY if critique.detail == TOO_EASY else None


class Comparison(Task):
    question = "which response to a prompt is better"
    has_steps = False
    figure_names: ClassVar[dict[str, str]] = {
        "preference_accuracy": "Better response picked",
        "first_position_rate": "First response picked",
        "order_consistency": "Same pick in both orders",
    }

    def regroup(self, folder: Path, sets: Json, seed: int) -> None:
        for name, own in sets.items():
            rows = comparisons(solutions_in(folder / own["file"]), seed, both_orders=name != "train")
            if not rows:
                raise GenprmError(f"'{name}' has no pair: give chosen and rejected, or right and wrong solutions.")
            write_rows(folder / own["file"], map(Solution.to_dict, rows))
            own |= {"solutions": len(rows), "right": 0, "wrong": 0, "ungraded": len(rows)}

    def takes_turns(self, recipe: Recipe) -> bool:
        return False

    def teacher_format(self, recipe: Recipe, teacher: Teacher) -> Format:
        return method_format(recipe, teacher.prompts, teacher.tool)

    def open_teacher(self, recipe: Recipe, teacher: Teacher, teaching: bool) -> Judge:
        """A language model is asked in the method's format. A judge of steps rates each response alone."""
        spec = parse_spec(teacher.model)
        if teacher.model == "labels":
            return _GivenPreference()
        if not spec.is_model or trained_folder(spec):
            judge = super().open_teacher(recipe, teacher, teaching)
            return EachResponse(judge) if judge.task == STEPS else judge
        style, client = self.teacher_format(recipe, teacher), open_client(spec, teacher)
        assert isinstance(style, Comparing)
        if teaching:
            return CoachedTeacher(client, style, teacher, Responses.of(recipe), teacher.samples)
        return ComparingJudge(client, style, teacher, Responses.of(recipe))

    def drops(self, pairs: Pairs, settings: Filter, seed: int) -> Drops:
        tests = [_has_a_winner, filters.code_agreement, filters.no_reference, _agreement, _not_too_easy]
        tests.append(filters.short_enough)
        return filters.reasons(pairs, settings, seed, tests, lambda row: digest(row.key, row.extra.get("history")))

    def verdict(self, critique: Critique) -> str:
        return f"chose-{letter(critique.verdicts.index(True))}" if True in critique.verdicts else "tied"

    def conclusion(self, critique: Critique) -> str:
        return f"response {critique.verdicts.index(True) + 1} is the best" if True in critique.verdicts else "a tie"

    def figures(
        self, problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
    ) -> tuple[dict[str, Figure], list[Json]]:
        return preference_figures(problems, solutions, critiques), []
