"""Prompts, parsers and training targets."""

from genprm.config import Prompts, ToolName
from genprm.errors import GenprmError, suggest
from genprm.formats.base import Format
from genprm.formats.comparing import Grm, RmR1, Rrm, Summary
from genprm.formats.dialogue import Dialogue
from genprm.formats.marked import Marked
from genprm.formats.stepwise import Compact, Direct, GenPrm
from genprm.formats.whole import WholeFormat

_OF_STEPS: tuple[type[Format], ...] = Compact, GenPrm, WholeFormat, Direct, Dialogue
_OTHERS: tuple[type[Format], ...] = Marked, Rrm, RmR1, Grm, Summary
_FORMATS = {kind.name: kind for kind in _OF_STEPS + _OTHERS}


def make_format(name: str, prompts: Prompts | None = None, tool: ToolName = "none") -> Format:
    if name not in _FORMATS:
        raise GenprmError(f"There is no format '{name}'. {suggest(name, [kind.name for kind in _OF_STEPS])}")
    return _FORMATS[name](prompts or Prompts(), tool)
