"""Logs that have a row for each turn. The rows of one conversation are joined into one with `messages`."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from dateutil import parser

from genprm.errors import suggest
from genprm.records import Json
from genprm.sources.cells import as_list, as_text, is_blank
from genprm.sources.chats import CHAT_COLUMNS
from genprm.sources.columns import COLUMNS, NONE, has_any, without
from genprm.sources.files import BadRow, Rows
from genprm.sources.messages import TEXT, messages_in
from genprm.sources.outcomes import OUTCOME_COLUMNS, outcome_column

_KINDS = ("conversation", "conv", "session", "thread", "chat", "dialogue", "trace", "run")
# As in COLUMNS: what the user can map, and the names that it goes by.
TURN_COLUMNS = {
    "conversation": (*(kind + end for kind in _KINDS for end in ("_id", "id")), "conversation", "session", "thread"),
    "role": ("role", "speaker", "sender", "author", "from"),
    "content": ("content", "text", "message", "utterance", "body", "value"),
    "order": (
        *("turn", "turn_index", "turn_number", "message_index", "seq", "sequence", "position"),
        *("timestamp", "created_at", "time", "ts"),
    ),
}
_ASKED = ("user_message", "user_input", "user", *COLUMNS["problem"])
_ANSWERED = ("assistant_message", "assistant_response", "assistant", "agent", *COLUMNS["solution"])
_OF_A_MESSAGE = ("id", "type", "name", "tool_calls", "tool_call_id", "call_id", "arguments", "output", "data", "kwargs")


class Conversations:
    """`mapping` holds the user's names for columns. Those in `optional` give way to the usual ones."""

    def __init__(self, mapping: dict[str, str], optional: Collection[str]) -> None:
        self._mapping = mapping
        self.ids: set[str] = set()  # of those that were joined
        self._wanted = [mapping[ours] for ours in TURN_COLUMNS if ours in mapping and ours not in optional]
        self._outcomes = [mapping["correct"]] if "correct" in mapping else [*COLUMNS["correct"], *OUTCOME_COLUMNS]
        self._names = dict(TURN_COLUMNS)
        for ours in TURN_COLUMNS.keys() & mapping.keys():
            self._names[ours] = (NONE,) if mapping[ours] == NONE else (mapping[ours], *TURN_COLUMNS[ours])

    def rows(self, rows: Rows) -> Rows:
        """Conversations may be interleaved, so their turns are held until the source ends."""
        turns: dict[str, list[Json]] = defaultdict(list)
        places: dict[str, str] = {}
        for place, row in rows:
            try:
                if isinstance(row, BadRow):
                    raise row
                if not self._is_turn(row):
                    yield place, self.named(row)
                elif name := self._id(row):
                    turns[name].append(row)
                    places.setdefault(name, f"{place} (conversation '{name[:60]}')")
                else:
                    raise BadRow(f"it is one turn, but its '{self._column(row, 'conversation')}' is empty")
            except BadRow as fault:
                yield place, fault
        self.ids.update(places)
        for name, place in places.items():
            try:
                yield place, self.joined(turns.pop(name))
            except BadRow as fault:
                yield place, fault

    def named(self, row: Json) -> Json:
        """A row that is whole has its conversation's id, unless it has another."""
        is_chat = any(name in row for name in CHAT_COLUMNS)
        if not is_chat:
            self._require_columns(row)
        name = self._id(row) if is_chat and not has_any(row, "id") else ""
        return row | {"id": name} if name else row

    def _require_columns(self, columns: Collection[str]) -> None:
        for name in self._wanted:
            if name not in (*columns, NONE):
                raise BadRow(f"it has no column '{name}'. {suggest(name, columns)[:-1]}")

    def joined(self, turns: list[Json]) -> Json:
        """A column that has one value, in any number of the turns, is the conversation's. The others are dropped."""
        columns = dict.fromkeys(name for turn in turns for name in turn)
        self._require_columns(columns)
        if len(names := set(filter(None, map(self._id, turns)))) > 1:
            raise BadRow(f"its turns are of {len(names)} conversations")
        row: Json = {}
        is_unmapped = "correct" not in self._mapping
        used = [*_OF_A_MESSAGE, *self._names["role"], *self._names["content"], *_ASKED, *_ANSWERED]
        for name in (name for name in columns if name not in used or name in self._outcomes):
            values = {str(turn[name]).strip().lower(): turn[name] for turn in turns if not is_blank(turn.get(name))}
            if len(values) < 2:
                row[name] = next(iter(values.values()), None)
            elif name in self._outcomes or (is_unmapped and all(outcome_column({name: value}) for value in values)):
                first, second, *_ = (value[:40] for value in values)
                remedy = "keep one outcome a conversation, or name another column with columns.correct"
                raise BadRow(f"its turns differ in '{name}' ({first}, {second}); {remedy}")
        messages = [message for turn in self._in_order(turns) for message in self._messages(turn)]
        if not any(message.get(name) for message in messages for name in TEXT):
            raise BadRow("none of its turns has any text; name the columns with columns.role and columns.content")
        return row | {"id": next(iter(names), None), "messages": messages}

    def _column(self, row: Json, ours: str) -> str:
        return next((name for name in self._names[ours] if name in row), "")

    def _id(self, row: Json) -> str:
        value = row.get(self._column(row, "conversation"))
        if is_blank(value) or isinstance(value, list | dict):
            return ""
        return re.sub(r"^(\d+)\.0$", r"\1", as_text(value, "conversation"))  # as a data frame writes whole numbers

    def _is_turn(self, row: Json) -> bool:
        """A row that holds only the conversation's outcome counts too."""
        column = self._column(row, "conversation")
        if not column or any(name in CHAT_COLUMNS or _is_chat(value) for name, value in row.items()):
            return False
        if self._column(row, "role") and self._column(row, "content"):
            return True
        has_problem = has_any(row, "problem") or self._mapping.get("problem") in row
        if has_problem:  # solutions may share a session, so only the user can say that they are turns
            return column == self._mapping.get("conversation") and bool(self._messages(row))
        return bool(self._messages(row) or outcome_column(row) or row.keys() & self._outcomes)

    def _messages(self, turn: Json) -> list[Json]:
        """The row is a message, or holds one, or holds a user's and the reply. It may also hold none."""
        given = {name: value for name, value in turn.items() if not is_blank(value)}
        role, content = given.get(self._column(turn, "role")), given.get(self._column(turn, "content"))
        if isinstance(content, str) and re.match(r"\[\s*\{\s*[\"']type[\"']", content) and role != "tool":
            content = as_list(content, "content") or content  # blocks, as a table's cell has them
        if role:
            return [given | {"role": role, "content": content}]
        held = content if isinstance(content, dict) else None
        if isinstance(content, str) and content.startswith("{"):  # as LangChain keeps a history in SQL
            with suppress(ValueError, RecursionError):
                held = json.loads(content)
        if found := messages_in(held) or messages_in(without(given, *self._names["role"])):
            return found
        asked, answered = (next((name for name in names if name in turn), "") for names in (_ASKED, _ANSWERED))
        if asked and answered:
            sides = (("user", asked), ("assistant", answered))
            said = [(role, given[name]) for role, name in sides if name in given]
            return [next(iter(messages_in(text)), {"role": role, "content": text}) for role, text in said]
        if content is not None and self._column(turn, "role"):
            raise BadRow(f"its '{self._column(turn, 'role')}' is empty")
        return []

    def _in_order(self, turns: list[Json]) -> list[Json]:
        turns = [turn for turn in turns if self._messages(turn)]
        name = self._column(turns[0], "order") if turns else ""
        if not name or all(is_blank(turn.get(name)) for turn in turns):
            return turns
        times = [str(turn.get(name)).strip() for turn in turns]
        remedy = "name another column with columns.order, or keep the file's order with columns.order=none"
        orders = [order for day_first in (False, True) if (order := _order(times, day_first))]
        if not orders:
            raise BadRow(f"not all of its turns have a number or a date under '{name}'; {remedy}")
        if orders[0] != orders[-1]:
            raise BadRow(f"its dates under '{name}' may have the day or the month first; {remedy}")
        return [turns[place] for place in orders[0]]


def _is_chat(value: Any) -> bool:
    return not isinstance(value, dict) and bool(messages_in(value))


def _order(times: list[str], day_first: bool) -> list[int]:
    """The places of the times, from the earliest. Empty if one cannot be read."""
    try:
        moments = [_moment(time, day_first) for time in times]
    except (ValueError, ArithmeticError):
        return []
    places = range(len(times))
    is_newest_first = moments[0] > moments[-1]  # and so are the turns that tie
    return sorted(reversed(places) if is_newest_first else places, key=moments.__getitem__)


def _moment(time: str, day_first: bool) -> float:
    if re.fullmatch(r"-?\d+(\.\d+)?([eE]\+?\d+)?", time):
        return float(time)
    return parser.parse(time, dayfirst=day_first and not time[:4].isdigit()).timestamp()
