"""Read the body of a chat completion. No I/O."""

import math
import re
from collections.abc import Sequence
from typing import Any

from genprm.backends.base import Completion, Finish, Request, Transient, Unanswered
from genprm.backends.verdicts import weigh
from genprm.models.thinking import still_thinking

_FINISHES: dict[Finish, str] = {
    "stop": r"stop|eos|eos_token|end_turn|stop_sequence",
    "length": r"length|max_tokens|model_length|model_context_window_exceeded|repetition",
    # Gemini adds its cause, as in "content_filter: RECITATION". Asking again would buy the same.
    "refused": r"\w+_filter.*|refusal|safety|recitation|prohibited_content|blocklist|spii|sensitive|tool_calls",
}
_NO_VALUE = -9000  # some providers send -9999 for every token but the chosen one


def read_reply(body: Any, request: Request) -> Completion:
    try:
        return _read(body, request)
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        billed = billed_for(body)
        raise (Transient if billed else Unanswered)("the reply is not a chat completion", billed=billed) from error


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
    reason = str(choice.get("finish_reason", "stop"))
    # A null reason may mark a reply that broke off, which must not be stored or become a score.
    finish: Finish = next((name for name, said in _FINISHES.items() if re.fullmatch(said, reason, re.I)), "error")
    message = choice["message"] if finish == "stop" else choice.get("message") or {}
    refusal = str(message.get("refusal") or (f"the reply ended with '{reason}'" if finish == "refused" else ""))
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = "".join(part.get("text", "") for part in text)
    reasoning = str(message.get("reasoning") or message.get("reasoning_content") or "")
    if request.messages[-1].role == "assistant":
        text = text.removeprefix(request.messages[-1].text)  # llama-server echoes a prefill
        if not text and not still_thinking(request.messages[-1].text):
            # vLLM's reasoning parser has not seen the prefill, where the thinking ended.
            text, reasoning = reasoning, ""
    written = len(text) + len(reasoning)
    if stops := [text.index(stop) for stop in request.stop if stop in text]:  # an endpoint that ignores `stop`
        text, finish = text[: min(stops)], "stop"
    thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    billed = billed_for(body) or Completion("")
    reply = Completion(
        text,
        "refused" if refusal else finish,
        reasoning,
        _odds((choice.get("logprobs") or {}).get("content") or [], text, request),
        billed.prompt_tokens or request.estimated_tokens,
        billed.completion_tokens or round(written / 3.5),
        0 if reasoning else int(thought),
        refusal,
    )
    if reply.finish == "error":
        raise Transient(f"the reply ended early, with finish_reason '{reason}'", billed=reply)
    # A model may have nothing to add to a turn that was begun for it, or may begin with its stop string.
    may_be_empty = request.stop or request.messages[-1].role == "assistant"
    if reply.finish == "stop" and not (text.strip() or reasoning or may_be_empty):
        raise Transient("the reply is empty", billed=reply)
    return reply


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
        yes, no = weigh(pairs[0], word, ((name, math.exp(value)) for name, value in rivals.items()))
        if yes or no:
            floor = math.exp(min(rivals.values()))  # a word outside the list is at most as likely as the last in it
            odds.append((len(joined[start:end].decode(errors="replace")), yes or floor, no or floor))
    return tuple(odds)
