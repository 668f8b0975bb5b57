"""Find the arithmetic that a step claims, as equations that the calculator can check.

A false alarm costs more than a miss, so an equation that fails is given only if it has no other reading.
"""

import re
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise, takewhile

from genprm.tools.calculator import Unreadable, evaluate, has_another_reading, surely_holds
from genprm.tools.notation import LINK, SCALE, Token, segments_of, words_in

_MATHS = ("number", "operator", "open", "aside", "close")
_CLOSES = ("<", ">", "≈", "≤", "≥", '"', "”", "`", "°", "|", r"\approx", r"\end")  # a sum may end before these
_OTHER_ARITHMETIC = re.compile(
    r"(?<![\d.,:}])0\d{3}|\d\s*(?:[ap]\.?m\b|o'clock)|\b[pb]?mod(?:ulo)?\b|\b(?:base|binary|octal|hexadecimal)\b", re.I
)
_DENIAL = re.compile(r"\b(?:false|contradict\w+|impossible|incorrect|wrong|not (?:true|correct|hold|work))\b", re.I)
# Words before an expression that may act on it, and words that make a name of the number after them.
_ACTS = re.compile(
    r"half|third|quarter|fourth|fifth|tenth|twice|double|triple|time|root|square|cube|average|percent|negative"
    r"|plu|minu|sqrt|log|ln|sin|co|tan"
)
_BINDS = re.compile(r"of|per|every|each|in|by|from|than|and|to|at|the")
_NAMES = re.compile(
    r"day|week|month|year|age|grade|step|case|part|option|team|group|round|game|level|number|room|page|chapter|from"
)
_NO_UNIT = re.compile(r"^time .|^off\b|\ba$")  # "4 times her age", "10% off", "2 to get a * 4"
_MEASURES = [
    re.compile(names)
    for names in (
        r"sec(ond)?|min(ute)?|h(ou)?r|day|week|month|year|decade|centur(y|ie)",
        r"[ckm]m|(kilo|centi|milli)?met(er|re)|inch(e)?|f(oo|ee)?t|y(ar)?d|mi(le)?",
        r"[km]g|(kilo|milli)?gram|lb|pound|oz|ounce|ton(ne)?|ml|(milli)?lit(er|re)|gallon|quart|pint|cup|\w+spoon",
        r"dollar|euro|cent|pence|penn(y|ie)|nickel|dime|quarter",
    )
]


def find_claims(step: str) -> list[str]:
    """Equations such as `16-3=13`, in order. A chain `a = b = c` gives one for each link."""
    if ("=" not in step and "equal" not in step) or _OTHER_ARITHMETIC.search(step):
        return []
    claims = []
    for link, (before, after) in enumerate(pairwise(segments_of(step))):
        start, end = _start_of_last(before), _end_of_first(after)
        lead, left, right, tail = before[:start], before[start:], after[:end], after[end:]
        equation = _written(left), _written(right)
        # "1 hour = 60 minutes" defines; it does not compute.
        if not re.search(r"[\d%)][-+*/^]", equation[0]) or _is_a_piece(lead, left, tail):
            continue
        with suppress(Unreadable):
            # A running total, "2 + 3 = 5 * 2 = 10", is loose notation and no slip.
            if true := [part for part in _beginnings(right) if surely_holds(equation[0], part)]:
                claims.append(f"{equation[0]}={true[0]}")
            elif not (
                has_another_reading(*equation)
                or _may_reach_further(lead, left, tail)
                or _may_be_two_thoughts(left, right, chained=link > 0 and not lead)
                or _may_convert(left, right, tail, evaluate(equation[0]), evaluate(equation[1]))
                or _DENIAL.search(step)
            ):
                claims.append("=".join(equation))
    return list(dict.fromkeys(claims))


def _start_of_last(tokens: list[Token]) -> int:
    """Where the expression that ends the tokens starts."""
    start, depth = len(tokens), 0
    while start and tokens[start - 1].kind in _MATHS:
        depth += {"close": 1, "open": -1, "aside": -1}.get(tokens[start - 1].kind, 0)
        if depth < 0:
            break
        start -= 1
    return start


def _end_of_first(tokens: list[Token]) -> int:
    depth = 0
    for end, token in enumerate(tokens):
        depth += {"open": 1, "aside": 1, "close": -1}.get(token.kind, 0)
        remark = token.kind == "aside" and words_in(tokens[end + 1 : end + 2]) and not tokens[end + 1].is_variable
        if token.kind not in _MATHS or depth < 0 or remark:
            return end
    return len(tokens)


def _written(tokens: list[Token]) -> str:
    """For the calculator. Empty if two numbers stand side by side."""
    text = ""
    for previous, token in pairwise([Token("", ""), *tokens]):
        ended = previous.kind in ("number", "close")
        if ended and token.kind == "number":
            return ""
        text += "*(" if ended and token.kind in ("open", "aside") else token.text
    return re.sub(r"^\(([\d./]+)\)$", r"\1", text.translate(str.maketrans("[]∘", "()*")))


def _beginnings(tokens: list[Token]) -> list[str]:
    """The whole expression, and then each part of it that ends before an operator."""
    cuts = [place for place, token in enumerate(tokens[:20]) if token.kind == "operator"]
    return [_written(tokens), *(_written(tokens[:cut]).removeprefix("(") for cut in cuts)]


def _is_a_piece(lead: list[Token], left: list[Token], tail: list[Token]) -> bool:
    """Whether algebra, a function or a word such as "million" plainly belongs to the equation."""
    ends = [token for token in tail[:1] if token.text not in _CLOSES]
    if any(token.is_variable or token.kind == "other" for token in lead[-1:] + ends):
        return True
    if lead and left[0].kind == "operator" and lead[-1].kind != "stop" and not LINK.fullmatch(lead[-1].text.lower()):
        return True
    return any(map(SCALE.fullmatch, words_in(tail[:1])))


def _may_reach_further(lead: list[Token], left: list[Token], tail: list[Token]) -> bool:
    """As in "half of 8 + 2", "3 sets of 5 * 20", "on day 1 * 2", "14, 400 / 80" and "= 4 and 3 / 4"."""
    if re.match(r"\?|, \d{3}\b|times [A-Za-z]|and (a half|\d+ / \d)", " ".join(token.text for token in tail[:4])):
        return True
    if re.search(r"\d, \d{3}$|[-+*/]\( \S+$", f"{''.join(token.text for token in lead[-2:])} {left[0].text}"):
        return True
    clause = list(takewhile(lambda token: token.kind != "stop", reversed(lead)))
    words = words_in(list(takewhile(lambda token: not LINK.fullmatch(token.text), clause[:4])))
    if not clause or clause[0].kind != "word":
        return False
    is_name = _NAMES.fullmatch(words_in(clause)[0]) or (clause[0].text.istitle() and len(clause) > 1)
    if (is_name and re.fullmatch(r"\d\d?", left[0].text)) or any(map(_ACTS.fullmatch, words)):
        return True
    if clause[1:2] and clause[1].kind == "number" and words:
        return True  # "1 hour 30 minutes + 5 minutes"
    counted = any(token.kind in ("number", "other") for token in clause[:5])
    return counted and bool(_BINDS.fullmatch(clause[0].text)) and "total" not in words


def _may_be_two_thoughts(left: list[Token], right: list[Token], chained: bool) -> bool:
    for first, second in pairwise([*left, Token("equals", "="), *right]):
        if first.kind in ("number", "close") and second.kind == "aside":
            return True  # "0.05 (5%)": the bracket may be a gloss
        if len(first.unit) > 4 or _NO_UNIT.search(" ".join(first.unit)):
            return True
    if left[0].kind == "aside" and left[-1].kind == "close" and any(token.unit for token in left):
        return True  # "Cost (3 pens + 2 pads) = 9"
    if re.search(r"^\(\d+\+\d/\d+\)$|[*/^]\+", _written(left)):
        return True  # "= 4 and 1/2 = 2/4", or a stray sign
    # A second sum may start inside the first: "5 * 4 = 20 + 3 * 4 = 12", "10% of 2 + 3 = 5", "2 a kilo - 6 * 2 = 12".
    starts = [2] if chained else []
    for place, (first, second) in enumerate(pairwise(left), 1):
        if second.text == "∘" or (first.unit and second.text == "-"):
            starts += [place, place + 1]
    return any(surely_holds(_written(left[start:]), part) for start in starts for part in _beginnings(right))


def _may_convert(left: list[Token], right: list[Token], tail: list[Token], value: Fraction, claimed: Fraction) -> bool:
    """Whether its numbers may count different things, as in "2 hours - 25 minutes = 95 minutes"."""
    terms: list[set[str]] = [set()]
    for token in left:
        if token.text in ("+", "-"):
            terms.append(set())
        terms[-1].update(token.unit)
    given = set.union(*terms)
    after = list(takewhile(lambda token: token.kind != "stop", tail[:4]))
    result = {word for token in right for word in token.unit} | set(words_in(after))
    for measure in _MEASURES:
        in_terms = [frozenset(filter(measure.fullmatch, term)) for term in terms]
        stated, asked = frozenset().union(*in_terms), set(filter(measure.fullmatch, result))
        if len(set(in_terms)) > 1 or (len(asked) > 1 and any(token.kind == "number" for token in right[1:] + after)):
            return True
        if stated and asked and not asked & stated:
            return True
    if any(term & result for term in terms) and any(term and not term & result for term in terms):
        return True  # "2 boxes + 3 eggs = 27 eggs"
    if re.fullmatch(r"\d/\d+", _written(left)) and value < 1 <= claimed:
        return True  # "1/4 = 2 ounces" names a part; it does not divide
    if not value or not claimed:
        return False
    ratio = max(value / claimed, claimed / value)
    measured = any(measure.fullmatch(word) for measure in _MEASURES for word in given | result)
    if ratio in (100, 1000, 10**6) or (measured and ratio in (7, 12, 16, 24, 60, 3600)):
        return True
    return ratio > 1 and ratio.denominator == 1 and bool(given and result) and not given & result
