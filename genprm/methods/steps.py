"""What the guests that score single steps share."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from genprm.records import Critique, Solution, StepCritique, conclude


def prefixes(solution: Solution, critique: Critique) -> Iterator[tuple[Solution, bool]]:
    """The solution up to each step through its first error, and that step's verdict."""
    for index, verdict in enumerate(critique.verdicts):
        yield replace(solution, steps=solution.steps[: index + 1]), verdict
        if not verdict:
            return


def from_scores(solution: Solution, scores: Iterable[float] | None, threshold: float, all_steps: bool) -> Critique:
    """For a judge that scores all steps in one pass. It has no scores for a solution that is too long."""
    if scores is None:
        return conclude(solution, [], failure=("too_long", "the solution is longer than the model's context"))
    steps = []
    for score in scores:
        steps.append(StepCritique(score >= threshold, score, "head"))
        if score < threshold and not all_steps:
            break
    return conclude(solution, steps)
