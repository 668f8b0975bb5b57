"""What every engine offers: one call from a request to a completion."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from genprm import registry
from genprm.models import loading
from genprm.records import Json, Message, digest

Finish = Literal["stop", "length", "refused", "too_long", "error"]
LOCAL_MAX_TOKENS = 2048  # for a local engine, when the request sets no limit
GIVEN = ("labels", "outcomes")  # teachers that only repeat what the data says


@dataclass(frozen=True)
class Spec:
    """A SPEC, taken apart."""

    scheme: str  # a backend's, one of GIVEN, "replay", "calculator", "server", a guest's, or "" for a bare name
    name: str
    url: str = ""
    parts: tuple["Spec", ...] = ()  # the judges that a guest's scheme puts together

    @property
    def is_model(self) -> bool:
        return self.scheme == "" or self.scheme in registry.BACKENDS

    @property
    def has_weights(self) -> bool:
        """Whether its name is that of a folder, or of a model on the hub."""
        return self.scheme in ("", "hf", "vllm")

    def stamp(self) -> Json:
        """For a stage's fingerprint: changes with the endpoint or the files, and needs no network."""
        if self.parts:
            return {"parts": [part.stamp() for part in self.parts]}
        folder = Path(self.name) / "judge" if (Path(self.name) / "judge").is_dir() else Path(self.name)
        return {
            "url": self.url,
            "files": loading.folder_stamp(folder) if self.has_weights and folder.is_dir() else None,
        }


@dataclass(frozen=True, slots=True)
class Request:
    """None leaves a setting to the endpoint; a local engine is then greedy. A last assistant turn is continued."""

    messages: tuple[Message, ...]
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    sample: int = 0
    words: tuple[tuple[str, str], ...] = ()  # (yes, no) pairs whose probabilities are wanted
    new_turn: bool = False  # a last assistant turn is not to be continued
    allowance: int | None = None  # the reply tokens that max_cost allows, where max_tokens sets no limit

    @property
    def key(self) -> str:
        turns = [(message.role, message.parts) for message in self.messages]
        sampling = self.max_tokens, self.temperature, self.top_p, self.top_k, self.stop, self.seed, self.sample
        return digest(turns, sampling, self.words, *["new turn"] * self.new_turn)

    @property
    def random_seed(self) -> int:
        """Hashed, because engines give neighbouring seeds overlapping samples."""
        return int(self.key[:8], 16) >> 1

    @property
    def estimated_tokens(self) -> int:
        """Prompt size with no tokenizer at hand: maths runs at about 3.5 characters a token."""
        return sum(round(len(message.text) / 3.5) + 4 for message in self.messages)

    @property
    def most_tokens(self) -> int:
        """With any tokenizer: a token holds at least a byte, and a template adds a few to each turn."""
        size = sum(len(message.text.encode(errors="replace")) + 16 for message in self.messages)
        return max(size, 200)  # a template may bring a system prompt

    def lacked_room_for(self, reply: "Completion") -> bool:
        """Whether the allowance cut a reply off, and not a limit of the model's. Providers' counts are not exact."""
        return bool(self.allowance and reply.finish == "length" and reply.completion_tokens >= 0.9 * self.allowance)


@dataclass(frozen=True, slots=True)
class Completion:
    """`text` leaves out the stop string and any prefill."""

    text: str
    finish: Finish = "stop"
    reasoning: str = ""
    # (offset in `text` where a verdict word ends, P(yes), P(no)). A one-token request always gets one.
    odds: tuple[tuple[int, float, float], ...] = ()
    prompt_tokens: int = 0
    completion_tokens: int = 0
    hidden_tokens: int = 0  # reasoning that was billed but not returned
    detail: str = ""

    @property
    def storable(self) -> bool:
        """Whether asking again would be in vain."""
        return self.finish not in ("error", "too_long")

    def to_dict(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__}

    @classmethod
    def from_dict(cls, row: Json) -> Self:
        return cls(**{**row, "odds": tuple(map(tuple, row["odds"]))})


class Transient(Exception):
    """A fault that another try may not meet. It is never stored."""

    def __init__(self, message: str, retry_after: float | None = None, billed: Completion | None = None) -> None:
        """`billed` has the tokens of a reply that was charged for, and cannot be used."""
        super().__init__(message)
        self.retry_after, self.billed = retry_after, billed


class Unanswered(Transient):
    """The request went out, and no word of its cost came back. So it may have been billed in full."""


class Backend(ABC):
    concurrency: int  # how many requests keep it busy
    remote = False
    waits_on_close = False  # for replies in flight, which would be paid for and lost
    claims = False  # whether to keep other commands from buying a reply that is on its way
    price_factor = 1.0
    answered = False  # whether any request of this run has a reply, new or stored

    @abstractmethod
    def identity(self) -> Json:
        """All that decides a reply apart from the request. Never a secret, never a speed setting."""

    def cache_prefix(self, template_args: Json) -> str:
        """With a request's key after it, this is where its reply is stored."""
        return digest(self.identity() | ({"template_args": template_args} if template_args else {}))

    async def start(self) -> None:  # noqa: B027
        """Load weights or connect. Called once, before the first request that is not in the cache."""

    @abstractmethod
    async def complete(self, request: Request) -> Completion: ...

    async def close(self) -> None:  # noqa: B027
        """Free the memory or the connection."""
