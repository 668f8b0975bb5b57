"""The calculator inside a judge's reasoning: a wrong sum is put right, and the judge goes on from there."""

import re
from dataclasses import replace

from genprm.backends.base import Completion, Request
from genprm.backends.client import Client
from genprm.records import say
from genprm.tools import calculator
from genprm.tools.claims import find_claims

_MOST_MENDS = 4  # of one reply
_CLAUSE = re.compile(r"(?:[^\n;.]|\.(?=\d))+")
_RESULT = re.compile(r"= *\\?\$?(-?\d+(?:,\d{3})*(?:\.\d+)?)")
_QUOTING = re.compile(r"\b(?:the|this) step\b", re.IGNORECASE)


def mended(text: str) -> str | None:
    """The text up to its first wrong sum, with the right result. What it quotes from the step stays as it is."""
    for clause in _CLAUSE.finditer(text):
        reasoning = _QUOTING.split(clause[0])[0]
        for claim in find_claims(reasoning):
            outcome, claimed = calculator.run(claim), claim.partition("=")[2]
            results = [found for found in _RESULT.finditer(reasoning) if found[1].replace(",", "") == claimed]
            if outcome.startswith(calculator.FAILS) and len(results) == 1:
                return text[: clause.start() + results[0].start(1)] + outcome.removeprefix(calculator.FAILS)
    return None


async def with_right_sums(client: Client, request: Request) -> Completion:
    """One reply, joined from its pieces. Nothing changes on an endpoint that cannot continue a reply."""
    reply, begun = await client.complete(request), ""
    messages = request.messages[:-1] if request.messages[-1].role == "assistant" else request.messages
    for _ in range(_MOST_MENDS):
        start = mended(reply.text)
        if start is None or start == begun or reply.reasoning or not await client.can_prefill():
            break
        begun = start
        rest = await client.complete(replace(request, messages=(*messages, say("assistant", begun))))
        reply = replace(
            rest,
            text=begun + rest.text,
            odds=tuple((len(begun) + end, yes, no) for end, yes, no in rest.odds),
            completion_tokens=reply.completion_tokens + rest.completion_tokens,
        )
    return reply
