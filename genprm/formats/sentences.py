"""Shorten a judge's reason without breaking a sentence."""

import re

_BREAK = re.compile(r"(?<=[.!?])(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bMrs\.)\s+(?=[A-Z*])|\n+")


def last_sentence(text: str) -> str:
    """The last that says something: a closing "So it holds." does not."""
    sentences = _BREAK.split(text)
    telling = [sentence for sentence in sentences if len(sentence.split()) > 4] or sentences
    return " ".join(telling[-1].split())


def finished_part(text: str) -> str:
    """Of a text that was cut off, the sentences before the cut."""
    ends = [0, *(match.start() for match in _BREAK.finditer(text))]
    return text[: ends[-1]].strip()
