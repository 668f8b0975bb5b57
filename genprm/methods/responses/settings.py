"""[responses]"""

from typing import Literal

from genprm.config.settings import GuestSection, Positive, Recipe, Share, Size
from genprm.records import Json


class Responses(GuestSection):
    method: Literal["rrm", "rm-r1", "grm", "plus"] | None = None
    repair: bool = False
    drop_easy: bool = False
    tournament: Literal["knockout", "elo"] = "knockout"
    elo_k: Positive = 4
    meta_samples: Size = 0
    meta_share: Share = 0.5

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
