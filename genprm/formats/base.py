"""What all formats share. A format builds prompts, reads replies and writes training targets; it does no I/O."""

import re
from abc import ABC, abstractmethod

from genprm.config.settings import Prompts, ToolName
from genprm.errors import GenprmError
from genprm.formats.echoes import without_echoes
from genprm.formats.templates import compiled, render
from genprm.models.thinking import still_thinking
from genprm.records import Critique, Message, Solution, say

WORDS = (("correct", "incorrect"), ("Yes", "No"))  # the verdicts whose probabilities an engine is asked for
CUE = "Verdict:"
_SOLVE = "Solve this problem briefly, in plain text: one short line for each step, then the answer.\n\n{{ problem }}"


def verdict_word(verdict: bool | None) -> str:
    return f" {WORDS[0][not verdict]}"


def shown(step: str) -> str:
    """A step as every judge sees it: whole, but for its own number and for marks that only repeat their neighbours."""
    return without_echoes(re.sub(r"^[#*\s]*Step \d+\s*(?::|\.(?!\d))\**\s*", "", step)).strip()


def left_open(text: str) -> bool:
    """Whether a reply ends inside its thinking or a check, whatever the engine says about why it ended."""
    return still_thinking(text) or text.rfind("<verify>") > text.rfind("</verify>")


class Format(ABC):
    name: str
    guest_judge = ""  # for a guest's format, the registry's name for the judge that speaks it
    has_head = False  # whether its judge needs a trained head, and so cannot be any model
    reasons_first = True  # whether it writes a reason before each verdict
    tools: tuple[ToolName, ...] = ("none",)
    max_tokens: int  # for one reply of a local model, unless the user sets another limit
    prefill: tuple[str, ...] = ()  # the start of each reply, written for the model
    stop: tuple[str, ...] = ()  # where the model hands over to its tool
    defaults: Prompts
    shows: str  # the template variable that holds the solution
    needs_problem = True

    def __init__(self, prompts: Prompts, tool: ToolName = "none") -> None:
        if tool not in self.tools:
            raise GenprmError(
                f"The format '{self.name}' cannot use the tool '{tool}'; it takes {' or '.join(self.tools)}."
            )
        self.tool = tool
        self.prompts = self.defaults.model_copy(update=prompts.model_dump(exclude_none=True))
        compiled(self.prompts.system or "")
        compiled(self.prompts.first or "", ("problem",) * self.needs_problem + (self.shows,))
        if self.prompts.next:
            compiled(self.prompts.next, (self.shows,))
        compiled(self.prompts.solve or _SOLVE, ("problem",))
        compiled(self.prompts.why or "")

    def solving(self, solution: Solution) -> list[Message]:
        """Asks the judge for its own solution, and shows nothing of the one to be judged."""
        return [say("user", render(self.prompts.solve or _SOLVE, solution))]

    def _opening(self, solution: Solution, solved: str | None = None, **values: object) -> list[Message]:
        """With `solved`, the judge's solution, the talk goes on from where it was written, so none is read twice."""
        values |= {"tool": self.tool, "solved": solved is not None}
        system = render(self.prompts.system or "", solution, **values)
        turns = [say("system", system)] if system else []
        if solved is not None:
            turns += [*self.solving(solution), say("assistant", solved)]
        first = render(self.prompts.first or "", solution, self.prompts.system or "", **values)
        return [*turns, say("user", self._preface(solution) + first)]

    def _preface(self, solution: Solution) -> str:
        """What comes before the first prompt, whichever template that is."""
        return ""

    def lacks_a_reason(self, critique: Critique) -> bool:
        bare = any(step.verdict is not None and not step.rationale.strip() for step in critique.steps)
        return self.reasons_first and bare

    @abstractmethod
    def conversation(self, solution: Solution, critique: Critique) -> list[Message]:
        """What a judge in this format would have said, had it written this critique."""
