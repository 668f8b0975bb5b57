"""A teacher that gives only the reasons, for step labels that people gave."""

import re
from dataclasses import replace

from genprm.formats.verdicts import last_verdict, without_quotes
from genprm.judges.dialogue import DialogueJudge
from genprm.judges.exchange import Exchange, Failed
from genprm.judges.given import EXPLAINED
from genprm.records import Critique, Message, Solution, StepCritique, conclude

_HINT = re.compile(
    r"\b(?:label+ed|marked|rated|flagged|annotated|graded|judged|deemed|considered) (?:\w+ ){0,3}?\W?"
    r"(?:as|(?:in)?correct|wrong|right)\b"
    r"|\b(?:the|this|your|given|provided|human) (?:label|hint|annotat|rating|grader|verdict)\w*"
    r"|\bI(?: was| am|'m| have been|'ve been) told\b|\b(?:I|you)(?:'ve| have)? (?:said|say|stated|answered|called)\b"
    r"|\bmy (?:earlier |previous |last )?(?:answer|reply|response|verdict|assessment)\b|\bapolog",
    re.IGNORECASE,
)
_NO_FAULT = re.compile(r"(?i)(?:\bno|(?:\bnot|n't)(?: \w+)? an?y?) (?:\w+ )?(?:mistake|error)s?\b|\bnothing wrong")


class ExplainingJudge(DialogueJudge):
    """Each label is put in the teacher's mouth as its own verdict, so that it has no hint to speak of."""

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if solution.first_error is None or solution.step_labels is None:
            return conclude(solution, [], failure=("error", "the solution has no step labels to explain"))
        critique = await self._once(solution, all_steps and None not in solution.step_labels, sample)
        return replace(critique, detail=EXPLAINED) if critique.status == "ok" else critique

    async def _turn(
        self, exchange: Exchange, solution: Solution, messages: list[Message], earlier: list[StepCritique]
    ) -> tuple[StepCritique, Message]:
        index = len(earlier)
        verdict = (solution.step_labels or ())[index] is not False
        answer = self._format.answer(verdict)
        reason = ""
        if self._settings.explain == "all" or (self._settings.explain == "errors" and not verdict):
            reason = await self._reason(exchange, [*messages, answer, self._format.why(solution, index, verdict)])
        seen = "\n".join([solution.problem, solution.text, *solution.context.values()]).lower()
        if any(hint[0].lower() not in seen for hint in _HINT.finditer(reason)):
            raise Failed("unparsed", "its reason cites the label, which a student will not see")
        found = last_verdict(without_quotes(reason, solution.steps[index : index + 1]))
        if (found and found.verdict != verdict) or (not verdict and _NO_FAULT.search(reason)):
            raise Failed("unparsed", "its reason disputes the label")
        return StepCritique(verdict, float(verdict), "text", reason), answer
