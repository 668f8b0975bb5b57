"""What the judges share that meet one step a turn."""

from abc import abstractmethod
from dataclasses import replace
from typing import TypeVar

from genprm.formats.dialogue import Dialogue
from genprm.formats.stepwise import StepFormat
from genprm.judges.exchange import FOLLOWED_UP, Exchange, Failed
from genprm.judges.generative import GenerativeJudge
from genprm.records import Critique, Message, Solution, Status, StepCritique, conclude

F = TypeVar("F", bound=Dialogue | StepFormat)


class TurnJudge(GenerativeJudge[F]):
    reuses_prefixes = True

    async def _once(self, solution: Solution, all_steps: bool, sample: int) -> Critique:
        if self._format.prefill or self._format.tool != "none":
            await self._require_prefill()
        exchange = Exchange(self.client, self._format, self._settings, sample)
        messages: list[Message] = []
        steps: list[StepCritique] = []
        try:
            solved = await exchange.solve(solution) if self._settings.solve_first else None
            for index in range(len(solution.steps)):
                messages += self._format.ask(solution, index, solved)
                step, turn = await self._turn(exchange, solution, messages, steps)
                messages.append(turn)
                steps.append(step)
                if not step.verdict and not all_steps:
                    break
        except Failed as failed:
            status: Status = "incomplete" if steps and failed.status == "unparsed" else failed.status
            failure = status, f"step {len(steps) + 1}: {failed.detail}"
            return conclude(solution, steps, failure=failure, tokens=exchange.tokens)
        critique = conclude(solution, steps, reasoning="\n\n".join(exchange.thoughts), tokens=exchange.tokens)
        return replace(critique, detail=FOLLOWED_UP) if exchange.followed_up else critique

    @abstractmethod
    async def _turn(
        self, exchange: Exchange, solution: Solution, messages: list[Message], earlier: list[StepCritique]
    ) -> tuple[StepCritique, Message]:
        """The critique of the step after the `earlier` ones, and the reply that later turns see."""
