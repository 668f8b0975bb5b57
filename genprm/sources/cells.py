"""One value as people and spreadsheets write it. Blank and NaN are unknown."""

import ast
import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from genprm.answers.values import is_placeholder
from genprm.sources.files import BadRow

_TRUE = {"true", "t", "yes", "y", "1", "1.0", "+", "correct", "right", "good", "positive"}
_TRUE |= {"pass", "passed", "success", "succeeded", "resolved", "up", "thumbs_up", "thumbs up", "👍"}
_FALSE = {"false", "f", "no", "n", "0", "0.0", "-", "-1", "-1.0", "incorrect", "wrong", "bad", "negative"}
_FALSE |= {"fail", "failed", "failure", "unresolved", "down", "thumbs_down", "thumbs down", "👎"}
FLAG_WORDS = _TRUE | _FALSE
_WIDE = re.compile(r"[-−－\d.．,\u00a0\u202f]+")
_OPENS_A_LIST = re.compile(r"\s*\[\s*([\"'\]{]|(true|false|null|none|-?[\d.]+(e-?\d+)?)\s*[,\]])", re.I)


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, name: str) -> str:
    if isinstance(value, float):
        return format(Decimal(repr(value)).normalize(), "f")
    if isinstance(value, list | dict):
        raise BadRow(f"'{name}' must be text, not a {'list' if isinstance(value, list) else 'nested object'}")
    text = str(value)
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise BadRow(f"'{name}' holds half of a Unicode character (a lone surrogate)")
    return (re.sub(r"\r\n?", "\n", text) if "\r" in text else text).strip()


def as_answer(value: Any) -> str:
    """A reference answer. A number is written plainly, whichever way a spreadsheet showed it."""
    text = as_text(value, "answer")
    plain = unicodedata.normalize("NFKC", text).replace("−", "-") if text.isascii() or _WIDE.fullmatch(text) else text
    if re.fullmatch(r"\(\d[\d.,]*\)|\d[\d.,]*-", plain) and not re.fullmatch(r"\(.*,.*\)", plain):
        raise BadRow(f"the answer '{text}' may be a negative number; write it with a minus in front, or bare")
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", plain):
        plain = plain.replace(",", "")
    elif re.fullmatch(r"-?[1-9]\d{0,2}(( \d{3})+(,\d+)?|(\.\d{3})+,\d+|(\.\d{3}){2,})", plain):
        plain = re.sub("[ .]", "", plain).replace(",", ".")
    if re.fullmatch(r"-?\d+\.0+|-?\d(\.\d+)?(E[-+]?|e[-+])\d\d", plain):
        return format(Decimal(plain).normalize(), "f")
    return plain


def as_flag(value: Any, name: str) -> bool | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    word = str(value).strip().lower()
    if word in FLAG_WORDS:
        return word in _TRUE
    if is_placeholder(word):
        return None
    remedy = "; say what other words mean with data.outcomes (--outcome)" if name == "correct" else ""
    raise BadRow(f"'{name}' must be true or false, not {str(value)[:40]!r}{remedy}")


def as_index(value: Any, name: str) -> int | None:
    word = str(value).strip().lower().replace("−", "-")
    if is_placeholder(word):
        return None
    if not re.fullmatch(r"[-+]?\d{1,9}(\.0+)?", word):
        raise BadRow(f"'{name}' must be a whole number, not {str(value)[:40]!r}")
    return int(float(word))


def as_list(value: Any, name: str) -> list[Any] | None:
    """A list, also one written into a cell as JSON or as pandas prints it; None for anything else."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str) or not _OPENS_A_LIST.match(value):
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            if isinstance(parsed := parse(value.strip()), list):
                return parsed
        except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            continue
    if re.match(r"\s*\[\s*[\"']", value):
        raise BadRow(f"'{name}' starts like a list but is not a valid one")
    return None
