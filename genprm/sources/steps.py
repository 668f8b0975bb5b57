"""Split a solution's text into steps, never inside a formula or a code block."""

import re
from itertools import pairwise

MAX_STEPS = 2000
_WHOLE = re.compile(
    r"```.*?```|\$\$.*?\$\$|\\\[.*?\\\]|\\\(.*?\\\)|\\begin\{([a-z]+\*?)\}.*?\\end\{\1\}"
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
