"""`dialogue`: a one-word verdict on each step, and then a reason, in plain chat. It suits teachers and students."""

import re

from genprm.config.settings import Prompts
from genprm.formats.base import Format, shown
from genprm.formats.templates import render
from genprm.records import Critique, Message, Solution, say

# Whichever of these pairs holds the word that the model writes gives the two probabilities.
SPELLINGS = (("correct", "wrong"), ("Correct", "Wrong"), ("Correct", "Incorrect"), ("correct", "incorrect"))
FOLLOW_UP = "Answer with one word, correct or wrong."

_FIRST = """\
{% if solved %}
Now check a student's solution, one step at a time. It may take another route than yours.
{% else %}
Check a student's solution to this problem, one step at a time.

{{ problem }}
{% endif %}

Step 1: {{ step }}

Is this step correct, or is something in it wrong? Answer in one word: correct or wrong."""
_NEXT = "Step {{ number }}: {{ step }}\n\nCorrect or wrong?"
_WHY = "In one or two sentences, say {{ 'why it holds' if verdict else 'what the mistake in this step is' }}."
_TRACE = (
    "The work to be checked is a model thinking aloud. A slip that it later notices and puts right is no error, "
    "and its step counts as correct."
)


def _in_words(solution: Solution, index: int) -> str:
    """A model calls GSM8K's closing "#### 15" wrong for showing no work. If other numbers follow, that is a heading."""
    step = shown(solution.steps[index])
    closing = re.fullmatch(r"####\s*(-?\$?\d[\d,./]*)", step)
    if not closing:
        return step
    later = " ".join(map(shown, solution.steps[index + 1 :]))
    return f"The answer is {closing[1]}." if _digits(later) <= _digits(step) else step


def _digits(text: str) -> set[str]:
    return set(re.findall(r"\d+", text.replace(",", "")))


class Dialogue(Format):
    name = "dialogue"
    reasons_first = False
    max_tokens = 2048
    shows = "step"
    defaults = Prompts(first=_FIRST, next=_NEXT, why=_WHY)

    def ask(self, solution: Solution, index: int, solved: str | None = None) -> list[Message]:
        """The turns that present one step. `solved` is the judge's own solution, if it solved the problem first."""
        values = {"step": _in_words(solution, index), "number": index + 1}
        if index == 0:
            return self._opening(solution, solved, **values)
        return [say("user", render(self.prompts.next or _NEXT, solution, **values))]

    def _preface(self, solution: Solution) -> str:
        """A judge that meets one step a turn cannot know that a slip is mended later, so it first sees them all."""
        if not solution.thinking_trace:
            return ""
        whole = re.sub(r"<(?=/?trace\b)", "&lt;", "\n\n".join(map(shown, solution.steps)))
        return f"{_TRACE} Here is all of it.\n\n<trace>\n{whole}\n</trace>\n\n"

    def answer(self, verdict: bool) -> Message:
        return say("assistant", SPELLINGS[0][not verdict])

    def why(self, solution: Solution, index: int, verdict: bool) -> Message:
        values = {"step": _in_words(solution, index), "number": index + 1, "verdict": verdict}
        return say("user", render(self.prompts.why or _WHY, solution, **values))

    def conversation(self, solution: Solution, critique: Critique, solved: str | None = None) -> list[Message]:
        """It ends at the first error. A judge never sees its earlier reasons, so only the last step has one."""
        messages = []
        for index, verdict in enumerate(critique.verdicts):
            messages += [*self.ask(solution, index, solved), self.answer(verdict)]
            if not verdict:
                if critique.steps[index].rationale:
                    messages += [self.why(solution, index, verdict), say("assistant", critique.steps[index].rationale)]
                break
        return messages
