"""Chunking: a model regroups a solution's steps, and counts only if it reproduces the text."""

import re
from dataclasses import replace

from genprm.backends.base import Request
from genprm.backends.client import Client
from genprm.config.settings import Chunks
from genprm.formats.templates import render
from genprm.models.thinking import split_thinking
from genprm.records import Solution, say


def chunks_in(reply: str, text: str) -> tuple[str, ...] | None:
    """The pieces of `text` that the reply marks. Only the space between two chunks may differ."""
    chunks = [chunk.strip() for chunk in re.findall(r"<chunk>(.*?)</chunk>", reply, re.DOTALL) if chunk.strip()]
    rest = text.strip()
    for chunk in chunks:
        if not rest.startswith(chunk) or rest[len(chunk) : len(chunk) + 1].strip():  # changed, or cut inside a word
            return None
        rest = rest[len(chunk) :].lstrip()
    return tuple(chunks) if chunks and not rest else None


async def regrouped(client: Client, settings: Chunks, solution: Solution) -> Solution | None:
    """None if no try reproduces the text, or if the solution has labels, which belong to its present steps."""
    if solution.step_labels is not None:
        return None
    asked = (say("user", render(settings.prompt, solution, solution_text=solution.text)),)
    for sample in range(settings.tries):
        temperature = 0.7 if sample and settings.temperature is None else settings.temperature
        sampling = settings.max_tokens, temperature, settings.top_p, settings.top_k
        reply = await client.complete(Request(asked, *sampling, seed=settings.seed, sample=sample))
        if steps := chunks_in(reply.text[split_thinking(reply.text)[1] :], solution.text):
            return replace(solution, steps=steps)
    return None
