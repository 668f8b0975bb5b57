"""Find a solution's final answer in its text."""

import re
from fractions import Fraction

_CUE = re.compile(
    r"^(?:Step \d+:\s*)?####(?!#)(?=[^\n]*\s*\Z|\s*\$?-?[\d.,]+\s*$)|^A:|^#+ Answer\b"
    r"|\b(?:final answer|the answer)\b[^\n.:=\d]{0,40}?(?:\bis\b|:)|^\W*Answer\W*?:",
    re.IGNORECASE | re.MULTILINE,
)
_NUMBER = r"(?<![\w)])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:/\d+)?|(?<![\w.])-?\.\d+"


def last_box(text: str) -> str | None:
    for match in reversed(list(re.finditer(r"\\(?:boxed|fbox)\s*(\{|(?<= )[^\s$]+)", text))):
        if match[1] != "{":
            return match[1]
        depth = 1
        for brace in re.finditer(r"\\.|[{}]", text[match.end() :]):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                return text[match.end() : match.end() + brace.start()].strip()
    return None


def stated_answer(text: str) -> str | None:
    """The last box or, with none, the line after the last cue such as "The answer is"."""
    if boxed := last_box(text):
        return boxed
    for cue in reversed(list(_CUE.finditer(text))):
        if lines := text[cue.end() :].lstrip(" *:\n").splitlines():
            return re.sub(r"\*\*|\.? I hope.*", "", lines[0]).strip().rstrip(".")
    return None


def answer_start(text: str) -> int:
    """Where the final answer begins to be stated; the end of the text if it never is."""
    cues = list(_CUE.finditer(text)) or list(re.finditer(r"\$*\\boxed", text))
    return cues[-1].start() if cues else len(text)


def _numbers(text: str) -> list[str]:
    return re.findall(_NUMBER, re.sub(r"\\?\$", "", text))


def final_answer(text: str) -> str | None:
    """The stated answer, without a unit or sentence around its number; with none stated, the last number."""
    answer = stated_answer(text)
    if answer is None:
        return next(reversed(_numbers(text)), None)
    worded = re.search(r"(?<![\\A-Za-z])[A-Za-z]{3}", answer) and not re.search(r"[\\^{]", answer)
    if worded and not last_box(text):
        numbers = _numbers(re.split(r"\. |[,(] ?[A-Za-z]", answer)[0].rpartition("=")[2])
        return numbers[0] if numbers else answer
    return answer


def as_number(answer: str) -> Fraction | None:
    """The exact value of a plain number, as in `$1,250.50`, `3/4`, `\\frac{3}{4}` or `2e-7`."""
    plain = re.sub(r"\\?\$|\\!", "", answer).replace("{,}", ",").strip()
    plain = re.sub(r"^(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}$", r"\1\2/\3", plain)
    if len(plain) > 200 or not re.fullmatch(rf"(?:{_NUMBER})(?:[eE][-+]?\d{{1,2}})?", plain):
        return None
    try:
        return Fraction(plain.replace(",", ""))
    except (ValueError, ZeroDivisionError):
        return None


def answer_key(text: str) -> str | None:
    """Equal for solutions that end in the same answer; used for voting."""
    if (answer := final_answer(text)) is None:
        return None
    number = as_number(answer)
    return re.sub(r"\s|\$|\\left|\\right|(?<=\\)[dt](?=frac)", "", answer).casefold() if number is None else str(number)
