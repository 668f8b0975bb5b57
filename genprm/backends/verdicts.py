"""P(yes) and P(no) at a verdict word. Every spelling of each verdict counts, on endpoints and local engines alike."""

import re
from collections.abc import Iterable

_SYNONYMS = ("correct", "valid", "right"), ("incorrect", "wrong", "invalid", "erroneous")


def spellings(pair: tuple[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The words that say yes, and those that say no, in lower case."""
    yes, no = map(_bare, pair)
    return _SYNONYMS if yes in _SYNONYMS[0] else ((yes,), (no,))


def weigh(pair: tuple[str, str], written: str, chances: Iterable[tuple[str, float]]) -> tuple[float, float]:
    """`chances` are those of the tokens that could have stood where `written` does."""
    sides, totals = spellings(pair), [0.0, 0.0]
    # A tokenizer may split a word: "In" + "correct". That is a verdict's start only where a verdict is due.
    at_a_verdict = any(_bare(written) in words for words in sides)
    for token, chance in chances:
        word = _bare(token)
        for side, words in enumerate(sides):
            if word in words or (at_a_verdict and len(word) > 1 and any(whole.startswith(word) for whole in words)):
                totals[side] += chance
    return totals[0], totals[1]


def _bare(token: str) -> str:
    return re.sub(r"[\W_]", "", token).lower()
