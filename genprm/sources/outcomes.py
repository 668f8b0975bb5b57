"""How a logged run went."""

from collections.abc import Mapping
from typing import Any

from genprm.answers.values import is_placeholder
from genprm.records import Json
from genprm.sources.cells import FLAG_WORDS
from genprm.sources.columns import COLUMNS, moved
from genprm.sources.files import BadRow

OUTCOME_COLUMNS = ("reward", "success", "resolved", "final_label", "outcome", "passed")
_REMARKS = ("feedback", "user_feedback", "thumbs", "rating", "vote", "result")  # a 1 here may be the worst of 5


def _word(value: Any) -> str:
    return str(value).strip().lower().removesuffix(".0")


def outcome_column(row: Json) -> str | None:
    """The first that says, in words or numbers that need no mapping, whether the run went well."""
    for name in (*OUTCOME_COLUMNS, *_REMARKS):
        word = _word(row.get(name))
        if word in FLAG_WORDS and word != "-" and (name in OUTCOME_COLUMNS or not word.lstrip("-").isdigit()):
            return name
    return None


def with_outcome(row: Json, meanings: Mapping[str, bool | str]) -> Json:
    """The user's `meanings` take the place of ours, since on their scale a 1 may be a failure."""
    name = next((name for name in (*COLUMNS["correct"], *OUTCOME_COLUMNS, *_REMARKS) if name in row), None)
    if name is None:
        return row
    known = {"true": True, "false": False} | {_word(word): meaning for word, meaning in meanings.items()}
    word = _word(row[name])
    if word not in known and not is_placeholder(word):
        raise BadRow(
            f"its outcome {word[:40]!r} is not in data.outcomes (--outcome); add it as true, false or unknown, "
            "or name another column with columns.correct"
        )
    meaning = known.get(word)
    return moved(row, correct=name) | {"correct": meaning if isinstance(meaning, bool) else None}
