"""The teachers that only repeat a solution's own labels, for students that need no rationale."""

from genprm.judges.base import Judge
from genprm.records import Critique, Solution, StepCritique, conclude

EXPLAINED = "the data's labels, explained by the teacher"  # a critique's `detail`


class LabelJudge(Judge):
    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        steps = []
        for label in solution.step_labels or ():
            if label is None:
                break
            steps.append(StepCritique(label, float(label), "text"))
            if not label and not all_steps:
                break
        return conclude(solution, steps, failure=None if steps else ("incomplete", "the solution has no step labels"))


class OutcomeJudge(Judge):
    """Every step gets the outcome, so a head learns how likely the answer is to be right from there on."""

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if solution.correct is None:
            return conclude(solution, [], failure=("incomplete", "the solution has no outcome"))
        step = StepCritique(solution.correct, float(solution.correct), "text")
        return conclude(solution, [step] * len(solution.steps))
