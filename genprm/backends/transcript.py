"""The requests and raw replies behind one critique, as a run keeps them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from genprm.backends.base import Completion, Request
from genprm.records import Json


@dataclass(frozen=True, slots=True)
class Call:
    key: str  # in the request cache
    request: Request
    reply: Completion


_calls: ContextVar[list[Call] | None] = ContextVar("calls", default=None)


@contextmanager
def recording() -> Iterator[list[Call]]:
    """Gathers the calls of the running task, and of the tasks that it starts."""
    calls: list[Call] = []
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)


def record(call: Call) -> None:
    calls = _calls.get()
    if calls is not None:
        calls.append(call)


def compacted(calls: Sequence[Call]) -> list[Json]:
    """Each request repeats the turns before it. So a call holds only its new turns, and counts those that it shares."""
    rows = []
    before: list[dict[str, str]] = []
    for call in calls:
        turns = [message.to_chat() for message in call.request.messages]
        shared = 0
        while shared < min(len(before), len(turns)) and before[shared] == turns[shared]:
            shared += 1
        rows.append({"key": call.key, "shared": shared, "turns": turns[shared:], "reply": call.reply.to_dict()})
        before = [*turns, {"role": "assistant", "content": call.reply.text}]
    return rows


def readable(calls: Sequence[Json]) -> list[tuple[str, str]]:
    """Compacted calls for people, as headings with their texts."""
    parts = []
    for number, call in enumerate(calls, 1):
        for place, turn in enumerate(call["turns"], call["shared"] + 1):
            parts.append((f"Request {number}, turn {place}: {turn['role']}", turn["content"]))
        reply = call["reply"]
        if reply["reasoning"]:
            parts.append((f"Reasoning {number}", reply["reasoning"]))
        facts = [f"{reply['completion_tokens']} token{'s' * (reply['completion_tokens'] != 1)}"]
        facts += [f"P(right) {yes:.2f}, P(wrong) {no:.2f}" for _, yes, no in reply["odds"][-1:]]
        if reply["finish"] != "stop" and reply["completion_tokens"] != 1:
            facts.append("cut off" if reply["finish"] == "length" else f"{reply['finish']}: {reply['detail']}")
        parts.append((f"Reply {number} ({'; '.join(facts)})", reply["text"]))
    return parts
