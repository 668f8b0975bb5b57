"""The interface that evaluation, search and rewards rely on."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, Self

from genprm.backends.bill import Usage
from genprm.backends.client import Client
from genprm.backends.transcript import Call, recording
from genprm.config.settings import Reading
from genprm.errors import GenprmError, Waiting
from genprm.records import STEPS, Critique, Json, Solution
from genprm.runtime import loop
from genprm.sources.reader import Reader
from genprm.sources.steps import MAX_STEPS, holds_thinking, split_steps

Steps = str | Sequence[str]
Context = Mapping[str, str] | None
Row = Json | list[Json]  # as a log has it; or the messages, or rows, of one conversation
Given = tuple[str, Steps] | tuple[str, Steps, Context] | Row
Recorded = tuple[Solution, Critique, list[Call]]
OnDone = Callable[[], None]


class Resource(Protocol):
    """A model in memory, or a connection."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...


class Judge(ABC):
    """Says which step of a solution is the first wrong one, and why. Get one from `genprm.load_judge`."""

    def critique(
        self, problem: str | Row, steps: Steps = (), *, all_steps: bool = False, context: Context = None
    ) -> Critique:
        """Judge one solution, given as steps or as a text to split. It stops at the first error unless `all_steps`.

        `context` holds named texts that the steps must follow, such as {"policy": ...}.
        A log's row may stand in place of all three. It is read as the judge's training rows were.
        """
        solution = self._solution("0", problem, steps, context)
        return loop.wait(self.assess(solution, all_steps)).placed(solution)

    def critique_many(self, solutions: Iterable[Given], *, all_steps: bool = False) -> list[Critique]:
        """Judge (problem, steps), (problem, steps, context) or rows in shared batches, and keep their order."""
        records = [self._solution(str(index), *_arguments(given)) for index, given in enumerate(solutions)]
        return [critique.placed(solution) for solution, critique, _ in self.assess_all(records, all_steps)]

    async def acritique(
        self, problem: str | Row, steps: Steps = (), *, all_steps: bool = False, context: Context = None
    ) -> Critique:
        """`critique` for any event loop. Concurrent calls share batches."""
        solution = self._solution("0", problem, steps, context)
        return (await asyncio.wrap_future(loop.submit(self.assess(solution, all_steps)))).placed(solution)

    async def acritique_many(self, solutions: Iterable[Given], *, all_steps: bool = False) -> list[Critique]:
        """`critique_many` for any event loop."""
        return await asyncio.to_thread(self.critique_many, list(solutions), all_steps=all_steps)

    def close(self) -> None:
        """Free the model's memory or the connection."""
        with ExitStack() as stack:  # one that raises keeps no other open
            for engine in reversed(self.engines):
                stack.callback(loop.wait, engine.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self.close()
        except Waiting:
            if kind is not KeyboardInterrupt:  # after which only some of the requests are written
                raise

    # The inner interface. It is all that stages, evaluation, search, the server and rewards use of a judge, and is no
    # part of the public one. A new kind of judge must write `assess`; the rest has defaults.

    task = STEPS  # or what a guest's judge is asked
    teaches = False  # whether a student learns from its critiques, so that `stream` may cut a solution anew
    reuses_prefixes = False  # whether the critique of a prefix is part of the critique of the whole
    client: Client | None = None  # its way to a language model

    @cached_property
    def reading(self) -> Reading:
        """How its training rows were turned into steps."""
        return Reading()

    def read(self, row: Row, name: str = "0") -> Solution:
        """`name` is for a row that has no id."""
        solution = Reader([], Reading(), self.reading).one(row)
        return replace(solution, id=solution.id or name)

    def _solution(self, name: str, problem: str | Row, steps: Steps = (), context: Context = None) -> Solution:
        if isinstance(problem, str) or steps:
            return as_solution(name, problem, steps, context)
        if context:
            raise GenprmError("A row brings its own context. Put yours in the row, under 'context'.")
        return self.read(problem, name)

    @abstractmethod
    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        """One critique. Where the judge samples, each `sample` gives another. A failure is a status, not an error."""

    def for_scores(self) -> "Judge":
        """This judge, with the same scores, without whatever it writes after a verdict. It shares the engines."""
        return self

    async def contest(self, candidates: Sequence[Solution]) -> tuple[int, list[Critique]]:
        """The index of the best of several solutions to one problem, and a critique of each."""
        critiques = await asyncio.gather(*(self.assess(candidate, False) for candidate in candidates))
        return max(range(len(critiques)), key=lambda index: rank_of(critiques[index])), critiques

    def stream(
        self, solutions: Iterable[Solution], all_steps: bool, on_done: OnDone = lambda: None, samples: int = 1
    ) -> Generator[Recorded]:
        """In order, each with the calls to a model that it took. For an iterator, call `count_stored` first."""
        if isinstance(solutions, Sequence):
            self.count_stored(solutions, all_steps, samples)

        async def work(job: tuple[Solution, int]) -> Recorded:
            with recording() as calls:
                return job[0], await self.assess(job[0], all_steps, job[1]), calls

        jobs = ((solution, sample) for solution in solutions for sample in range(samples))
        # An endpoint gets its next request at once, while the last reply is still being parsed.
        width = self._concurrency * (2 if self.client and self.client.backend.remote else 1)
        return (done for _, done in loop.in_order(work, jobs, width, on_done))

    def count_stored(self, solutions: Iterable[Solution], all_steps: bool, samples: int = 1) -> None:
        """Count toward `max_cost` what earlier commands have paid for these critiques."""
        if self.client:
            jobs = ((solution, all_steps, sample) for solution in solutions for sample in range(samples))
            self.client.count_stored(lambda job: self.assess(*job), jobs)

    def assess_all(
        self, solutions: Sequence[Solution], all_steps: bool, on_done: OnDone = lambda: None
    ) -> list[Recorded]:
        """Longest first: rows of like length share a batch, and no long row is left to finish alone."""
        order = sorted(range(len(solutions)), key=lambda n: -len(solutions[n].problem) - len(solutions[n].text))
        found = dict(zip(order, self.stream([solutions[n] for n in order], all_steps, on_done), strict=True))
        return [found[n] for n in range(len(solutions))]

    @property
    def engines(self) -> list[Resource]:
        """What it holds open. Each starts when it is first needed, unless the caller starts it sooner."""
        return [self.client] if self.client else []

    @property
    def usage(self) -> Usage:
        return self.client.usage if self.client else Usage()

    def bill(self, share_done: float) -> str:
        return self.client.bill(share_done) if self.client else ""

    def require_steps(self, user: str) -> None:
        if self.task != STEPS:
            raise GenprmError(f"{user} needs a judge of steps. This one makes a {self.task} of whole responses.")

    @property
    def _concurrency(self) -> int:
        return self.client.backend.concurrency if self.client else 64


def _arguments(given: Any) -> Sequence[Any]:
    is_row = isinstance(given, Mapping) or (isinstance(given, list) and not isinstance(next(iter(given), ""), str))
    return [given] if is_row else given


def rank_of(critique: Critique) -> float:
    """For sorting only: a failed critique comes last."""
    return -1.0 if critique.score is None else critique.score


def as_context(context: object) -> dict[str, str]:
    """A bare text gets the name "context". A data set fills the names that a row lacks with None."""
    named = {"context": context} if context is None or isinstance(context, str) else context
    if not isinstance(named, Mapping) or not all(isinstance(text, str | None) for text in named.values()):
        raise GenprmError('The context must be texts by name, such as {"policy": "..."}.')
    return {str(name): text for name, text in named.items() if text}


def as_solution(name: str, problem: object, steps: Steps, context: Context = None) -> Solution:
    parts = split_steps(steps) if isinstance(steps, str) else tuple(steps)
    if not isinstance(problem, str) or not all(isinstance(step, str) for step in parts):
        raise GenprmError("The problem must be a string, and the steps a string or a list of strings.")
    if not problem.strip() or not any(map(str.strip, parts)):
        raise GenprmError("There is nothing to judge: the problem or the solution is empty.")
    if len(parts) > MAX_STEPS:
        raise GenprmError(f"The solution has over {MAX_STEPS:,} steps, which is the limit.")
    return Solution(name, problem, parts, context=as_context(context), thinking_trace=holds_thinking(parts) or None)
