"""Where Ollama differs from the other servers: it ignores a template's variables, and cuts what does not fit."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from genprm.backends.base import Completion, Request
from genprm.backends.chat_reply import billed_for
from genprm.backends.cuts import has_fewer_tokens_than_words
from genprm.backends.faults import Rejected
from genprm.records import Json, say
from genprm.runtime import progress

_DEFAULT_CONTEXT = 4096


def reasoning_effort(variables: Json) -> str | None:
    """It has a field of its own for the two variables that concern thinking."""
    for name in variables.keys() - {"enable_thinking", "reasoning_effort"}:
        progress.warn(f"Ollama takes no template variables, so template_args.{name} has no effect.")
    return "none" if variables.get("enable_thinking") is False else variables.get("reasoning_effort")


@dataclass
class Ollama:
    model: str
    url: str
    listing: Callable[[str, str], Awaitable[list[Json]]]
    send: Callable[[Request], Awaitable[Json]]
    context: int | None = None  # 0 if it does not say

    async def has_cut(self, request: Request, read: Completion, most_tokens: int) -> bool:
        """It bills nothing, so where a prompt may be past the context, a second request settles it."""
        if self.context is None:
            loaded = await self.listing(f"{self.url.removesuffix('/v1')}/api/ps", "models")
            ours = [model for model in loaded if model.get("name") in (self.model, f"{self.model}:latest")]
            self.context = ours[0].get("context_length", 0) if ours else 0
        tokens = read.prompt_tokens
        if self.context and tokens + read.completion_tokens > self.context:  # the prompt made way for the reply
            return True
        if max(tokens, most_tokens) < (self.context or _DEFAULT_CONTEXT):
            return False
        if has_fewer_tokens_than_words(request, tokens):
            return True
        try:
            longer = billed_for(await self.send(_padded(request)))
        except Rejected:  # the padding itself passed the context, and this server says so
            return False
        return not longer or longer.prompt_tokens <= tokens


def _padded(request: Request) -> Request:
    """With a longer first question, which is what goes first. Unless the prompt is cut, its count must grow."""
    turns = list(request.messages)
    place = [turn.role for turn in turns].index("user")
    turns[place] = say("user", turns[place].text + " x" * 8)
    return replace(request, messages=tuple(turns), max_tokens=1)
