"""Read the body of a chat completion. No I/O."""

import math
from collections.abc import Sequence
from typing import Any

from genprm.backends.base import Completion, Finish, Request, Transient

_FINISHES: dict[str, Finish] = {"stop": "stop", "length": "length", "content_filter": "refused"}
_NO_VALUE = -9000  # some providers send -9999 for every token but the chosen one


def read_reply(body: Any, request: Request) -> Completion:
    try:
        return _read(body, request)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise Transient("the reply is not a chat completion") from error


def _read(body: Any, request: Request) -> Completion:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, reason = choice["message"], choice.get("finish_reason", "stop")
    if reason not in _FINISHES:
        raise Transient(f"the reply ended early, with finish_reason '{reason}'")
    finish = "refused" if message.get("refusal") else _FINISHES[reason]
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = "".join(part.get("text", "") for part in text)
    reasoning = str(message.get("reasoning") or message.get("reasoning_content") or "")
    if request.messages[-1].role == "assistant":
        text = text.removeprefix(request.messages[-1].text)  # llama-server echoes a prefill
    written = len(text) + len(reasoning)
    if stops := [text.index(stop) for stop in request.stop if stop in text]:  # an endpoint that ignores `stop`
        text, finish = text[: min(stops)], "stop"
    thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    return Completion(
        text,
        finish,
        reasoning,
        _odds((choice.get("logprobs") or {}).get("content") or [], text, request),
        int(usage.get("prompt_tokens") or request.estimated_tokens),
        int(usage.get("completion_tokens") or round(written / 3.5)),
        0 if reasoning else int(thought),
        str(message.get("refusal") or ""),
    )


def _odds(tokens: Sequence[Any], text: str, request: Request) -> tuple[tuple[int, float, float], ...]:
    pieces = [bytes(token["bytes"]) if token.get("bytes") else token["token"].encode() for token in tokens]
    joined = b"".join(pieces)
    start = joined.rfind(text.encode(errors="replace"))  # the tokens may cover reasoning and a stop string too
    if start < 0 or not request.words:
        return ()
    odds, end = [], 0
    for token, piece in zip(tokens, pieces, strict=True):
        end += len(piece)
        word = token["token"].strip().lower()
        pairs = [pair for pair in request.words if word in map(str.lower, pair)]
        pairs += request.words[:1] * (request.max_tokens == 1)
        rivals = {rival["token"]: rival["logprob"] for rival in token.get("top_logprobs") or []}
        rivals = {name: value for name, value in rivals.items() if value is not None and value > _NO_VALUE}
        if end <= start or not pairs or len(rivals) < 2:
            continue
        yes, no = (
            sum(math.exp(value) for name, value in rivals.items() if name.strip().lower() == wanted.lower())
            for wanted in pairs[0]
        )
        if yes or no:
            floor = math.exp(min(rivals.values()))  # a word outside the list is at most as likely as the last in it
            odds.append((len(joined[start:end].decode(errors="replace")), yes or floor, no or floor))
    return tuple(odds)
