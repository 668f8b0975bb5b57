"""Is a solution's final answer the reference? True, False, or None when that cannot be told."""

import json
import re
import select
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

from genprm.answers.choices import chosen_letters, letters_in
from genprm.answers.extract import conclusion, final_answer, is_cut_off, stated_answer
from genprm.answers.values import as_number, is_placeholder, plain_maths, value_in
from genprm.errors import GenprmError
from genprm.records import Json, Solution

_IN_A_BASE = re.compile(r"\$?(-?[\dA-F.]+)_\{?(?:\\text\{)?(\d+)\}*\$?")
_DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)")
_POINT_OR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_NUMBER_WORD = re.compile(
    r"[零一二两三四五六七八九十百千]|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
    r"|[a-z]{3,5}teen|twenty|(?:thir|for|fif|six|seven|eigh|nine)ty|half)\b",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:\b[A-Za-z]{2,12} ){4}")
_SELF_RATING = re.compile(  # a last line that may be the answer, or how sure the model is of it
    r"\n[^\w\n]{0,8}(?:probability|likelihood|score|p\(correct\))[^\d\n]{0,30}[\d.]{1,8}(?: ?%|/\d{1,3})?\W{0,8}\Z",
    re.IGNORECASE,
)
_UNIT_LETTERS = "mgshlLNVWJK"


class Grader:
    """`math`, `exact`, `choice`, or `module:function` called with the solution's text and the reference.

    A function with a parameter `row` also gets the whole record, and is called for rows without a reference too.
    """

    def __init__(self, kind: str = "math", seconds: float = 5) -> None:
        self.kind, self.seconds = kind, seconds
        self._worker: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self.sees_rows = False

    def __enter__(self) -> Self:
        if ":" in self.kind:
            self._start()  # so that a wrong name is an error now
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.communicate()
            self._worker = None

    def __call__(self, text: str, reference: str | None, row: Solution | None = None) -> bool | None:
        if ":" in self.kind:
            return self._ask(text, reference, row)
        if reference is None or is_cut_off(text):
            return None
        if self.kind == "choice":
            wanted = letters_in(reference)
            return chosen_letters(text) == wanted if wanted else None
        if self.kind == "exact":
            answer = _words(stated_answer(text) or conclusion(text).strip().rpartition("\n")[2])
            return bool(answer) and answer == _words(reference)
        found = final_answer(text)
        if is_placeholder(reference):
            return None
        if found is None:
            return False
        number, _, scale = found.rpartition(" ")
        if row and scale.isalpha() and scale in row.problem and number == reference:
            return None  # "3 million", where the problem may have asked how many million
        same = self._same(found, plain_maths(reference))
        if same is False and re.match(r"""\s*(```json\s*)?\{\s*["']""", conclusion(text)) and not stated_answer(text):
            return None  # which field of this JSON is the answer?
        rating = _SELF_RATING.search(text) if same is False else None
        if rating and self._same(final_answer(text[: rating.start()]) or found, plain_maths(reference)):
            return None
        return None if same is False and _may_be_misread(found, reference) else same

    def _same(self, found: str, reference: str) -> bool | None:
        if "".join(found.split()) == "".join(reference.split()):
            return True
        given, wanted = as_number(found), as_number(reference)
        if given is not None and _DECIMAL_COMMA.fullmatch(reference):
            wanted = as_number(reference.replace(",", "."))
        if given is not None and wanted is not None:
            # Exact, but for a repeating decimal written to six places. math-verify takes any two tiny values as equal.
            return given == wanted or ((given * 10**5).denominator > 1 and abs(given - wanted) <= abs(wanted) / 10**5)
        if _IN_A_BASE.fullmatch(found) or _IN_A_BASE.fullmatch(reference):
            return _same_in_a_base(found, reference)
        if wanted is not None and found[-1:] in _UNIT_LETTERS and found[-2:-1].isdigit():
            return None if as_number(found[:-1]) == wanted else False  # is "5m" five metres, or five times m?
        return self._ask(found if given is None else str(given), reference if wanted is None else str(wanted))

    def _start(self) -> None:
        self._worker = subprocess.Popen(
            [sys.executable, "-m", "genprm.answers.worker", self.kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        greeting = self._reply(120)
        if greeting is None:
            raise GenprmError(f"The grader '{self.kind}' did not start.")
        self.sees_rows = greeting["sees_rows"]

    def _ask(self, text: str, reference: str | None, row: Solution | None = None) -> bool | None:
        with self._lock:
            if self._worker is None:
                self._start()
            assert self._worker and self._worker.stdin
            request: list[object] = [text, reference]
            if self.sees_rows:
                record = row.to_dict() if row else {}
                request.append(record.pop("extra", {}) | record)
            self._worker.stdin.write(json.dumps(request).encode() + b"\n")
            self._worker.stdin.flush()
            return (self._reply(self.seconds, f" on '{row.id}'" if row else "") or {}).get("result")

    def _reply(self, seconds: float, where: str = "") -> Json | None:
        assert self._worker and self._worker.stdout
        ready = select.select([self._worker.stdout], [], [], seconds)[0]
        reply = json.loads(self._worker.stdout.readline() or "null") if ready else None
        if reply is None or "error" in reply:
            self.__exit__()  # ending the wait is not enough: the work would go on
        if reply and "error" in reply:
            raise GenprmError(f"The grader '{self.kind}' failed{where}: {reply['error']}")
        return reply


def _may_be_misread(found: str, reference: str) -> bool:
    """As 3600 against "3.600", "twelve" against 12, 5 against "about 5", or anything against a sentence."""
    if _POINT_OR_THOUSANDS.fullmatch(reference):
        return as_number(found) == as_number(reference.replace(".", ""))
    if as_number(reference) is not None:
        return bool(_NUMBER_WORD.search(found)) and not re.search(r"\d", found)
    return bool(_SENTENCE.search(reference)) or value_in(reference) == found


def _words(answer: str) -> str:
    return " ".join(re.sub(r"\\text\{(.*)\}", r"\1", answer).casefold().split()).strip(" .\"'*`")


def _same_in_a_base(*answers: str) -> bool | None:
    """math-verify ignores the base. Where only one side names it, the problem may have asked for either reading."""
    sides = [_IN_A_BASE.fullmatch(answer) for answer in answers]
    if sides[0] and sides[1]:
        return sides[0].groups() == sides[1].groups()
    digits, base = next(side for side in sides if side).groups()
    bare = answers[sides.index(None)]
    if bare == digits:
        return True if base == "10" else None
    with suppress(ValueError):
        if str(int(digits, int(base))) == bare:
            return None
    return False
