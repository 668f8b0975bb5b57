"""What the generative judges share: a backend, a format, an optional tool, votes and a threshold."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from genprm.backends.base import Completion
from genprm.backends.client import Client
from genprm.config.settings import Judging
from genprm.errors import GenprmError
from genprm.formats.base import Format
from genprm.judges.base import Judge, rank_of
from genprm.judges.votes import average, still_needed
from genprm.models.tokens import ASKS
from genprm.records import Critique, Solution, StepCritique
from genprm.runtime import progress
from genprm.tools.sandbox import Sandbox, find_sandbox

F = TypeVar("F", bound=Format)


class GenerativeJudge(Judge, Generic[F]):
    client: Client
    untrained = False  # a baseline, whose weak grasp of the verdict words is no news
    _can_prefill = False  # until a probe has shown it

    def __init__(self, client: Client, format: F, settings: Judging) -> None:
        self.client, self._format, self._settings = client, format, settings
        self._threshold = 0.5 if settings.threshold is None else settings.threshold
        self._sandbox: Sandbox | None = find_sandbox() if format.tool == "python" else None

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if self._settings.template_args.get(ASKS) is False:
            await self._require_prefill()
        count = self._settings.votes
        if count == 1:
            return await self._once(solution, all_steps, sample)
        votes: list[Critique] = []
        casts_all = all_steps or self._settings.score == "closing"
        while more := count - len(votes) if casts_all else still_needed(solution, votes, count, self._threshold):
            numbers = range(sample * count + len(votes), sample * count + len(votes) + more)
            votes += await asyncio.gather(*(self._once(solution, all_steps, number) for number in numbers))
        return self._average(solution, votes, all_steps)

    async def contest(self, candidates: Sequence[Solution]) -> tuple[int, list[Critique]]:
        """Successive halving: each round doubles the votes, and casts them on the better half only."""
        if self._settings.votes == 1:
            return await super().contest(candidates)
        votes: dict[str, list[Critique]] = {candidate.key: [] for candidate in candidates}
        field, count = list({candidate.key: candidate for candidate in candidates}.values()), 1

        async def cast(candidate: Solution) -> None:
            given = votes[candidate.key]
            given += await asyncio.gather(*(self._once(candidate, False, k) for k in range(len(given), count)))

        def result(candidate: Solution) -> Critique:
            return replace(self._average(candidate, votes[candidate.key], False), id=candidate.id)

        while True:
            await asyncio.gather(*map(cast, field))
            field.sort(key=lambda candidate: -rank_of(result(candidate)))
            if count == self._settings.votes or len(field) == 1:
                return candidates.index(field[0]), list(map(result, candidates))
            field, count = field[: max(2, len(field) // 2)], min(2 * count, self._settings.votes)

    def _average(self, solution: Solution, votes: Sequence[Critique], all_steps: bool) -> Critique:
        return average(solution, votes, self._threshold, all_steps)

    @abstractmethod
    async def _once(self, solution: Solution, all_steps: bool, sample: int) -> Critique: ...

    async def _require_prefill(self) -> None:
        self._can_prefill = self._can_prefill or await self.client.can_prefill()
        if not self._can_prefill:
            raise GenprmError(
                f"This judge ('{self._format.name}') needs an endpoint that continues a reply, such as vLLM's server "
                "or llama-server. This one does not. Run the judge in process, or use the format 'thinkprm'."
            )

    def _probability(self, reply: Completion, offset: int) -> float | None:
        """P(yes) / (P(yes) + P(no)) at the verdict word that ends at this offset of the reply's text."""
        for end, yes, no in reply.odds:
            if end == offset and yes + no > 0:
                if yes + no < 0.05 and not self.untrained:
                    progress.warn("At some steps the verdict words hold under 5% of the probability: trust those less.")
                return yes / (yes + no)
        return None

    def _scored(self, verdict: bool, probability: float | None, rationale: str) -> StepCritique:
        if probability is None:
            return StepCritique(verdict, float(verdict), "text", rationale)
        return StepCritique(probability >= self._threshold, probability, "logprobs", rationale)
