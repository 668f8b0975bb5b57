"""Layouts that hold a conversation, or two responses of which one is preferred. Each function gives plain rows."""

import re
from collections.abc import Iterator
from typing import Any

from genprm.records import Json
from genprm.sources.cells import as_index
from genprm.sources.columns import ORIGIN, listed, without
from genprm.sources.files import BadRow
from genprm.sources.labelled import problem_and_first_step

CHAT_COLUMNS = ("messages", "conversations", "traj", "prompt", "completion")
_ROLES = {"human": "user", "gpt": "assistant", "developer": "system", "function": "tool", "observation": "tool"}
_VERDICT = re.compile(r"\A\s*([+-])\s*\Z|Judge?ment\W{0,12}boxed\{(Yes|No)\}")


def is_chat(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.match(r"\[\s*\{\s*[\"'](role|content|from)[\"']", value))
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def chat_columns(row: Json) -> list[str]:
    return [name for name in CHAT_COLUMNS if name in row and is_chat(row[name])]


def turns_of(row: Json) -> list[Json]:
    """Each has a `role` of OpenAI's and a `content`, whatever the file calls them."""
    turns = []
    for name in chat_columns(row):
        for turn in listed(row, name):
            role = turn.get("role") or turn["from"]
            turns.append(turn | {"role": _ROLES.get(role, role), "content": turn.get("content", turn.get("value"))})
    return turns


def text_of(content: Any) -> Any:
    if isinstance(content, list):
        return "".join(part if isinstance(part, str) else part.get("text") or "" for part in content)
    return content


def beside_the_chat(row: Json, *fields: str) -> Json:
    """The row's other columns, with a note that these fields come from the chat."""
    names = chat_columns(row)
    return without(row, *names) | {ORIGIN: dict.fromkeys(fields, " and ".join(names)) | row.get(ORIGIN, {})}


def last_exchange(row: Json) -> Iterator[Json]:
    """Its user turn is the problem, and the reply, if there is one, the solution."""
    found: Json = {}
    for turn in turns_of(row):
        if turn["role"] == "user":
            found = {"problem": text_of(turn["content"])}
        elif turn["role"] == "assistant":
            found["solution"] = text_of(turn["content"])
    plain = beside_the_chat(row, *found)
    if "problem" in found and "solution" not in plain[ORIGIN]:
        plain.pop("solution", None)  # beside a chat, that is the problem's worked one
    yield plain | found


def holds_verdicts(row: Json) -> bool:
    replies = [str(text_of(turn["content"])) for turn in turns_of(row) if turn["role"] == "assistant"]
    return bool(replies) and all(_VERDICT.search(reply) for reply in replies)


def verdicts(row: Json) -> Iterator[Json]:
    """A judge's own training data, as GenPRM and RLHFlow have it: a step in each user turn, and then its label."""
    steps, labels = [], []
    for turn in turns_of(row):
        text = text_of(turn["content"])
        if turn["role"] == "user":
            steps.append(text)
        elif turn["role"] == "assistant":
            labels.append("".join(_VERDICT.findall(text)[-1]) in ("+", "Yes"))
    problem, steps[0] = problem_and_first_step(steps[0].removeprefix("Question:"))
    plain = beside_the_chat(row, "problem", "steps", "step_labels")
    yield plain | {"problem": problem, "steps": steps, "step_labels": labels}


def llmbar(row: Json) -> Iterator[Json]:
    better = as_index(row.get("label"), "label")
    if better not in (1, 2):
        raise BadRow("'label' must be 1 or 2, for the better output")
    for side in (1, 2):
        yield {"problem": row["input"], "solution": row[f"output_{side}"], "preferred": better == side}


def judgebench(row: Json) -> Iterator[Json]:
    better = re.fullmatch(r"([AB])(?: ?>+ ?[AB])?", str(row["label"]).strip().upper())
    if better is None:
        raise BadRow("'label' must be A>B or B>A, for the better response")
    for side in "AB":
        own = {"solution": row[f"response_{side.lower()}"], "preferred": better[1] == side}
        yield without(row, "response_a", "response_b", "label") | own


def chosen_rejected(row: Json) -> Iterator[Json]:
    rest = without(row, "chosen", "rejected")
    for side in ("chosen", "rejected"):
        reply = [row[side]] if isinstance(row[side], dict) else row[side]  # ShareGPT has a single turn
        if is_chat(reply):
            own = rest | {"completion": reply}
            plain = next(last_exchange(own if isinstance(row[side], dict) else without(own, "messages")))
        elif is_chat(rest.get("prompt")) or is_chat(rest.get("conversations")):
            plain = next(last_exchange(without(rest, "messages"))) | {"solution": reply}
        else:
            plain = rest | {"solution": reply}
        origin = plain.get(ORIGIN, {}) | {"solution": "chosen and rejected"}
        yield plain | {"preferred": side == "chosen", ORIGIN: origin}
