"""Preference pairs. A comparison is a `Solution` whose steps are whole responses, and whose labels mark the best."""

from collections.abc import Sequence
from dataclasses import replace

from genprm.records import Solution, first_false


def comparison(responses: Sequence[Solution], labels: Sequence[bool] | None = None) -> Solution:
    first = responses[0]
    extra = {name: value for name, value in first.extra.items() if name != "preferred"}
    row = replace(first, steps=tuple(response.text for response in responses), extra=extra, task="comparison")
    marks = tuple(labels) if labels else None
    return replace(row, answer=None, correct=None, step_labels=marks, first_error=first_false(marks) if marks else None)
