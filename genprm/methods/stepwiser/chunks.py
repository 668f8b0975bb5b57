"""Chunking: a model regroups a solution's steps, and counts only if it reproduces the text."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from genprm.backends.base import Request
from genprm.backends.client import Client
from genprm.backends.spec import check_model, checked_client, parse_spec
from genprm.config.settings import Recipe
from genprm.errors import about
from genprm.formats.templates import compiled, render
from genprm.methods.passes import Pass, rewrite_set
from genprm.methods.stepwiser.settings import Chunks
from genprm.models.thinking import split_thinking
from genprm.records import Json, Solution, say
from genprm.store.folders import solutions_in


def chunks_in(reply: str, text: str) -> tuple[str, ...] | None:
    """The pieces of `text` that the reply marks. Only the space between two chunks may differ."""
    chunks = [chunk.strip() for chunk in re.findall(r"<chunk>(.*?)</chunk>", reply, re.DOTALL) if chunk.strip()]
    rest = text.strip()
    for chunk in chunks:
        if not rest.startswith(chunk) or rest[len(chunk) : len(chunk) + 1].strip():  # changed, or cut inside a word
            return None
        rest = rest[len(chunk) :].lstrip()
    return tuple(chunks) if chunks and not rest else None


def _request(settings: Chunks, solution: Solution, sample: int) -> Request:
    asked = (say("user", render(settings.prompt, solution, solution_text=solution.text)),)
    temperature = 0.7 if sample and settings.temperature is None else settings.temperature
    sampling = settings.max_tokens, temperature, settings.top_p, settings.top_k
    return Request(asked, *sampling, seed=settings.seed, sample=sample)


async def regrouped(client: Client, settings: Chunks, solution: Solution) -> Solution | None:
    """None if no try reproduces the text, or if the solution has labels, which belong to its present steps."""
    if solution.step_labels is not None:
        return None
    for sample in range(settings.tries):
        reply = await client.complete(_request(settings, solution, sample))
        if steps := chunks_in(reply.text[split_thinking(reply.text)[1] :], solution.text):
            return replace(solution, steps=steps)
    return None


class Chunking(Pass):
    name = "chunks"
    engine: Chunks

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.engine = Chunks.of(recipe)
        self.model = self.engine.model or ""

    def check(self) -> None:
        with about("chunks"):
            compiled(self.engine.prompt, ("solution_text",))
            check_model(parse_spec(self.model), self.engine)

    def requests(self, set_name: str, solution: Solution) -> Iterator[tuple[Request, int, int]]:
        """At most: every try, each of which copies the solution."""
        for sample in range(self.engine.tries if solution.step_labels is None else 0):
            request = _request(self.engine, solution, sample)
            yield request, request.estimated_tokens, 1

    def rewrite(self, folder: Path, facts: Json) -> None:
        counts: Counter[str] = Counter()

        async def chunk(solution: Solution) -> Solution:
            changed = await regrouped(client, self.engine, solution)
            counts["regrouped" if changed else "left_as_they_were"] += 1
            return changed or solution

        with checked_client(self.model, self.engine) as client:
            for written in facts["sets"].values():
                client.count_stored(partial(regrouped, client, self.engine), solutions_in(folder / written["file"]))
            for name, written in facts["sets"].items():
                rewrite_set(folder, written, f"Chunks ({name})", client, chunk)
        facts["passes"]["chunks"] = dict(counts, usage=asdict(client.usage))
        left = counts["left_as_they_were"]
        facts["notes"].append(f"Chunks: {counts['regrouped']} solutions regrouped, {left} left as they were.")
