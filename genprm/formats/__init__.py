"""Prompts, parsers and training targets."""

from dataclasses import replace
from pkgutil import resolve_name

from genprm import registry
from genprm.config.settings import Prompts, ToolName
from genprm.errors import GenprmError, about, suggest
from genprm.formats.base import Format
from genprm.records import Solution, StepCritique, conclude


def make_format(name: str, prompts: Prompts | None = None, tool: ToolName = "none") -> Format:
    entry = registry.FORMATS.get(name) or registry.GUESTS.get(("format", name))
    if entry is None:
        raise GenprmError(f"There is no format '{name}'. {suggest(name, registry.FORMATS)}")
    kind: type[Format] = resolve_name(entry)
    return kind(prompts or Prompts(), tool)


def check_prompts(row: Solution, formats: dict[str, Format]) -> None:
    """Render every template on a real row, to find a column that one names and a file lacks. Keys name the settings."""
    trial = replace(row, steps=("one", "two"))
    critique = conclude(trial, [StepCritique(True, 1.0), StepCritique(False, 0.0, rationale="three")])
    for setting, format in formats.items():
        with about(setting):
            format.conversation(trial, critique)
            format.solving(trial)
