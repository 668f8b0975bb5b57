"""What the in-process engines share once they have generated token ids."""

from collections.abc import Mapping, Sequence

from genprm.backends.base import Completion, Finish, Request
from genprm.models.tokens import Encoder


def too_long(prompt: Sequence[int], context: int) -> Completion:
    return Completion("", "too_long", detail=f"the prompt has {len(prompt)} tokens; the model takes {context}")


def verdict_pair(request: Request, pairs: Sequence[tuple[int, int]], token: int) -> tuple[int, int] | None:
    """The (yes, no) ids to compare at a generated token, if it is a verdict word."""
    for pair in pairs:
        if token in pair:
            return pair
    return pairs[0] if pairs and request.max_tokens == 1 else None


def completion_of(
    encoder: Encoder,
    request: Request,
    prompt_tokens: int,
    ids: Sequence[int],
    ended: bool,
    odds: Mapping[int, tuple[float, float]],
) -> Completion:
    """`ended` says that the last of `ids` is an end token; `odds` is keyed by position in `ids`."""
    text = encoder.decode(ids[:-1] if ended else ids)
    stops = [text.index(stop) for stop in request.stop if stop in text]
    finish: Finish = "stop" if ended or stops else "length"
    return Completion(
        text[: min(stops, default=len(text))],
        finish,
        odds=tuple((len(encoder.decode(ids[: place + 1])), *pair) for place, pair in odds.items()),
        prompt_tokens=prompt_tokens,
        completion_tokens=len(ids),
    )
