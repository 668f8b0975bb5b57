"""A chat's messages, as OpenAI, Anthropic, ShareGPT, LangChain or the Responses API writes them, in one form."""

import re
from collections.abc import Iterator
from typing import Any

from genprm.records import Json
from genprm.sources.cells import as_list, is_blank
from genprm.sources.columns import without
from genprm.sources.files import BadRow

ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human", "customer"),
    "assistant": ("assistant", "gpt", "model", "ai", "bot", "agent"),
    "function_call": ("function_call", "tool_call"),
    "tool": ("tool", "function", "observation", "tool_response", "ipython"),
}
TEXT = ("content", "value", "text", "parts")
_ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
_CHAT_IN_A_CELL = re.compile(r"\[\s*\{\s*[\"'](role|content|from|type|lc|id)[\"']")
_ITEM = re.compile(
    r"reasoning|item_reference|compaction|mcp_list_tools|mcp_approval_\w+|(?!(invalid_|server_)?tool_call$)\w+_call(_output)?"
)
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
_RESULTS = ("output", "outputs", "results", "error")
_OF_THE_REQUEST = ("prompt", "reasoning", "text")  # options, which a response repeats


def messages_in(value: Any) -> list[Json]:
    """Empty unless the value is a message, or a list of them."""
    if isinstance(value, str):
        value = as_list(value, "a chat") if _CHAT_IN_A_CELL.match(value) else None
    messages = value if isinstance(value, list) else [value]
    if not all(isinstance(message, dict) for message in messages):
        return []
    messages = [_from_langchain(message) for message in messages]
    names = {name for message in messages for name in message}
    return messages if (names & {"role", "from"} and names & set(TEXT)) or any(map(_is_item, messages)) else []


def _from_langchain(message: Json) -> Json:
    """`messages_to_dict` has the fields under "data", `dumpd` under "kwargs", and `model_dump` at the top."""
    if message.get("role") or _is_item(message):
        return message
    fields = message.get("kwargs") or message.get("data") or message
    kind = message["id"][-1] if isinstance(message.get("id"), list) and message["id"] else message.get("type")
    kind = re.sub("Message(Chunk)?$", "", str(kind).strip()).lower()
    if kind not in (*_ROLE_OF, "chat") or not isinstance(fields, dict) or "content" not in fields:
        return message
    as_sent = fields["additional_kwargs"] if isinstance(fields.get("additional_kwargs"), dict) else {}
    turn = as_sent | {name: value for name, value in fields.items() if value}
    calls = [call for name in ("tool_calls", "invalid_tool_calls") for call in as_list(fields.get(name), name) or []]
    if calls:
        turn["tool_calls"] = calls
    return {"role": kind, "content": ""} | turn


def _is_item(message: Json) -> bool:
    """One of the Responses API's items that have no role: reasoning, a call or a call's output."""
    kind = str(message.get("type"))
    return not message.get("role") and bool(_ITEM.fullmatch(kind)) and (kind != "reasoning" or "summary" in message)


def turns_in(messages: list[Json]) -> list[Json]:
    """Each has a `role` of OpenAI's, a `content`, and its message's `place`.

    The Responses API gives one turn as several items: its reasoning, its text and each of its calls.
    """
    turns: list[Json] = []
    for place, message in enumerate(messages):
        for turn in _from_item(message) if _is_item(message) else [_from_message(message)]:
            turn["place"] = place
            last = turns[-1] if turns and turns[-1]["role"] == turn["role"] == "assistant" else {}
            if last.get("type") == "reasoning":
                turn["reasoning"] = f"{turns.pop()['reasoning']}\n\n{turn.get('reasoning') or ''}".strip()
                turns.append(turn)
            elif last and _is_item(message) and "tool_calls" in turn:
                last["tool_calls"] = [*(last.get("tool_calls") or []), *turn["tool_calls"]]
            else:
                turns.append(turn)
    return turns


def _from_message(message: Json) -> Json:
    given = str(message.get("role") or message.get("from") or message.get("type")).strip().lower()
    content = next((message[name] for name in TEXT if name in message), None)
    return message | {"role": _ROLE_OF.get(given, given), "content": content}


def _from_item(item: Json) -> Iterator[Json]:
    kind, call_id = item["type"], item.get("call_id")
    result = next((item[name] for name in _RESULTS if not is_blank(item.get(name))), None)
    if kind == "reasoning":
        parts = item.get("content") or item["summary"] or []
        yield {"type": kind, "role": "assistant", "content": "", "reasoning": "\n\n".join(p["text"] for p in parts)}
    elif kind in ("item_reference", "compaction"):
        raise BadRow(f"an item of the type '{kind}' stands for messages that the row does not hold")
    elif kind.endswith("_output"):
        shown = [result] if kind == "computer_call_output" else result  # a screenshot, as a block that has no text
        yield {"role": "tool", "tool_call_id": call_id, "content": item.get("status") or "" if shown is None else shown}
    elif kind.endswith("_call"):
        arguments = next((item[name] for name in _ARGUMENTS if item.get(name)), None)
        call = {"id": call_id, "name": item.get("name") or kind.removesuffix("_call"), "arguments": arguments}
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
        if not call_id and kind != "function_call":  # the server ran it, and the item holds what came of that
            yield {"role": "tool", "content": item.get("status") or "" if result is None else result}


def with_one_chat(row: Json) -> Json:
    """A request to the Responses API and its response, as a row with `messages`. Any other row stays as it is."""
    request, response = row.get("request"), row.get("response")
    if isinstance(request, dict) and isinstance(response, dict) and _items_in(response.get("output")):
        row = request | {"output": response["output"]} | without(row, "request", "response")
    names = [name for name in ("input", "items", "output") if _items_in(row.get(name))]
    if not names or "messages" in row:
        return row
    if "input" in row and "input" not in names:
        names.insert(0, "input")
    messages = [each for name in names for each in messages_in(row[name]) or [{"role": "user", "content": row[name]}]]
    options = [name for name in _OF_THE_REQUEST if not isinstance(row.get(name), str)]
    return {"system": row.get("instructions"), "messages": messages} | without(row, *names, *options, "instructions")


def _items_in(value: Any) -> bool:
    return any(message.get("type") == "message" or _is_item(message) for message in messages_in(value))
