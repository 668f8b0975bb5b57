"""The requests that one critique takes, and the ways in which a reply can fail it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from genprm.backends.base import Completion, Request
from genprm.backends.client import Client
from genprm.config.settings import Judging
from genprm.formats.base import WORDS, Format
from genprm.models.thinking import split_thinking, still_thinking
from genprm.records import Critique, Message, Solution, Status, StepCritique, conclude

VOTING_TEMPERATURE = 0.6  # what GenPRM and ThinkPRM sample their votes at
LEFT_OPEN: tuple[Status, str] = ("truncated", "the reply ends inside its thinking or a check")
FOLLOWED_UP = "read after a follow-up"
_FAILURES: dict[str, tuple[Status, str]] = {
    "length": ("truncated", "the reply was cut off; raise max_tokens"),
    "refused": ("refused", "the model refused"),
    "too_long": ("too_long", "the prompt is too long"),
    "error": ("error", "the request failed"),
}


class Failed(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        self.status, self.detail = status, detail

    def at_step(self, solution: Solution, judged: Sequence[StepCritique], tokens: int) -> Critique:
        status: Status = "incomplete" if judged and self.status == "unparsed" else self.status
        return conclude(solution, judged, failure=(status, f"step {len(judged) + 1}: {self.detail}"), tokens=tokens)


def failure_of(reply: Completion) -> tuple[Status, str] | None:
    if reply.finish == "stop":
        return None
    status, reason = _FAILURES[reply.finish]
    return status, reply.detail or reason


def answer_of(reply: Completion) -> str:
    """A reply without its reasoning."""
    return reply.text[split_thinking(reply.text)[1] :].strip()


def request_for(style: Format, settings: Judging, remote: bool, messages: Sequence[Message], sample: int) -> Request:
    """An endpoint is sent only what the user set. A local engine needs a limit, and its samples must differ."""
    limit = settings.max_tokens or (None if remote else style.max_tokens)
    temperature = settings.temperature
    differs = settings.votes > 1 or (sample > 0 and style.judge == "dialogue")
    if temperature is None and differs and not remote:
        temperature = VOTING_TEMPERATURE
    return Request(
        tuple(messages),
        style.max_tokens if style.prefill else limit,
        temperature,
        settings.top_p,
        settings.top_k,
        style.stop if style.tool != "none" else (),
        settings.seed,
        sample,
        WORDS if settings.logprobs else (),
    )


@dataclass
class Exchange:
    """Plain chat with a model, for one critique. A reply that cannot be used raises `Failed`."""

    client: Client
    style: Format
    settings: Judging
    sample: int = 0
    tokens: int = 0
    thoughts: list[str] = field(default_factory=list)
    followed_up: bool = False

    async def send(self, messages: Sequence[Message], **changes: Any) -> Completion:
        """The reply may be cut off."""
        request = request_for(self.style, self.settings, self.client.backend.remote, messages, self.sample)
        reply = await self.client.complete(replace(request, **{"words": (), "stop": (), **changes}))
        self.tokens += reply.completion_tokens
        failure = failure_of(reply)
        if failure and reply.finish != "length":
            raise Failed(*failure)
        return reply

    async def answered(self, messages: Sequence[Message], **changes: Any) -> Completion:
        """The reply may be cut off, but only after its reasoning."""
        reply = await self.send(messages, **changes)
        if reply.finish == "length" and not answer_of(reply):
            raise Failed(*_FAILURES["length"])
        if still_thinking(reply.text):
            raise Failed(*LEFT_OPEN)
        return reply

    async def finished(self, messages: Sequence[Message], **changes: Any) -> Completion:
        """The reply is whole, and its reasoning is noted."""
        reply = await self.answered(messages, **changes)
        if reply.finish == "length":
            raise Failed(*_FAILURES["length"])
        thought = reply.reasoning.strip() or split_thinking(reply.text)[0]
        if thought:
            self.thoughts.append(thought)
        return reply

    async def solve(self, solution: Solution) -> str:
        """The model's own solution. The request holds the problem alone, so all its solutions share one reply."""
        own = answer_of(await self.answered(self.style.solving(solution)))
        if not own:
            raise Failed("unparsed", "asked to solve the problem first, it wrote nothing")
        return own
