"""Read the body of a chat completion. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from genprm.backends.base import Completion, Finish, Request, Transient

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
}
_NO_VALUE = -9000  # some providers send -9999 for every token but the chosen one


def read_reply(body: Any, request: Request) -> Completion:
    try:
        return _read(body, request)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise Transient("the reply is not a chat completion", billed=billed_for(body)) from error


def billed_for(body: Any) -> Completion | None:
    """The tokens that a body of any shape reports. Some providers count thinking in the total alone."""
    try:
        usage = body["usage"]
        prompt, completion, total = (
            int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total")
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        return None
    return Completion("", "error", prompt_tokens=prompt, completion_tokens=max(completion, total - prompt))


def _read(body: Any, request: Request) -> Completion:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, reason = choice["message"], str(choice.get("finish_reason", "stop")).lower()
    # A null reason may mark a reply that broke off, which must not be stored or become a score.
    finish = "refused" if message.get("refusal") else _FINISHES.get(reason, "error")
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
    billed = billed_for(body) or Completion("")
    reply = Completion(
        text,
        finish,
        reasoning,
        _odds((choice.get("logprobs") or {}).get("content") or [], text, request),
        billed.prompt_tokens or request.estimated_tokens,
        billed.completion_tokens or round(written / 3.5),
        0 if reasoning else int(thought),
        str(message.get("refusal") or ""),
    )
    if _was_cut(body, billed.prompt_tokens):
        remedy = "start it with a larger OLLAMA_CONTEXT_LENGTH"
        return replace(billed, finish="too_long", detail=f"Ollama read only {billed.prompt_tokens} tokens; {remedy}")
    if finish == "error":
        raise Transient(f"the reply ended early, with finish_reason '{reason}'", billed=reply)
    # A model may have nothing to add to a turn that was begun for it, or may begin with its stop string.
    may_be_empty = request.stop or request.messages[-1].role == "assistant"
    if finish == "stop" and not (text.strip() or reasoning or may_be_empty):
        raise Transient("the reply is empty", billed=reply)
    return reply


def _was_cut(body: Any, prompt_tokens: int) -> bool:
    """Ollama cuts a prompt to its context and says nothing. The one sign is a prompt of exactly a context's length."""
    return body.get("system_fingerprint") == "fp_ollama" and prompt_tokens >= 2048 and prompt_tokens.bit_count() == 1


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
        if rivals.get(token["token"]) is None:
            rivals[token["token"]] = token.get("logprob")
        rivals = {name: value for name, value in rivals.items() if value is not None and value > _NO_VALUE}
        # With no value for the word that was written, its rivals alone would reverse the verdict.
        if end <= start or not pairs or len(rivals) < 2 or token["token"] not in rivals:
            continue
        yes, no = (
            sum(math.exp(value) for name, value in rivals.items() if name.strip().lower() == wanted.lower())
            for wanted in pairs[0]
        )
        if yes or no:
            floor = math.exp(min(rivals.values()))  # a word outside the list is at most as likely as the last in it
            odds.append((len(joined[start:end].decode(errors="replace")), yes or floor, no or floor))
    return tuple(odds)
