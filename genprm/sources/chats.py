"""Layouts that hold a conversation, or two responses of which one is preferred. Each function gives plain rows."""

import re
from collections.abc import Iterator
from typing import Any

from genprm.models.thinking import with_thinking
from genprm.records import Json
from genprm.sources.cells import as_index, is_blank
from genprm.sources.columns import COLUMNS, ORIGIN, PLACES, attempts_in, has_any, moved, picked, without
from genprm.sources.files import BadRow
from genprm.sources.labelled import problem_and_first_step
from genprm.sources.messages import ROLES, messages_in, turns_in

CHAT_COLUMNS = ("messages", "conversations", "traj")  # the usual names of a whole chat
_VERDICT = re.compile(r"\A\s*([+-])\s*\Z|Judge?ment\W{0,12}boxed\{(Yes|No)\}")


def chat_columns(row: Json) -> list[str]:
    """Under an unusual name, messages count unless the row has a solution or a problem apart from them."""
    chats = [name for name, value in row.items() if messages_in(value) and name not in ("context", "tools")]
    if not chats:
        return []
    usual = [name for name in (*CHAT_COLUMNS, *COLUMNS["problem"]) if name in chats]
    others = [name for name in chats if name not in usual and name != "completion"]
    beside = without(row, *chats) if others else {}
    is_solved = has_any(beside, "steps", "responses") or beside.get("solution") or attempts_in(beside)
    if is_solved or set(usual) & set(CHAT_COLUMNS):
        others = []
    problem = next((str(row[name]).strip() for name in COLUMNS["problem"] if name in beside), "")
    turns = {name: turns_in(messages_in(row[name])) for name in others}
    asked = {name: [text_of(turn) for turn in turns[name] if turn["role"] == "user"] for name in others}
    others = [name for name in others if not asked[name] or any(problem in text for text in asked[name])]
    if len(whole := [name for name in others if asked[name]]) > 1:
        raise BadRow(f"'{whole[0]}' and '{whole[1]}' both hold a chat; rename the one to read 'messages'")
    return usual + others + [name for name in chats if name == "completion"]


def turns_of(row: Json) -> list[Json]:
    turns = turns_in([message for name in chat_columns(row) for message in messages_in(row[name])])
    if strange := [turn["role"] for turn in turns if turn["role"] not in ROLES]:
        raise BadRow(f"a message has the role '{strange[0]}'; it must be system, user, assistant or tool")
    return turns


def text_of(turn: Json) -> str:
    content = turn["content"]
    if isinstance(content, list):
        parts = [{"text": part} if isinstance(part, str) else part for part in content]
        return "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return "" if content is None else str(content)


def trace_of(turn: Json) -> str:
    """The thinking that a server put beside a reply, or in a block of it."""
    for part in [turn, *(turn["content"] if isinstance(turn["content"], list) else [])]:
        for name in ("reasoning_content", "reasoning", "thinking") if isinstance(part, dict) else ():
            if isinstance(part.get(name), str) and not is_blank(part[name]):
                return str(part[name]).strip()
    return ""


def beside_the_chat(row: Json, *fields: str, **context: str) -> Json:
    """The row's other columns, with a note that these fields come from the chat, and with more context."""
    names = chat_columns(row)
    plain = without(row, *names)
    if any(context.values()):
        given = row.get("context") or {}
        plain["context"] = context | (given if isinstance(given, dict) else {"context": given})
        fields += ("context",)
    return plain | {ORIGIN: dict.fromkeys(fields, " and ".join(names)) | row.get(ORIGIN, {})}


def last_exchange(row: Json) -> Iterator[Json]:
    """The last user turn is the problem, and the reply, if there is one, the solution. What came before is context."""
    turns = turns_of(row)
    last = max((place for place, turn in enumerate(turns) if turn["role"] == "user"), default=-1)
    found = {"problem": text_of(turns[last])} if last >= 0 else {}
    earlier = [f"{turn['role'].title()}: {text_of(turn)}" for turn in turns[: max(0, last)] if turn["role"] != "system"]
    context = {"conversation": "\n\n".join(earlier)}
    if replies := [turn for turn in turns[last + 1 :] if turn["role"] == "assistant"]:
        trace = "" if has_any(row, "first_error", "step_labels") else trace_of(replies[0])  # labels count the reply
        found["solution"] = with_thinking(trace, "\n\n".join(map(text_of, replies)))
    if replies or attempts_in(row):  # a policy that is still to solve it gets its own instructions
        system = [{"content": row.get("system")}, *(turn for turn in turns if turn["role"] == "system")]
        context = {"instructions": "\n\n".join(filter(None, map(text_of, system)))} | context
    plain = beside_the_chat(row, *found, **context)
    if "problem" in found and "solution" not in plain[ORIGIN]:
        plain.pop("solution", None)  # beside a chat, that is the problem's worked one
    yield plain | found | ({PLACES: (replies[0]["place"],)} if replies else {})


def replying(row: Json, reply: Any) -> Json:
    """The plain row of a response that stands apart from its chat."""
    turns = turns_in(messages_in(reply)) or [{"role": "assistant", "content": reply}]
    is_whole = any(turn["role"] == "user" for turn in turns)
    return next(last_exchange((without(row, *chat_columns(row)) if is_whole else row) | {"completion": turns}))


def holds_verdicts(row: Json) -> bool:
    replies = [text_of(turn) for turn in turns_of(row) if turn["role"] == "assistant"]
    return bool(replies) and all(_VERDICT.search(reply) for reply in replies)


def verdicts(row: Json) -> Iterator[Json]:
    """A judge's own training data, as GenPRM and RLHFlow have it: a step in each user turn, and then its label."""
    steps, labels = [], []
    for turn in turns_of(row):
        text = text_of(turn)
        if turn["role"] == "user":
            steps.append(text)
        elif turn["role"] == "assistant":
            labels.append("".join(_VERDICT.findall(text)[-1]) in ("+", "Yes"))
    problem, steps[0] = problem_and_first_step(steps[0].removeprefix("Question:"))
    plain = beside_the_chat(row, "problem", "steps", "step_labels")
    yield plain | {"problem": problem, "steps": steps, "step_labels": labels}


def _side(plain: Json, preferred: bool, columns: str) -> Json:
    return plain | {"preferred": preferred, ORIGIN: plain.get(ORIGIN, {}) | {"solution": columns}}


def llmbar(row: Json) -> Iterator[Json]:
    better = as_index(row.get("label"), "label")
    if better not in (1, 2):
        raise BadRow("'label' must be 1 or 2, for the better output")
    for side in (1, 2):
        plain = picked(row, problem="input", solution=f"output_{side}", preferred="label")
        yield _side(plain, better == side, "output_1 and output_2")


def judgebench(row: Json) -> Iterator[Json]:
    better = re.fullmatch(r"([AB])(?: ?>+ ?[AB])?", str(row["label"]).strip().upper())
    if better is None:
        raise BadRow("'label' must be A>B or B>A, for the better response")
    for side in "AB":
        plain = moved(row, solution=f"response_{side.lower()}", preferred="label")
        yield _side(without(plain, "response_a", "response_b"), better[1] == side, "response_a and response_b")


def chosen_rejected(row: Json) -> Iterator[Json]:
    rest = without(row, "chosen", "rejected", "messages")  # "messages" repeats the chosen one
    if not has_any(rest, "problem") and not chat_columns(rest):
        rest = without(row, "chosen", "rejected")
    for side in ("chosen", "rejected"):
        is_chat = messages_in(row[side]) or chat_columns(rest)
        plain = replying(rest, row[side]) if is_chat else rest | {"solution": row[side]}
        yield _side(plain, side == "chosen", "chosen and rejected")
