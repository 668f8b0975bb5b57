"""From a step as people and models write it, in words or in LaTeX, to the tokens between its equals signs."""

import re
from typing import NamedTuple

_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_MARKED = re.compile(r"(?<![\d)])(?<![\d)] )<<([^<>]*)>>")  # is checked apart; after a number, << shifts bits
# The brackets that these add are square, since a writer's round ones may hold a remark.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[\u00a0\u2009\u202f]", " "),
        (r"\\(?:text|textbf|mathrm|mbox)\s*\{([^{}]*)\}", r" \1 "),
        (r"\\(?:boxed|mathbf)\s*" + _GROUP, r"\1"),
        (r"\{,\}|,\\!", ","),
        (r"(?<![\d.])(\d+)\s*\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"[\1+\2/\3]"),
        (r"\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\}", r"[\1/\2]"),
        (r"\\[dt]?frac\s*" + _GROUP + r"\s*" + _GROUP, r"[[\1]/[\2]]"),
        (r"\^\{([^{}]*)\}", r"^[\1]"),
        (r"\\times|\\cdot(?!s)|[×·⋅∗]|\\\*", "*"),
        (r"\\div|÷", "/"),
        (r"[−–]", "-"),
        (r"\\%|(?<=\d) ?percent\b|(?<=\d) %", "%"),
        (r" ?\\left|\\right|\\[,;! ]|\\quad|&|\\?[$€£¥]", ""),
        (r"\\[()\[\]]|\\\\", "\n"),
        (r"\n\s*(?=[=+])|(?<=\+) *\n", " "),
        (r"(?m)^[ \t]*(?:[-*•]|\d+[.)])[ \t]+", ""),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*", ""),
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),
        (r"(?<![\d./])(\d+) (?:and )?(\d/\d+)", r"[\1+\2]"),
        (r"(?<=[A-Za-z]{2})(?: ?\^\[?[23]\]?|[²³])", ""),
        (r"\b(ft|in|oz|lbs?|sq|hrs?|mins?)\.(?= *[-+*/=a-z])", r"\1"),
        (r"(\d%|\d/\d+[)\]]?) of (?=[\d(\[])", r"\1 ∘ "),
        (r"(?<=\d)[xX](?=\d)|(?<=[\w%)\]]) [xX] (?=[\d(\[.])", " * "),
        (r"(?<=\d) times (?=\d)| multiplied by (?=\d)", " * "),
        (r" divided by (?=\d)", " / "),
        (r"(?<=[\w)\]] / )(\d+/\d+)", r"[\1]"),
        (r"(?<=\d) plus (?=\d)", " + "),
        (r"(?<=\d) minus (?=\d)", " - "),
        (r"(?<=\d) (?:equals|is equal to) (?=-?\d)", " = "),
        (r"(?<=[A-Za-z])-(?=[A-Za-z])|(?<=\d)-(?=[A-Za-z]{2})", " "),
        (r"(?<=[\dA-Za-z]) ?/ ?(?=[A-Za-z]{2})", " per "),
    ]
]
# A single letter may be a variable. But where every term has the same one, the sum holds or fails without it.
_SUM_IN_ONE_UNIT = re.compile(
    r"(?P<larger>\d ?[a-z]{1,3} )?"  # as in "1 kg 200 g"
    r"(?<![-+*/^(\[\w.])(?<![-+*/^] )[\d.]++ *+(?P<unit>[mgshlLNVWJ])(?: *+[-+] *+[\d.]++ *+(?P=unit))++"
    r" *+= *+-?[\d.]++ *+(?P=unit)\b(?! *+[-+*/^=])"
)
_TOKEN = re.compile(
    r"(?P<other>\d+(?:[:,]\d+)+|\d+(?:\.\d+){2,}|[<>!]=|=>|\d*\.?\d+\.\.\.|\\[A-Za-z]+|[A-Za-z]+(?=\()"
    r"|\d*\.?\d+(?![ckm]m|[km]g|m[liL]|lb|oz|ft|in|yd|hr|sec)[A-Za-z]{1,3}(?![A-Za-z]))"
    r"|(?P<number>(?:\d+\.\d+|\d+|(?<![\w.])\.\d+)%?)|(?P<word>[A-Za-z][A-Za-z'’]*)|(?P<operator>[-+*/^∘])"
    r"|(?P<aside>(?<= )\()|(?P<open>[(\[])|(?P<close>[)\]])|(?P<equals>=)|(?P<stop>[.,;:?\n])|(?P<other_>\S)"
)
SCALE = re.compile(r"(hundred|thousand|[mb]illion|dozen|squared|cubed|factorial|remainder|half|pi)s?")
# Words that end a quantity's unit: after one of them, the next operator belongs to another thought.
LINK = re.compile(r"and|so|is|are|was|were|then|which|that|or|he|she|they|it|has|be")


class Token(NamedTuple):
    kind: str  # a group of _TOKEN. An `aside` is an opening bracket after a space, and "∘" is the "of" of "20% of 50".
    text: str
    unit: tuple[str, ...] = ()  # the words that followed a number

    @property
    def is_variable(self) -> bool:
        return self.kind == "word" and len(self.text) == 1 and self.text.lower() != "a"


def segments_of(step: str) -> list[list[Token]]:
    step = ";\n".join([_MARKED.sub("", step), *_MARKED.findall(step)])
    for pattern, replacement in _REWRITES:
        step = pattern.sub(replacement, step)
    step = _SUM_IN_ONE_UNIT.sub(lambda sum_: sum_[0] if sum_["larger"] else sum_[0].replace(sum_["unit"], ""), step)
    segments: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(step):
        if match.lastgroup == "equals":
            segments.append([])
        else:
            segments[-1].append(Token(str(match.lastgroup).rstrip("_"), match[0]))
    return list(map(_with_units, segments))


def _with_units(tokens: list[Token]) -> list[Token]:
    """A number takes in the words up to the next operator or the end, as in `3 red apples + 2 (pears)`."""
    kept: list[Token] = []
    place = 0
    while place < len(tokens):
        kept.append(tokens[place])
        place += 1
        if kept[-1].kind not in ("number", "close"):
            continue
        end = place
        while end < len(tokens) and end - place < 6 and _is_unit(tokens[end], first=end == place):
            end += 1
        if end + 1 < len(tokens) and tokens[end].text == "(" and tokens[end + 1].kind == "word":
            close = next((at for at in range(end + 1, len(tokens)) if tokens[at].kind != "word"), end)
            is_remark = tokens[close].text == ")" and tokens[end].kind == "aside"
            end = close + 1 if is_remark else end
        if end == len(tokens) or tokens[end].kind in ("operator", "close"):
            kept[-1] = kept[-1]._replace(unit=words_in(tokens[place:end]))
            place = end
    return kept


def words_in(tokens: list[Token]) -> tuple[str, ...]:
    """In lower case, and without a plural's s."""
    return tuple(token.text.lower().removesuffix("s") for token in tokens if token.kind == "word")


def _is_unit(token: Token, first: bool) -> bool:
    word = token.text.lower()
    if token.kind != "word" or token.is_variable or (first and word == "of"):
        return False
    return not LINK.fullmatch(word) and not SCALE.fullmatch(word)
