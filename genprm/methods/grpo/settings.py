"""[grpo]"""

from typing import Annotated

from pydantic import Field

from genprm.config.settings import Count, GuestSection, NotNegative, Positive, Recipe, Size
from genprm.records import STEPS, Json


class Grpo(GuestSection):
    steps: Count = 100
    prompts: Count = 8
    group: Annotated[int, Field(ge=2, strict=True)] = 4
    micro_batch_size: Count = 32
    learning_rate: Positive = 1e-5
    temperature: Positive = 1.0
    max_tokens: Count = 512
    iterations: Count | None = None
    clip: Positive = 0.2
    clip_high: Positive = 0.28
    beta: NotNegative = 0.0
    warm_up: Size | None = None
    held_out: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.1

    def check(self, recipe: Recipe) -> None:
        if recipe.sft.objective != "grpo" or recipe.data.task != STEPS:
            return
        if recipe.sft.format == "thinkprm" or recipe.teacher.tool == "python":
            raise ValueError("sft.objective=grpo needs a format with one turn a step, and no Python tool")
        if recipe.sft.format == "dialogue":
            raise ValueError("sft.objective=grpo needs a format that gives its reason before its verdict, or 'direct'")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"grpo": self.essence()} if stage == "sft" and recipe.sft.objective == "grpo" else {}
