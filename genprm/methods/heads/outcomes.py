"""`teacher.model=outcomes`: a teacher for a head, from graded solutions alone."""

from genprm.judges.base import Judge
from genprm.records import Critique, Solution, StepCritique, conclude


class OutcomeJudge(Judge):
    """Every step gets the outcome, so a head learns how likely the answer is to be right from there on."""

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if solution.correct is None:
            return conclude(solution, [], failure=("incomplete", "the solution has no outcome"))
        step = StepCritique(solution.correct, float(solution.correct), "text")
        return conclude(solution, [step] * len(solution.steps))
