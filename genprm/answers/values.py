"""A mathematical value as people and models write it: among words, with a unit, or in Unicode."""

import re
import unicodedata
from fractions import Fraction

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_EAST_ASIAN = r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_SCALE = rf"(?:{'|'.join(_SCALES)})\b"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_GROUP = r"\{(?:[^{}]|\{[^{}]*+\})*+\}"
_SYMBOL = rf"\\[dt]?frac{_GROUP}{_GROUP}|\\sqrt(?:\[\d\])?{_GROUP}|\\pi\b"
# One value, with its fraction, root, power, base or scale word.
_TERM = re.compile(
    rf"(?:(?<![\w)}}])-)?(?:(?<![\w)^])(?<!\^\{{){_NUMBER}|{_SYMBOL})"
    rf"(?: \d+/\d+| ?(?:{_SYMBOL})|[\^_](?:-?\d+|{_GROUP})|/(?:\d+|{_SYMBOL})| {_SCALE}|e\d+| ?\\times ?10(?=\^))*"
)
_FORMULA = re.compile(r"\\\((.+?)\\\)|(?<!\\)\$(?!\s)([^$\n]+)(?<![\s\\])\$(?!\d)")
_POWERED_UNIT = re.compile(r"(?:(?<=[\d}] )m|(?<![A-Za-z\\])(?:[ckm]m|in|ft|yd|mi|[a-z]{3,}))\}?\^\{?[23]\}?")
# Two letters that touch a number are variables, as in 2xy, unless they are a unit or an ordinal's ending.
_WORD = re.compile(
    r"(?<![\\A-Za-z])(?!sin|cos|tan|log|ln\b|sqrt|pi\b)"
    r"(?:(?<!\d)[A-Za-z]{2}|[A-Za-z]{3}|[ckm]m|[km]g|m[liL]|lb|oz|ft|in|yd|hr|[ap]m|st|nd|rd|th)"
    rf"|{_EAST_ASIAN}|[\u0400-\u06ff]"
)
_LETTER_UNIT = re.compile(r"(?<=\d) [mgshlLNVWJK](?:/[a-z])?(?:\^\{?[23]\}?)?$")
_DECORATION = re.compile(r"\\?\$|[€£¥₹°]|(?<![\w)])\*(?=\S)|(?<=\S)\*(?![\w(])")
_REASON = re.compile(r"\b(?:or|and|when|because|since|if|where|for|as|with|so|at)\b")
_OPERATOR = re.compile(r"[-+*/^<>]|\\(?:times|cdot|div|pm)")
_ALTERNATIVE = re.compile(
    r"\W{0,2}(?P<unit>(?: [A-Za-z]+){0,2}?),? \(?(?P<link>or|and|to)"
    r"(?: maybe| perhaps| possibly| else| it (?:is|(?:may|might|could) be))? \W{0,2}?(?:[a-z] ?= ?)?(?=[-\d\\])"
)
_PLACEHOLDER = re.compile(r"|[#<]?n[./]?a[.>]?|nan|nat|null|none|nil|tbd|\\N|#[a-z/0]+[!?]|[-–—?]+", re.IGNORECASE)
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[！-＼＾-｝]", lambda wide: unicodedata.normalize("NFKC", wide[0])),
        ("。", ". "),
        (r"(?<=\d) ?([万亿])", lambda scale: {"万": "e4", "亿": "e8"}[scale[1]]),
        (r"(?<=[\d ])或者?", " or "),
        (rf"{_EAST_ASIAN}+", r" \g<0> "),  # these scripts have no spaces, which part a number from its words
        (r"[−‒]|(?<![\w)])–(?=\d)", "-"),
        (r"(?<=\d)(?:\\,|,?\\!|\{,\}|\\ |[\u2009\u202f\u00a0]) ?(?=\d{3}(?!\d))", ","),
        (r"√ ?(?:\(([^()]*+)\)|\{([^{}]*+)\}|(\d+(?:\.\d+)?|[a-z]))", r"\\sqrt{\1\2\3}"),
        (r"π(?=[A-Za-z])", r"\\pi "),
        ("π", r"\\pi"),
        ("×", r"\\times "),
        (r"(?<=\d) ?([¼-¾⅐-⅞])", r" \1"),
        (r"[¼-¾⅐-⅞]", lambda sign: unicodedata.normalize("NFKC", sign[0]).replace("⁄", "/")),
        (r"(?<=\d) and (\d) ?/ ?(?=\d)", r" \1/"),
        (r"[⁻⁰¹²³⁴-⁹]+", lambda power: "^{" + unicodedata.normalize("NFKC", power[0]).replace("−", "-") + "}"),
        (r"[₀-₉]+", lambda base: "_{" + unicodedata.normalize("NFKC", base[0]) + "}"),
        (rf"(?<=\d)(?:\\[, ]|~| )*+\\(?:text|mathrm)\{{ ?({_SCALE})[^{{}}]*+\}}", r" \1"),
    ]
]


def is_placeholder(text: str) -> bool:
    """What people, spreadsheets and data frames write for no value. "Na" is sodium."""
    return text.strip() != "Na" and bool(_PLACEHOLDER.fullmatch(text.strip()))


def plain_maths(text: str) -> str:
    """With Unicode signs as LaTeX, and thousands marked by commas."""
    if text.isascii() and text.isdigit():  # as most answers are
        return text
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text.strip()


def last_value(text: str) -> str | None:
    """For a text that states no answer. Only its last 600 characters up to the last digit or sign are read."""
    end = max(map(text.rfind, "0123456789π¼½¾⅓⅔")) + 1
    tail = plain_maths(text[max(0, end - 600) : end + 40])
    tail = _POWERED_UNIT.sub("", re.sub(r"\\?\$", "", tail))
    terms = list(_TERM.finditer(tail))[-2:]
    if not terms:
        return None
    first, last = terms[0], terms[-1]
    if tail[first.end() : last.start()] in (" or ", ", or ", " or maybe ") and not _restates(first[0], last[0]):
        return f"{first[0]}, {last[0]}"
    return last[0]


def value_in(phrase: str) -> str:
    """The value that a phrase such as "12 apples in 3 bags" gives. Alternatives ("3 or 4") come as a list."""
    phrase = plain_maths(phrase)
    if not _WORD.search(re.sub(r"\\(?:text|mbox|mathrm|begin|end)\{[^{}]*+\}", "", phrase)):
        bare = _LETTER_UNIT.sub("", phrase)
        return phrase if as_number(bare) is None else bare
    clause = re.split(r"\. |[,(] ?(?!or\b)[A-Za-z]{2}", phrase)[0]
    found = _first_value(clause)
    if found is None:
        return phrase
    value, rest = found
    listed = re.match(r"((?:, -?\d+)+),? (?:or|and) (-?\d+)", rest)
    if listed:
        return f"{value}{listed[1]}, {listed[2]}"
    while "=" in rest and not _REASON.search(rest.partition("=")[0]):  # "3 bags * 4 = 12"
        value, rest = _first_value(rest.partition("=")[2]) or (value, "")
    link = _ALTERNATIVE.match(rest)
    other = _first_value(rest[link.end() :]) if link else None
    if link and other:
        # "90 minutes or 1.5 hours" says one thing twice, and "3 cats and 4 dogs" goes on to another.
        hedged = not link["unit"] or (link["link"] == "or" and other[1].startswith(link["unit"]))
        hedged = hedged or (link["link"] == "or" and not other[1].strip(" )?"))
        if hedged and not _restates(value, other[0]):
            return f"{value}, {other[0]}"
    return value


def _restates(first: str, second: str) -> bool:
    """As in "1/2 or 0.5", or "0.5 or 50%"."""
    numbers = [as_number(re.sub(r"\\?%$", "e-2", value)) for value in (first, second)]
    return first == second or (numbers[0] is not None and numbers[0] == numbers[1])


def _first_value(text: str) -> tuple[str, str] | None:
    """The first formula or run of mathematical words, and the text after it."""
    formula, term = _FORMULA.search(text), _TERM.search(text)
    if formula and (term is None or formula.start() < term.end()):
        inside = formula[1] or formula[2]
        if formula[1] or not re.match(r"[\d,.]+ [A-Za-z]{2}", inside):  # or these are two prices
            return inside.strip().rpartition("=")[2].strip(), text[formula.end() :]
    text = _POWERED_UNIT.sub("unit", _DECORATION.sub("", text))
    term = _TERM.search(text)
    if term is None:
        return None
    start, end = _expression_around(text, term.start(), term.end())
    value = text[start:end].rstrip(" ,;:.!?")
    return value, text[start + len(value) :]


def _expression_around(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a value over letters that touch it, and over operators to its neighbours, as in "x + 4y - 3"."""
    words = [word for word in re.finditer(r"\S+", text) if word[0] != "="]
    covered = [index for index, word in enumerate(words) if word.start() < end and word.end() > start]
    if _WORD.search(text[words[covered[0]].start() : start] + " " + text[end : words[covered[-1]].end()]):
        return start, end  # "5-year", "3rd", "12kg"

    def joins(operator: int, neighbour: int) -> bool:
        inside = 0 <= neighbour < len(words)
        return inside and bool(_OPERATOR.fullmatch(words[operator][0])) and not _WORD.search(words[neighbour][0])

    first, last = covered[0], covered[-1]
    while joins(first - 1, first - 2):
        first -= 2
    while joins(last + 1, last + 2):
        last += 2
    whole = text[words[first].start() : words[last].end()]
    if "=" in whole or whole.count("(") + whole.count("[") != whole.count(")") + whole.count("]"):
        return start, end
    return words[first].start(), words[last].end()


def as_number(answer: str) -> Fraction | None:
    """The exact value of a plain number, as in `$1,250.50`, `2 1/3`, `\\frac{3}{4}`, `2e-7` or `3 million`."""
    if len(answer) > 200:
        return None
    if answer.isascii() and answer.isdigit():  # as most answers are
        return Fraction(int(answer))
    plain = re.sub(r"\\?\$|\\!", "", answer).replace("{,}", ",").strip()
    plain = re.sub(r"^(-?\d*?) ?\\[dt]?frac\{(\d+)\}\{(\d+)\}$", r"\1 \2/\3", plain)
    plain = re.sub(r"^(-?) ", r"\1", plain)
    parts = re.fullmatch(
        rf"(-?)(?:(\d+) (?=\d+/))?((?:{_NUMBER})(?:/\d+|[eE][-+]?\d{{1,2}})?)(?: ({_SCALE})(?: [a-z]+)?)?", plain
    )
    if parts is None:
        return None
    sign, whole, number, scale = parts.groups()
    try:
        value = (int(whole or 0) + Fraction(number.replace(",", ""))) * Fraction(10) ** _SCALES.get(scale, 0)
    except (ValueError, ZeroDivisionError):
        return None
    return -value if sign else value
