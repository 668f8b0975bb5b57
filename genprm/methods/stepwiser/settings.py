"""[chunks]"""

from genprm.config.model_settings import Generation
from genprm.config.section import Count, Template, setting
from genprm.config.settings import GuestSection, Recipe
from genprm.records import Json


class Chunks(Generation, GuestSection):
    model: str | None = setting(None, "a SPEC that regroups each solution's steps")
    tries: Count = setting(4, "then the steps stay as they were")
    prompt: Template = setting(
        "Copy this solution exactly, and put each run of text that serves one purpose inside <chunk></chunk>. "
        "Change, add and leave out nothing.\n\n{{ solution_text }}",
        "a template",
    )

    @property
    def in_use(self) -> bool:
        return bool(self.model)

    def stamp(self, stage: str, recipe: Recipe) -> Json:
        from genprm.backends.spec import parse_spec  # which needs every section

        if stage != "data":
            return {}
        return {"chunks": self.essence(), "chunker": self.model and parse_spec(self.model).stamp()}
