"""Is a solution's final answer the reference? True, False, or None when that cannot be told in time."""

import json
import os
import re
import select
import subprocess
import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Self

from genprm.answers.extract import as_number, final_answer, stated_answer
from genprm.errors import GenprmError
from genprm.models import file_hash
from genprm.records import Json


def grader_stamp(kind: str) -> list[str]:
    """Changes when the file of a user's grader does. Nothing is imported."""
    if ":" not in kind:
        return []
    paths, spec = [os.getcwd(), *sys.path], None
    for part in kind.partition(":")[0].split("."):
        spec = PathFinder.find_spec(part, paths)
        paths = list(spec.submodule_search_locations or []) if spec else []
    return [file_hash(Path(spec.origin))] if spec and spec.origin else []


class Grader:
    """`math`, `exact`, `choice`, or `module:function` called with the solution's text and the reference."""

    def __init__(self, kind: str = "math", seconds: float = 5) -> None:
        self.kind, self.seconds = kind, seconds
        self._worker: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        if ":" in self.kind:
            self._start()  # so that a wrong name is an error now
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.communicate()
            self._worker = None

    def __call__(self, text: str, reference: str) -> bool | None:
        if ":" in self.kind:
            return self._ask(text, reference)
        if self.kind != "math":
            answer = stated_answer(text) or text.strip().rpartition("\n")[2]
            normal = _letter if self.kind == "choice" else _words
            return bool(normal(answer)) and normal(answer) == normal(reference)
        if (found := final_answer(text)) is None:
            return False
        if "".join(found.split()) == "".join(reference.split()):
            return True
        given, wanted = as_number(found), as_number(reference)
        if given is not None and wanted is not None:
            # Exact, but for a repeating decimal written to six places. math-verify takes any two tiny values as equal.
            return given == wanted or ((given * 10**5).denominator > 1 and abs(given - wanted) <= abs(wanted) / 10**5)
        return self._ask(found, reference)

    def _start(self) -> None:
        self._worker = subprocess.Popen(
            [sys.executable, "-m", "genprm.answers.worker", self.kind],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        if self._reply(120) is None:
            raise GenprmError(f"The grader '{self.kind}' did not start.")

    def _ask(self, text: str, reference: str) -> bool | None:
        with self._lock:
            if self._worker is None:
                self._start()
            assert self._worker and self._worker.stdin
            self._worker.stdin.write(json.dumps([text, reference]).encode() + b"\n")
            self._worker.stdin.flush()
            return (self._reply(self.seconds) or {}).get("result")

    def _reply(self, seconds: float) -> Json | None:
        assert self._worker and self._worker.stdout
        ready = select.select([self._worker.stdout], [], [], seconds)[0]
        reply = json.loads(self._worker.stdout.readline() or "null") if ready else None
        if reply is None or "error" in reply:
            self.__exit__()  # ending the wait is not enough: the work would go on
        if reply and "error" in reply:
            raise GenprmError(f"The grader '{self.kind}' failed: {reply['error']}")
        return reply


def _words(answer: str) -> str:
    return " ".join(re.sub(r"\\text\{(.*)\}", r"\1", answer).casefold().split()).strip(" .\"'*`")


def _letter(answer: str) -> str:
    match = re.search(r"\(([A-Za-z])\)", answer) or re.search(r"^\W*([A-Za-z])\W*$|\b([A-H])\b(?! [a-z])", answer)
    return (match[1] or match[2]).upper() if match else ""
