"""What a client's requests have cost, or may have."""

from dataclasses import dataclass

from genprm.backends.base import Backend, Completion
from genprm.config.settings import Engine
from genprm.store.cache import Cache
from genprm.store.ledger import open_ledger
from genprm.store.scratch import Tally

Tokens = tuple[int, int]  # of a prompt, and of its reply


@dataclass
class Usage:
    """Tokens and cost cover stored replies too, so they are the same after a resumed run as after a clean one."""

    requests: int = 0
    stored: int = 0
    failed: int = 0
    cut_off: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    hidden_tokens: int = 0
    unconfirmed_cost: float = 0.0  # the part of `cost` that is the most that unanswered requests can have cost
    cost: float | None = None

    def cost_so_far(self, share_done: float = 1.0) -> str:
        """For the progress line."""
        if self.cost is None:
            return ""
        text = f", ${self.cost:.4f}"
        if share_done < 1:
            text += f" of about ${self.cost / share_done:.2f}"
        if self.unconfirmed_cost:
            text += f" (with ${self.unconfirmed_cost:.4f} that may have been billed for requests that got no reply)"
        return text


def price_of(engine: Engine, prompt_tokens: float, completion_tokens: float) -> float:
    return (prompt_tokens * (engine.price_input or 0) + completion_tokens * (engine.price_output or 0)) / 1e6


class Bill:
    """Tries that gave no usable reply are noted in the cache, so they count after a restart too."""

    def __init__(self, backend: Backend, engine: Engine, cache: Cache) -> None:
        self._backend, self._engine, self._cache = backend, engine, cache
        self._priced = engine.price_input is not None
        self.usage = Usage(cost=0.0 if self._priced else None)
        self.ledger = open_ledger(type(engine).__name__) if engine.max_cost else None
        self.longest_reply = 0
        self._replies = Tally()
        self._losses: dict[str, Tokens] = {}  # as far as they are counted
        self._unconfirmed: Tokens = 0, 0

    def price(self, prompt_tokens: float, completion_tokens: float) -> float:
        return price_of(self._engine, prompt_tokens, completion_tokens) * self._backend.price_factor

    def count(self, key: str, reply: Completion) -> bool:
        """A reply that several rows share is paid for once, so it counts once. Says whether it is new."""
        if reply.storable and self._replies.add(key) > 1:
            return False
        usage = self.usage
        usage.requests += 1
        # An endpoint's limit on length can be raised under the same name, so such a row is worth sending again.
        usage.failed += reply.finish == "error" or (reply.finish == "too_long" and self._backend.remote)
        usage.cut_off += reply.finish == "length" and reply.completion_tokens != 1  # a verdict needs one token
        usage.hidden_tokens += reply.hidden_tokens
        if reply.storable:
            usage.prompt_tokens += reply.prompt_tokens
            usage.completion_tokens += reply.completion_tokens
            self.longest_reply = max(self.longest_reply, reply.completion_tokens)
            self._enter(key, (reply.prompt_tokens, reply.completion_tokens))
        elif reply.prompt_tokens:
            self.note_waste(key, reply)
        return True

    def note_waste(self, key: str, reply: Completion) -> None:
        """A reply was billed, and cannot be used."""
        self.longest_reply = max(self.longest_reply, reply.completion_tokens)
        self._cache.add_wasted(key, reply.prompt_tokens, reply.completion_tokens)
        self.count_losses(key)

    def note_unanswered(self, key: str, tokens: Tokens) -> None:
        """Noted before a request leaves, so that a kill loses nothing. An answer takes it back with negative tokens."""
        if self._priced and self._backend.waits_on_close:
            self._cache.add_wasted(f"unanswered {key}", *tokens)

    def count_losses(self, key: str) -> None:
        """Bring the bill up to what the cache has noted of a request that this client does not have in flight."""
        if news := self._news(key):
            self.usage.prompt_tokens += news[0]
            self.usage.completion_tokens += news[1]
            self._enter(f"wasted {key}", self._losses[key])
        key = f"unanswered {key}"
        if self._priced and (news := self._news(key)):
            self._unconfirmed = self._unconfirmed[0] + news[0], self._unconfirmed[1] + news[1]
            self._enter(key, self._losses[key])

    def _news(self, key: str) -> Tokens | None:
        counted, noted = self._losses.get(key, (0, 0)), self._cache.wasted(key) or (0, 0)
        if noted == counted:
            return None
        self._losses[key] = noted
        return noted[0] - counted[0], noted[1] - counted[1]

    def _enter(self, key: str, tokens: Tokens) -> None:
        usage = self.usage
        if self._priced:
            usage.unconfirmed_cost = self.price(*self._unconfirmed)
            usage.cost = self.price(usage.prompt_tokens, usage.completion_tokens) + usage.unconfirmed_cost
        if self.ledger:
            self.ledger.enter(key, self.price(*tokens))
