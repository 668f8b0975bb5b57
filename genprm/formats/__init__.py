"""Prompts, parsers and training targets."""

from genprm.config import Prompts, ToolName
from genprm.errors import GenprmError, suggest
from genprm.formats.base import Format
from genprm.formats.stepwise import Compact, Direct, GenPrm
from genprm.formats.whole import WholeFormat

_FORMATS: dict[str, type[Format]] = {kind.name: kind for kind in (Compact, GenPrm, WholeFormat, Direct)}


def make_format(name: str, prompts: Prompts | None = None, tool: ToolName = "none") -> Format:
    if name not in _FORMATS:
        raise GenprmError(f"There is no format '{name}'. {suggest(name, _FORMATS)}")
    return _FORMATS[name](prompts or Prompts(), tool)
