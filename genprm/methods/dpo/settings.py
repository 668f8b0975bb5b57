"""[dpo]"""

from genprm.config.section import Positive, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json


class Dpo(GuestSection):
    samples: int = setting(4, "critiques a solution", ge=2, strict=True)
    temperature: Positive = setting(1.0, "of those critiques, verdicts included")
    beta: Positive = setting(0.1, "holds the judge near the first one")
    learning_rate: Positive = setting(5e-5, "of DPO")
    epochs: Positive = setting(1, "a batch is `sft.batch_size` pairs")

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        return {"dpo": self.essence()} if stage == "sft" and recipe.sft.objective == "dpo" else {}
