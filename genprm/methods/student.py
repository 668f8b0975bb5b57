"""A run's own student, opened in the middle of the run to judge training solutions."""

from pathlib import Path

from genprm.backends.base import Spec
from genprm.config.settings import Eval, Judging
from genprm.formats import make_format
from genprm.judges.base import Judge
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import judge_from
from genprm.records import Json

_ENGINE = {*Judging.operational, "engine_args"}  # the rest of [eval] is in no earlier stage's fingerprint


def open_student(folder: Path, engine: Eval, asking: Json) -> Judge:
    card = JudgeCard.read(folder)
    settings = card.filling(Judging(**engine.model_dump(include=_ENGINE), **asking))
    model = Spec("" if engine.backend == "auto" else engine.backend, card.base)
    return judge_from(model, folder, make_format(card.format, card.prompts, card.tool), settings, card)
