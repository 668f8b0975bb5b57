"""A judge of responses copies its teacher, and may then be rewarded for the right pick."""

from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.methods.grpo.objective import WithGrpo
from genprm.methods.grpo.settings import Grpo
from genprm.methods.responses.formats import Comparing, Summary, letter, method_format
from genprm.methods.responses.settings import Responses
from genprm.records import Critique, Json
from genprm.training.objective import Kept, Objective, RowFiles
from genprm.training.rows import RowMaker


def pick_of(critique: Critique) -> str:
    return f"chose-{letter(critique.verdicts.index(True))}" if True in critique.verdicts else "tied"


class _PickRows(RowMaker):
    def _finding(self, critique: Critique) -> str:
        return pick_of(critique)


class Distilled(Objective):
    maker = _PickRows

    def student_format(self) -> Format:
        return method_format(self.recipe, self.recipe.sft.prompts)

    def card(self) -> Json:
        return {"kind": "response", "responses": Responses.of(self.recipe).model_dump()}

    def untrained(self, role: str) -> Format | None:
        if role == "untrained_direct":
            return None
        # PLUS has no untrained form, so there the base model compares, and is shown the history.
        return make_format("rrm") if self.student_format().has_head else self.student_format()


class Rewarded(Distilled, WithGrpo):
    def method(self) -> str:
        name = {"grm": "Grm", "plus": "Plus"}.get(self.student_format().name, "Preferring")
        return f"genprm.methods.responses.training:{name}"

    def rows(self, kept: Kept, maker: RowMaker) -> RowFiles:
        assert isinstance(maker.format, Comparing | Summary)
        # With the labels for a teacher there is nothing to distil.
        yield "rows", maker([] if self.recipe.teacher.model == "labels" else self.warm_up(kept()))
        yield "tasks", (row.to_dict() for row, _ in kept() if maker.prompt(row, maker.format.ask(row)))

    def card(self) -> Json:
        return super().card() | {"max_tokens": Grpo.of(self.recipe).max_tokens}
