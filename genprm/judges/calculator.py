"""The teacher that needs no model: it checks each step's arithmetic, and nothing else."""

from collections.abc import Generator, Iterable, Sequence

from genprm.formats.base import shown
from genprm.judges.base import Judge, OnDone, Recorded
from genprm.records import Check, Critique, Solution, StepCritique, conclude
from genprm.tools import calculator
from genprm.tools.claims import find_claims


def account_of(checks: Sequence[Check]) -> str:
    """Calculator checks as a sentence each."""
    sentences = []
    for check in checks:
        left, _, right = check.source.partition("=")
        if check.output == calculator.HOLDS:
            sentences.append(f"{left} is indeed {right}.")
        elif check.output.startswith(calculator.FAILS):
            sentences.append(f"{left} is {check.output.removeprefix(calculator.FAILS)}, not {right}.")
        elif check.output.startswith(calculator.UNREADABLE):
            sentences.append(f"The calculator cannot check {check.source}.")
        else:
            sentences.append(f"{check.source} gives {check.output}.")
    return " ".join(sentences) or "No arithmetic was found to check."


def _critique(solution: Solution, all_steps: bool) -> Critique:
    steps = []
    for step in solution.steps:
        checks, verdict = [], True
        for claim in find_claims(shown(step)):
            checks.append(Check("expression", claim, calculator.run(claim)))
            if not (verdict := checks[-1].output == calculator.HOLDS):
                break
        steps.append(StepCritique(verdict, float(verdict), "calculator", account_of(checks), tuple(checks)))
        if not verdict and not all_steps:
            break
    return conclude(solution, steps)


class CalculatorJudge(Judge):
    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        return _critique(solution, all_steps)

    def stream(
        self, solutions: Iterable[Solution], all_steps: bool, on_done: OnDone = lambda: None, samples: int = 1
    ) -> Generator[Recorded]:
        """It waits for nothing, so a trip to the event loop would only cost time."""
        for solution in solutions:
            for critique in [_critique(solution, all_steps)] * samples:
                on_done()
                yield solution, critique, []
