"""What ThinkPRM adds to a critique of the whole solution: further passes, and a score from its closing question."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from genprm.errors import GenprmError
from genprm.formats.whole import QUESTION
from genprm.judges.exchange import Exchange, Failed
from genprm.judges.whole import WholeJudge
from genprm.models.thinking import reopened, split_thinking, with_thinking
from genprm.records import Critique, Message, Solution, conclude, say

_RECHECKS = (
    "Wait. I should go through the steps again.",
    "Before I answer, I will test each step once more.",
    "I may have missed something, so here is another pass.",
    "One last look at every step.",
)


def _rechecking(said: str, number: int) -> str:
    """A reply with its ending taken off and its thinking left open, so that the model reviews the steps again."""
    body = said.rpartition(QUESTION)[0] or said
    return f"{reopened(body).rstrip()}\n\n{_RECHECKS[number % len(_RECHECKS)]}\n\n"


class ThinkPrmJudge(WholeJudge):
    async def _review(
        self, exchange: Exchange, solution: Solution, all_steps: bool, messages: list[Message]
    ) -> tuple[Critique, str]:
        critique, said = await super()._review(exchange, solution, all_steps, messages)
        if self._settings.rechecks and not await self.client.can_prefill():
            raise GenprmError("rechecks need a model that continues a reply, such as a local one or vLLM's server.")
        for number in range(self._settings.rechecks):  # the last pass that can be read counts
            begun = say("assistant", _rechecking(said, number))
            again, more = await self._ask(solution, all_steps, exchange.request([*messages, begun]))
            critique = replace(again if again.status == "ok" else critique, tokens=critique.tokens + again.tokens)
            said = begun.text + more
        if self._settings.score == "closing" and critique.status == "ok":
            critique = await self._closed(exchange, solution, messages, said, critique)
        return critique, said

    async def _closed(
        self, exchange: Exchange, solution: Solution, messages: list[Message], said: str, critique: Critique
    ) -> Critique:
        """The closing question is written for the model, and its Yes is weighed against its No."""
        if not await self.client.can_prefill():
            raise GenprmError("score=closing needs a model that continues a reply, such as a local one.")
        before = said.rpartition(QUESTION)[0] if QUESTION in said else f"{said.rstrip()}\n"
        if critique.reasoning and not split_thinking(said)[0]:  # an endpoint returned it in a field of its own
            before = with_thinking(critique.reasoning, before.lstrip())
        begun = say("assistant", before + QUESTION)
        try:
            reply = await exchange.send([*messages, begun], max_tokens=1, temperature=0.0, words=(("Yes", "No"),))
        except Failed as failed:
            return conclude(solution, [], failure=(failed.status, failed.detail), tokens=critique.tokens)
        score = self._probability(reply, reply.odds[0][0]) if reply.odds else None
        if score is None:
            failure = "the closing question got no probabilities for Yes and No"
            return conclude(solution, [], failure=("unparsed", failure), tokens=critique.tokens)
        return replace(critique, score=score, tokens=critique.tokens + 1)

    def _average(self, solution: Solution, votes: Sequence[Critique], all_steps: bool) -> Critique:
        critique = super()._average(solution, votes, all_steps)
        if self._settings.score == "closing" and critique.status == "ok":
            return replace(critique, score=fmean(vote.score for vote in votes if vote.score is not None))
        return critique
