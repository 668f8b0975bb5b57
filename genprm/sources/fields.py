"""From one plain row to a record."""

import json
import re
from contextlib import suppress
from typing import Any

from genprm.answers.extract import reference_in
from genprm.answers.values import is_placeholder
from genprm.config.settings import Reading
from genprm.records import (
    FLAGS,
    OPTION_COLUMNS,
    Json,
    Solution,
    fields_from_columns,
    first_false,
    labels_to,
    options_text,
)
from genprm.sources.cells import as_answer, as_flag, as_index, as_list, as_text, is_blank
from genprm.sources.columns import COLUMNS, PLACES, REFERENCE, Picker, attempts_in, plain_attempt
from genprm.sources.files import BadRow, column_name
from genprm.sources.steps import MAX_STEPS, THINKING_STEPS, holds_thinking, merged, merged_starts, split_steps

_ENDINGS = ("finish_reason", "finish_reasons", "stop_reason", "done_reason")
_CUT_OFF = ("length", "max_tokens", "max_output_tokens")
Labels = tuple[bool | None, ...] | None


def record_from(row: Json, reading: Reading) -> tuple[Solution, dict[str, str]]:
    """The record, and the column that gave each of its fields."""
    picker = Picker(row)
    places = picker.rest.pop(PLACES, ())
    problem, name = _problem(picker), picker.take("id")
    steps, given_as_list = _steps(picker, reading)
    correct, labels, first_error = _labels(picker, len(steps), given_as_list)
    places *= len(steps) if len(places) == 1 else 1
    most, thinks = reading.max_steps, holds_thinking(steps)
    if most is None and not given_as_list and labels is None and thinks:
        most = THINKING_STEPS
    if most and len(steps) > most:
        places = places and tuple(places[start] for start in merged_starts(steps, most))
        steps, labels = merged(steps, labels, most)
        first_error = None if labels is None else first_false(labels)
    if len(steps) > MAX_STEPS:
        raise BadRow(f"it has over {MAX_STEPS:,} steps, which is the limit")
    answer = _answer(picker, reading.grader)
    context = _context(picker, reading.context)
    needs_attempt = (not steps or picker.rest.get(REFERENCE) is True) and "solution" not in reading.columns
    if needs_attempt and (column := plain_attempt(picker.rest)):
        raise BadRow(f"'{column}' may hold the solution to judge; set columns.solution={column}, or to none")
    fields = fields_from_columns(_other_columns(picker.rest)) | {"step_messages": places}
    if any(str(picker.rest.get(column)).lower() in _CUT_OFF for column in _ENDINGS):
        fields["unfinished"] = True
    if thinks:
        fields.setdefault("thinking_trace", True)
    name = "" if name is None else as_text(name, "id")
    record = Solution(name, problem, steps, answer, correct, labels, first_error, context=context, **fields)
    return record, picker.settled | picker.taken


def _problem(picker: Picker) -> str:
    rest = picker.rest
    is_instruction = next((name for name in COLUMNS["problem"] if name in rest), "") == "instruction"
    value = picker.take("problem")
    if value is None and "problem" in picker.taken:
        raise BadRow("its problem is empty")
    if value is None and "role" in rest:
        raise BadRow("it is a single message; name the column of its conversation's id with columns.conversation")
    if value is None:
        raise BadRow(f"none of its columns ({', '.join(rest)[:200]}) is a problem; name one with columns.problem")
    problem = as_text(value, "problem")
    if is_instruction and not is_blank(rest.get("input")):  # Alpaca
        problem += f"\n\n{as_text(rest.pop('input'), 'input')}"
        picker.taken["problem"] += " and input"
    for name in OPTION_COLUMNS:
        if not is_blank(rest.get(name)):
            rest[name] = as_list(rest[name], name) or rest[name]
            options = options_text(rest[name])
            problem += f"\n{options}" if options not in problem else ""
            picker.taken["problem"] += f" and {name}"
    return problem


def _steps(picker: Picker, reading: Reading) -> tuple[tuple[str, ...], bool]:
    """And whether the file has them in a column of steps."""
    rest, indented = picker.rest, picker.rest.get("indented") is True
    if isinstance(rest.get("indented"), bool):
        del rest["indented"]
    given = picker.take("steps")
    text = picker.take("solution", attempts_in(rest, sure_only=True) if given is None else ())
    chosen = "solution" in reading.columns or rest.get(REFERENCE) is True
    if given is None and "solution" in picker.taken and not chosen:
        for rival in attempts_in(rest):
            is_its_answer = rival.endswith("answer") and str(rest[rival]) in str(text)
            if not (is_blank(rest[rival]) or rest[rival] == text or is_its_answer or str(rest[rival]).isdigit()):
                raise picker.rivals("solution", rival)
    if given is None:
        picker.taken.pop("steps", None)
    value = text if given is None else given
    if value is None:
        return (), False
    items = as_list(value, "steps")
    if items is None:
        return split_steps(as_text(value, "solution"), reading.splitter), given is not None
    if indented:
        return tuple(item.rstrip() for item in items), True
    return tuple(map(_step, items)), given is not None


def _step(item: Any) -> str:
    if isinstance(item, list):  # its lines
        return "\n".join(as_text(line, "each line of a step") for line in item)
    return "" if item is None else as_text(item, "each step")


def _labels(picker: Picker, count: int, given_as_list: bool) -> tuple[bool | None, Labels, int | None]:
    """The outcome, the step labels and the first error."""
    rest = picker.rest
    correct = as_flag(picker.only("correct"), "correct")
    first_error = as_index(picker.take("first_error"), "first_error")
    word = str(rest.get("label")).strip().lower()
    if word in ("true", "false") and correct is None:
        correct, picker.taken["correct"] = as_flag(rest.pop("label"), "label"), "label"
    elif word in ("true", "false"):
        if correct != (word == "true") and "correct" not in picker.settled:
            raise picker.rivals("correct", "label")
    elif "label" in rest and given_as_list and first_error is None:  # ProcessBench
        first_error, picker.taken["first_error"] = as_index(rest.pop("label"), "label"), "label"
    elif given_as_list and "first_error" not in picker.settled and _another_number(word, first_error):
        raise picker.rivals("first_error", "label")
    if first_error is not None and not -1 <= first_error < count:
        hint = "; if 'label' is the outcome, set columns.correct=label" if word == "1" else ""
        raise BadRow(f"its first error is {first_error}, but its {count} steps count from 0 (-1 is none){hint}")
    given = picker.only("step_labels")
    if given is None:
        return correct, (None if first_error is None else labels_to(first_error, count)), first_error
    items = as_list(given, "step_labels")
    if items is None or len(items) != count:
        raise BadRow(f"its step labels must be a list with one for each of its {count} steps")
    if {"0", "-1"} <= {str(item).removesuffix(".0") for item in items}:
        raise BadRow("its step labels hold both 0 and -1, and either may mean wrong; write true, false or null")
    labels = tuple(as_flag(item, "each step label") for item in items)
    if first_error is not None and first_false(labels) not in (None, first_error):
        raise BadRow(f"its first error is {first_error}, but its step labels say {first_false(labels)}")
    return correct, labels, first_false(labels) if first_error is None else first_error


def _another_number(word: str, number: int | None) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", word)) and int(word) != number


def _answer(picker: Picker, grader: str) -> str | None:
    answer = picker.only("answer", ["gt"])
    if isinstance(answer, str) and answer.startswith(("['", '["')):  # a list, as a table's cell has it
        answer = as_list(answer, "answer")
    if isinstance(answer, list):
        if len(answer) > 1:
            raise BadRow("its answer lists several: all wanted, or any one? Join them as text, or keep one")
        answer = answer[0] if answer else None
    # Outside mathematics, "None" may be an answer.
    if answer is None or (is_placeholder(str(answer)) and (grader == "math" or str(answer).lower() != "none")):
        return None
    if isinstance(answer, str) and (grader == "math" or "####" in answer):
        answer = reference_in(answer)
    return as_answer(answer) if grader == "math" else as_text(answer, "answer")


def _context(picker: Picker, names: list[str]) -> dict[str, str]:
    """The column "context", which may name its parts, and the columns that the user named."""
    parts: Json = {}
    if "done" in picker.rest and isinstance(picker.rest.get("context"), list):  # Ollama's holds token ids
        del picker.rest["context"]
    for name in dict.fromkeys(["context", *map(column_name, names)]):
        if name in picker.rest:
            value = picker.rest.pop(name)
            parts |= value if name == "context" and isinstance(value, dict) else {name: value}
            picker.taken["context"] = f"{picker.taken.get('context', '')} {picker.settled.get(name, name)}".strip()
        elif name != "context" and name not in parts:
            raise BadRow(f"it has no column '{name}', which is named as context")
    return {name: _passage(value, name) for name, value in parts.items() if not is_blank(value)}


def _passage(value: Any, name: str) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n\n".join(value)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    return as_text(value, name)


def _other_columns(rest: Json) -> Json:
    stored = _storable(rest.pop("extra")) if isinstance(rest.get("extra"), dict) else {}
    columns = stored | {name: _storable(value) for name, value in rest.items() if not is_blank(value)}
    for name in FLAGS:  # a table has them as words. Any other text is the user's own.
        if name in columns:
            with suppress(BadRow):
                columns[name] = as_flag(columns[name], name)
    return columns


def _storable(value: Any) -> Any:
    """Dates, bytes and NaN, as Parquet holds them, in a form that JSON can."""
    if isinstance(value, str | int):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
