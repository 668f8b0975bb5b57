import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.sources.conversations import Conversations
from genprm.sources.reader import Reader
from tests.helpers import write_jsonl

MESSAGES = [
    {"role": "user", "content": "Where is my lamp?"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": {"name": "track", "arguments": "{}"}}]},
    {"role": "tool", "content": "In Leeds.", "tool_call_id": "c"},
    {"role": "assistant", "content": "It is in Leeds."},
]
TURNS = [{"conversation_id": name, "turn": 8 + n} | each for name in "ab" for n, each in enumerate(MESSAGES)]


def read(rows, **reading):
    return list(Reader([write_jsonl(Path("log.jsonl"), rows)], Reading(**reading)))


def test_a_table_of_turns_reads_as_the_conversations_do():
    whole = [{"conversation_id": name, "messages": MESSAGES, "thumbs": each} for name, each in ("a👍", "b👎")]
    rows = [turn | {"id": n, "tool_calls": json.dumps(turn.get("tool_calls", []))} for n, turn in enumerate(TURNS)]
    rows[3] |= {"thumbs": "up", "content": json.dumps([{"type": "text", "text": rows[3]["content"]}])}
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "conversation_id", "turn", *MESSAGES[1], "tool_call_id", "thumbs"])
        writer.writeheader()
        writer.writerows([{"conversation_id": "b", "thumbs": "down"}, *rows[::-1]])
    found = sorted(Reader(["log.csv"], Reading()), key=lambda row: row.id)
    assert found == read(whole)
    assert [(row.id, row.correct, row.step_messages) for row in found] == [("a", True, (1, 3)), ("b", False, (1, 3))]


@given(st.permutations(TURNS))
def test_turns_may_come_in_any_order(turns):
    rows = [row for _, row in Conversations({}, ()).rows(("", turn) for turn in turns)]
    assert {row["id"]: [each["role"] for each in row["messages"]] for row in rows} == {
        name: [each["role"] for each in MESSAGES] for name in "ab"
    }


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (
            [
                {"ticket": 4, "who": who, "said": said}
                for who, said in zip(["Customer", "Agent"] * 2, "pqrs", strict=True)
            ],
            {"conversation": "ticket", "role": "who", "content": "said"},
        ),
        ([{"session_id": 4, "user": asked, "assistant": reply} for asked, reply in ("pq", "rs")], {}),
        (
            [{"ticket": 4, "prompt": asked, "response": reply} for asked, reply in ("pq", "rs")],
            {"conversation": "ticket"},
        ),
        (
            [
                {"id": said, "session_id": 4, "message": json.dumps({"type": kind, "data": {"content": said}})}
                for kind, said in zip(["human", "ai"] * 2, "pqrs", strict=True)
            ],
            {},
        ),
        (
            [
                {"threadId": 4, "created_at": f"2026-01-02T10:00:0{second}Z", "role": role, "text": said}
                for second, role, said in zip("2211", ["assistant", "user"] * 2, "srqp", strict=True)
            ],
            {},
        ),
    ],
    ids=["mapped", "exchanges", "mapped exchanges", "LangChain in SQL", "newest first, with ties"],
)
def test_other_shapes_of_a_turn(rows, columns):
    (found,) = read([row | {"outcome": "pass"} for row in rows], columns=columns)
    assert (found.id, found.problem, found.correct, found.steps[1]) == ("4", "p", True, "s")
    assert found.steps[0].startswith("q\n") and found.steps[0].endswith("User: r")


@pytest.mark.parametrize(
    "times",
    [("1/2/2026 9:59", "1/2/2026 10:00"), ("31.01.2026", "13.02.2026"), ("2026/01/02", "2026/02/01"), ("9.5", "1e1")],
)
def test_times_as_spreadsheets_write_them(times):
    turns = [{"chat_id": "7.0", "time": time} | MESSAGES[place] for time, place in zip(times, (0, 3), strict=True)]
    assert [(row.id, row.steps) for row in read(turns[::-1])] == [("7", ("It is in Leeds.",))]


def test_solutions_that_share_a_session_stay_apart():
    assert len(read([{"session_id": 1, "prompt": asked, "response": "It is 4."} for asked in "pq"])) == 2


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        (MESSAGES, {}, "line 1: it is a single message.*columns.conversation"),
        (TURNS, {"order": "turns"}, "no column 'turns'. Did you mean"),
        ([*TURNS, TURNS[0] | {"conversation_id": ""}], {}, "line 9: .*'conversation_id' is empty"),
        ([turn | {"reward": turn["turn"] % 2} for turn in TURNS], {}, "conversation 'a'.*differ in 'reward'"),
        ([turn | {"turn": "soon"} for turn in TURNS], {}, "columns.order=none"),
        ([TURNS[0] | {"turn": "01/02/2026"}, TURNS[3] | {"turn": "02/01/2026"}], {}, "day or the month first"),
        ([turn | {"content": ""} for turn in TURNS], {}, "columns.content"),
        ([*TURNS, *({"conversation_id": "b", "vote": vote} for vote in ("up", "down"))], {}, "differ in 'vote'"),
        ([*TURNS, TURNS[0] | {"role": ""}], {}, "'role' is empty"),
    ],
)
def test_what_is_ambiguous_is_named(rows, columns, message):
    with pytest.raises(GenprmError, match=message):
        read(rows, columns=columns)
