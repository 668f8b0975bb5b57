"""[prism], and what a head needs of the other sections."""

from typing import Literal

from genprm.config.settings import Count, GuestSection, NotNegative, Positive, Recipe, Weight
from genprm.records import Json


class Prism(GuestSection):
    warm_up: Weight = 0.25
    reward: Literal["logit", "probability"] = "logit"
    lookahead: NotNegative = 1.0
    offsets: list[Count] = [1, 2, 3]
    bins: list[Positive] = [75, 23.5, 23.5, 10]

    def check(self, recipe: Recipe) -> None:
        has_head = recipe.sft.objective in ("discriminative", "prism")
        if recipe.sft.pairs and not has_head:
            raise ValueError("sft.pairs needs an objective with a head")
        if has_head and recipe.eval.scale_votes:
            raise ValueError("a head gives the same score each time, so it has no eval.scale_votes")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"prism": self.essence()} if stage == "sft" and recipe.sft.objective == "prism" else {}
