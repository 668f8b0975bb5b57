"""A judge whose code runs inside one turn, as in GenPRM: it stops at each closing fence, and goes on after the output.

A chat turn for each output would end a reasoning model's thinking, and most templates then drop what it had thought.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from genprm.backends.base import Request
from genprm.errors import GenprmError
from genprm.formats.base import left_open
from genprm.judges.exchange import LEFT_OPEN, Exchange, Failed
from genprm.judges.whole import CALLS_A_STEP, best_reading, critique_from
from genprm.methods.thinkprm import ThinkPrmJudge
from genprm.models.thinking import CLOSING, split_thinking
from genprm.records import Check, Critique, Message, Solution, conclude, say
from genprm.tools.sandbox import Sandbox

_FENCE = "\n```\n"


@dataclass
class Turn:
    """One reply under way."""

    exchange: Exchange
    messages: Sequence[Message]
    text: str = ""
    checks: list[Check] = field(default_factory=list)

    async def write(self, *stop: str) -> None:
        begun = [say("assistant", self.text)] if self.text else []
        reply = await self.exchange.send([*self.messages, *begun], stop=stop)
        self.text += reply.reasoning + f"\n{CLOSING}\n" * bool(reply.reasoning and reply.text) + reply.text
        if reply.finish == "length":
            raise Failed("truncated", "the reply was cut off; raise max_tokens")

    async def write_and_run(self, sandbox: Sandbox, most: int, earlier: Sequence[Check] = (), *stop: str) -> None:
        """Until it stops outside a fenced block, which it may open `most` times."""
        for _ in range(most + 1):
            await self.write(_FENCE, *stop)
            if self.text.count("```") % 2 == 0:
                return
            code = re.match(r"(?:python|py)[ \t]*\n(.*)", self.text.rpartition("```")[2], re.DOTALL)
            self.text += _FENCE
            if code:
                self.checks.append(await sandbox.check(code[1].strip(), [*earlier, *self.checks]))
                output = self.checks[-1].output.replace("```", "'''")
                self.text += f"[Code Output]\n\n```\n{output}\n```\n"
        raise Failed("truncated", f"it ran code more than {most} times")


class SameTurnJudge(ThinkPrmJudge):
    async def _ask(self, solution: Solution, all_steps: bool, request: Request) -> tuple[Critique, str]:
        assert self._sandbox
        if not await self.client.can_prefill():
            raise GenprmError("same_turn needs a model that continues a reply. For this one, set same_turn=false.")
        turn = Turn(Exchange(self.client, self._format, self._settings, request.sample), request.messages)
        try:
            await turn.write_and_run(self._sandbox, CALLS_A_STEP * len(solution.steps))
            critique = self._read(solution, all_steps, turn)
            if critique.status != "ok":  # it may have been stopped where it opened a block with no language
                await turn.write()
                critique = self._read(solution, all_steps, turn)
        except Failed as failed:
            critique = conclude(solution, [], failure=(failed.status, failed.detail))
        return replace(critique, tokens=turn.exchange.tokens), turn.text

    def _read(self, solution: Solution, all_steps: bool, turn: Turn) -> Critique:
        if left_open(turn.text):
            return conclude(solution, [], failure=LEFT_OPEN)
        reasoning, start = split_thinking(turn.text)
        parsed, in_body = best_reading(reasoning, turn.text[start:], solution.steps)
        read, place, checks = turn.text[start:] if in_body else reasoning, 0, []
        for check in turn.checks:
            found = read.find(check.source, place)
            if found >= 0:
                checks.append((found, check))
                place = found + len(check.source)
        critique = critique_from(solution, parsed, checks, all_steps)
        return replace(critique, reasoning=reasoning)
