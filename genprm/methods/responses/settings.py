"""[responses]"""

from typing import Literal

from genprm.config.section import Positive, Share, Size, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json

FIGURES = {
    "preference_accuracy": "Better response picked",
    "first_position_rate": "First response picked",
    "order_consistency": "Same pick in both orders",
}


class Responses(GuestSection):
    method: Literal["rrm", "rm-r1", "grm", "plus"] | None = setting(None, "needs `data.pairs`")
    repair: bool = setting(False, "a teacher that is never right on a row is told the answer, and retries")
    drop_easy: bool = setting(False, "drop a row on which all of several `teacher.samples` are right")
    tournament: Literal["knockout", "elo"] = setting("knockout", "ranks more than two; `elo` plays every pair")
    elo_k: Positive = setting(4, "Elo's K")
    meta_samples: Size = setting(0, "`grm`: critiques that train the meta reward model")
    meta_share: Share = setting(0.5, "the share of `votes` that it keeps")

    @property
    def in_use(self) -> bool:
        return bool(self.method)

    def check(self, recipe: Recipe) -> None:
        if not self.method:
            if recipe.data.pairs:
                raise ValueError("data.pairs needs a responses.method")
        elif recipe.sft.objective not in ("generative", "grpo"):
            raise ValueError("responses.method trains no step head")
        elif recipe.sft.solve_first:
            raise ValueError("sft.solve_first is for a judge of steps")
        elif not recipe.data.pairs:
            raise ValueError("responses.method needs data.pairs=true")
        elif self.method == "plus" and recipe.teacher.model != "labels":
            raise ValueError("plus needs teacher.model=labels")
        elif recipe.teacher.model == "labels" and recipe.sft.objective != "grpo":
            raise ValueError("with teacher.model=labels there is no text to distil: set sft.objective=grpo")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        if stage == "data":
            return {"comparisons": bool(self.method)}
        return {"responses": self.essence()}
