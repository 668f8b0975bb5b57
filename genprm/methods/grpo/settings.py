"""[grpo]"""

from genprm.config.section import Count, NotNegative, Positive, Size, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json


class Grpo(GuestSection):
    steps: Count = setting(100, "of the optimiser")
    prompts: Count = setting(8, "in each step")
    group: int = setting(4, "rollouts a prompt", ge=2, strict=True)
    micro_batch_size: Count = setting(32, "rollouts a pass")
    learning_rate: Positive = setting(1e-5, "of GRPO")
    temperature: Positive = setting(1.0, "of rollouts")
    max_tokens: Count = setting(512, "of a rollout")
    iterations: Count | None = setting(None, "steps a batch; unset, 2 for StepWiser and else 1")
    clip: Positive = setting(0.2, "of the probability ratio below 1, from the second iteration")
    clip_high: Positive = setting(0.28, "likewise, above 1")
    beta: NotNegative = setting(0.0, "weighs the KL term")
    warm_up: Size | None = setting(None, "critiques trained on first; unset, all")
    held_out: float = setting(0.1, "the share of problems that measures StepWiser's gain", ge=0, lt=1, strict=True)

    def check(self, recipe: Recipe) -> None:
        if recipe.sft.objective != "grpo" or recipe.data.pairs:
            return
        if recipe.sft.format == "thinkprm" or recipe.teacher.tool == "python":
            raise ValueError("sft.objective=grpo needs a format with one turn a step, and no Python tool")
        if recipe.sft.format == "dialogue":
            raise ValueError("sft.objective=grpo needs a format that gives its reason before its verdict, or 'direct'")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"grpo": self.essence()} if stage == "sft" and recipe.sft.objective == "grpo" else {}
