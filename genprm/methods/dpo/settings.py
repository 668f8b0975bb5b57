"""[dpo]"""

from typing import Annotated

from pydantic import Field

from genprm.config.settings import GuestSection, Positive, Recipe
from genprm.records import Json


class Dpo(GuestSection):
    samples: Annotated[int, Field(ge=2, strict=True)] = 4
    temperature: Positive = 1.0
    beta: Positive = 0.1
    learning_rate: Positive = 5e-5
    epochs: Positive = 1

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"dpo": self.essence()} if stage == "sft" and recipe.sft.objective == "dpo" else {}
