"""Exact arithmetic on an equation that a judge wrote. It parses numbers and operators, and executes no code."""

import re
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache

MAX_LENGTH = 300
_MAX_BITS = 4096
_TOKEN = re.compile(r"\d+\.?\d*|\.\d+|\S")
_READINGS = [
    (r"/([\d.]+(?:\*[\d.]+|\*?\([^()]*\))+)", r"/(\1)"),  # "2*4/7*4" as a fraction
    (r"\*?\([\d.]+%\)", ""),  # "0.2(20%)" says one thing twice
    (r"(?<=\d)\.(?=\d{3}(?!\d))", ""),  # the point marks thousands
    ("%", ""),  # "4*50%/100"
]
_ROUNDED = [(r"\.\d*(33|67|66)\b", 50), (r"\.\d{3}", 500)]  # a factor like this allows one part in so many
HOLDS, FAILS, UNREADABLE = "true", "false, it is ", "unreadable: "


class Unreadable(ValueError):
    pass


@lru_cache(maxsize=64)  # each reading of a claim asks for the same sides
def evaluate(expression: str) -> Fraction:
    """The value of numbers joined by + - * / ^ and brackets; `25%` is a quarter."""
    if len(expression) > MAX_LENGTH:
        raise Unreadable("too long")
    tokens = ["", *reversed(_TOKEN.findall(expression))]

    def total() -> Fraction:
        value = product()
        while tokens[-1] in ("+", "-"):
            value = value + product() if tokens.pop() == "+" else value - product()
        return value

    def product() -> Fraction:
        value = power()
        while tokens[-1] in ("*", "/", "("):  # 2(3+4) multiplies
            operator = "*" if tokens[-1] == "(" else tokens.pop()
            value = value * power() if operator == "*" else value / power()
        return value

    def power() -> Fraction:
        if tokens[-1] in ("+", "-"):
            return power() if tokens.pop() == "+" else -power()
        value = atom()
        if tokens[-1] == "^":
            tokens.pop()
            exponent = power()
            bits = max(value.numerator.bit_length(), value.denominator.bit_length())
            if exponent.denominator != 1 or bits * abs(exponent) > _MAX_BITS:
                raise Unreadable("the power is fractional or too large")
            value **= exponent.numerator
        return value

    def atom() -> Fraction:
        token = tokens.pop()
        if token == "(":
            value = total()
            if tokens.pop() != ")":
                raise Unreadable("a bracket is not closed")
        elif token.isascii() and token.strip(".")[:1].isdigit():
            value = Fraction(int(token)) if token.isdigit() else Fraction(token)
        else:
            raise Unreadable("a number is missing")
        if tokens[-1] == "%":
            tokens.pop()
            value /= 100
        return value

    try:
        result = total()
    except ZeroDivisionError:
        raise Unreadable("division by zero") from None
    except RecursionError:
        raise Unreadable("too many brackets") from None
    if tokens != [""]:
        raise Unreadable(f"unexpected '{tokens[-1]}'")
    if max(result.numerator.bit_length(), result.denominator.bit_length()) > _MAX_BITS:
        raise Unreadable("the result is too large")
    return result


def show(value: Fraction) -> str:
    if value.denominator == 1 or abs(value) > 10**15:
        return str(round(value))
    return f"{float(value):.4f}".rstrip("0").rstrip(".") if abs(value) >= 0.01 else f"{float(value):.3g}"


def holds(left: str, right: str) -> bool:
    """Whether two sides are equal, as people write equations.

    A decimal may be rounded up or down at its last digit, and `1/4*100=25%` passes as well as `1/4=25%`.
    """
    if "%" in right and "%" not in left and "100" in left and holds(left, right.replace("%", "")):
        return True
    gap = abs(evaluate(left) - evaluate(right))
    for side in (right, left):
        if rounded := re.fullmatch(r"\s*-?\d*\.(\d+)(%?)\s*", side):
            return gap < Fraction(1, 10 ** (len(rounded[1]) + 2 * len(rounded[2])))
    return gap == 0


def surely_holds(left: str, right: str) -> bool:
    with suppress(Unreadable):
        return holds(left, right)
    return False


def has_another_reading(left: str, right: str) -> bool:
    """Whether an equation that fails as it stands may be right as its writer meant it."""
    if re.search(r"/[\d.]+/", left + " " + right) or re.fullmatch(r"(19|20)\d\d-(19|20)\d\d", left):
        return True  # "6/3/4" may divide by three quarters, and "2019-2020" may be a school year
    if re.search(r"[-+][\d.]+%", left) and "%" not in right:
        return True  # "50+10%" adds a tenth of 50
    readings = {(re.sub(pattern, meant, left), re.sub(pattern, meant, right)) for pattern, meant in _READINGS}
    if any(surely_holds(*sides) for sides in readings):
        return True
    value, claimed = evaluate(left), evaluate(right)
    if any(re.search(pattern, left) and abs(value - claimed) <= abs(claimed) / share for pattern, share in _ROUNDED):
        return True
    if not re.search("[*/]", left) or not re.fullmatch(r"-?\d+%?", right):
        return False
    if "%" in right:
        return abs(value - claimed) * 100 < 1 or abs(value - claimed * 100) < 1
    return abs(value - claimed) < 1  # rounded, or a division with a remainder


def run(source: str) -> str:
    """The tool: `16-3=13` gives `true`, `16-3=12` gives `false, it is 13`, and `16-3` gives `13`."""
    left, equals, right = source.partition("=")
    try:
        if not equals:
            return show(evaluate(left))
        if holds(left, right):
            return HOLDS
        if has_another_reading(left.replace(" ", ""), right.replace(" ", "")):
            raise Unreadable("it has two readings")
        return FAILS + show(evaluate(left))
    except Unreadable as error:
        return f"{UNREADABLE}{error}"
