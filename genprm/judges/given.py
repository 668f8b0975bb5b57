"""The teacher that only repeats a solution's own labels, for students that need no rationale."""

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
