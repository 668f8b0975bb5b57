"""OpenRLHF sends text with its chat template applied. These take the template off again."""

import re
from itertools import islice

from genprm.models.thinking import OPENING, in_our_tags

_CONTROL = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:[be]os|pad|(?:start|end)_of_turn)>|\[/?INST\]|\[PAD\]")
_REPLY = re.compile(
    r"(?:_start\|>|header_id\|>|start_of_turn>)(?:assistant|model)\b|<[|｜]assistant[|｜]>|\[/INST\]", re.I
)
_NO_TEXT = {"", "system", "user", "assistant", OPENING}
_ANCHOR = 9  # characters of a prompt's end, as in "assistant", that a query would not start with by chance


def problem_in(prompt: str) -> str:
    """The last turn before the reply, which the prompt may have begun."""
    if replies := list(_REPLY.finditer(prompt)):
        prompt = prompt[: replies[-1].end()]
    turns = [re.sub(r"^user\n", "", piece.lstrip(" ")).strip() for piece in _CONTROL.split(prompt)]
    return next((turn for turn in reversed(turns[: -1 if replies else None]) if turn not in _NO_TEXT), "")


def response_in(query: str, prompt: str) -> str | None:
    """What follows the prompt; None if the query does not hold it. Decoding may add control tokens and spaces."""
    said = _CONTROL.sub(lambda token: " " * len(token[0]), query)
    said = said.lstrip(" \ufffd").rjust(len(query))  # a cut may split a character
    length = _overlap("".join(_CONTROL.sub("", prompt).split()), "".join(said.split()))
    if length is None:
        return None
    places = [place for place, character in enumerate(said, 1) if not character.isspace()]
    response = query[places[length - 1] if length else 0 :]
    return _CONTROL.sub("", in_our_tags(response)).strip()


def _overlap(prompt: str, query: str) -> int | None:
    """How much of the query is prompt. OpenRLHF cuts a long prompt on the left, so that may be just its end."""
    if query.startswith(prompt):
        return len(prompt)
    ends = islice(re.finditer(re.escape(prompt[-_ANCHOR:]), query[: len(prompt)]), 1000)
    return max((found.end() for found in ends if prompt.endswith(query[: found.end()])), default=None)
