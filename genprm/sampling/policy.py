"""Sample solutions from the policy."""

from dataclasses import replace

from genprm.backends.base import Completion, Request
from genprm.backends.client import Client
from genprm.config.settings import Policy
from genprm.formats.templates import render
from genprm.judges.exchange import cut_off_thinking
from genprm.models.thinking import OPENING, without_thinking
from genprm.records import Solution, say
from genprm.sources.steps import split_steps

_TEMPERATURE = 0.7  # for a local model; a greedy one would give the same solution N times


def policy_request(policy: Policy, problem: Solution, sample: int, remote: bool) -> Request:
    messages = [say("system", render(policy.system, problem))] if policy.system else []
    for example in policy.examples:
        asked = render(policy.prompt, Solution("example", example.problem, extra=example.columns))
        messages += [say("user", asked), say("assistant", example.solution.strip())]
    messages.append(say("user", render(policy.prompt, problem, policy.system or "")))
    temperature = _TEMPERATURE if policy.temperature is None and not remote else policy.temperature
    return Request(tuple(messages), policy.max_tokens, temperature, policy.top_p, policy.top_k, (), policy.seed, sample)


async def policy_reply(client: Client, request: Request) -> Completion:
    """One that was cut off in its thinking says so, even from an endpoint that leaves the opening mark out."""
    reply = await client.complete(request)
    if request.messages[-1].role != "assistant" and await cut_off_thinking(client, request, reply):
        return replace(reply, text=OPENING + reply.text)
    return reply


def solution_from(problem: Solution, sample: int, reply: Completion, splitter: str) -> Solution | None:
    """None if the policy wrote nothing to judge. A solution that was cut off is marked, and is never graded."""
    steps = split_steps(without_thinking(reply.text), splitter)
    if not steps or reply.finish not in ("stop", "length"):
        return None
    return replace(problem, id=f"{problem.id}-{sample}", steps=steps, unfinished=reply.finish == "length" or None)
