"""Agents' runs. A step is one turn of the agent; what tools and the user said in reply stands under it."""

import json
from collections.abc import Iterator
from typing import Any

from genprm.records import Json, digest
from genprm.sources.cells import as_index, is_blank
from genprm.sources.chats import beside_the_chat, text_of, turns_of
from genprm.sources.columns import ORIGIN, listed, moved, without
from genprm.sources.files import BadRow

REPLIES = "What came back, which is not to be judged:"
_OUTCOMES = ("reward", "success", "resolved")
_PRIVATE = ("info", "reward_info")  # tau-bench's expected actions, which no judge may see
_CALLS, _RESULTS = ("tool_use", "server_tool_use"), ("tool_result",)


def _blocks(turn: Json, kinds: tuple[str, ...]) -> list[Json]:
    """Anthropic's layout has calls and results as blocks of a turn's content."""
    content = turn["content"] if isinstance(turn["content"], list) else []
    return [block for block in content if isinstance(block, dict) and block.get("type") in kinds]


def _calls(turn: Json) -> list[Json]:
    calls = [{"id": call.get("id")} | call.get("function", call) for call in turn.get("tool_calls") or []]
    if turn.get("function_call"):
        calls.append(turn["function_call"])
    if turn["role"] == "function_call":  # ShareGPT
        calls.append(json.loads(turn["content"]))
    return calls + [block | {"arguments": block.get("input")} for block in _blocks(turn, _CALLS)]


def _results(turn: Json) -> list[tuple[str | None, Any]]:
    """Each with the id of its call."""
    if turn["role"] == "tool":
        return [(turn.get("tool_call_id"), turn["content"])]
    return [(block.get("tool_use_id"), block.get("content")) for block in _blocks(turn, _RESULTS)]


def _written(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        return "\n".join(part.get("text") or f"[{part['type']}]" for part in value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _step(action: str, replies: list[str]) -> str:
    return "\n".join([action, "", REPLIES, *replies]) if replies else action


def is_run(row: Json) -> bool:
    turns = turns_of(row)
    if any(_calls(turn) or _results(turn) for turn in turns):
        return True
    acted = sum(turn["role"] == "assistant" for turn in turns)
    has_outcome = any(name in row for name in _OUTCOMES)
    was_stopped = bool(turns) and "###STOP###" in str(turns[-1]["content"])  # by tau-bench's simulated user
    return bool(acted) and (
        "traj" in row or was_stopped or (has_outcome and (acted > 1 or turns[-1]["role"] == "user"))
    )


def run(row: Json) -> Iterator[Json]:
    instructions = [] if is_blank(row.get("system")) else [_written(row["system"])]
    request: list[str] = []
    actions: list[tuple[str, list[str]]] = []
    waiting: list[Json] = []  # calls without a result so far. Runs reuse ids, so a result takes its call off the list.
    for number, turn in enumerate(turns_of(row), 1):
        replies = actions[-1][1] if actions else request
        for call_id, result in _results(turn):
            call = next((call for call in waiting if call_id is None or call.get("id") in (call_id, None)), None)
            if call is None:
                raise BadRow(f"its message {number} is a tool's result, but no tool call before it waits for one")
            waiting.remove(call)
            replies.append(f"Tool {call['name']}: {_written(result)}")
        said = "" if turn["role"] in ("tool", "function_call") else str(text_of(turn["content"]) or "").strip()
        if turn["role"] == "system":
            instructions.append(said)
        elif turn["role"] == "assistant" and not (request or actions or _calls(turn)):
            request.append(f"The agent opened with: {said}")
        elif turn["role"] in ("assistant", "function_call"):
            calls = _calls(turn)
            waiting += calls
            lines = [said, *(f"Calls {call['name']}({_written(call.get('arguments') or '')})" for call in calls)]
            if any(lines):
                actions.append(("\n".join(filter(None, lines)), []))
        elif said:
            replies.append(f"User: {said}" if actions else said)
    context = {"instructions": "\n\n".join(instructions), "tools": _written(row.get("tools") or "")}
    plain = without(beside_the_chat(row, "problem", "steps", "context"), "system", "tools", *_PRIVATE)
    outcomes = [name for name in _OUTCOMES if str(row.get(name)).lower() in ("0", "0.0", "1", "1.0", "true", "false")]
    if outcomes and "correct" not in plain:
        plain = moved(plain, correct=outcomes[0])
    if "task_id" in row:  # the user's words differ from trial to trial, and trials of one task must share a split
        plain["original_problem"] = f"task {row['task_id']} {digest(instructions)[:8]}"
        plain.setdefault("id", f"{row['task_id']}-{row.get('trial', 0)}")
    own = row.get("context") or {}
    context |= own if isinstance(own, dict) else {"context": own}
    yield plain | {"problem": "\n\n".join(request), "steps": [_step(*each) for each in actions], "context": context}


def who_and_when(row: Json) -> Iterator[Json]:
    """`mistake_step` is a place in `history`, which also holds the user's turns and a terminal's output."""
    actions: list[tuple[str, list[str]]] = []
    mistake, first_error = as_index(row["mistake_step"], "mistake_step"), None
    history = listed(row, "history")
    for place, turn in enumerate(history):
        speaker, said = turn.get("name") or turn["role"], str(turn["content"]).strip()
        if speaker not in ("human", "Computer_terminal"):
            actions.append((f"{speaker}: {said}", []))
        elif actions:
            actions[-1][1].append(f"{speaker}: {said}")
        if place == mistake:
            first_error = max(0, len(actions) - 1)
    if first_error is None:
        raise BadRow(f"its mistake_step is {mistake}, but its {len(history)} turns count from 0")
    outcome = "is_correct" if "is_correct" in row else "is_corrected"
    plain = without(row, "history", "mistake_step", "mistake_agent", "mistake_reason")
    plain = moved(plain, id="question_id", correct=outcome)
    plain[ORIGIN] |= {"steps": "history", "first_error": "mistake_step"}
    yield plain | {"steps": [_step(*each) for each in actions], "first_error": first_error}
