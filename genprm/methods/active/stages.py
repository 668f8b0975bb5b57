"""Choose what to label: the solutions on which a first judge is least sure. No label of a candidate is read."""

import heapq
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property

from genprm import registry
from genprm.backends.spec import parse_spec
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.methods.active.settings import Active
from genprm.methods.student import open_student
from genprm.pipeline.data import finish_data, refine
from genprm.pipeline.run import Run
from genprm.records import Critique, Json
from genprm.runtime import progress
from genprm.sources.splits import Plan
from genprm.store.folders import solutions_in, write_solutions


def doubt(critique: Critique) -> float:
    """From 0 to 1/2, of the least certain step up to the first error, as in ActPRM. A failure is pure doubt."""
    if critique.status == "too_long":  # the student could not learn from it either
        return 0.0
    if critique.status != "ok":
        return 0.5
    return max(min(step.score, 1 - step.score) for step in critique.steps if step.score is not None)


class ActiveRun(Run):
    """Label subsets are nested, so the first labels and the candidates are runs with a smaller and a larger budget.

    A pilot takes its rows at random.
    """

    @property
    def before(self) -> dict[str, tuple[Run, Sequence[str]]]:
        if self.pilot:
            return {}
        _ = self._budget  # too few candidates show here, before anything is paid for
        return {
            "A first judge is trained, to choose the rest of the labels.": (self._first, ("data", "teacher", "sft")),
            "The candidates are gathered.": (self._candidates, ("data",)),
        }

    def where_set(self, stage: str, **inputs: object) -> Json:
        """All between the solutions and the first judge counts, but for corrections: they must not undo a choice."""
        if stage == "data" and not self.pilot:
            recipe, teacher = self.recipe, self.teacher_setup.stamp
            student = recipe.sft.essence() | parse_spec(recipe.sft.model).stamp()
            way = self._first.where_set("sft", teacher=teacher, filter=recipe.filter.essence(), sft=student)
            inputs["active"] = [Active.of(recipe).essence(), way]
        return super().where_set(stage, **inputs)

    def make(self, stage: str) -> None:
        if stage != "data" or self.pilot:
            super().make(stage)
            return
        source, folder = self._candidates.data, self.data
        shutil.copytree(source.path, folder.path, ignore=shutil.ignore_patterns("manifest.json"), dirs_exist_ok=True)
        facts = {name: source.manifest[name] for name in ("sets", "counts", "usage")}
        labelled = {solution.id for solution in solutions_in(self._first.data.set_file("train"))}
        chosen, choice = self._choose(labelled)
        # The labelled come first, so that the teacher's cap counts what is paid for before it buys more.
        rows = (row for ids in (labelled, chosen) for row in solutions_in(source.set_file("train")) if row.id in ids)
        train = facts["sets"]["train"]
        train |= write_solutions(folder.path / "train.jsonl", rows) | {"planned": self._budget}
        facts["counts"] |= {"chosen": self._budget, "labels_consulted": train["solutions"]}
        note = "A judge of the first {first} labels scored {scored} candidates, and chose the {chosen} least certain."
        facts |= {"passes": {"active": choice}, "notes": [note.format(**choice)]}
        refine(self.recipe, folder.path, facts)
        finish_data(folder, facts)

    def _choose(self, labelled: set[str]) -> tuple[set[str], Json]:
        data, asking = self._candidates.data, {"votes": Active.of(self.recipe).votes}
        others = (solution for solution in solutions_in(data.set_file("train")) if solution.id not in labelled)
        with (
            open_student(self._first.sft.path / "judge", self.recipe.eval, asking) as judge,
            progress.track("Scoring candidates", data.manifest["sets"]["train"]["solutions"] - len(labelled)) as tick,
        ):
            doubts = {row.id: doubt(critique) for row, critique, _ in judge.for_scores().stream(others, False, tick)}
        if len(doubts) > 1 and len(set(doubts.values())) == 1:
            progress.warn("The first judge is equally unsure of every candidate, so it has no say in the choice.")
        chosen = set(heapq.nlargest(self._budget - len(labelled), doubts, key=doubts.__getitem__))
        counts = {"first": len(labelled), "scored": len(doubts), "chosen": len(chosen)}
        return chosen, counts | {"usage": asdict(judge.usage)}

    @cached_property
    def _budget(self) -> int:
        counts = Plan(self.recipe).counts
        candidates = min(Active.of(self.recipe).candidates or 0, counts["pool"])
        if candidates <= counts["chosen"]:
            raise GenprmError(
                f"There is nothing to choose: {counts['chosen']} labels, and {candidates} candidates. "
                "Raise active.candidates, or lower data.label_count."
            )
        return counts["chosen"]

    @cached_property
    def _first(self) -> Run:
        share = self.recipe.data.label_fraction * Active.of(self.recipe).first
        return Run(self._with_budget(label_fraction=share), self.out)

    @cached_property
    def _candidates(self) -> Run:
        """Chunks and rollouts are bought for the chosen ones alone."""
        recipe = self._with_budget(label_count=Active.of(self.recipe).candidates, label_fraction=1.0)
        unused = {name: registry.guest("section", name)() for name in registry.guest_names("pass")}
        return Run(recipe.model_copy(update=unused), self.out)

    def _with_budget(self, **budget: object) -> Recipe:
        return self.recipe.model_copy(update={"data": self.recipe.data.model_copy(update=budget), "active": Active()})
