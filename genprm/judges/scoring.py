"""From a policy's completion to a reward between 0 and 1. The trainers' and the server's protocols all come here."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from genprm.answers.extract import last_box, stated_answer
from genprm.answers.grading import Grader
from genprm.config.settings import Reading
from genprm.formats.base import shown
from genprm.judges.base import Judge, as_context
from genprm.models.thinking import without_thinking
from genprm.records import Critique, Solution
from genprm.runtime import progress
from genprm.sources.steps import MAX_STEPS, split_steps

OnFailure = Literal["lowest", "error"]
_FILLER = ".,;:!?*_#~…•-"
_EMPTY_LINE = rf"(?<!\n)\n++[ \t]*+[{_FILLER}][ \t{_FILLER}]*+$"
_EMPTY_HEADING = rf"\n[ \t#*]*+Step \d+[:.*]*+(?=[\s{_FILLER}]*+(?:Step \d|\Z))"
_PADDING = re.compile(f"(?P<code>```.*?```)|{_EMPTY_LINE}|{_EMPTY_HEADING}", re.MULTILINE | re.DOTALL)


class RewardSettings(Reading):
    outcome_weight: Annotated[float, Field(ge=0, le=1)] = 0.0
    on_failure: OnFailure = "lowest"


@dataclass(frozen=True)
class Scored:
    reward: float | None  # None when the judge or the grader failed
    answered: bool = True
    critique: Critique | None = None  # None when there was no final answer, or the judge has no weight


def reference_in(label: object) -> str:
    """Trainers' data sets often carry GSM8K's whole worked answer, whose last line has the result."""
    closing = re.search(r"(?<!#)####([^#\n]+)\Z", str(label).rstrip())
    return (closing[1] if closing else str(label)).strip()


def steps_of(completion: str, splitter: str = "auto") -> tuple[str, ...]:
    """Without thinking, and without empty steps. Those go first, since they would change how the rest splits."""
    steps = split_steps(_PADDING.sub(lambda found: found["code"] or "", without_thinking(completion)), splitter)
    return tuple(step for step in steps if shown(step).strip(f"{_FILLER} \t\n"))


@dataclass(frozen=True)
class Scorer:
    """(1 - outcome_weight) times the judge's score, plus outcome_weight for a right final answer."""

    judge: Judge
    grader: Grader
    outcome_weight: float = 0.0
    splitter: str = "auto"
    reasons: bool = False  # whether anyone reads the critique, and not only its score

    async def many(self, rows: Iterable[tuple[Any, ...]]) -> list[Scored]:
        return await asyncio.gather(*(self(*row) for row in rows))

    async def __call__(
        self, problem: str, completion: str, reference: str | None, context: object = None, row: Solution | None = None
    ) -> Scored:
        """`row` is the problem's whole record, for a grader that reads it."""
        solution = Solution("0", problem, steps_of(completion, self.splitter), context=as_context(context))
        answer = stated_answer(solution.text) or ""
        worded = self.grader.kind == "math" and not (last_box(solution.text) or re.search(r"[\d\\$]", answer))
        if not answer or worded or len(solution.steps) > MAX_STEPS:  # such as "The answer is not known", or a loop
            return Scored(0.0, answered=False)
        correct = None
        is_graded = reference is not None or (row is not None and self.grader.sees_rows)
        if is_graded:
            record = replace(row, steps=solution.steps) if row else solution
            correct = await asyncio.to_thread(self.grader, solution.text, reference, record)
        if is_graded and correct is None and self.outcome_weight:
            progress.warn("The grader could not settle some final answers. They get no reward.")
            return Scored(None)
        judge = self.judge if self.reasons else self.judge.for_scores()
        critique = await judge.assess(solution, False) if self.outcome_weight < 1 else None
        if critique and critique.score is None:
            progress.warn(f"The judge failed on some completions ({critique.status}).")
            return Scored(None, critique=critique)
        score = critique.score if critique and critique.score else 0.0
        return Scored((1 - self.outcome_weight) * score + self.outcome_weight * bool(correct), critique=critique)
