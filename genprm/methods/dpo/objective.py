"""After the usual training, pair each of the student's own critiques that fit the label with one that does not."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genprm.filtering.filters import consensus, outcome_agreement
from genprm.judges.base import Recorded
from genprm.judges.exchange import answer_of
from genprm.methods.dpo.settings import Dpo
from genprm.methods.student import open_student
from genprm.metrics.passes import is_sound
from genprm.records import CORRECTED, Critique, Json, Solution
from genprm.runtime import progress
from genprm.store.folders import StageFolder, pairs_in, solutions_in, write_rows
from genprm.training.launch import launch
from genprm.training.objective import Objective
from genprm.training.rows import RowMaker

if TYPE_CHECKING:
    from genprm.training.job import Job


def agrees(solution: Solution, critique: Critique) -> bool:
    """With the labelled first error, or else with the outcome."""
    test = outcome_agreement if solution.first_error is None else consensus
    return test(solution, critique) is None


def _labelled(data: StageFolder, filtered: StageFolder) -> Iterator[Solution]:
    """All the training solutions. A person's correction counts as the label."""
    kept = pairs_in(filtered.path / "kept.jsonl")
    corrected = {solution.id: critique.first_error for solution, critique in kept if critique.detail == CORRECTED}
    for solution in solutions_in(data.set_file("train")):
        yield replace(solution, first_error=corrected.get(solution.id, solution.first_error))


class SampledCritiques(Objective):
    learns_again = True

    def learn_again(self, data: StageFolder, filtered: StageFolder, folder: Path, maker: RowMaker) -> None:
        settings = Dpo.of(self.recipe)
        labelled = [solution for solution in _labelled(data, filtered) if is_sound(solution) is not None]
        # With no log-probabilities, a verdict is drawn like any other word, and no threshold overrules it.
        asking = {"temperature": settings.temperature, "logprobs": False, "seed": self.recipe.seed, "explain": "none"}
        with (
            open_student(folder / "judge", self.recipe.eval, asking) as student,
            progress.track("The student's own critiques", len(labelled) * settings.samples) as advance,
        ):
            sampled = student.stream(labelled, False, advance, settings.samples)
            found = [self._pair(list(group), maker) for _, group in groupby(sampled, lambda done: done[0].id)]
        pairs = [pair for pair in found if pair]
        if not pairs:
            progress.warn(
                "No solution got one critique that agrees with its label and one that does not, so the judge stays as "
                "it was before DPO. Raise dpo.samples or dpo.temperature."
            )
            return
        write_rows(folder / "pairs.jsonl", pairs)
        progress.note(f"{len(pairs)} of {len(labelled)} labelled solutions give a pair for DPO.")
        launch(folder, self.student.name, Preferences(self.recipe))

    def _pair(self, sampled: Sequence[Recorded], maker: RowMaker) -> Json | None:
        """One pair for a solution, so that no solution outweighs another."""
        sides: Json = {}
        for solution, critique, calls in sampled:
            if critique.status == "ok":
                solved = answer_of(calls[0].reply) if self.recipe.sft.solve_first else None
                side = "chosen" if agrees(solution, critique) else "rejected"
                ids, labels = maker.encoder.training_row(maker.conversation(solution, critique, solved))
                sides.setdefault(side, {"input_ids": ids, "labels": labels})
        if len(sides) < 2 or any(len(row["input_ids"]) > maker.max_length for row in sides.values()):
            return None
        maker.learns_from(sampled[0][0])
        return sides

    def facts(self, manifest: Json) -> Json:
        return {"dpo_pairs": manifest.get("dpo_pairs", 0)}


class Preferences(Objective):
    spreads = False

    def fit(self, job: "Job") -> Any:
        from genprm.methods.dpo.training import fit_dpo

        return fit_dpo(job)
