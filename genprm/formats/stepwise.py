"""Formats with one turn a step: `compact`, `genprm` and `direct`."""

from abc import abstractmethod

from genprm.config.settings import Prompts
from genprm.formats.base import CUE, Format, shown, verdict_word
from genprm.formats.sentences import closing_part
from genprm.formats.templates import render
from genprm.formats.whole import CODE
from genprm.records import Critique, Message, Solution, StepCritique, say

_FIRST = "{{ problem }}\n\nStep 1: {{ step }}"
_NEXT = "Step {{ number }}: {{ step }}"
_ENDING = 'End each reply with "Verdict: correct" or "Verdict: incorrect".'


class StepFormat(Format):
    shows = "step"
    max_calls = 0  # of the tool, in one step

    def ask(self, solution: Solution, index: int, solved: str | None = None) -> list[Message]:
        """The turns that present one step. `solved` is the judge's solution, if it solved the problem first."""
        values = {"step": shown(solution.steps[index]), "number": index + 1}
        if index == 0:
            return self._opening(solution, solved, **values)
        return [say("user", render(self.prompts.next or _NEXT, solution, tool=self.tool, **values))]

    def conversation(self, solution: Solution, critique: Critique, solved: str | None = None) -> list[Message]:
        messages = []
        for index, step in enumerate(critique.steps):
            if step.verdict is None:
                break
            parts, word = self.turn(step), verdict_word(step.verdict)
            if self.reasons_first and not step.rationale.strip():  # the gap is not trained
                parts = ["", "".join(parts).removesuffix(word), word]
            messages += [*self.ask(solution, index, solved), say("assistant", *parts)]
        return messages

    def call_in(self, text: str) -> tuple[str, str] | None:
        """If the model's text ends in a tool call: the text as it is kept, and what to run."""
        return None

    def prose_in(self, text: str) -> str:
        """The rationale in a piece of the model's text that ends in a tool call."""
        return ""

    def result(self, output: str) -> str:
        """A tool's output as the model is shown it."""
        return output

    @abstractmethod
    def turn(self, step: StepCritique) -> list[str]:
        """The training target: the model's own text and tool results in alternation."""


class Compact(StepFormat):
    """With the calculator, a line for each check. Without it, the teacher's derivation, or the end of a long one."""

    name = "compact"
    tools = ("none", "calculator")
    max_tokens = 96
    max_calls = 12
    stop = ("\n",)
    # After solving there is no system prompt, so the talk goes on from the very tokens that the solution followed.
    defaults = Prompts(
        system="{% if not solved %}Judge each step. {% if tool == 'calculator' %}Test its sums, as in 'Check 2*3=6'."
        "{% else %}First derive what it should come to.{% endif %} " + _ENDING + "{% endif %}",
        first="{{ 'Now check each step of another solution.' if solved else problem }}\n\nStep 1: {{ step }}",
        next=_NEXT,
    )

    def call_in(self, text: str) -> tuple[str, str] | None:
        return (text + "\n", text.removeprefix("Check ").strip()) if text.startswith("Check ") else None

    def result(self, output: str) -> str:
        return f"> {output}\n"

    def turn(self, step: StepCritique) -> list[str]:
        verdict = CUE + verdict_word(step.verdict)
        corrected = " ".join(step.rationale.split()) if step.score_source == "person" else ""
        if self.tool == "none":
            return [f"{corrected or closing_part(step.rationale)}\n{verdict}".lstrip()]
        if corrected:  # on the verdict's line, and never opening with "Check": either would call the tool
            verdict = f"Note: {corrected} {verdict}"
        checks = [part for check in step.checks for part in (f"Check {check.source}\n", self.result(check.output))]
        return [*checks, verdict]


class GenPrm(StepFormat):
    """An analysis, any checks with their real output, then the verdict."""

    name = "genprm"
    tools = ("none", "calculator", "python")
    max_tokens = 2048
    max_calls = 12
    stop = ("</verify>",)
    defaults = Prompts(
        system="You review a solution, one step a turn. Reason about the step inside <analyze></analyze>. "
        "{% if tool == 'python' %}To test it, put a ```python block inside <verify></verify>; its output will follow. "
        "{% elif tool == 'calculator' %}To test an equation, put it inside <verify></verify>; the result will follow. "
        "{% endif %}" + _ENDING,
        first="Problem: " + _FIRST,
        next=_NEXT,
    )

    def call_in(self, text: str) -> tuple[str, str] | None:
        before, opened, inside = text.rpartition("<verify>")
        if not opened:
            return None
        if self.tool == "python":
            code = CODE.search(inside)
            # Whatever follows the code is output that the model made up.
            return (f"{before}<verify>{inside[: code.end()]}\n</verify>\n", code[1].strip()) if code else None
        source = inside.strip().partition("\n")[0]
        return f"{before}<verify>\n{source}\n</verify>\n", source

    def prose_in(self, text: str) -> str:
        return text.rpartition("<verify>")[0]

    def result(self, output: str) -> str:
        return f"<result>\n{output}\n</result>\n"

    def turn(self, step: StepCritique) -> list[str]:
        parts = [f"<analyze>\n{step.rationale}\n</analyze>\n"]
        for check in step.checks if self.tool != "none" else ():
            source = f"```python\n{check.source}\n```" if check.kind == "python" else check.source
            parts[-1] += f"<verify>\n{source}\n</verify>\n"
            parts += [self.result(check.output), ""]
        parts[-1] += CUE + verdict_word(step.verdict)
        return parts


class Direct(StepFormat):
    """The verdict alone. The cue is written for the model, so even an untrained one gives a score."""

    name = "direct"
    reasons_first = False
    max_tokens = 1
    prefill = (CUE,)
    defaults = Prompts(system="Judge each step of the solution. " + _ENDING, first=_FIRST, next=_NEXT)

    def turn(self, step: StepCritique) -> list[str]:
        return [CUE, "", verdict_word(step.verdict)]
