"""OpenRLHF sends text with its chat template applied. These take the template off again."""

import re

_CONTROL = re.compile(r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<(?:[be]os|pad|(?:start|end)_of_turn)>|\[/?INST\]|\[PAD\]")
_REPLY = re.compile(
    r"(?:_start\|>|header_id\|>|start_of_turn>)(?:assistant|model)\b|<[|｜]assistant[|｜]>|\[/INST\]", re.I
)
_NO_TEXT = {"", "system", "user", "assistant", "<think>"}


def problem_in(prompt: str) -> str:
    """The last turn before the reply, which the prompt may have begun."""
    if replies := list(_REPLY.finditer(prompt)):
        prompt = prompt[: replies[-1].end()]
    turns = [re.sub(r"^user\n", "", piece.lstrip(" ")).strip() for piece in _CONTROL.split(prompt)]
    return next((turn for turn in reversed(turns[: -1 if replies else None]) if turn not in _NO_TEXT), "")


def response_in(query: str, prompt: str) -> str | None:
    """What follows the prompt; None if the query does not hold it. Decoding may add control tokens and spaces."""
    said = _CONTROL.sub("", query)
    wanted = "".join(_CONTROL.sub("", prompt).split())
    if not "".join(said.split()).startswith(wanted):
        return None
    places = [place for place, character in enumerate(said, 1) if not character.isspace()]
    return said[places[len(wanted) - 1] if wanted else 0 :].strip()
