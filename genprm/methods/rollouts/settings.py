"""[labels]"""

from typing import Literal, Self

from pydantic import model_validator

from genprm.config.section import Count, NotNegative, Positive, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json

LabelRule = Literal["none", "abs_q", "relative_progress", "rel_ratio", "rel_effective"]


class Labels(GuestSection):
    rule: LabelRule = setting("none", "labels steps from rollouts")
    rollouts: Count = setting(8, "continuations a step")
    search: Literal["full", "binary", "both"] = setting("full", "for the first negative step")
    ratio: Positive = setting(0.8, "for `relative_progress` and `rel_ratio`")
    alpha: NotNegative = setting(0.4, "for `rel_effective`")
    best_of: Count = setting(4, "for `rel_effective`")

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if self.search != "full" and self.rule != "abs_q":
            raise ValueError("a binary search needs rule = 'abs_q'; the other rules compare each step with the last")
        return self

    @property
    def in_use(self) -> bool:
        return self.rule != "none"

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"labels": self.essence()} if stage == "data" else {}
