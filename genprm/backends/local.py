"""What the in-process engines share once they have generated token ids."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from genprm.backends.base import Completion, Finish, Request
from genprm.backends.verdicts import spellings, weigh
from genprm.models.tokens import Encoder

_IN_THE_RUNNING = 0.001  # a rarer spelling is left out, as it would be from an endpoint's top choices
_tokens = WeakKeyDictionary[Encoder, dict[tuple[int, int], dict[int, str]]]()  # or a closed model's tokenizer stays


def too_long(prompt: Sequence[int], context: int) -> Completion:
    return Completion("", "too_long", detail=f"the prompt has {len(prompt)} tokens; the model takes {context}")


def verdict_pair(request: Request, pairs: Sequence[tuple[int, int]], token: int) -> tuple[int, int] | None:
    """The (yes, no) ids to compare at a generated token, if it is a verdict word."""
    for pair in pairs:
        if token in pair:
            return pair
    return pairs[0] if pairs and request.max_tokens == 1 else None


def verdict_tokens(encoder: Encoder, pair: tuple[int, int]) -> dict[int, str]:
    """The pair, and the token that starts each other spelling of its verdicts, with their texts.

    A trained judge learnt one spelling, and its threshold was fitted on that, so it has the pair alone.
    """
    known = _tokens.setdefault(encoder, {})
    if pair not in known:
        known[pair] = _spelt(encoder, pair)
    return known[pair]


def _spelt(encoder: Encoder, pair: tuple[int, int]) -> dict[int, str]:
    yes, no = spellings((encoder.decode(pair[:1]), encoder.decode(pair[1:])))
    forms = (space + form for word in yes + no for form in (word, word.title(), word.upper()) for space in (" ", ""))
    others = () if encoder.trained else (encoder.text(form)[0] for form in forms)
    return {token: encoder.decode([token]) for token in (*pair, *others)}


def odds_of(encoder: Encoder, pair: tuple[int, int], written: int, chances: Sequence[float]) -> tuple[float, float]:
    """P(yes) and P(no), from the probabilities of `verdict_tokens`."""
    texts = verdict_tokens(encoder, pair)
    rivals = [
        (text, chance)
        for (token, text), chance in zip(texts.items(), chances, strict=True)
        if token in pair or chance >= _IN_THE_RUNNING
    ]
    return weigh((texts[pair[0]], texts[pair[1]]), texts.get(written, ""), rivals)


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
    mark = encoder.opened(request.messages)
    return Completion(
        mark + text[: min(stops, default=len(text))],
        finish,
        odds=tuple((len(mark + encoder.decode(ids[: place + 1])), *pair) for place, pair in odds.items()),
        prompt_tokens=prompt_tokens,
        completion_tokens=len(ids),
    )
