"""Find out whether an endpoint continues a reply that was begun for it, by the prompt tokens that it reports."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from genprm.backends.base import Completion, Request
from genprm.errors import Stopped
from genprm.records import say


async def continues_replies(complete: Callable[[Request], Awaitable[Completion]]) -> bool:
    async def length(request: Request) -> int:
        """0 if the request is refused."""
        reply = await complete(request)
        if reply.finish == "error" and not reply.detail.startswith("HTTP 4"):  # a 4xx is an answer: it cannot
            raise Stopped(f"The endpoint did not say whether it continues a reply ({reply.detail}). Try again.")
        return reply.prompt_tokens if reply.finish in ("stop", "length") else 0

    question = Request((say("user", "Count to ten."),), max_tokens=2)
    prefilled = replace(question, messages=(*question.messages, say("assistant", "One")))
    plain, begun = await length(question), await length(prefilled)
    if not begun:
        return False
    # The word alone adds a token or two, and a new turn several. R1's template leaves out its opening mark.
    if begun != plain and begun <= plain + 2:
        return True
    # Qwen3's adds an empty thought, as long as a new turn. But only a server that continues can be told not to.
    return await length(replace(prefilled, new_turn=True)) > begun
