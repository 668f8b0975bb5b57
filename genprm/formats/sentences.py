"""Shorten a judge's reason without breaking a sentence."""

import re

_BREAK = re.compile(r"(?<=[.!?])(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bMrs\.)\s+(?=[A-Z*])|\n+")


def closing_part(text: str, most_words: int = 64) -> str:
    """The last sentence that says something, which "So it holds." does not, after as many earlier ones as fit."""
    sentences = _BREAK.split(text)
    telling = [number for number, sentence in enumerate(sentences) if len(sentence.split()) > 4]
    if len(text.split()) > most_words and telling:
        del sentences[telling[-1] + 1 :]
    while len(sentences) > 1 and len(" ".join(sentences).split()) > most_words:
        del sentences[0]
    return " ".join(" ".join(sentences).split())


def finished_part(text: str) -> str:
    """Of a text that was cut off, the sentences before the cut."""
    ends = [0, *(match.start() for match in _BREAK.finditer(text))]
    return text[: ends[-1]].strip()
