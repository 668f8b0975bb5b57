"""Average K critiques of one solution, and say when further ones could not change the verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from genprm.records import Critique, Solution, StepCritique, conclude


def average(solution: Solution, votes: Sequence[Critique], threshold: float, all_steps: bool) -> Critique:
    """Each step gets the mean score of the votes that did not fail, which must be most of them.

    A vote that stopped at an error carries that score into the later steps. Otherwise votes that all find an error,
    each in another place, would add up to a pass.
    """
    tokens = sum(vote.tokens for vote in votes)
    valid = [vote for vote in votes if vote.status == "ok"]
    failed = [vote for vote in votes if vote.status != "ok"]
    if len(failed) >= len(valid):  # the few that are left may be the odd ones
        return replace(
            failed[0], tokens=tokens, detail=f"{len(failed)} of {len(votes)} votes failed: {failed[0].detail}"
        )
    steps: list[StepCritique] = []
    for index in range(len(solution.steps)):
        judged = [vote.steps[index] for vote in valid if vote.steps[index].score is not None]
        score = fmean(_score_at(vote, index) for vote in valid)
        verdict = score >= threshold
        speaker = next((step for step in judged if step.verdict == verdict), StepCritique())
        steps.append(replace(speaker, verdict=verdict, score=score, score_source="votes"))
        if not verdict and not all_steps:
            break
    detail = f"{len(failed)} of {len(votes)} votes failed" if failed else ""
    merged = replace(conclude(solution, steps, tokens=tokens), detail=detail)
    return replace(merged, reasoning=next((v.reasoning for v in valid if v.first_error == merged.first_error), ""))


def still_needed(solution: Solution, votes: Sequence[Critique], total: int, threshold: float) -> int:
    """The fewest further votes that could settle the first error; 0 once no way of casting the rest would move it."""
    for more in range(total - len(votes)):
        valid = [vote for vote in votes if vote.status == "ok"]
        left, count = total - len(votes) - more, total - len(votes) + len(valid)
        if 2 * (len(votes) - len(valid)) >= total:
            return 0
        if 2 * (len(valid) + more) <= total:  # those left could all fail, and so fail the critique
            continue
        for index in range(len(solution.steps)):
            points = sum(_score_at(vote, index) for vote in valid)
            if (points + left) / count < threshold:  # flagged, if the further votes agree
                return more
            if (points + more) / count < threshold:  # open, whatever they say
                break
        else:
            return more
    return total - len(votes)


def _score_at(vote: Critique, index: int) -> float:
    score = vote.steps[index].score
    return (vote.steps[vote.first_error or 0].score or 0.0) if score is None else score
