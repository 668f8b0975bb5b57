"""[active]"""

from genprm.config.section import Count, setting
from genprm.config.settings import GuestSection, Recipe


class Active(GuestSection):
    candidates: Count | None = setting(None, "solutions among which a first judge chooses what to label")
    first: float = setting(0.5, "the share of the labels that is drawn at random", gt=0, lt=1, strict=True)
    votes: Count = setting(1, "critiques a candidate")

    @property
    def in_use(self) -> bool:
        return bool(self.candidates)

    def check(self, recipe: Recipe) -> None:
        data = recipe.data
        if self.in_use and (data.balance or data.mixed_only or data.pairs):
            raise ValueError("active.candidates chooses with no labels: leave out data.balance, mixed_only, pairs")
        if self.in_use and not data.label_count and data.label_fraction == 1:
            raise ValueError("active.candidates needs a budget: set data.label_count or data.label_fraction")
