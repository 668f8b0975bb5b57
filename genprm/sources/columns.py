"""Which column of a plain row is which field of a record."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from genprm.records import Json
from genprm.sources.cells import as_flag, as_list, is_blank
from genprm.sources.files import BadRow

# Our name for a column, and the names that it goes by, the preferred first.
COLUMNS = {
    "id": ("id", "idx", "uid", "unique_id"),
    "problem": ("problem", "question", "prompt", "instruction", "query", "input"),
    "steps": ("steps", "prefix_steps"),
    "solution": ("solution", "response", "model_output", "completion", "output"),
    "responses": ("responses", "generations", "completions", "outputs", "generated_solutions", "model_responses"),
    "answer": ("answer", "final_answer", "target", "ground_truth", "reference", "gold", "expected_answer"),
    "correct": ("correct", "is_correct", "final_answer_correct", "correctness", "previous_score"),
    "step_labels": ("step_labels", "labels", "gt_step_labels"),
    "first_error": ("first_error",),
}
REFERENCE = "reference_solution"  # marks steps that came with the problem: there is still a solution to be sampled
ORIGIN = "\0origin"  # in a plain row: for each column that a layout or the user settled, the file's name for it
_ATTEMPT = re.compile(
    r"(generated|model|predicted|pred|student|candidate|sampled|llm|policy|assistant)"
    r"_(solution|response|output|completion|generation|reasoning|text|cot)"
)
_PERHAPS_AN_ATTEMPT = re.compile(  # or an explanation, or a bare answer
    r"reasoning|prediction|attempt|generation"
    r"|(model|generated|predicted|student|llm|(gpt|claude|qwen|llama|deepseek|gemini)\w*)_(answer|solution|response)"
)
_SHORT_ANSWER = 40  # characters; a longer text under "reference" is a worked solution


def without(row: Json, *names: str) -> Json:
    return {name: value for name, value in row.items() if name not in names}


def moved(row: Json, **names: str) -> Json:
    """With the columns that `names` gives (ours=theirs) under our names, in place of whatever had those."""
    present = {ours: theirs for ours, theirs in names.items() if theirs in row}
    earlier = row.get(ORIGIN, {})
    origin = earlier | {ours: earlier.get(theirs, theirs) for ours, theirs in present.items()}
    return without(row, *present.values()) | {ours: row[theirs] for ours, theirs in present.items()} | {ORIGIN: origin}


def listed(row: Json, name: str) -> list[Any]:
    items = as_list(row[name], name)
    if items is None:
        raise BadRow(f"'{name}' must be a list")
    return items


def names_an_attempt(name: str) -> bool:
    return bool(_ATTEMPT.fullmatch(name))


@lru_cache(maxsize=256)
def _by_name(columns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    sure = [name for name in COLUMNS["solution"][1:] if name in columns]
    sure += [name for name in columns if name not in sure and names_an_attempt(name)]
    return sure, [name for name in columns if name not in sure and _PERHAPS_AN_ATTEMPT.fullmatch(name)]


def attempts_in(row: Json) -> list[str]:
    """The columns, other than "solution", that may hold what a model wrote."""
    sure, perhaps = _by_name(tuple(row))
    return sure + [name for name in perhaps if " " in str(row[name]).strip()]


class Picker:
    """Takes fields out of a plain row, and remembers which column gave each."""

    def __init__(self, row: Json) -> None:
        self.rest = dict(row)
        self.settled: dict[str, str] = self.rest.pop(ORIGIN, {})
        self.taken: dict[str, str] = {}

    def take(self, field: str, also: Iterable[str] = ()) -> Any:
        for name in (*COLUMNS[field], *also):
            if name in self.rest:
                self.taken[field] = self.settled.get(name, name)
                value = self.rest.pop(name)
                return None if is_blank(value) else value
        return None

    def only(self, field: str) -> Any:
        """As `take`, for an answer or a label, of which a second column must not say something else."""
        value = self.take(field)
        if value is not None and field not in self.settled:
            for name in COLUMNS[field]:
                other = self.rest.get(name)
                if not is_blank(other) and _differ(field, value, other):
                    raise self.rivals(field, name)
        return value

    def rivals(self, field: str, other: str) -> BadRow:
        both = f"'{self.taken[field]}' and '{other}'"
        return BadRow(f"two columns may hold the {field.replace('_', ' ')}, {both}; name it with columns.{field}")


def _differ(field: str, value: Any, other: Any) -> bool:
    if field == "correct":
        return as_flag(value, field) != as_flag(other, field)
    plain = [re.sub(r"[\s$,]|\.0+$", "", str(each)).casefold() for each in (value, other)]
    return plain[0] != plain[1] and (field != "answer" or len(plain[1]) <= _SHORT_ANSWER)


def account(taken: dict[str, str], columns: Collection[str]) -> str:
    """What was taken for what, and what was not."""
    labels = [taken[field] for field in ("correct", "first_error", "step_labels", "preferred") if field in taken]
    fields = {
        "problem": taken.get("problem"),
        "solution": taken.get("steps") or taken.get("solution"),
        "answer": taken.get("answer"),
        "label": " and ".join(dict.fromkeys(labels)),
    }
    if "context" in taken:
        fields["context"] = taken["context"]
    used = {name for source in taken.values() for name in (source, *re.findall(r"\w+", source))}
    unused = ", ".join(name for name in columns if name not in used and name != "extra") or "none"
    return ", ".join(f"{field} = {source or 'none'}" for field, source in fields.items()) + f"; unused: {unused[:300]}"
