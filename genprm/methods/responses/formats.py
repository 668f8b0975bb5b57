"""Formats that compare whole responses: RRM's pick, RM-R1's chain of rubrics, and DeepSeek-GRM's scores."""

import re
from abc import abstractmethod

from genprm.config.settings import Prompts, Recipe, ToolName
from genprm.formats import make_format
from genprm.formats.base import Format
from genprm.methods.responses.settings import Responses
from genprm.records import Critique, Message, Solution, say

_SHOWN = """\
{% if history is defined %}
Earlier choices of this user: {{ history }}
{% endif %}
{{ problem }}
{% for response in responses %}
<response {{ letter(loop.index0) }}>{{ response }}</response>
{% endfor %}"""


def method_format(recipe: Recipe, prompts: Prompts, tool: ToolName = "none") -> Format:
    return make_format(Responses.of(recipe).method or "", prompts, tool)


def letter(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else f"R{index + 1}"


def _notes(critique: Critique) -> str:
    return "\n".join(f"{letter(index)}: {step.rationale}" for index, step in enumerate(critique.steps))


class Comparing(Format):
    guest_judge = "response"
    reasons_first = False
    shows = "responses"
    max_tokens = 2048
    pairwise = True
    cue: str  # written for a local model that ends with no verdict, so that its next tokens give one

    def ask(self, solution: Solution) -> list[Message]:
        responses = [re.sub(r"<(?=/?response\b)", "&lt;", response) for response in solution.steps]
        return self._opening(solution, responses=responses, letter=letter)

    def conversation(self, solution: Solution, critique: Critique) -> list[Message]:
        """A teacher that was asked in this format is copied word for word."""
        return [*self.ask(solution), say("assistant", critique.reasoning or self.written(critique))]

    @abstractmethod
    def scores(self, text: str, count: int) -> list[float] | None:
        """Between 0 and 1 for each response; None with no readable verdict."""

    @abstractmethod
    def written(self, critique: Critique) -> str:
        """The reply that gives this critique's rationales and verdicts."""


class Rrm(Comparing):
    name = "rrm"
    cue = "\n\\boxed{Response"
    defaults = Prompts(
        system="Decide which response is better. Reason, then end with \\boxed{Response A} or \\boxed{Response B}.",
        first=_SHOWN,
    )

    def scores(self, text: str, count: int) -> list[float] | None:
        picks = re.findall(r"\\boxed\{(?:\\text\{)?(?:Response)?[ :]*([AB])\b", text)
        return [float(picks[-1] == side) for side in "AB"] if picks else None

    def written(self, critique: Critique) -> str:
        return f"{_notes(critique)}{self.cue} {letter(critique.verdicts.index(True))}}}"


class RmR1(Comparing):
    name = "rm-r1"
    cue = "\n<answer>[["
    defaults = Prompts(
        system="Decide which response is better. Say in <type> whether the task is Reasoning or Chat. For Reasoning, "
        "solve it in <solution>; for Chat, give weighted criteria in <rubric>, with <justify>. Compare in <eval>, "
        "and end with <answer>[[A]]</answer> or <answer>[[B]]</answer>.",
        first=_SHOWN,
    )

    def scores(self, text: str, count: int) -> list[float] | None:
        picks = set(re.findall(r"<answer>\s*\[\[([AB])\]", text[-80:]))
        return [float(side in picks) for side in "AB"] if len(picks) == 1 else None

    def written(self, critique: Critique) -> str:
        best = letter(critique.verdicts.index(True))
        return f"<type>Reasoning</type>\n<eval>\n{_notes(critique)}\n</eval>{self.cue}{best}]]</answer>"


class Grm(Comparing):
    name = "grm"
    pairwise = False
    cue = "\nScores: \\boxed{"
    defaults = Prompts(
        system="State weighted principles for this task, critique each response by them, and end with a score from 1 "
        "to 10 for each, in order, as in \\boxed{4, 7}.",
        first=_SHOWN,
    )

    def scores(self, text: str, count: int) -> list[float] | None:
        boxes = re.findall(r"\\boxed\{\[?\s*(\d{1,2}(?:\s*,\s*\d{1,2})*)\s*\]?\}", text)
        given = [int(number) for number in boxes[-1].split(",")] if boxes else []
        return [(n - 1) / 9 for n in given] if len(given) == count and all(1 <= n <= 10 for n in given) else None

    def written(self, critique: Critique) -> str:
        scores = ", ".join("9" if verdict else "2" for verdict in critique.verdicts)
        return f"Principle: sound steps (100%).\n{_notes(critique)}{self.cue}{scores}}}"


class Summary(Format):
    """PLUS's summariser: a user's earlier choices in, a profile out."""

    name = "plus"
    guest_judge = "response"
    has_head = True
    reasons_first = False
    max_tokens = 256
    shows = "history"
    needs_problem = False
    defaults = Prompts(system="Say briefly what kind of reply this user prefers.", first="{{ history }}")

    def ask(self, solution: Solution) -> list[Message]:
        history = solution.extra.get("history")
        return self._opening(solution, **({"history": "\n".join(map(str, history))} if type(history) is list else {}))

    def conversation(self, solution: Solution, critique: Critique) -> list[Message]:
        return [*self.ask(solution), say("assistant", critique.reasoning)]
