"""Each step's score with the tokens that it covers, for trainers that give credit token by token."""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, starmap
from typing import Any

from genprm.judges.base import Context, Judge, as_context
from genprm.judges.scoring import steps_of
from genprm.models.thinking import split_thinking
from genprm.records import Solution
from genprm.rewards.completions import chat_prompt, decoded
from genprm.runtime import loop, progress
from genprm.sources.steps import MAX_STEPS


@dataclass(frozen=True)
class StepReward:
    """A step of a completion, which is its tokens `start` to `end`, that one excluded.

    `reward` is P(right) - P(wrong). `sum_return` adds it to those of all later steps, so more steps earn more.
    `min_return` is the worst step's reward, up to and at that step, and 0 after it, as PURE has it.
    """

    text: str
    start: int
    end: int
    score: float
    reward: float
    sum_return: float
    min_return: float


def step_rewards(
    judge: Judge,
    problems: Sequence[str],
    completion_ids: Sequence[Sequence[int]],
    tokenizer: Any,
    *,
    prompts: Sequence[str] | None = None,
    contexts: Sequence[Context] | None = None,
    splitter: str = "auto",
) -> list[list[StepReward] | None]:
    """For each completion, its steps, whose spans cover all its tokens. None where the judge failed on any step.

    `prompts` are the texts that the policy went on from. Without them, the tokenizer's chat template is taken to have
    written them. They show whether a completion starts inside its thinking.
    """
    judge.require_steps("A reward")

    async def rewarded(problem: str, ids: Sequence[int], prompt: str, context: Context) -> list[StepReward] | None:
        steps = steps_of(decoded(ids, tokenizer, prompt), splitter)
        if not 0 < len(steps) <= MAX_STEPS:
            return []
        critique = await judge.for_scores().assess(Solution("0", problem, steps, context=as_context(context)), True)
        scores = [step.score for step in critique.steps if step.score is not None]
        if critique.status != "ok" or len(scores) < len(steps):
            progress.warn(f"The judge failed on some completions ({critique.status}).")
            return None
        return _rewards(steps, scores, _token_ends(steps, ids, tokenizer))

    async def together() -> list[list[StepReward] | None]:
        return await asyncio.gather(*starmap(rewarded, rows))

    prompts = prompts or [chat_prompt(tokenizer, [{"role": "user", "content": "?"}])] * len(problems)
    rows = zip(problems, completion_ids, prompts, contexts or [None] * len(problems), strict=True)
    return loop.wait(together())


def _token_ends(steps: Sequence[str], ids: Sequence[int], tokenizer: Any) -> list[int]:
    """Found by decoding prefixes of the very ids: encoding the text again may give other tokens."""

    def length(count: int) -> int:
        return len(tokenizer.decode(ids[:count]).rstrip("\ufffd"))  # of whole characters

    text = tokenizer.decode(ids)
    answer = split_thinking(text)[1]
    ends, place = [], answer if steps[0].splitlines()[0] in text[answer:] else 0  # a step may precede the thinking
    for step in steps[:-1]:
        for line in step.splitlines():  # empty lines may have been taken out of it
            place = max(place, text.find(line, place) + len(line))
        ends.append(bisect_left(range(len(ids)), place, key=length))
    return [*ends, len(ids)]


def _rewards(steps: Sequence[str], scores: list[float], ends: list[int]) -> list[StepReward]:
    rewards = [2 * score - 1 for score in scores]
    sums = list(accumulate(reversed(rewards)))[::-1]
    lowest = min(rewards)
    # Of equal steps, the first wrong one is to blame, but all right ones get the credit.
    tied = [index for index, reward in enumerate(rewards) if reward == lowest]
    worst = tied[0] if lowest < 0 else tied[-1]
    starts = [0, *ends]
    return [
        StepReward(step, starts[n], ends[n], scores[n], rewards[n], sums[n], lowest if n <= worst else 0.0)
        for n, step in enumerate(steps)
    ]
