"""A grading process that can be killed: one JSON request a line in, one result a line out."""

import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

# math-verify drops a last letter or two as a unit: "9t" would be 9. In braces they stay variables.
_VARIABLES = re.compile(r"(?:(?<=[\d}])|(?<=[-+] )|(?<=[-+] \d )|(?<=\^\d )|(?<=\\pi ))([a-hj-z]|ab|bc|rs|st)$")


def _math() -> Callable[[str, str], bool]:
    from math_verify import parse, verify

    def read(answer: str) -> Any:
        # Without delimiters math-verify reads only the last number. The parent keeps the time, so no alarms here.
        formula = _VARIABLES.sub(r"{\1}", answer.strip().strip("$"))
        return parse(f"$\\boxed{{{formula}}}$", parsing_timeout=None)

    def same(answer: str, reference: str) -> bool:
        gold, given = read(reference), read(answer)
        if not verify(gold, given, timeout_seconds=None):
            return False
        sizes = [abs(side[0].evalf()) for side in (gold, given) if getattr(side[0], "is_number", False)]
        if len(sizes) == 2 and all(size.is_Number and size < 1e-3 for size in sizes):
            return bool(abs(sizes[0] - sizes[1]) <= sizes[0] / 10**5)  # it takes any two tiny values as equal
        return True

    same("\\sqrt{2}", "x")  # builds the parser before any answer is timed
    return same


def main(grader: str) -> None:
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # a grader's own prints must not mix with the results
    started = False
    try:
        if grader == "math":
            function: Callable[..., Any] = _math()
        else:
            sys.path.insert(0, os.getcwd())
            module, name = grader.split(":")
            function = getattr(import_module(module), name)
        sees_rows = "row" in inspect.signature(function).parameters
        print(json.dumps({"sees_rows": sees_rows}), file=results)
        started = True
        for line in sys.stdin:
            text, reference, *row = json.loads(line)
            result = function(text, reference, row=row[0]) if sees_rows else function(text, reference)
            print(json.dumps({"result": None if result is None else bool(result)}), file=results)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]  # from the user's own function on
        place = f" ({frames[0].filename}, line {frames[0].lineno})" if frames and started else ""
        print(json.dumps({"error": f"{type(error).__name__}: {error}{place}"}), file=results)


if __name__ == "__main__":
    main(sys.argv[1])
