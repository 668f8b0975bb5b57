"""The text that a scalar head reads: a mark follows each step, and the head scores the mark."""

from collections.abc import Sequence

from genprm.config.settings import Prompts
from genprm.formats.base import Format, shown
from genprm.models.tokens import IGNORE
from genprm.records import Critique, Json, Message, Solution, say


def marked(opening: Sequence[Message], texts: Sequence[str]) -> list[Message]:
    """Marks stand where a judge's own text would, so `Encoder.marked` finds them, and no step can forge one."""
    return [*opening, say("assistant", "", *(part for text in texts for part in (text or " ", "\n\n")))]


def rated(question: str, answer: str) -> list[Message]:
    """For a head that gives one number to a whole text."""
    return marked([say("system", "Rate the reply."), say("user", question)], [answer])


def marked_row(ids: list[int], marks: Sequence[int], labels: Sequence[bool]) -> Json:
    given = dict(zip(marks, map(int, labels), strict=True))
    return {"input_ids": ids, "labels": [given.get(place, IGNORE) for place in range(len(ids))]}


class Marked(Format):
    name = "marked"
    guest_judge = "head"
    has_head = True
    reasons_first = False
    max_tokens = 1
    shows = "problem"
    defaults = Prompts(system="Judge each step of the solution.", first="{{ problem }}")

    def ask(self, solution: Solution, count: int | None = None) -> list[Message]:
        return marked(self._opening(solution), [shown(step) for step in solution.steps[:count]])

    def conversation(self, solution: Solution, critique: Critique) -> list[Message]:
        return self.ask(solution, len(critique.verdicts))
