"""All the figures that a set of rows supports, for one judge or for the difference between two."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from genprm.metrics import passes
from genprm.metrics.best_of_n import best_of_n
from genprm.metrics.bootstrap import Figure, Problems, difference, estimate
from genprm.metrics.first_error import first_error_figures, outcome_figures
from genprm.metrics.prmbench import prmbench_figures
from genprm.records import Critique, Json, Solution, digest
from genprm.registry import guest_figures

MANY_FAILURES = 0.02
_COMPARED = ["f1", "f1_mean_of_splits", "prmscore", "outcome_accuracy", "best_of_n", "false_positive_rate", "auroc"]
_COMPARED += ["faulty_caught", "good_rejected", "lead_over_no_judge", "step_macro_f1", *list(guest_figures())[:1]]


class Measured:
    """One judge's critiques of some solutions, in the same order."""

    has_steps = True

    def __init__(self, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str = "min") -> None:
        self.problems = problems = Problems(solutions)
        self.rows = digest([solution.key for solution in solutions])
        self.figures, curve = self._figures(solutions, critiques, aggregate)
        judged = (solutions, critiques) if self.has_steps else ([], [])
        self._steps = steps = passes.scored_steps(*judged)
        if len(steps.row) and solutions[0].rated_step is not None:
            self.figures["step_macro_f1"] = passes.macro_f1(problems, steps)
        failures = Counter(critique.status for critique in critiques if critique.status != "ok")
        self.failure_rate = failures.total() / len(critiques)
        self._counts = {
            "n": len(solutions),
            "problems": problems.count,
            "with_first_error": sum(solution.first_error is not None for solution in solutions),
            "with_outcome": sum(solution.correct is not None for solution in solutions),
            "faulty": sum(passes.is_sound(solution) is False for solution in solutions),
            "good": sum(passes.is_sound(solution) is True for solution in solutions),
            "scored_steps": len(steps.row),
            "failed": failures.total(),
            "failures": dict(failures),
            "tokens_per_solution": fmean(critique.tokens for critique in critiques),
        }
        self._curves = {
            "aggregate": aggregate,
            "best_of_n_curve": curve,
            "threshold_level": "steps" if len(steps.row) else "solutions",
            "threshold_curve": passes.threshold_curve(steps if len(steps.row) else passes.scored_solutions(*judged)),
        }

    def _figures(
        self, solutions: Sequence[Solution], critiques: Sequence[Critique], aggregate: str
    ) -> tuple[dict[str, Figure], list[Json]]:
        """All that these rows' labels support, and the curve of best-of-N."""
        problems = self.problems
        picks, curve = best_of_n(problems, solutions, critiques, aggregate)
        figures = first_error_figures(problems, solutions, critiques)
        figures |= prmbench_figures(problems, solutions, critiques)
        figures |= outcome_figures(problems, solutions, critiques)
        figures |= passes.catch_figures(problems, solutions, critiques)
        figures |= passes.pass_figures(problems, passes.scored_steps(solutions, critiques), "")
        figures |= passes.pass_figures(problems, passes.scored_solutions(solutions, critiques), "solution_")
        return figures | picks, curve

    def summary(self) -> Json:
        return self._counts | estimate(self.figures, self.problems.count) | self._curves

    def over_blind(self) -> Json:
        if "blind_f1" not in self.figures:
            return {}
        lead = difference(self.figures["f1"], self.figures["blind_f1"])
        return estimate({"f1_over_blind": lead}, self.problems.count)

    def false_positive_rate_at(self, true_positive_rate: Figure) -> Figure:
        return passes.matched_false_positive_rate(self.problems, self._steps, true_positive_rate)

    def minus(self, other: "Measured") -> Json:
        """Paired differences on the same rows. Failures count as wrong, so many of them make a difference suspect."""
        shared = [name for name in _COMPARED if name in self.figures and name in other.figures]
        gaps = {name: difference(self.figures[name], other.figures[name]) for name in shared}
        flagged = max(self.failure_rate, other.failure_rate) > MANY_FAILURES
        return estimate(gaps, self.problems.count) | {"many_failures": flagged}
