"""Agents' runs. A step is one turn of the agent; what tools and the user said in reply stands under it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from genprm.models.thinking import with_thinking
from genprm.records import Json, digest
from genprm.sources.cells import as_flag, as_index, is_blank
from genprm.sources.chats import beside_the_chat, text_of, trace_of, turns_of
from genprm.sources.columns import ORIGIN, PLACES, attempts_in, has_any, listed, moved, without
from genprm.sources.files import BadRow
from genprm.sources.outcomes import OUTCOME_COLUMNS, outcome_column

REPLIES = "What came back, which is not to be judged:"
_PRIVATE = ("info", "reward_info")  # tau-bench's expected actions, which no judge may see
_CALLS, _RESULTS = ("tool_use", "server_tool_use"), ("tool_result",)


def _blocks(turn: Json, kinds: tuple[str, ...]) -> list[Json]:
    """Anthropic's layout has calls and results as blocks of a turn's content."""
    content = turn["content"] if isinstance(turn["content"], list) else []
    return [block for block in content if isinstance(block, dict) and block.get("type") in kinds]


def _calls(turn: Json) -> list[Json]:
    given = listed(turn, "tool_calls") if turn.get("tool_calls") else []
    calls = [{"id": call.get("id"), "arguments": call.get("args")} | (call.get("function") or call) for call in given]
    blocks = [] if calls else _blocks(turn, _CALLS)  # LangChain has each call in both places
    if turn.get("function_call"):
        calls.append(turn["function_call"])
    if turn["role"] == "function_call":  # ShareGPT
        calls.append(json.loads(turn["content"]))
    return calls + [block | {"arguments": block.get("input")} for block in blocks]


def _results(turn: Json) -> list[tuple[str | None, Any]]:
    """Each with the id of its call."""
    if turn["role"] == "tool":
        return [(turn.get("tool_call_id"), turn["content"])]
    return [(block.get("tool_use_id"), block.get("content")) for block in _blocks(turn, _RESULTS)]


def _written(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        return "\n".join(part.get("text") or part.get("logs") or f"[{part['type']}]" for part in value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _step(action: str, replies: list[str]) -> str:
    return "\n".join([action, "", REPLIES, *replies]) if replies else action


def is_of_a_run(steps: Sequence[str]) -> bool:
    """Whether these steps, as they were read, are an agent's turns."""
    return any(f"\n\n{REPLIES}\n" in step for step in steps)


def is_run(row: Json) -> bool:
    turns = turns_of(row)
    if any(_calls(turn) or _results(turn) or turn.get("action") for turn in turns):
        return True
    if not turns or (turns[-1]["role"] == "user" and attempts_in(row, sure_only=True)):
        return False  # a prompt with examples, beside its reply
    was_stopped = "###STOP###" in text_of(turns[-1])  # by tau-bench's simulated user
    answers = sum(turn["role"] == "assistant" for turn in turns)
    is_marked = any(name in row for name in ("traj", *OUTCOME_COLUMNS)) or isinstance(row.get("step_labels"), dict)
    is_rated = outcome_column(row) or ("correct" in row.get(ORIGIN, ()) and answers > 1 and not has_any(row, "answer"))
    return bool(answers and (is_marked or is_rated or was_stopped))


def could_be_run(row: Json) -> bool:
    """A chat in which the agent speaks, and which has no solution apart from that."""
    is_solved = has_any(row, "steps", "responses", "first_error") or attempts_in(row, sure_only=True)
    return not is_solved and any(turn["role"] == "assistant" for turn in turns_of(row))


def _acts(turns: list[Json]) -> tuple[str, dict[int, str]]:
    """The request, and each of the agent's steps under the place of its message."""
    request: list[str] = []
    actions: dict[int, tuple[str, list[str]]] = {}
    replies = request
    waiting: list[Json] = []  # calls without a result so far. Runs reuse ids, so a result takes its call off the list.
    for turn in turns:
        place = turn["place"]
        for call_id, result in _results(turn):
            call = next((call for call in waiting if call_id is None or call.get("id") in (call_id, None)), None)
            if call is None:
                raise BadRow(f"its message {place + 1} is a tool's result, but no tool call before it waits for one")
            waiting.remove(call)
            replies.append(f"Tool {call['name']}: {_written(result)}")
        said = text_of(turn).strip() if turn["role"] in ("user", "assistant") else ""
        calls, trace = _calls(turn), trace_of(turn)
        if turn["role"] == "user" and said:
            replies.append(f"User: {said}" if actions else said)
        elif said and not (request or actions or calls):
            request.append(f"The agent opened with: {said}")
        elif said or calls:
            waiting += calls
            lines = [f"Calls {call['name']}({_written(call.get('arguments') or '')})" for call in calls]
            replies = []
            actions[place] = "\n".join(filter(None, [trace and f"Thinks: {trace}", said, *lines])), replies
    return "\n\n".join(request), {place: _step(*action) for place, action in actions.items()}


def run(row: Json) -> Iterator[Json]:
    turns = turns_of(row)
    request, steps = _acts(turns)
    instructions = [] if is_blank(row.get("system")) else [_written(row["system"])]
    instructions += [text_of(turn).strip() for turn in turns if turn["role"] == "system"]
    context = {"instructions": "\n\n".join(instructions), "tools": _written(row.get("tools") or "")}
    plain = without(beside_the_chat(row, "problem", "steps", **context), "system", "tools", *_PRIVATE)
    if (outcome := outcome_column(row)) and "correct" not in plain:
        plain = moved(plain, correct=outcome)
    if "task_id" in row:  # the user's words differ from trial to trial, and trials of one task must share a split
        plain["original_problem"] = f"task {row['task_id']} {digest(instructions)[:8]}"
        plain.setdefault("id", f"{row['task_id']}-{row.get('trial', 0)}")
    if isinstance(row.get("step_labels"), dict):
        plain["step_labels"] = _labels_by_place(row, list(steps))
    plain |= {"problem": request} if request else {}
    plain[PLACES] = tuple(steps)
    last = turns[-1]
    is_lone_reply = list(steps) == [last["place"]] and not _calls(last) and "step_labels" not in plain
    if is_lone_reply and "\n" in text_of(last).strip():  # it is split like any solution
        yield plain | {"solution": with_thinking(trace_of(last), text_of(last))}
    else:
        yield plain | {"steps": list(steps.values())}


def _labels_by_place(row: Json, places: list[int]) -> list[bool | None]:
    """On AgentProcessBench's scale of 1, 0 and -1, neutral counts as right."""
    labels = {int(place): label for place, label in row["step_labels"].items() if label is not None}
    if strays := labels.keys() - set(places):
        raise BadRow(f"its step labels name message {min(strays)}, counted from 0, which is no turn of the agent")
    has_neutral = "final_label" in row or -1 in labels.values()
    return [(has_neutral and labels.get(place) == 0) or as_flag(labels.get(place), "a step label") for place in places]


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
