"""Rank many responses with a judge that compares two. A match with no verdict has no winner, and ends a knockout."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable
from itertools import combinations

Match = Callable[[int, int], Awaitable[float | None]]  # the first one's share of the win


def expected(rating: float, rival: float) -> float:
    return float(1 / (1 + 10 ** ((rival - rating) / 400)))


def elo_ratings(count: int, results: Iterable[tuple[int, int, float]], k: float) -> list[float]:
    ratings = [1000.0] * count
    for first, second, share in results:
        change = k * (share - expected(ratings[first], ratings[second]))
        ratings[first] += change
        ratings[second] -= change
    return ratings


async def round_robin(count: int, match: Match, rng: random.Random, k: float) -> list[float] | None:
    """Each one's expected score against a newcomer, by Elo. None unless most matches have a verdict."""
    pairs = [tuple(rng.sample(pair, 2)) for pair in combinations(range(count), 2)]
    rng.shuffle(pairs)
    shares = await asyncio.gather(*(match(*pair) for pair in pairs))
    results = [
        (first, second, share) for (first, second), share in zip(pairs, shares, strict=True) if share is not None
    ]
    if 2 * len(results) <= len(pairs):
        return None
    return [expected(rating, 1000) for rating in elo_ratings(count, results, k)]


async def knockout(count: int, match: Match, rng: random.Random) -> list[float] | None:
    """The share of the rounds that each one got through, in count - 1 matches. The odd one out gets a bye."""
    field, survived, rounds = list(range(count)), [0] * count, 0
    while len(field) > 1:
        rng.shuffle(field)
        pairs = list(zip(field[::2], field[1::2], strict=False))
        shares = await asyncio.gather(*(match(*pair) for pair in pairs))
        if None in shares:
            return None
        field = [pair[(share or 0) < 0.5] for pair, share in zip(pairs, shares, strict=True)] + field[2 * len(pairs) :]
        rounds += 1
        for index in field:
            survived[index] = rounds
    return [each / rounds for each in survived]
