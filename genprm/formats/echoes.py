"""GSM8K writes a sum twice, as in `2 * 6 pens = <<2*6=12>>12`. The copy can go, but only if it adds nothing."""

import re

_MARK = re.compile(r"<<([-+*/().,\d ]{1,200})=(-?[\d.,]{1,40})>>")
_SPELLINGS = (
    (r"(?<=\d),(?=\d{3})", ""),
    (r"[×·]|\b[xX]\b|(?<=\d)[xX](?=[\d.$ ])|\btimes\b", "*"),
    (r"÷|\bdivided by\b", "/"),
    (r"[−–]|\bminus\b", "-"),
    (r"\bplus\b", "+"),
    (r"\bequals\b", "="),
    (r"/\s*(?=[A-Za-z])|(?<=\w)-(?=[A-Za-z])|\([A-Za-z ]*\)", " "),  # parts of a unit
)
_REACH = 400  # characters on each side of a mark


def without_echoes(text: str) -> str:
    return _MARK.sub(lambda mark: "" if _is_echo(mark) else mark[0], text)


def _is_echo(mark: re.Match[str]) -> bool:
    expression, result = _terms(mark[1]), _terms(mark[2])
    if _terms(mark.string[mark.end() : mark.end() + _REACH])[: len(result)] != result:
        return False
    if expression == result:
        return True
    before = mark.string[max(0, mark.start() - _REACH) : mark.start()]
    return _ends_with(before, expression) or _ends_with(before.replace("%", "*.01"), expression)


def _ends_with(text: str, expression: list[str]) -> bool:
    written, repeated = _terms(text)[-len(expression) - 1 :], [*expression, "="]
    if set(expression[1::2]) in ({"+"}, {"*"}):  # here the order makes no difference
        return sorted(written) == sorted(repeated) and written[1::2] == repeated[1::2]
    return written == repeated


def _terms(text: str) -> list[str]:
    """Its numbers and operators, each in one spelling."""
    for pattern, plain in _SPELLINGS:
        text = re.sub(pattern, plain, text)
    terms = re.findall(r"\d*\.?\d+|[-+*/()=]", text)
    return [term.strip("0").rstrip(".") or "0" if "." in term else term for term in terms]
