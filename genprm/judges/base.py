"""The interface that evaluation, search and rewards rely on."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

from genprm import loop
from genprm.backends.client import Client, Usage
from genprm.errors import GenprmError
from genprm.records import Critique, Solution
from genprm.sources.steps import split_steps

Steps = str | Sequence[str]


class Judge(ABC):
    """Says which step of a solution is the first wrong one, and why. Get one from `genprm.load_judge`."""

    _client: Client | None = None

    def critique(self, problem: str, steps: Steps, *, all_steps: bool = False) -> Critique:
        """Judge one solution, given as steps or as a text to split. It stops at the first error unless `all_steps`."""
        return loop.wait(self._judge(_solution("0", problem, steps), all_steps))

    def critique_many(self, solutions: Iterable[tuple[str, Steps]], *, all_steps: bool = False) -> list[Critique]:
        """Judge (problem, steps) pairs in shared batches. Critiques come in the same order."""
        records = [_solution(str(index), *pair) for index, pair in enumerate(solutions)]
        return [critique for _, critique in self._stream(records, all_steps)]

    async def acritique(self, problem: str, steps: Steps, *, all_steps: bool = False) -> Critique:
        """`critique` for any event loop. Concurrent calls share batches."""
        return await asyncio.wrap_future(loop.submit(self._judge(_solution("0", problem, steps), all_steps)))

    def close(self) -> None:
        """Free the model's memory or the connection."""
        if self._client:
            loop.wait(self._client.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What follows is for genprm's own modules.

    @abstractmethod
    async def _judge(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique: ...

    @property
    def _concurrency(self) -> int:
        return self._client.backend.concurrency if self._client else 64

    @property
    def _usage(self) -> Usage:
        return self._client.usage if self._client else Usage()

    def _bill(self, share_done: float) -> str:
        return self._client.bill(share_done) if self._client else ""

    def _stream(
        self, solutions: Iterable[Solution], all_steps: bool, on_done: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Solution, Critique]]:
        return loop.in_order(lambda one: self._judge(one, all_steps), solutions, self._concurrency, on_done)


def _solution(name: str, problem: str, steps: Steps) -> Solution:
    parts = split_steps(steps) if isinstance(steps, str) else tuple(steps)
    if not isinstance(problem, str) or not all(isinstance(step, str) for step in parts):
        raise GenprmError("The problem must be a string, and the steps a string or a list of strings.")
    if not problem.strip() or not parts:
        raise GenprmError("There is nothing to judge: the problem or the solution is empty.")
    return Solution(name, problem, parts)
