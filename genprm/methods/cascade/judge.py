"""A small judge that hands its doubts to a large one: `cascade:SMALL,LARGE,LOW,HIGH`."""

from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from genprm.backends.bill import Usage
from genprm.backends.spec import for_one_of, parse_spec
from genprm.config.model_settings import Judging
from genprm.config.settings import Prompts, Reading, ToolName
from genprm.errors import GenprmError
from genprm.judges.base import Judge, Resource
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import check_judge, open_judge, trained_folder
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

    @cached_property
    def reading(self) -> Reading:
        return self._small.reading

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


def parts_of(name: str) -> tuple[str, str]:
    return _taken_apart(name)[:2]


def check(name: str, settings: Judging) -> None:
    for part in parts_of(name):
        check_judge(part, for_one_of(part, parts_of(name), settings))


def opened(name: str, settings: Judging, format_name: str | None, prompts: Prompts | None, tool: ToolName) -> Judge:
    small, large, low, high = _taken_apart(name)
    if parse_spec(small).has_weights and parse_spec(large).has_weights:
        settings = settings.sharing_a_gpu()
    first, second = (
        open_part(part, for_one_of(part, (small, large), settings), format_name, prompts, tool)
        for part in (small, large)
    )
    return CascadeJudge(first, second, (small, large), Band(low, high))


def open_part(name: str, settings: Judging, format_name: str | None, prompts: Prompts | None, tool: ToolName) -> Judge:
    """One of two judges that share their settings. The format is for those that have none of their own."""
    spec = parse_spec(name)
    folder = trained_folder(spec)
    if folder:
        format_name = None
        if not JudgeCard.read(folder).solve_first:  # the setting is meant for the other judge
            settings = settings.model_copy(update={"solve_first": None})
    return open_judge(name, settings, format_name, prompts, tool if spec.is_model else "none")


def _taken_apart(name: str) -> tuple[str, str, float, float]:
    with suppress(ValueError):
        small, large, low, high = name.split(",")
        if 0 <= float(low) <= float(high) <= 1:
            return small, large, float(low), float(high)
    raise GenprmError(
        "Write cascade:SMALL,LARGE,LOW,HIGH, with 0 <= LOW <= HIGH <= 1. `genprm cascade` finds the band."
    )
