"""A small judge that hands its doubts to a large one: `cascade:SMALL,LARGE,LOW,HIGH`."""

from dataclasses import astuple, dataclass, replace

from genprm.backends.bill import Usage
from genprm.judges.base import Judge, Resource
from genprm.records import Critique, Solution


@dataclass(frozen=True)
class Band:
    low: float
    high: float

    def doubts(self, critique: Critique) -> bool:
        """A failure is the greatest doubt of all."""
        return critique.score is None or self.low <= critique.score <= self.high


class CascadeJudge(Judge):
    def __init__(self, small: Judge, large: Judge, names: tuple[str, str], band: Band) -> None:
        for judge in (small, large):
            judge.require_steps("A cascade")
        self._small, self._large, self._names, self._band = small, large, names, band
        self.client = large.client or small.client
        if small.client and large.client:
            small.client.costs.ledger = large.client.costs.ledger  # one max_cost for both

    def for_scores(self) -> Judge:
        return CascadeJudge(self._small.for_scores(), self._large.for_scores(), self._names, self._band)

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        quick = self._small.for_scores()
        first = await quick.assess(solution, False, sample)  # as it was when the band was fitted
        if not self._band.doubts(first):
            if all_steps or quick is not self._small:  # its verdicts so far are stored, so only the rest is new
                first = await self._small.assess(solution, all_steps, sample)
            if first.score is not None:
                return replace(first, judge=self._names[0])
        critique = await self._large.assess(solution, all_steps, sample)
        return replace(critique, judge=self._names[1], tokens=first.tokens + critique.tokens)

    def bill(self, share_done: float) -> str:
        return self.usage.cost_so_far()

    @property
    def engines(self) -> list[Resource]:
        return [*self._small.engines, *self._large.engines]

    @property
    def usage(self) -> Usage:
        small, large = self._small.usage, self._large.usage
        counts = [one + other for one, other in zip(astuple(small)[:-1], astuple(large)[:-1], strict=True)]
        costs = [usage.cost for usage in (small, large) if usage.cost is not None]
        return replace(Usage(*counts), cost=sum(costs) if costs else None)
