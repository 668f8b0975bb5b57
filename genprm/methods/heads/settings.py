"""[prism], and what a head needs of the other sections."""

from typing import Literal

from genprm.config.section import Count, NotNegative, Positive, Weight, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json


class Prism(GuestSection):
    warm_up: Weight = setting(0.25, "the share of pairs that first trains a head by cross-entropy")
    reward: Literal["logit", "probability"] = setting("logit", "r in -log sigmoid(r_right - r_wrong)")
    lookahead: NotNegative = setting(1.0, "for each real pair, this many whose negative is a later right step")
    offsets: list[Count] = setting([1, 2, 3], "how many steps later")
    bins: list[Positive] = setting([75, 23.5, 23.5, 10], "the curriculum's shares, widest margin first; `[]` for none")

    def check(self, recipe: Recipe) -> None:
        has_head = recipe.sft.objective in ("discriminative", "prism")
        if recipe.sft.pairs and not has_head:
            raise ValueError("sft.pairs needs an objective with a head")
        if has_head and recipe.eval.scale_votes:
            raise ValueError("a head gives the same score each time, so it has no eval.scale_votes")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"prism": self.essence()} if stage == "sft" and recipe.sft.objective == "prism" else {}
