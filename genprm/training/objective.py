"""How kept critiques become a judge. The main objective is here; a guest may bring another, as a subclass."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genprm import registry
from genprm.backends.spec import Spec, parse_spec
from genprm.config.settings import Recipe, ToolName
from genprm.errors import GenprmError
from genprm.filtering.filters import Pairs
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.formats.dialogue import Dialogue
from genprm.formats.stepwise import StepFormat
from genprm.judges.shared import by_calculator
from genprm.models import loading
from genprm.models.tokens import Encoder
from genprm.records import Json
from genprm.store.folders import StageFolder
from genprm.training.rows import RowMaker

if TYPE_CHECKING:  # torch is loaded in the training process alone
    from genprm.training.job import Job

Kept = Callable[[], Pairs]  # reads them anew at each call, since they may not fit in memory
RowFiles = Iterable[tuple[str, Iterable[Json | None]]]


class Objective:
    """The student learns to write the critiques. Its folder is loaded by the judge that its format names."""

    maker = RowMaker
    spreads = True  # whether it can train in one process for each GPU
    learns_again = False  # whether it has a `learn_again`

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @property
    def student(self) -> Spec:
        """The base model, on the backend that judges with it."""
        spec, backend = parse_spec(self.recipe.sft.model), self.recipe.eval.backend
        if spec.scheme not in ("", "hf"):
            raise GenprmError("The student is trained here, so it must be a hub name or a model's folder.")
        return Spec("" if backend == "auto" else backend, spec.name)

    def student_format(self) -> Format:
        sft, teacher = self.recipe.sft, self.recipe.teacher
        offered: ToolName = "calculator" if by_calculator(teacher.model) else teacher.tool
        usable = make_format(sft.format).tools if sft.format != "thinkprm" else ("none",)
        prompts = self.recipe.prompts_for(sft.format, sft.prompts)
        if sft.tool == "auto":
            return make_format(sft.format, prompts, offered if offered in usable else "none")
        if sft.tool not in usable:
            raise GenprmError(
                f"A '{sft.format}' student cannot use sft.tool={sft.tool}; it takes {' or '.join(usable)}."
            )
        if sft.tool not in ("none", offered):
            remedy = {"python": "teacher.tool=python, with a language model", "calculator": "teacher.model=calculator"}
            raise GenprmError(f"sft.tool={sft.tool} needs checks that this teacher lacks. Set {remedy[sft.tool]}.")
        return make_format(sft.format, prompts, sft.tool)

    def encoder(self, base: str) -> Encoder:
        format = self.student_format()
        thinks = not isinstance(format, StepFormat | Dialogue) and not format.has_head
        return loading.load_encoder(base, self.recipe.sft.template_args).for_student(thinks)

    def rows(self, kept: Kept, maker: RowMaker) -> RowFiles:
        """Each is written to NAME.jsonl before the next is asked for, and `fit` reads it as `job.rows(NAME)`."""
        yield "rows", maker(kept())
        if maker.without_reason > maker.rows:
            raise GenprmError(
                f"A '{maker.format.name}' student writes a reason before each verdict, and {maker.without_reason} "
                "critiques lack one. To learn from step labels, name a language model as teacher.model with "
                "teacher.ask=labels, or set sft.format=direct."
            )

    def fit(self, job: "Job") -> Any:
        """Runs in the training process, and returns the model whose adapter is saved."""
        from genprm.training.trainer import fit_rows

        model, rows = job.new_model(), job.rows("rows")
        if rows:
            fit_rows(job, model, rows)
        return model

    def learn_again(self, data: StageFolder, filtered: StageFolder, folder: Path, maker: RowMaker) -> None:
        """Go on training the judge that lies in `folder`."""
        raise NotImplementedError

    def card(self) -> Json:
        """What the judge's card says beyond the usual."""
        return {}

    def untrained(self, role: str) -> Format | None:
        """How the base model is asked in this baseline; None where the baseline makes no sense."""
        return make_format("direct") if role == "untrained_direct" else self.student_format()

    def facts(self, manifest: Json) -> Json:
        """More columns for an ablation's table, from the sft stage's manifest."""
        return {}


def objective_of(recipe: Recipe) -> Objective:
    name = recipe.sft.objective
    kind: type[Objective] = Objective if name == "generative" else registry.guest("objective", name)
    return kind(recipe)
