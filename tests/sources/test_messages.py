"""One run, as each library writes it, gives the steps that OpenAI's chat messages give."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.sources.reader import Reader
from tests.helpers import write_jsonl

ARGUMENTS = '{"order": 7}'
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
STEPS = (
    'Thinks: Check it.\nOne moment.\nCalls find({"order": 7})\n\nWhat came back, which is not to be judged:\n'
    "Tool find: opened",
    "I cannot refund it.",
)
ASKED = {"role": "user", "content": "Refund order 7."}
THOUGHT = {"reasoning_content": "Check it."}
PARSED = [{"name": "find", "args": {"order": 7}, "id": "c1", "type": "tool_call"}]
BLOCKS = [
    {"type": "thinking", "thinking": "Check it."},
    {"type": "text", "text": "One moment."},
    {"type": "tool_use", "id": "c1", "name": "find", "input": {"order": 7}},
]
ITEMS = [
    {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Check it."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "One moment."}]},
    {"type": "function_call", "id": "f1", "call_id": "c1", "name": "find", "arguments": ARGUMENTS},
    {"type": "function_call_output", "call_id": "c1", "output": "opened"},
    {"type": "reasoning", "id": "r2", "summary": [], "encrypted_content": "AAAA"},
    {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot refund it."}]},
]
OPTIONS = {"instructions": "Refund only unopened items.", "prompt": None, "reasoning": {"effort": "low"}, "text": {}}


def read(row):
    return Reader([], Reading()).one(row)


@pytest.mark.parametrize(
    "saved",
    [
        lambda kind, fields: {"type": kind.lower(), "data": fields | {"type": kind.lower()}},
        lambda kind, fields: {"type": kind.lower(), "additional_kwargs": {}, "name": None, "id": None} | fields,
        lambda kind, fields: {"lc": 1, "type": "constructor", "id": ["messages", f"{kind}Message"], "kwargs": fields},
    ],
    ids=["messages_to_dict", "model_dump", "dumpd"],
)
@pytest.mark.parametrize(
    "call",
    [
        {"content": "One moment.", "tool_calls": PARSED, "additional_kwargs": THOUGHT | {"tool_calls": [CALL]}},
        {"content": "One moment.", "tool_calls": [], "additional_kwargs": THOUGHT | {"tool_calls": [CALL]}},
        {"content": "One moment.", "additional_kwargs": THOUGHT | {"function_call": CALL["function"]}},
        {"content": BLOCKS, "tool_calls": PARSED, "invalid_tool_calls": []},
    ],
)
def test_langchain(saved, call):
    found = read(
        [
            saved("System", {"content": OPTIONS["instructions"]}),
            saved("Human", {"content": ASKED["content"]}),
            saved("AI", call),
            saved("Tool", {"content": "opened", "tool_call_id": "c1", "status": "success"}),
            saved("AI", {"content": "I cannot refund it.", "tool_calls": []}),
        ]
    )
    assert (found.problem, found.steps, found.step_messages) == (ASKED["content"], STEPS, (2, 4))
    assert found.context == {"instructions": OPTIONS["instructions"]}


@pytest.mark.parametrize(
    "row",
    [
        OPTIONS | {"input": ASKED["content"], "output": ITEMS},
        OPTIONS | {"input": [ASKED, *ITEMS[:4]], "output": ITEMS[4:]},
        OPTIONS | {"input": json.dumps([ASKED, *ITEMS[:4]]), "output": json.dumps(ITEMS[4:])},
        OPTIONS | {"items": [ASKED, *ITEMS]},
        {"request": OPTIONS | {"input": [ASKED]}, "response": OPTIONS | {"output": ITEMS}},
        {"system": OPTIONS["instructions"], "messages": [ASKED, *ITEMS]},
    ],
)
def test_the_items_of_one_response_are_one_step(row, tmp_path):
    (found,) = Reader([write_jsonl(tmp_path / "a.jsonl", [row | {"feedback": "down"}])], Reading())
    assert (found.problem, found.steps, found.step_messages) == (ASKED["content"], STEPS, (2, 6))
    assert (found.context, found.correct) == ({"instructions": OPTIONS["instructions"]}, False)


def test_a_response_with_no_call_is_a_solution():
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "2 + 2 = 4\nSo 4."}]}
    found = read(OPTIONS | {"input": "What is 2 + 2?", "output": [ITEMS[4], reply]})
    assert (found.problem, found.steps, found.step_messages) == ("What is 2 + 2?", ("2 + 2 = 4", "So 4."), (2, 2))
    assert found.context == {"instructions": OPTIONS["instructions"]}


def test_tools_that_the_server_runs_and_calls_in_parallel():
    items = [
        {"type": "mcp_list_tools", "id": "l", "server_label": "shop", "tools": []},
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "lamps"}},
        {"type": "mcp_call", "id": "m", "name": "stock", "arguments": "{}", "output": "3 left"},
        {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "SELECT 1"},
        {"type": "computer_call", "call_id": "b", "action": {"type": "screenshot"}},
        {"type": "computer_call_output", "call_id": "b", "output": {"type": "computer_screenshot", "image_url": "AA"}},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "1"},
    ]
    found = read([ASKED, *items])
    assert found.step_messages == (2, 3, 4)
    assert [[line for line in step.splitlines() if line.startswith(("Calls", "Tool"))] for step in found.steps] == [
        ['Calls web_search({"query": "lamps"})', "Tool web_search: completed"],
        ["Calls stock({})", "Tool stock: 3 left"],
        [
            *("Calls sql(SELECT 1)", 'Calls computer({"type": "screenshot"})'),
            *("Tool computer: [computer_screenshot]", "Tool sql: 1"),
        ],
    ]


_KEYS = ["type", "role", "content", "data", "kwargs", "id", "summary", "output", "call_id", "tool_calls"]
_KEYS += ["additional_kwargs", "session_id", "turn"]
_VALUES = st.sampled_from(
    [None, 1, "", " ai ", "tool", "reasoning", "function_call", "[", [], [1], [{}], {"a": 1}, ITEMS]
)


@given(st.integers(0, 6), st.dictionaries(st.sampled_from(_KEYS), _VALUES, max_size=3), st.booleans())
def test_a_damaged_message_is_read_or_refused(place, damage, as_turns):
    messages = [{"type": "human", "content": "Refund order 7."}, *ITEMS]
    messages[place] = messages[place] | damage
    try:
        found = read(messages if as_turns else {"input": messages})
    except GenprmError as error:
        assert str(error).startswith(("The row cannot be read", "There is nothing to judge"))
    else:
        assert len(found.step_messages) == len(found.steps)


def test_an_item_that_only_points_to_a_message_is_named():
    with pytest.raises(GenprmError, match="item_reference"):
        read([ASKED, {"type": "item_reference", "id": "m1"}, *ITEMS])
