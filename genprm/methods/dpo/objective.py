"""After the usual training, pair each of the student's own critiques that fit the label with one that does not."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genprm.filtering.filters import consensus, outcome_agreement
from genprm.judges.base import Recorded
from genprm.judges.exchange import answer_of
from genprm.methods.dpo.settings import Dpo
from genprm.metrics.passes import is_sound
from genprm.records import Critique, Json, Solution
from genprm.runtime import progress
from genprm.store.folders import write_rows
from genprm.training.objective import Objective
from genprm.training.rows import RowMaker
from genprm.training.trained import open_student

if TYPE_CHECKING:
    from genprm.training.job import Job


def agrees(solution: Solution, critique: Critique) -> bool:
    """With the labelled first error, or else with the outcome."""
    test = outcome_agreement if solution.first_error is None else consensus
    return test(solution, critique) is None


class OwnCritiques(Objective):
    learns_again = True

    def second_round(self, judge: Path, solutions: Iterable[Solution], maker: RowMaker) -> Objective | None:
        settings = Dpo.of(self.recipe)
        labelled = [solution for solution in solutions if is_sound(solution) is not None]
        # With no log-probabilities, a verdict is drawn like any other word, and no threshold overrules it.
        asking = {"temperature": settings.temperature, "logprobs": False, "seed": self.recipe.seed, "explain": "none"}
        with (
            open_student(judge, self.recipe.eval, asking) as student,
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
            return None
        write_rows(judge.parent / "pairs.jsonl", pairs)
        progress.note(f"{len(pairs)} of {len(labelled)} labelled solutions give a pair for DPO.")
        return Preferences(self.recipe)

    def _pair(self, sampled: Sequence[Recorded], maker: RowMaker) -> Json | None:
        """One pair for a solution, so that no solution outweighs another."""
        sides: Json = {}
        for solution, critique, calls in sampled:
            if critique.status == "ok":
                own = answer_of(calls[0].reply) if self.recipe.sft.solve_first else None
                side = "chosen" if agrees(solution, critique) else "rejected"
                sides.setdefault(side, maker.tokens_of(solution, critique, own))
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
