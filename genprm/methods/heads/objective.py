"""What a head is trained on: the verdicts of whole solutions, or pairs of steps."""

from itertools import islice
from typing import TYPE_CHECKING, Any

from genprm.errors import GenprmError
from genprm.formats.base import Format
from genprm.methods.heads.marked import Marked, marked_row
from genprm.methods.heads.pairs import Pair, lookahead_pairs, step_pairs
from genprm.methods.heads.settings import Prism
from genprm.models.tokens import Row
from genprm.records import Critique, Json, Solution
from genprm.training.objective import Kept, Objective, RowFiles
from genprm.training.rows import RowMaker

if TYPE_CHECKING:
    from genprm.training.job import Job


class MarkedRows(RowMaker):
    format: Marked

    def _rows(self, solution: Solution, critique: Critique) -> list[Row]:
        row = marked_row(*self.encoder.marked(self.format.conversation(solution, critique)), critique.verdicts)
        return [(row["input_ids"], row["labels"])]

    def pair(self, pair: Pair, lookahead: bool = False) -> Json | None:
        right, wrong = (self.encoder.marked(self.format.ask(side))[0] for side in pair)
        if not self._fits(max(len(right), len(wrong)), *pair):
            return None
        self.trained_tokens += 2
        return {"right": right, "wrong": wrong, "lookahead": lookahead}

    def preview(self, row: Json) -> str:
        return super().preview(marked_row(row["right"], [len(row["right"]) - 1], [True]) if "right" in row else row)


class Discriminative(Objective):
    maker = MarkedRows

    def student_format(self) -> Format:
        return Marked(self.recipe.sft.prompts)

    def rows(self, kept: Kept, maker: RowMaker) -> RowFiles:
        yield "rows", self._pairs(kept, maker, lookahead=0) if self.recipe.sft.pairs else maker(kept())

    def _pairs(self, kept: Kept, maker: RowMaker, lookahead: float) -> list[Json | None]:
        """With `lookahead` more pairs for each real one, from the solutions that those came from."""
        assert isinstance(maker, MarkedRows)
        pairs = step_pairs(kept(), self.recipe.seed)
        if not pairs:
            raise GenprmError(
                "No right and wrong step follow the same prefix, so there is no pair to train on. "
                "Use more solutions for each problem, or data such as PRM800K."
            )
        rows = list(islice(filter(None, map(maker.pair, pairs)), self.recipe.sft.pairs))
        used = (pair for pair in kept() if pair[0].id in maker.labelled)
        early = lookahead_pairs(used, Prism.of(self.recipe), round(lookahead * len(rows)), self.recipe.seed)
        return [*rows, *(maker.pair(pair, lookahead=True) for pair in early)]

    def fit(self, job: "Job") -> Any:
        from genprm.methods.heads.training import fit_head

        return fit_head(job, job.new_model(head=True), job.rows("rows"))

    def card(self) -> Json:
        return {"kind": "discriminative"}

    def untrained(self, role: str) -> Format | None:
        return super().untrained(role) if role == "untrained_direct" else None  # a new head scores one half


class PrismPairs(Discriminative):
    spreads = False  # the curriculum sets the order of the rows

    def rows(self, kept: Kept, maker: RowMaker) -> RowFiles:
        yield "rows", self._pairs(kept, maker, Prism.of(self.recipe).lookahead)

    def fit(self, job: "Job") -> Any:
        from genprm.methods.heads.training import fit_prism

        return fit_prism(job, job.new_model(head=True), job.rows("rows"))

    def facts(self, manifest: Json) -> Json:
        return {f"pairs_{name}": count for name, count in manifest["pairs"].items()}
