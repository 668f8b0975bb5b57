"""Read any tool's predictions as critiques, and match them to solutions by id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from genprm.errors import GenprmError
from genprm.records import Critique, Json, Solution, Status, StepCritique, conclude, first_false, labels_to
from genprm.runtime import progress
from genprm.sources.cells import as_flag, as_index, as_list, as_text, is_blank
from genprm.sources.files import BadRow, at
from genprm.sources.reader import sound_rows


def read_predictions(source: str, solutions: Sequence[Solution], threshold: float | None) -> list[Critique]:
    """A solution with no prediction counts as a failure, so leaving out hard rows cannot raise a figure."""
    by_id = {solution.id: solution for solution in solutions}
    found: dict[str, Critique] = {}
    for place, row in sound_rows(source, ("id",)):
        with at(place):
            if is_blank(row.get("id")):
                raise BadRow("it has no id; `genprm convert` shows each solution's")
            name = as_text(row["id"], "id")
            if name not in by_id:
                raise BadRow(f"no solution has the id '{name}'; `genprm convert` shows each solution's")
            if name in found:
                raise BadRow(f"the id '{name}' has a prediction already")
            found[name] = _critique(row, by_id[name], threshold)
    if not found:
        raise GenprmError(f"{source} holds no predictions.")
    if missing := len(by_id) - len(found):
        progress.warn(f"{missing} solutions have no prediction in {source}; they count as failures.")
    return [found.get(s.id) or conclude(s, [], failure=("error", "no prediction")) for s in solutions]


def _probability(value: Any) -> float | None:
    if is_blank(value):
        return None
    try:
        if 0 <= float(value) <= 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise BadRow(f"a score must be a number from 0 to 1, not {str(value)[:40]!r}")


def _critique(row: Json, solution: Solution, threshold: float | None) -> Critique:
    status: Status = row.get("status") or "ok"
    count = len(solution.steps)
    tokens = as_index(row.get("tokens"), "tokens") or 0
    if status not in get_args(Status):
        raise BadRow(f"its status must be one of {', '.join(get_args(Status))}")
    if status != "ok":
        return conclude(solution, [], failure=(status, ""), tokens=tokens)
    given: list[Any] = next(
        (items for name in ("step_scores", "scores", "steps") if (items := as_list(row.get(name), name))), []
    )
    if given is row.get("steps") and all(isinstance(item, str) for item in given):
        given = []  # the solution's own steps, carried along
    given = [item if isinstance(item, dict) else {"score": item} for item in given]
    if not given and "first_error" not in row:
        raise BadRow("it needs first_error, or step_scores")
    if len(given) > count:
        raise BadRow(f"it scores {len(given)} steps, but solution '{solution.id}' has {count}")
    first_error = as_index(row.get("first_error"), "first_error")
    if first_error is not None and not -1 <= first_error < count:
        return conclude(solution, [], failure=("unparsed", "its first error is outside the steps"), tokens=tokens)
    if threshold is not None and given:
        first_error = None  # the scores decide anew
    implied = (None,) * count if first_error is None else labels_to(first_error, count)
    steps = []
    given_or_blank: list[Json] = given + [{}] * (count - len(given))
    for item, verdict in zip(given_or_blank, implied, strict=True):
        score, stated = _probability(item.get("score")), as_flag(item.get("verdict"), "verdict")
        if verdict is None and threshold is None:
            verdict = stated
        if verdict is None and score is not None:
            verdict = score >= (0.5 if threshold is None else threshold)
        steps.append(StepCritique(verdict, float(verdict) if score is None and verdict is not None else score))
    if threshold is not None and given and first_false([step.verdict for step in steps]) is None:
        raise BadRow("at this threshold the steps after its last score are needed; judge again with --all-steps")
    critique = conclude(solution, steps, tokens=tokens)
    overall = _probability(row.get("score"))
    return critique if overall is None or critique.status != "ok" else replace(critique, score=overall)
