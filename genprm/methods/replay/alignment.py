"""Find which part of a solution each section of a critique is about, when the critic chose its own steps."""

import re
from collections import Counter
from collections.abc import Sequence

_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+")
_MARKUP = re.compile(r"\\(?:cdot|times|div|left|right|text|[dt]?frac|boxed|quad)(?![a-z])|(?<=\d),(?=\d{3})")
_ABOUT = 0.3  # a section is about a part of the solution if it holds this share of the part's wording
_CERTAIN = 0.5  # the share that places an error
_NUMBER_WEIGHT = 3  # critics reword the prose, and keep the numbers
_BLAME = 1.25  # a part that fits the faulty section nearly as well as a neighbour may hold the fault

Phrase = tuple[str, ...]


def _phrases(text: str) -> set[Phrase]:
    """Its words and numbers, alone and in pairs."""
    tokens = _TOKEN.findall(_MARKUP.sub("", text).casefold())
    return {tuple(tokens[start : start + size]) for size in (1, 2) for start in range(len(tokens) - size + 1)}


def _shares(parts: Sequence[str], sections: Sequence[str]) -> list[list[float]]:
    """How much of each part each section holds. A phrase counts for less the more parts have it."""
    in_parts, in_sections = [_phrases(part) for part in parts], [_phrases(section) for section in sections]
    counts = Counter(phrase for phrases in in_parts for phrase in phrases)
    weight = {
        phrase: (_NUMBER_WEIGHT if all(token[0].isdigit() for token in phrase) else 1) / count
        for phrase, count in counts.items()
    }
    shares = []
    for phrases in in_parts:
        whole = sum(weight[phrase] for phrase in phrases) or 1
        shares.append([round(sum(weight[phrase] for phrase in phrases & held) / whole, 6) for held in in_sections])
    return shares


def _in_order(gains: list[list[float]]) -> list[int]:
    """A column for each row, never going back, with the largest sum."""
    totals = [[0.0] * len(gains[0])]
    for row in gains:
        best, sums = 0.0, []
        for before, gain in zip(totals[-1], row, strict=True):
            best = max(best, before)
            sums.append(best + gain)
        totals.append(sums)
    path = [len(gains[0]) - 1]
    for sums in reversed(totals[1:]):
        path.append(max(range(path[-1] + 1), key=sums.__getitem__))
    return path[:0:-1]


def owners(parts: Sequence[str], sections: Sequence[str], faulty: int | None) -> list[int | None]:
    """For each part of the solution, the section that is about it, or None.

    No part has one if the `faulty` section, which finds the first error, cannot be placed with certainty.
    """
    shares = _shares(parts, sections)
    bias = [_BLAME if number == faulty else 1 for number in range(len(sections))]
    gains = [[share * bias[number] if share >= _ABOUT else 0 for number, share in enumerate(row)] for row in shares]
    found = [section if row[section] else None for section, row in zip(_in_order(gains), gains, strict=True)]
    if faulty is not None:
        closest = max(range(len(parts)), key=lambda part: shares[part][faulty])
        if found[closest] != faulty or shares[closest][faulty] < _CERTAIN:
            return [None] * len(parts)
    return found
