"""Find the arithmetic that a step claims, as equations that the calculator can check.

A false alarm costs more than a miss, so whatever may be algebra, a unit conversion or half an expression is left alone.
"""

import re
from itertools import pairwise

from genprm.tools import calculator

_GROUP = r"\{((?:[^{}]|\{[^{}]*\})*)\}"
_ASIDE = re.compile(r"(?<![\d)])(?<![\d)] )<<([^<>]*)>>")  # is checked apart; after a number, << shifts bits
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:text|textbf|mathrm|mbox)\s*\{([^{}]*)\}", r" \1 "),
        (r"\\(?:boxed|mathbf)\s*" + _GROUP, r"\1"),
        (r"\{,\}|,\\!", ","),
        (r"(?<![\d.])(\d+)\s*\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"(\1+\2/\3)"),
        (r"\\[dt]?frac\{([\d.]+)\}\{([\d.]+)\}", r"(\1/\2)"),
        (r"\\[dt]?frac\s*" + _GROUP + r"\s*" + _GROUP, r"((\1)/(\2))"),
        (r"\^\{([^{}]*)\}", r"^(\1)"),
        (r"\\times|\\cdot(?!s)|[×·⋅∗]|\\\*", "*"),
        (r"\\div|÷", "/"),
        (r"[−–]", "-"),
        (r"\\%|(?<=\d) ?percent\b|(?<=\d) %", "%"),
        (r"\\left|\\right|\\[,;! ]|\\quad|&|\\?[$€£¥]", ""),
        (r"\\[()\[\]]|\\\\", "\n"),
        (r"\n\s*=", " ="),
        (r"(?m)^[ \t]*(?:[-*•]|\d+[.)])[ \t]+", ""),
        (r"(?<=\d)\*\*(?=\d)", "^"),
        (r"\*\*", ""),
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),
        (r"(?<![\d./])(\d+) (?:and )?(\d/\d+)", r"(\1+\2)"),
        (r"(?<=[A-Za-z]{2})(?: ?\^\(?[23]\)?|[²³])", ""),
        (r"\b(ft|in|oz|lbs?|sq|hrs?|mins?)\.(?= *[-+*/=a-z])", r"\1"),
        (r"(\d%|\d/\d+\)?) of (?=[\d(])", r"\1 * "),
        (r"(?<=\d)[xX](?=\d)|(?<=[\w%)]) [xX] (?=[\d(.])", " * "),
        (r"(?<=\d) times (?=\d)| multiplied by (?=\d)", " * "),
        (r" divided by (?=\d)", " / "),
        (r"(?<=[\w)] / )(\d+/\d+)", r"(\1)"),
        (r"(?<=\d) plus (?=\d)", " + "),
        (r"(?<=\d) minus (?=\d)", " - "),
        (r"(?<=\d) (?:equals|is equal to) (?=-?\d)", " = "),
        (r"(?<=[A-Za-z])-(?=[A-Za-z])|(?<=\d)-(?=[A-Za-z]{2})", " "),
        (r"(?<=[\dA-Za-z]) ?/ ?(?=[A-Za-z]{2})", " per "),
    ]
]
_TOKEN = re.compile(
    r"(?P<other>\d+(?:[:,]\d+)+|\d+(?:\.\d+){2,}|[<>!]=|=>|\d*\.?\d+(?:\.\.\.|[A-Za-z](?![A-Za-z]))|\\[A-Za-z]+)"
    r"|(?P<number>(?:\d+\.\d+|\d+|(?<![\w.])\.\d+)%?)|(?P<word>[A-Za-z][A-Za-z'’]*)|(?P<operator>[-+*/^])"
    r"|(?P<bracket>[()])|(?P<equals>=)|(?P<stop>[.,;:?\n])|(?P<unknown>\S)"
)
_SCALES = {"hundred", "thousand", "million", "billion", "dozen", "squared", "cubed", "mod", "remainder", "half"}
# Words that end a quantity's unit: after one of them, the next operator belongs to another thought.
_LINKS = {
    "and",
    "so",
    "is",
    "are",
    "was",
    "were",
    "then",
    "which",
    "that",
    "or",
    "he",
    "she",
    "they",
    "it",
    "has",
    "be",
}
_PARTS = {"half", "third", "thirds", "quarter", "quarters", "fourth", "fifth", "root", "square", "average"}
_CLOCK = re.compile(r"(?<![\d.:])0\d{3}|\d\s*(?:[ap]\.?m\b|o'clock)|\bmod\b|\\pmod|\bbase\b", re.IGNORECASE)
_ROUNDING = {"remainder", "remaining", "left", "rounded", "round", "rounds", "approximately", "about"}
_CONVERSIONS = {"cents": (100,), "minutes": (60,), "hours": (60,), "inches": (12,), "feet": (12,), "seconds": (60,)}
# A single letter may be a variable. But where every term has the same one, the sum holds or fails without it.
_SUM_IN_ONE_UNIT = re.compile(
    r"(?P<larger>\d ?[a-z]{1,3} )?"  # as in "1 kg 200 g"
    r"(?<![-+*/^(\w.])(?<![-+*/^] )[\d.]++ *+(?P<unit>[mgshlLNVWJ])(?: *+[-+] *+[\d.]++ *+(?P=unit))++"
    r" *+= *+-?[\d.]++ *+(?P=unit)\b(?! *+[-+*/^=])"
)
_HUNDREDTHS = re.compile(r"%|\*100(?!\d)")
Token = tuple[str, str]


def find_claims(step: str) -> list[str]:
    """Equations such as `16-3=13`, in order. A chain `a = b = c` gives one for each link."""
    if "=" not in step and "equal" not in step:
        return []
    step = "\n".join([_ASIDE.sub("", step), *_ASIDE.findall(step)])
    for pattern, replacement in _REWRITES:
        step = pattern.sub(replacement, step)
    step = _SUM_IN_ONE_UNIT.sub(lambda own: own[0] if own["larger"] else own[0].replace(own["unit"], ""), step)
    if _CLOCK.search(step):
        return []
    segments: list[list[Token]] = [[]]
    for match in _TOKEN.finditer(step):
        if match.lastgroup == "equals":
            segments.append([])
        else:
            segments[-1].append((match.lastgroup or "", match[0]))
    claims = []
    for before, after in pairwise(segments):
        left, right = _expression_ending(before), _expression_starting(after)
        if left and right and (claim := _claim(left, right, before, after)):
            claims.append(claim)
    return list(dict.fromkeys(claims))


def _claim(left: str, right: str, before: list[Token], after: list[Token]) -> str | None:
    if not re.search(r"[\d%)][-+*/^]", left):
        return None  # "1 hour = 60 minutes" defines; it does not compute
    try:
        if calculator.holds(left, right):
            return f"{left}={right}"
        value = calculator.evaluate(left)
        # A running total, "2 + 3 = 5 * 2 = 10", is loose notation and no slip.
        start = re.match(r"([\d.]+%?)[-+*/]", right)
        if start and calculator.holds(left, start[1]):
            return f"{left}={start[1]}"
        claimed = calculator.evaluate(right)
    except calculator.Unreadable:
        return None
    if re.fullmatch(r"\d/\d+", left) and value < 1 <= claimed:
        return None  # "1/4 cup = 2 ounces" names a part; it does not divide
    if re.search(r"\.\d*(33|67|66)\b", left) and abs(value - claimed) <= abs(claimed) / 50:
        return None  # worked from a rounded third
    words = {text.lower() for kind, text in before + after if kind == "word"}
    factors = [factor for word in words for factor in _CONVERSIONS.get(word, ())] + [100] * bool(
        _HUNDREDTHS.search(left + right)
    )
    if any(value == claimed * factor or claimed == value * factor for factor in factors):
        return None
    if "%" in left and re.search(r"[-+][\d.]+%", left) and "%" not in right:
        return None  # "50 + 10%" adds a tenth of 50
    if words & _ROUNDING and "/" in left and abs(value - claimed) < 1:
        return None
    return f"{left}={right}"


def _without_units(tokens: list[Token]) -> list[Token]:
    """Drop the words that follow a number up to the next operator or the end, as in `3 red apples + 2 (pears)`."""
    kept: list[Token] = []
    place = 0
    while place < len(tokens):
        kept.append(tokens[place])
        place += 1
        if kept[-1][0] != "number" and kept[-1][1] != ")":
            continue
        end = place
        while end < len(tokens) and end - place < 6 and _is_unit(tokens[end], first=end == place):
            end += 1
        if end + 1 < len(tokens) and tokens[end][1] == "(" and tokens[end + 1][0] == "word":
            close = next((at for at in range(end + 1, len(tokens)) if tokens[at][0] != "word"), end)
            end = close + 1 if tokens[close][1] == ")" else end
        if end == len(tokens) or tokens[end][0] == "operator" or tokens[end][1] == ")":
            place = end
    return kept


def _is_unit(token: Token, first: bool) -> bool:
    word = token[1].lower()
    variable = len(word) == 1 and word != "a"
    return (
        token[0] == "word"
        and word not in _LINKS
        and word not in _SCALES
        and not variable
        and not (first and word == "of")
    )


def _is_maths(token: Token) -> bool:
    return token[0] in ("number", "operator", "bracket")


def _expression_ending(tokens: list[Token]) -> str | None:
    tokens = _without_units(tokens)
    start, depth = len(tokens), 0
    while start and _is_maths(tokens[start - 1]):
        depth += {")": 1, "(": -1}.get(tokens[start - 1][1], 0)
        if depth < 0:
            break
        start -= 1
    if start == len(tokens):
        return None
    if start:
        kind, text = tokens[start - 1]
        dangling = tokens[start][0] == "operator" and kind != "stop" and text.lower() not in _LINKS
        variable = kind == "word" and len(text) == 1 and text.lower() != "a"
        if dangling or variable or kind in ("other", "unknown") or text.lower() in ("times", "twice", "sqrt"):
            return None
        if text.lower() == "of" and start > 1 and (_is_maths(tokens[start - 2]) or tokens[start - 2][1] in _PARTS):
            return None
    return _join(tokens[start:])


def _expression_starting(tokens: list[Token]) -> str | None:
    tokens = _without_units(tokens)
    end, depth = 0, 0
    while end < len(tokens) and _is_maths(tokens[end]):
        depth += {"(": 1, ")": -1}.get(tokens[end][1], 0)
        remark = tokens[end][1] == "(" and end + 1 < len(tokens) and tokens[end + 1][0] == "word"
        if depth < 0 or remark:
            break
        end += 1
    if end < len(tokens):
        kind, text = tokens[end]
        variable = kind == "word" and len(text) == 1 and text.lower() != "a"
        if variable or kind == "other" or text.lower() in _SCALES or text in ("{", "_", "π", "²", "½"):
            return None
    return _join(tokens[:end])


def _join(tokens: list[Token]) -> str | None:
    text = ""
    for previous, token in pairwise([("", ""), *tokens]):
        ended = previous[0] == "number" or previous[1] == ")"
        if ended and token[0] == "number":
            return None
        text += "*(" if ended and token[1] == "(" else token[1]
    return re.sub(r"^\(([\d./]+)\)$", r"\1", text) or None
