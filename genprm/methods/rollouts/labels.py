"""Step labels with no annotator: how often the policy still reaches the answer after each step."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from statistics import fmean

from genprm.answers.grading import Grader
from genprm.backends.client import Client
from genprm.config.settings import Policy
from genprm.methods.rollouts.settings import Labels
from genprm.records import Solution, labels_to, say
from genprm.sampling.policy import policy_request
from genprm.sources.splits import unsolved

Value = Callable[[int], Awaitable[float | None]]  # the share of rollouts that succeed after this many steps


def is_positive(settings: Labels, before: float, after: float) -> bool:
    """From the success shares before and after a step. Where a ratio is 0/0, the step is negative."""
    if settings.rule == "abs_q":
        return after > 0
    if settings.rule == "rel_effective":
        best_before, best_after = (1 - (1 - share) ** settings.best_of for share in (before, after))
        return after + settings.alpha * (best_after - best_before) > 0
    margin = round(after - settings.ratio * before, 9)
    return after > 0 and (margin >= 0 if settings.rule == "relative_progress" else margin > 0)


async def full_pass(value: Value, count: int, settings: Labels) -> int | None:
    """The first negative step, or -1. None where the policy never solves the problem, so no step can be blamed."""
    before = 1.0 if settings.rule == "abs_q" else await value(0)
    if not before:
        return None
    for index in range(count):
        if (after := await value(index + 1)) is None:
            return None
        if not is_positive(settings, before, after):
            return index if index or settings.rule != "abs_q" or await value(0) else None
        before = after
    return -1


async def binary_search(value: Value, count: int) -> int | None:
    """Abs-Q's first negative step, if no rollout ever recovers from it. A right answer so needs no rollouts."""
    if await value(count):
        return -1
    alive, dead = 0, count
    while dead - alive > 1:
        if (share := await value(middle := (alive + dead) // 2)) is None:
            return None
        alive, dead = (middle, dead) if share else (alive, middle)
    return alive if alive or await value(0) else None


@dataclass
class Labeller:
    client: Client
    grader: Grader
    policy: Policy
    settings: Labels
    counts: Counter[str] = field(default_factory=Counter)

    async def __call__(self, solution: Solution) -> Solution:
        """Labels that a solution came with are kept."""
        if solution.step_labels is not None or solution.correct is None:
            return solution
        if solution.answer is None and not self.grader.sees_rows:
            return solution
        found, count = [], len(solution.steps)
        if self.settings.search != "binary":
            found.append(await full_pass(self._value(solution, "rollouts_full"), count, self.settings))
        if self.settings.search != "full":
            found.append(await binary_search(self._value(solution, "rollouts_binary"), count))
        if len(found) > 1:  # to give no label is an answer too
            self.counts.update(searched=1, searches_agree=int(found[0] == found[1]))
        if (first_error := found[0]) is None:
            return solution
        self.counts.update(labelled=1)
        return replace(solution, first_error=first_error, step_labels=labels_to(first_error, count))

    def _value(self, solution: Solution, counted_as: str) -> Value:
        async def value(steps: int) -> float | None:
            if steps == len(solution.steps):
                return float(bool(solution.correct))
            self.counts[counted_as] += self.settings.rollouts
            written = "".join(step + self.policy.separator for step in solution.steps[:steps])
            rollouts = (self._rollout(solution, written, number) for number in range(self.settings.rollouts))
            known = [outcome for outcome in await asyncio.gather(*rollouts) if outcome is not None]
            return fmean(known) if known else None

        return value

    async def _rollout(self, solution: Solution, written: str, number: int) -> bool | None:
        # Sample numbers past the policy's own, so that a solution is never one of its own rollouts.
        request = policy_request(self.policy, solution, self.policy.samples + number, self.client.backend.remote)
        begun = [say("assistant", written)] if written else []
        reply = await self.client.complete(replace(request, messages=(*request.messages, *begun)))
        if reply.finish != "stop":
            return None
        text = written + reply.text
        return await asyncio.to_thread(self.grader, text, solution.answer, replace(unsolved(solution), steps=(text,)))
