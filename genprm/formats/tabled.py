"""Verdicts that a teacher gives as data: in a Markdown table, or in JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from genprm.records import Json

_WORDS = {"correct": True, "valid": True, "right": True, "incorrect": False, "wrong": False, "invalid": False}
_SIGNS = {"yes": True, "true": True, "✓": True, "✔": True, "✅": True}
_SIGNS |= {"no": False, "false": False, "✗": False, "✘": False, "❌": False}
_STEP = re.compile(r"(?:step|paragraph)(?:[ _](?:no|number|#))?|#|no|number")
_VERDICT = re.compile(r"(?:is[ _])?(?:verdict|judge?ment|correct(?:ness)?|valid(?:ity)?|status|result|label|grade)")
_REASON = re.compile(r"reason|rationale|explanation|analysis|critique|comment|note|why|justification|check")
_LATEX = re.compile(r'\\(["\\/nrtbfu])|\\')  # models seldom double the backslash of a formula
_MOST_OBJECTS = 4000  # twice the steps that a solution may have


@dataclass(frozen=True)
class Row:
    number: int
    verdict: bool
    reason: str
    start: int
    end: int


def tabled_verdicts(text: str, steps: Sequence[str]) -> Iterator[Row]:
    """What stands in a step too is a quote, and no verdict."""
    for cells, start, end in (*_table_rows(text), *_objects(text)):
        row = _row(cells, start, end)
        if row and not any(text[start:end] in step for step in steps):
            yield row


def _bare(cell: object) -> str:
    return str(cell).strip(" \t*_`.?\ufe0f").lower()


def _row(cells: Json, start: int, end: int) -> Row | None:
    """Yes and no count only under a heading that says which is good: "Error?" turns them round."""
    number, verdicts, reasons = None, set(), []
    for heading, cell in cells.items():
        name, word = _bare(heading), _bare(cell)
        digits = re.match(r"(?:step )?(\d{1,4})(?:$|[:.)] )", word)
        if digits and _STEP.fullmatch(name):
            number = int(digits[1])
        elif _VERDICT.fullmatch(name):
            said = {(_WORDS | _SIGNS).get(_bare(part)) for part in re.split(r" [-–—(]|[:,;]", word)[0].split()}
            if None not in said:  # a column "Result" may hold the step's number instead
                verdicts |= said
        elif _REASON.search(name):
            reasons.append(str(cell).strip())
    if number is None or len(verdicts) != 1:
        return None
    return Row(number, bool(verdicts.pop()), " ".join(reasons), start, end)


def _table_rows(text: str) -> Iterator[tuple[Json, int, int]]:
    for is_table, group in groupby(re.finditer(r"[^\n]+", text), lambda line: line[0].count("|") > 0):
        lines = list(group)
        if not is_table or len(lines) < 3:
            continue
        headings, *rows = (re.split(r"(?<!\\)\|", line[0].strip().strip("|")) for line in lines)
        for line, cells in zip(lines[1:], rows, strict=True):
            if len(cells) == len(headings):
                yield dict(zip(headings, cells, strict=True)), line.start(), line.end()


def _objects(text: str) -> Iterator[tuple[Json, int, int]]:
    """Each flat object, whatever list or code fence holds it."""
    flat = re.finditer(r'\{\s*+"(?:[^"\\]|\\.)*+"(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\}', text)
    for found in islice(flat, _MOST_OBJECTS):
        try:
            escaped = _LATEX.sub(lambda slash: slash[0] if slash[1] else "\\\\", found[0])
            yield json.loads(escaped, strict=False), found.start(), found.end()
        except (ValueError, RecursionError):
            continue
