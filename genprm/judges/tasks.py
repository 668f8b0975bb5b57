"""What a judge is asked about a row. The main task is here; a guest may bring another, as a subclass."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar

from genprm import registry
from genprm.backends.spec import parse_spec
from genprm.config.settings import Filter, Recipe, Teacher
from genprm.errors import GenprmError
from genprm.filtering.filters import Drops, Pairs, reasons
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.judges.base import Judge
from genprm.judges.given import LabelJudge, OutcomeJudge
from genprm.judges.resolve import guest_opener, open_judge, trained_folder
from genprm.metrics.best_of_n import best_of_n
from genprm.metrics.bootstrap import Figure, Problems
from genprm.metrics.first_error import first_error_figures, outcome_figures
from genprm.metrics.passes import pass_figures, scored_solutions, scored_steps
from genprm.metrics.prmbench import prmbench_figures
from genprm.records import STEPS, Critique, Json, Solution


class Task:
    question = "which step of a solution is wrong"
    has_steps = True  # whether a critique has a first error to audit, correct, score or export
    figure_names: ClassVar[dict[str, str]] = {}  # a guest's figures as people read them, its headline first

    def regroup(self, folder: Path, sets: Json, seed: int) -> None:
        """Rewrite the data stage's files, and their counts in `sets`, if a row is anything but one solution."""

    def takes_turns(self, recipe: Recipe) -> bool:
        """Whether the teacher is a language model that can be asked in either of our ways."""
        spec = parse_spec(recipe.teacher.model)
        if spec.parts:
            raise GenprmError("A cascade cannot teach, since its cost cannot be forecast. Name one of its judges.")
        return spec.is_model and not (trained_folder(spec) or guest_opener(spec))  # those bring their own prompts

    def teacher_format(self, recipe: Recipe, teacher: Teacher) -> Format:
        name = "dialogue" if teacher.ask == "steps" else "thinkprm"
        return make_format(name, recipe.prompts_for(name, teacher.prompts), teacher.tool)

    def open_teacher(self, recipe: Recipe, teacher: Teacher, teaching: bool) -> Judge:
        if teacher.model == "labels":
            return LabelJudge()
        if teacher.model == "outcomes":
            return OutcomeJudge()
        style = self.teacher_format(recipe, teacher)
        name = style.name if self.takes_turns(recipe) else None  # a trained judge that teaches keeps its format
        return open_judge(teacher.model, teacher, name, style.prompts, teacher.tool)

    def drops(self, pairs: Pairs, settings: Filter, seed: int) -> Drops:
        return reasons(pairs, settings, seed)

    def verdict(self, critique: Critique) -> str:
        """One word for a critique that did not fail."""
        return "flagged" if critique.found_error else "passed"

    def conclusion(self, critique: Critique) -> str:
        assert critique.first_error is not None
        return "no error found" if critique.first_error < 0 else f"first error in step {critique.first_error + 1}"

    def figures(
        self, problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
    ) -> tuple[dict[str, Figure], list[Json]]:
        """All that these rows' labels support, and the curve of best-of-N."""
        picks, curve = best_of_n(problems, solutions, critiques, aggregate)
        figures = first_error_figures(problems, solutions, critiques)
        figures |= prmbench_figures(problems, solutions, critiques)
        figures |= outcome_figures(problems, solutions, critiques)
        figures |= pass_figures(problems, scored_steps(solutions, critiques), "")
        figures |= pass_figures(problems, scored_solutions(solutions, critiques), "solution_")
        return figures | picks, curve


@cache
def task_named(name: str) -> Task:
    return Task() if name == STEPS else registry.guest("task", name)()


def guest_figures() -> dict[str, str]:
    tasks = map(task_named, registry.guest_names("task"))
    return {key: label for task in tasks for key, label in task.figure_names.items()}
