"""From kept critiques to rows about single steps: PRISM's pairs, and StepWiser's prompts."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from genprm.config import Prism
from genprm.formats.stepwise import StepFormat
from genprm.records import Critique, Message, Solution, digest, say

Kept = Iterable[tuple[Solution, Critique]]
Pair = tuple[Solution, Solution]  # the same steps but for the last, which is right in the first and wrong in the second


def _prefixes(solution: Solution, critique: Critique) -> Iterator[tuple[Solution, bool]]:
    """The solution up to each step through its first error, and that step's verdict."""
    for index, verdict in enumerate(critique.verdicts):
        yield replace(solution, steps=solution.steps[: index + 1]), verdict
        if not verdict:
            return


def step_pairs(kept: Kept, seed: int) -> list[Pair]:
    """Each right step with each wrong one after the same prefix, in a seeded order. A disputed step is left out."""
    forks: dict[str, dict[bool, dict[str, Solution]]] = defaultdict(lambda: {True: {}, False: {}})
    for solution, critique in kept:
        for row, verdict in _prefixes(solution, critique):
            forks[digest(row.problem, row.steps[:-1])][verdict].setdefault(row.steps[-1], row)
    pairs = [
        (fork[True][right], fork[False][wrong])
        for fork in forks.values()
        for right, wrong in product(fork[True], fork[False])
        if right not in fork[False] and wrong not in fork[True]
    ]
    return random.Random(seed).sample(pairs, len(pairs))


def lookahead_pairs(kept: Kept, settings: Prism, count: int, seed: int) -> list[Pair]:
    """A right step against a later right step of its solution, which comes too early there."""
    pairs: dict[str, Pair] = {}
    for solution, critique in kept:
        rights = [row for row, verdict in _prefixes(solution, critique) if verdict]
        for (index, row), offset in product(enumerate(rights), settings.offsets):
            if index + offset < len(rights) and (later := solution.steps[index + offset]) != row.steps[-1]:
                early = replace(row, steps=(*row.steps[:-1], later))
                pairs[early.key] = row, early
    return random.Random(seed).sample(list(pairs.values()), min(count, len(pairs)))


def step_prompts(kept: Kept, style: StepFormat) -> Iterator[tuple[Solution, list[Message], bool]]:
    """Each step as the judge meets it, after the teacher's turns on the steps before, with its label."""
    for solution, critique in kept:
        messages: list[Message] = []
        for index, (row, verdict) in enumerate(_prefixes(solution, critique)):
            messages += style.ask(solution, index)
            yield row, [*messages, *[say("assistant", *style.prefill)] * bool(style.prefill)], verdict
            messages.append(say("assistant", *style.turn(critique.steps[index])))


def balanced(labels: Sequence[bool], seed: int) -> list[int]:
    """Row numbers, right and wrong in alternation, until the rarer runs out."""
    order = random.Random(seed).sample(range(len(labels)), len(labels))
    sides = ([n for n in order if labels[n] == side] for side in (True, False))
    return [n for pair in zip(*sides, strict=False) for n in pair]
