"""[learn]"""

from typing import Literal

from pydantic import Field

from genprm.config.section import Count, Names, NotNegative, Positive, Section, Share, Size, Weight, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.methods.grpo.settings import Grpo


class SdpoSettings(Section):
    weight: Weight = setting(0.1, "the loss is (1 - weight) GRPO + weight divergence")
    top_k: Count = setting(20, "tokens in the divergence, beside a tail")
    alpha: Weight = setting(1.0, "0 is forward KL, 1 reverse")
    teacher_rate: Weight = setting(0.05, "of the adapter's moving average")
    use_sibling: bool = setting(True, "show a sibling's success")
    directive: bool = setting(False, "instead, advantage is the vote plus the critique's rise in log-probability")
    directive_weights: tuple[NotNegative, NotNegative] = setting((1.0, 1.0), "of those two")


class DroSettings(Section):
    reference: str = setting(" The answer is {answer}.", "scored after each trace")
    rubrics: Names = setting(["answered", "judge"], "also yes-or-no questions, and a `rubrics` column")
    omega: NotNegative = setting(1.0, "tokens weigh softmax(omega times their spread over the group)")
    floor: Weight = setting(0.05, "clips probabilities")
    ceiling: Weight = setting(0.85, "likewise")
    coverage: Size = setting(1, "rollouts that must meet each rubric")
    top_share: Share = setting(0.25, "the best rollouts, which must meet `consistency`")
    consistency: Weight = setting(0.6, "a share of the rubrics")
    min_spread: NotNegative = setting(0.0, "how much a group's traces must differ")


class PclSettings(Section):
    reasoning_weight: NotNegative = setting(0.5, "of the loss on worked solutions")
    assessment_weight: NotNegative = setting(0.5, "of the loss on the judge's feedback")
    max_tokens: Count = setting(128, "of an assessment")


class Learn(GuestSection):
    method: Literal["grpo", "critique-grpo", "sdpo", "dro", "pcl"] = setting("grpo", "how the policy learns")
    judge: str = setting("calculator", "a step judge's SPEC")
    outcome_weight: Weight = setting(0.5, "the reward's share for the final answer")
    success: Share = setting(0.75, "the reward from which a rollout needs no critique")
    refinements: Count = setting(1, "Critique-GRPO: retries that join a failed group")
    gamma: Positive = setting(0.1, "their tokens count as p / (p + gamma)")
    sdpo: SdpoSettings = Field(default_factory=SdpoSettings)
    dro: DroSettings = Field(default_factory=DroSettings)
    pcl: PclSettings = Field(default_factory=PclSettings)

    def check(self, recipe: Recipe) -> None:
        grpo = Grpo.of(recipe)
        if (grpo.iterations or 1) > 1 and self.method != "grpo":
            raise ValueError("only plain GRPO can use a batch for several steps: leave grpo.iterations out")
        if self.refinements >= grpo.group:
            raise ValueError("learn.refinements must be less than grpo.group")
