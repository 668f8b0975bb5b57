"""Did a judge of responses pick the better one, and does the order of showing them sway it?"""

from collections import defaultdict
from collections.abc import Sequence

from genprm.evaluation.summary import Measured
from genprm.metrics.bootstrap import Figure, Problems
from genprm.records import Critique, Json, Solution, digest


class MeasuredPicks(Measured):
    has_steps = False

    def _figures(
        self, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
    ) -> tuple[dict[str, Figure], list[Json]]:
        return preference_figures(self.problems, solutions, critiques), []


def preference_figures(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique]
) -> dict[str, Figure]:
    """A tie or a failure is no pick: it is wrong, and inconsistent."""
    picks = [c.verdicts.index(True) if c.status == "ok" and True in c.verdicts else None for c in critiques]
    rows = list(zip(solutions, picks, strict=True))
    keys = [digest(row.problem, sorted(row.steps), row.extra) for row in solutions]
    chosen: dict[str, list[str | None]] = defaultdict(list)
    for key, (row, pick) in zip(keys, rows, strict=True):
        chosen[key].append(None if pick is None else row.steps[pick])
    right = [pick is not None and bool((row.step_labels or ())[pick]) for row, pick in rows]
    steady = [len(set(chosen[key])) == 1 and None not in chosen[key] for key in keys]
    return {
        "preference_accuracy": problems.share(right, [True] * len(rows)),
        "first_position_rate": problems.share([pick == 0 for pick in picks], [pick is not None for pick in picks]),
        "order_consistency": problems.share(steady, [len(chosen[key]) > 1 for key in keys]),
    }
