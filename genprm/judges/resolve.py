"""From a SPEC to a judge."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from genprm import registry
from genprm.backends.base import GIVEN
from genprm.backends.spec import Spec, check_model, open_client, parse_spec
from genprm.config.recipes import settle
from genprm.config.settings import Judging, Prompts, Reading, ToolName
from genprm.errors import GenprmError
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.formats.dialogue import Dialogue
from genprm.formats.stepwise import StepFormat
from genprm.formats.whole import WholeFormat
from genprm.judges import asking
from genprm.judges.base import Judge
from genprm.judges.calculator import CalculatorJudge
from genprm.judges.card import JudgeCard, judge_folder
from genprm.judges.dialogue import DialogueJudge
from genprm.judges.shared import SharedJudge, is_data_set
from genprm.judges.stepwise import StepJudge
from genprm.judges.whole import WholeJudge
from genprm.models import loading
from genprm.models.tokens import ASKS
from genprm.sources.locate import files_of
from genprm.tools.sandbox import find_sandbox

Opener = Callable[[Judging, ToolName], Judge]


def trained_folder(spec: Spec) -> Path | None:
    return judge_folder(spec.name) if spec.has_weights else None


def guest_opener(spec: Spec, format_name: str | None = None) -> Opener | None:
    """For a checkpoint that is a judge as it stands, though genprm did not train it."""
    if not spec.has_weights or trained_folder(spec):
        return None
    for name in registry.guest_names("checkpoint"):
        opener: Opener | None = registry.guest("checkpoint", name)(spec, format_name)
        if opener:
            return opener
    return None


def _weights(spec: Spec) -> tuple[Spec, Path | None]:
    """The model to load, and the adapter to put on it."""
    folder = trained_folder(spec)
    if folder is None:
        return spec, None
    card = JudgeCard.read(folder)
    if card.merged:
        return replace(spec, name=str(folder)), None
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        if not (folder / name).is_file():
            raise GenprmError(f"The judge in {folder} lacks {name}. Copy the whole folder, or run sft again.")
    return replace(spec, name=card.base), folder


def check_judge(name: str, settings: Judging, tool: ToolName = "none") -> None:
    """Fail for what would stop this judge from starting, without loading it."""
    spec = parse_spec(name)
    if spec.parts:
        registry.guest("scheme", spec.scheme).check(spec.name, settings)
    elif spec.scheme == "replay":
        files_of(spec.name)
    elif spec.scheme == "server":
        if settings.votes > 1:
            raise GenprmError("A server's judge has its own settings: give votes to `genprm serve`.")
        return
    elif spec.scheme not in ("calculator", *GIVEN):
        check_model(_weights(spec)[0], settings)
    elif tool == "python":
        raise GenprmError("The calculator writes no Python. Leave the tool out, or use a language model.")
    if tool == "python":
        find_sandbox()


def open_judge(
    name: str,
    settings: Judging,
    format_name: str | None = None,
    prompts: Prompts | None = None,
    tool: ToolName = "none",
) -> Judge:
    """A trained judge brings its own format, prompts, tool and threshold.

    `format_name` may also be a trained judge's folder, to ask another model, or a server, the way that judge is asked.
    A folder that has a format's name is given as ./NAME.
    """
    check_judge(name, settings, tool)
    spec = parse_spec(name)
    if spec.scheme == "calculator":
        return CalculatorJudge()
    if spec.parts:
        joined: Judge = registry.guest("scheme", spec.scheme).opened(spec.name, settings, format_name, prompts, tool)
        return joined
    if spec.scheme == "server":
        from genprm.judges.remote import RemoteJudge

        return RemoteJudge(spec.url, settings)
    if spec.scheme == "replay":
        if is_data_set(spec.name):
            return SharedJudge(spec.name)
        replaying: Judge = registry.guest("teacher", "replay")(spec.name, find_sandbox() if tool == "python" else None)
        return replaying
    if spec.scheme in GIVEN:
        raise GenprmError(f"'{name}' repeats the answers, so it can be a teacher but no judge.")
    opener = guest_opener(spec, format_name)
    if opener:
        return opener(settings, tool)
    card = None
    lender = judge_folder(format_name) if format_name and format_name not in registry.FORMATS else None
    folder = trained_folder(spec) or lender
    if folder:
        card = JudgeCard.read(folder)
        if format_name not in (None, card.format) and not lender:
            raise GenprmError(f"{name} was trained in the format '{card.format}', not '{format_name}'.")
        if card.tool == "python" and tool != "python":
            raise GenprmError(f"{name} writes Python and needs it run, in a sandbox. Allow that with tool=python.")
        format = make_format(card.format, card.prompts, card.tool)
        settings = card.filling(settings)
        if not spec.has_weights:
            _check_served(card, format)
    elif format_name:
        format = make_format(format_name, prompts, tool)
    else:
        ask = asking.usual_way(spec, settings, prompts or Prompts(), tool)
        format = make_format(asking.FORMAT_FOR[ask], prompts, tool)
        settings = settings.model_copy(update=asking.usual_settings(spec, settings, ask))
    if format.has_head and not trained_folder(spec):
        raise GenprmError(f"The format '{format.name}' needs its trained head, so name the judge's own folder.")
    judge = judge_from(*_weights(spec), format, settings, card)
    if card:
        judge.reading = settle(Reading, card.reading)
    return judge


def _check_served(card: JudgeCard, format: Format) -> None:
    """A server applies the chat template itself, and some judges were trained on turns that it writes otherwise."""
    if ASKS in card.template_args or not isinstance(format, StepFormat | Dialogue):
        return
    try:
        encoder = loading.load_encoder(card.base, card.template_args)
    except GenprmError:  # only the server has the base model
        return
    if not encoder.turns_alike():
        raise GenprmError(
            f"A server would show this judge other prompts than it was trained on: the chat template of "
            f"{card.base_model} rewrites earlier replies. Use `genprm serve`, or train the judge again."
        )


def judge_from(
    model: Spec, adapter: Path | None, format: Format, settings: Judging, card: JudgeCard | None = None
) -> Judge:
    is_whole = isinstance(format, WholeFormat)
    if settings.rechecks and not is_whole:
        raise GenprmError(f"rechecks need the format 'thinkprm', not '{format.name}'.")
    if settings.solve_first and format.guest_judge:
        raise GenprmError(f"solve_first needs a judge that writes, which the format '{format.name}' is not.")
    if settings.score == "closing" and not (is_whole and format.tool == "none"):
        raise GenprmError("score=closing needs the format 'thinkprm', with no tool.")
    if settings.same_turn and not (is_whole and format.tool == "python"):
        raise GenprmError("same_turn needs the format 'thinkprm', with tool=python.")
    if card and settings.threshold is None:
        settings = settings.model_copy(update={"threshold": card.threshold})
    if format.guest_judge:
        judge: Judge = registry.guest("judge", format.guest_judge)(model, adapter, format, settings, card)
        return judge
    kind: Callable[..., Judge] = DialogueJudge if isinstance(format, Dialogue) else StepJudge
    if settings.same_turn:
        kind = registry.guest("whole", "same_turn")
    elif settings.rechecks or settings.score == "closing":
        kind = registry.guest("whole", "rechecks")
    elif is_whole:
        kind = WholeJudge
    return kind(open_client(model, settings, adapter), format, settings)
