"""The requests that one critique takes, and the ways in which a reply can fail it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from genprm.backends.base import Completion, Request
from genprm.backends.client import Client
from genprm.config.settings import Judging
from genprm.errors import Stopped
from genprm.formats.base import WORDS, Format
from genprm.formats.dialogue import Dialogue
from genprm.judges.sums import with_right_sums
from genprm.models.thinking import closes_unopened, split_thinking, still_thinking, without_thinking
from genprm.models.tokens import ASKS
from genprm.records import Message, Solution, Status, say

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


def failure_of(reply: Completion) -> tuple[Status, str] | None:
    if reply.finish == "stop":
        return None
    status, reason = _FAILURES[reply.finish]
    return status, reply.detail or reason


def answer_of(reply: Completion) -> str:
    """A reply without its reasoning."""
    return without_thinking(reply.text).strip()


async def cut_off_thinking(client: Client, request: Request, reply: Completion) -> bool:
    """An endpoint's reply bears no mark if its template opened the thinking. A trivial question shows if it does."""
    if reply.finish != "length" or not client.backend.remote:
        return False
    if reply.reasoning or reply.hidden_tokens or split_thinking(reply.text)[1]:
        return False
    try:
        trial = await client.complete(Request((say("user", "Reply with the word OK."),), request.max_tokens))
    except Stopped:  # stored replies must still be read when their endpoint is gone
        return False
    return trial.finish != "stop" or closes_unopened(trial.text)


def request_for(format: Format, settings: Judging, remote: bool, messages: Sequence[Message], sample: int) -> Request:
    """An endpoint is sent only what the user set. A local engine needs a limit, and its samples must differ."""
    limit = settings.max_tokens or (None if remote else format.max_tokens)
    temperature = settings.temperature
    differs = settings.votes > 1 or (sample > 0 and isinstance(format, Dialogue))
    if temperature is None and differs and not remote:
        temperature = VOTING_TEMPERATURE
    if remote and settings.template_args.get(ASKS) is False and messages[-1].role != "assistant":
        messages = [*messages, say("assistant", "")]  # the server then opens the reply as training did
    return Request(
        tuple(messages),
        format.max_tokens if format.prefill else limit,
        temperature,
        settings.top_p,
        settings.top_k,
        format.stop if format.tool != "none" else (),
        settings.seed,
        sample,
        WORDS if settings.logprobs else (),
    )


@dataclass
class Exchange:
    """Plain chat with a model, for one critique. A reply that cannot be used raises `Failed`."""

    client: Client
    format: Format
    settings: Judging
    sample: int = 0
    tokens: int = 0
    thoughts: list[str] = field(default_factory=list)
    followed_up: bool = False
    thinks_unmarked: bool | None = None  # whether its replies start inside their thinking, once a whole one has come

    def request(self, messages: Sequence[Message]) -> Request:
        return request_for(self.format, self.settings, self.client.backend.remote, messages, self.sample)

    async def complete(self, request: Request, derives: bool) -> Completion:
        """A reply that `derives` has the judge's sums, and does not discuss a solution's."""
        if derives and self.settings.check_sums:
            return await with_right_sums(self.client, request)
        return await self.client.complete(request)

    async def send(self, messages: Sequence[Message], derives: bool = False, **changes: Any) -> Completion:
        """The reply may be cut off."""
        reply = await self.complete(self._plain_request(messages, **changes), derives)
        self.tokens += reply.completion_tokens
        failure = failure_of(reply)
        if failure and reply.finish != "length":
            raise Failed(*failure)
        return reply

    async def answered(self, messages: Sequence[Message], derives: bool = False) -> Completion:
        """The reply may be cut off, but only after its thinking."""
        reply = await self.send(messages, derives)
        if reply.finish != "length":
            return self._whole(reply)
        if not answer_of(reply) or await self._only_thought(messages, reply):
            raise Failed(*_FAILURES["length"])
        return reply

    async def finished(self, messages: Sequence[Message], **changes: Any) -> Completion:
        """The reply is whole, and its thinking is noted."""
        reply = self._whole(await self.send(messages, **changes))
        if thought := reply.reasoning.strip() or split_thinking(reply.text)[0]:
            self.thoughts.append(thought)
        return reply

    async def solve(self, solution: Solution) -> str:
        """The model's own solution. The request holds the problem alone, so all its solutions share one reply."""
        solved = answer_of(await self.answered(self.format.solving(solution), derives=True))
        if not solved:
            raise Failed("unparsed", "asked to solve the problem first, it wrote nothing")
        return solved

    def _whole(self, reply: Completion) -> Completion:
        if failure := failure_of(reply) or (LEFT_OPEN if still_thinking(reply.text) else None):
            raise Failed(*failure)
        self.thinks_unmarked = closes_unopened(reply.text)
        return reply

    async def _only_thought(self, messages: Sequence[Message], reply: Completion) -> bool:
        if self.thinks_unmarked is None:
            return await cut_off_thinking(self.client, self._plain_request(messages), reply)
        return self.thinks_unmarked and not closes_unopened(reply.text)

    def _plain_request(self, messages: Sequence[Message], **changes: Any) -> Request:
        return replace(self.request(messages), **{"words": (), "stop": (), **changes})
