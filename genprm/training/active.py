"""Choose what to label: the solutions on which a first judge is least sure. No label of a candidate is read."""

import heapq
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from genprm.judges.base import Judge
from genprm.records import Critique, Json
from genprm.runtime import progress
from genprm.store.folders import solutions_in, writing_rows


def doubt(critique: Critique) -> float:
    """From 0 to 1/2, of the least certain step up to the first error, as in ActPRM. A failure is pure doubt."""
    if critique.status == "too_long":  # the student could not learn from it either
        return 0.0
    if critique.status != "ok":
        return 0.5
    return max(min(step.score, 1 - step.score) for step in critique.steps if step.score is not None)


def keep_doubtful(path: Path, own: Json, judge: Judge, labelled: set[str], budget: int) -> Json:
    """Cut the candidates in `path`, and their counts in `own`, to the `labelled` ids and the most doubtful others."""
    others = (solution for solution in solutions_in(path) if solution.id not in labelled)
    count = own["solutions"] - len(labelled)
    with progress.track("Scoring candidates", count) as advance:
        doubts = {row.id: doubt(critique) for row, critique, _ in judge.for_scores().stream(others, False, advance)}
    if len(doubts) > 1 and len(set(doubts.values())) == 1:
        progress.warn("The first judge is equally unsure of every candidate, so it has no say in the choice.")
    chosen = set(heapq.nlargest(budget - len(labelled), doubts, key=doubts.__getitem__))
    outcomes = Counter[bool | None]()
    with writing_rows(path) as write:
        for wanted in (labelled, chosen):  # so that the teacher's cap counts what is paid for before it buys more
            for solution in solutions_in(path):
                if solution.id in wanted:
                    outcomes[solution.correct] += 1
                    write(solution.to_dict())
    own |= {"solutions": outcomes.total(), "right": outcomes[True], "wrong": outcomes[False]}
    own["ungraded"] = outcomes[None]
    return {"first": len(labelled), "scored": len(doubts), "chosen": len(chosen), "usage": asdict(judge.usage)}
