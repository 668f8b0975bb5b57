"""PRMScore as PRMBench's authors define it: counts pooled over steps, with failed critiques left out."""

from collections.abc import Sequence

import numpy as np

from genprm.errors import GenprmError
from genprm.metrics.bootstrap import Array, Figure, Problems, mean_of
from genprm.metrics.first_error import f1_of
from genprm.records import Critique, Solution


def is_prmbench(solution: Solution) -> bool:
    return solution.prmbench_category is not None


def require_all_steps(critique: Critique, metric: str) -> None:
    if any(step.verdict is None for step in critique.steps):
        raise GenprmError(
            f"{metric} needs a verdict on every step, but the critique of '{critique.id}' stops early. "
            "Judge again with --all-steps."
        )


def prmbench_figures(
    problems: Problems, solutions: Sequence[Solution], critiques: Sequence[Critique]
) -> dict[str, Figure]:
    if not any(map(is_prmbench, solutions)):
        return {}
    counts = np.zeros((len(solutions), 2, 2))  # row, label, verdict
    seen = set()
    for row, (solution, critique) in enumerate(zip(solutions, critiques, strict=True)):
        name = solution.prmbench_category, solution.prmbench_idx or solution.id
        if not is_prmbench(solution) or name in seen:  # the authors drop repeated rows
            continue
        seen.add(name)
        if critique.status == "ok":
            require_all_steps(critique, "PRMScore")
            for label, step in zip(solution.step_labels or (), critique.steps, strict=True):
                counts[row, int(bool(label)), int(bool(step.verdict))] += 1

    def scores(rows: Array) -> list[Figure]:
        mistakes = (counts[:, 0, 1] + counts[:, 1, 0]) * rows
        return [f1_of(problems, counts[:, side, side] * rows, mistakes) for side in (1, 0)]

    figures = {"prmscore": mean_of(scores(np.ones(len(solutions))))}
    # A guesser does best to pass steps as often as they are right. Its two F1s are then that share and the rest.
    figures["blind_prmscore"] = lambda draws: np.full(len(draws.unseen), 0.5)
    categories = np.array([str(solution.prmbench_category or "") for solution in solutions])
    for category in sorted(set(categories) - {""}):
        both = scores(categories == category)
        figures[f"prmscore_{category}"] = both[0] if category == "multi_solutions" else mean_of(both)
    return figures
