"""Which column of a plain row is which field of a record."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from genprm.answers.extract import stated_answer
from genprm.answers.values import is_placeholder
from genprm.models.thinking import split_thinking
from genprm.records import Json
from genprm.sources.cells import as_flag, as_index, as_list, is_blank
from genprm.sources.files import BadRow

# Our name for a column, and the names that it goes by, the preferred first.
COLUMNS = {
    "id": ("id", "idx", "uid", "unique_id"),
    "problem": ("problem", "question", "prompt", "instruction", "query", "input"),
    "steps": ("steps", "prefix_steps"),
    "solution": ("solution", "response", "model_output", "completion", "output"),
    "responses": (
        *("responses", "generations", "completions", "outputs", "generated_solutions", "model_responses"),
        "resps",
    ),
    "answer": (
        *("answer", "final_answer", "target", "ground_truth", "reference", "gold", "gts"),
        *(f"{kind}_answer" for kind in ("expected", "gold", "gt", "gtruth", "ground_truth", "reference", "correct")),
    ),
    "correct": ("correct", "is_correct", "final_answer_correct", "correctness", "previous_score"),
    "step_labels": ("step_labels", "labels", "gt_step_labels"),
    "first_error": ("first_error",),
}
# Columns of public sets that give the first error as a step's number, which counts from 1.
FROM_ONE = ("model_output_solution_first_error_step", "model_solution_first_error_step", "wrong_step")
REFERENCE = "reference_solution"  # marks steps that came with the problem: there is still a solution to be sampled
ORIGIN = "\0origin"  # in a plain row: for each column that a layout or the user settled, the file's name for it
NONE = "none"  # in place of a column's name: the file does not have this field
PLACES = "\0places"  # in a plain row of a chat: the message of each step, or the one of a text that is to be split
_ATTEMPT = re.compile(
    r"(generated|model|predicted|pred|student|candidate|sampled|llm|policy|assistant)"
    r"_(solution|response|output|completion|generation|prediction|reasoning|text|cot)|generation|long_cot"
)
_PERHAPS_AN_ATTEMPT = re.compile(  # or an explanation, or a bare answer
    r"reasoning|prediction|attempt"
    r"|(model|generated|predicted|student|llm|(gpt|claude|qwen|llama|deepseek|gemini|r1|o1)\w*)"
    r"_(answer|solution|response|reply|output|generation|prediction|attempt)"
)
_OF_WORK = re.compile(r"solution|response|repl[iy]|completion|output|generat|predict|attempt|reasoning|think|steps|cot")
_OF_OTHER_TEXT = re.compile(
    r"(?:^|_)(?:gt|gold|ground|true|correct|ref|original|canonical|official|expected|human|worked|rationale|expla"
    r"|crit|verif|feedback|hint|example|few|shot|test|input|prompt|instruct|template|format|system|question|problem)"
)
_SHORT_ANSWER = 40  # characters; a longer text under "reference" is a worked solution


def without(row: Json, *names: str) -> Json:
    return {name: value for name, value in row.items() if name not in names}


def step_number(value: Any, name: str) -> int:
    """From a step's number, or "N/A" for none, to a first error."""
    number = as_index(value, name)
    if number == 0:
        raise BadRow(f"'{name}' counts steps from 1, but is 0")
    return -1 if number is None or number < 0 else number - 1


def moved(row: Json, **names: str) -> Json:
    """With the columns that `names` gives (ours=theirs) under our names, in place of whatever had those."""
    present = {ours: theirs for ours, theirs in names.items() if theirs in row}
    earlier = row.get(ORIGIN, {})
    origin = earlier | {ours: earlier.get(theirs, theirs) for ours, theirs in present.items()}
    values = {ours: row[theirs] for ours, theirs in present.items()}
    if present.get("first_error") in FROM_ONE:
        values["first_error"] = step_number(values["first_error"], present["first_error"])
    return without(row, *present.values()) | values | {ORIGIN: origin}


def picked(row: Json, **names: str) -> Json:
    """As `moved`, but with no other columns."""
    return moved({name: row[name] for name in (*names.values(), ORIGIN) if name in row}, **names)


def listed(row: Json, name: str) -> list[Any]:
    items = as_list(row[name], name)
    if items is None:
        raise BadRow(f"'{name}' must be a list")
    return items


def has_any(row: Json, *fields: str) -> bool:
    return any(name in row for field in fields for name in COLUMNS[field])


@lru_cache(maxsize=256)
def _by_name(columns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    sure = [name for name in COLUMNS["solution"][1:] if name in columns]
    sure += filter(_ATTEMPT.fullmatch, columns)
    return sure, [name for name in columns if name not in sure and _PERHAPS_AN_ATTEMPT.fullmatch(name)]


def attempts_in(row: Json, sure_only: bool = False) -> list[str]:
    """The columns, other than "solution", whose names say that they may hold what a model wrote."""
    sure, perhaps = _by_name(tuple(row))
    return sure if sure_only else sure + [name for name in perhaps if " " in str(row[name]).strip()]


def _text_in(value: Any) -> str:
    if isinstance(value, dict):
        value = [value.get(name) for name in ("text", "content", "message")]
    if isinstance(value, list):
        return " ".join(filter(None, map(_text_in, value)))
    return value if isinstance(value, str) else ""


def plain_attempt(row: Json) -> str | None:
    """A column that plainly holds a solution, whatever its name: sentences that state an answer, or go in steps."""
    for name, value in row.items():
        text = _text_in(value)
        if _OF_OTHER_TEXT.search(name) or len(re.findall(r"[\s\u3000-\u9fff]", text)) < 4:  # too few words
            continue
        if _OF_WORK.search(name) or re.match(r"\W*Step 1", text) or split_thinking(text)[0] or stated_answer(text):
            return name
    return None


class Picker:
    """Takes fields out of a plain row, and remembers which column gave each."""

    def __init__(self, row: Json) -> None:
        self.rest = dict(row)
        self.settled: dict[str, str] = self.rest.pop(ORIGIN, {})
        self.taken: dict[str, str] = {}

    def take(self, field: str, also: Iterable[str] = ()) -> Any:
        """An empty column gives way to the next, unless the user or a layout named it."""
        for name in (*COLUMNS[field], *also):
            if name in self.rest:
                self.taken[field] = self.settled.get(name, name)
                value = self.rest.pop(name)
                if not is_blank(value):
                    return value
                if field in self.settled or field in ("id", "problem"):
                    break
        return None

    def only(self, field: str, also: Iterable[str] = ()) -> Any:
        """As `take`, for an answer or a label, of which a second column must not say something else."""
        value = self.take(field, also)
        if value is not None and field not in self.settled:
            for name in COLUMNS[field]:
                other = self.rest.get(name)
                if other is not None and not is_placeholder(str(other)) and _differ(field, value, other):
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
