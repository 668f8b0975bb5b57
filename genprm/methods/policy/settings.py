"""[learn]"""

from typing import Literal

from pydantic import Field

from genprm.config.settings import (
    Count,
    GuestSection,
    Names,
    NotNegative,
    Positive,
    Recipe,
    Section,
    Share,
    Size,
    Weight,
)
from genprm.methods.grpo.settings import Grpo


class SdpoSettings(Section):
    weight: Weight = 0.1
    top_k: Count = 20
    alpha: Weight = 1.0
    teacher_rate: Weight = 0.05
    use_sibling: bool = True
    directive: bool = False
    directive_weights: tuple[NotNegative, NotNegative] = (1.0, 1.0)


class DroSettings(Section):
    reference: str = " The answer is {answer}."
    rubrics: Names = ["answered", "judge"]
    omega: NotNegative = 1.0
    floor: Weight = 0.05
    ceiling: Weight = 0.85
    coverage: Size = 1
    top_share: Share = 0.25
    consistency: Weight = 0.6
    min_spread: NotNegative = 0.0


class PclSettings(Section):
    reasoning_weight: NotNegative = 0.5
    assessment_weight: NotNegative = 0.5
    max_tokens: Count = 128


class Learn(GuestSection):
    method: Literal["grpo", "critique-grpo", "sdpo", "dro", "pcl"] = "grpo"
    judge: str = "calculator"
    outcome_weight: Weight = 0.5
    success: Share = 0.75
    refinements: Count = 1
    gamma: Positive = 0.1
    sdpo: SdpoSettings = Field(default_factory=SdpoSettings)
    dro: DroSettings = Field(default_factory=DroSettings)
    pcl: PclSettings = Field(default_factory=PclSettings)

    def check(self, recipe: Recipe) -> None:
        grpo = Grpo.of(recipe)
        if (grpo.iterations or 1) > 1 and self.method != "grpo":
            raise ValueError("only plain GRPO can use a batch for several steps: leave grpo.iterations out")
        if self.refinements >= grpo.group:
            raise ValueError("learn.refinements must be less than grpo.group")
