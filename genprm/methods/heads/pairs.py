"""From kept critiques to pairs of a right and a wrong step."""

import random
from collections import defaultdict
from dataclasses import replace
from itertools import product

from genprm.filtering.filters import Pairs
from genprm.methods.heads.settings import Prism
from genprm.methods.steps import prefixes
from genprm.records import Solution, digest

Pair = tuple[Solution, Solution]  # the same steps but for the last, which is right in the first and wrong in the second


def step_pairs(kept: Pairs, seed: int) -> list[Pair]:
    """Each right step with each wrong one after the same prefix, in a seeded order. A disputed step is left out."""
    forks: dict[str, dict[bool, dict[str, Solution]]] = defaultdict(lambda: {True: {}, False: {}})
    for solution, critique in kept:
        for row, verdict in prefixes(solution, critique):
            forks[digest(row.problem, row.steps[:-1])][verdict].setdefault(row.steps[-1], row)
    pairs = [
        (fork[True][right], fork[False][wrong])
        for fork in forks.values()
        for right, wrong in product(fork[True], fork[False])
        if right not in fork[False] and wrong not in fork[True]
    ]
    return random.Random(seed).sample(pairs, len(pairs))


def lookahead_pairs(kept: Pairs, settings: Prism, count: int, seed: int) -> list[Pair]:
    """A right step against a later right step of its solution, which comes too early there."""
    pairs: dict[str, Pair] = {}
    for solution, critique in kept:
        rights = [row for row, verdict in prefixes(solution, critique) if verdict]
        for (index, row), offset in product(enumerate(rights), settings.offsets):
            if index + offset < len(rights) and solution.steps[index + offset] != row.steps[-1]:
                early = replace(row, steps=(*row.steps[:-1], solution.steps[index + offset]))
                pairs[early.key] = row, early
    return random.Random(seed).sample(list(pairs.values()), min(count, len(pairs)))
