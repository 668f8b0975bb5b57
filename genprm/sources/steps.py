"""Split a solution's text into steps, never inside a formula or a code block."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise

from genprm.models.thinking import split_thinking, with_thinking

MAX_STEPS = 2000
THINKING_STEPS = 40  # a trace may have hundreds of paragraphs, and a step-by-step judge takes a call for each step
# The search for a formula's end stops at the next opening. Else each unclosed one would scan the rest of the text.
_WHOLE = re.compile(
    r"```.*?```|\$\$.*?\$\$|\\\[(?:\\\\\[|(?!\\[\[\]]).)*+\\\]|\\\((?:(?!\\[()]).)*+\\\)"
    r"|\\begin\{([a-z]+\*?)\}(?:(?!\\(?:begin|end)\{\1\}).){0,8000}+\\end\{\1\}"
    r"|(?<!\\)\$(?=[^\s\d$])[^$\n]*[^\s$\\]\$(?!\d)",
    re.DOTALL,
)
_ABBREVIATIONS = ("Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Jr", "Sr", "Mt", "vs", r"e\.g", r"i\.e", "approx", "No")
_NOT_AFTER = "".join(rf"(?<!\b{word}\.)" for word in _ABBREVIATIONS)
_BREAKS = {
    "numbered": re.compile(r"\n(?=[ \t#*]*Step \d+\b)"),
    "paragraph": re.compile(r"\n\s*\n"),
    "line": re.compile(r"\n"),
    "sentence": re.compile(rf"\n|(?<=[.!?]){_NOT_AFTER}(?<!^\d\.)(?<!\n\d\.)[ \t]+(?=[A-Z\d$(\\\"])"),
}


def split_steps(text: str, splitter: str = "auto") -> tuple[str, ...]:
    """`auto` takes the first that gives several steps: "Step N" headings, paragraphs, lines, sentences."""
    text = re.sub(r"\r\n?", "\n", text).strip()
    thinking, reply = split_thinking(text)
    if thinking and text[reply:].strip():  # each is laid out in its own way
        runs_on = text[reply - 1].isalpha()  # its marks are bare words, which would read as the model's
        trace = with_thinking(thinking, "") if runs_on else text[:reply]
        return _split(trace, splitter) + _split(text[reply:].strip(), splitter)
    return _split(text, splitter)


def holds_thinking(steps: Sequence[str]) -> bool:
    return bool(split_thinking("\n".join(steps))[0])


def _split(text: str, splitter: str) -> tuple[str, ...]:
    masked = _WHOLE.sub(lambda match: "$" * len(match[0]), text)
    steps: list[str] = []
    for name in _BREAKS if splitter == "auto" else [splitter]:
        cuts = [0, *(match.end() for match in _BREAKS[name].finditer(masked)), len(text)]
        steps = [step for start, end in pairwise(cuts) if (step := text[start:end].strip())]
        if name == "numbered" and len(steps) > 1 and not _BREAKS[name].match("\n" + steps[0]):
            steps[:2] = [f"{steps[0]}\n\n{steps[1]}"]  # an introduction joins step 1, so the numbers stay true
        if len(steps) > 1:
            break
    return tuple(steps)


def merged_starts(steps: Sequence[str], most: int) -> list[int]:
    """Where each of `most` runs of neighbours begins, if they are to be of about equal length."""
    lengths = list(accumulate(len(step) for step in steps))
    cuts = [0]
    for left in range(most, 1, -1):
        done = lengths[cuts[-1] - 1] if cuts[-1] else 0
        cut = bisect_left(lengths, done + (lengths[-1] - done) / left) + 1
        cuts.append(min(max(cut, cuts[-1] + 1), len(steps) - left + 1))
    return cuts


def merged(
    steps: Sequence[str], labels: Sequence[bool | None] | None, most: int
) -> tuple[tuple[str, ...], tuple[bool | None, ...] | None]:
    """Join neighbours into `most` steps. A joined step is wrong if any part of it is."""
    spans = list(pairwise([*merged_starts(steps, most), len(steps)]))
    joined = tuple("\n\n".join(steps[start:end]) for start, end in spans)
    if labels is None:
        return joined, None
    return joined, tuple(_joint_label(labels[start:end]) for start, end in spans)


def _joint_label(labels: Sequence[bool | None]) -> bool | None:
    if False in labels:
        return False
    return None if None in labels else True
