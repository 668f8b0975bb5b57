"""A pass over the data stage's solutions, in which a model rewrites each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from genprm.backends.base import Request
from genprm.backends.client import Client
from genprm.config.model_settings import Generation
from genprm.config.settings import Recipe
from genprm.records import Json, Solution
from genprm.runtime import loop, progress
from genprm.store.folders import solutions_in, write_solutions


class Pass(ABC):
    name: str  # in a forecast
    model: str
    engine: Generation

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def check(self) -> None:  # noqa: B027
        """Fail before any solution is sampled for what would stop it."""

    @abstractmethod
    def requests(self, set_name: str, solution: Solution) -> Iterator[tuple[Request, int, int]]:
        """For a forecast: each kind of request, the likely length of its reply, and how many are sent."""

    def forecast(
        self, sets: dict[str, tuple[list[Solution], int]], stored: object
    ) -> Iterator[tuple[Request, int, int]]:
        """Each set comes as a sample, with how many solutions each of those stands for."""
        for name, (solutions, stride) in sets.items():
            for solution in solutions:
                for request, guess, count in self.requests(name, solution):
                    yield request, guess, stride * count

    @abstractmethod
    def rewrite(self, folder: Path, facts: Json) -> None:
        """Rewrite the sets' files. Add counts to the manifest's `facts`, under "passes", and sentences to "notes"."""


def rewrite_set(
    folder: Path, written: Json, title: str, client: Client, work: Callable[[Solution], Coroutine[Any, Any, Solution]]
) -> None:
    path = folder / written["file"]
    with progress.track(title, written["solutions"], client.bill) as advance:
        done = loop.in_order(work, solutions_in(path), client.backend.concurrency, advance)
        write_solutions(path, (solution for _, solution in done))
