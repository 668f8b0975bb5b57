"""A judge that is asked about one step a turn. It needs only plain chat, so any hosted model can be asked so."""

from dataclasses import replace

from genprm.backends.base import Completion
from genprm.formats.dialogue import FOLLOW_UP, SPELLINGS, Dialogue
from genprm.formats.sentences import finished_part
from genprm.formats.verdicts import last_verdict, without_quotes
from genprm.judges.exchange import Exchange, Failed, answer_of
from genprm.judges.turns import TurnJudge
from genprm.models.thinking import split_thinking, still_thinking
from genprm.records import Message, Solution, StepCritique, say
from genprm.runtime import progress

_DECISIVE = 0.5  # of the probability; with less on the verdict words, the model means to say something else first


class DialogueJudge(TurnJudge[Dialogue]):
    def for_scores(self) -> "DialogueJudge":
        """A user who set `explain` has asked for reasons."""
        if self._settings.explain:
            return self
        return DialogueJudge(self.client, self._format, self._settings.model_copy(update={"explain": "none"}))

    async def _turn(
        self, exchange: Exchange, solution: Solution, messages: list[Message], earlier: list[StepCritique]
    ) -> tuple[StepCritique, Message]:
        step = await self._verdict(exchange, messages, solution.steps[len(earlier)])
        verdict, explain = bool(step.verdict), self._settings.explain or "errors"
        answer = self._format.answer(verdict)
        # The reason is asked aside, so no later verdict depends on whether it was.
        if explain == "all" or (explain == "errors" and not verdict):
            question = self._format.why(solution, len(earlier), verdict)
            step = replace(step, rationale=await self._reason(exchange, [*messages, answer, question]))
        return step, answer

    async def _verdict(self, exchange: Exchange, messages: list[Message], text: str) -> StepCritique:
        # One token is enough from a local model. An endpoint may think first, and would bill for a cut-off thought.
        words = SPELLINGS if self._settings.logprobs else ()
        if words and not self.client.backend.remote:
            reply = await exchange.send(messages, words=words, max_tokens=1)
            for _, yes, no in reply.odds:
                if yes + no >= _DECISIVE and not still_thinking(reply.text):
                    return self._scored(yes > no, yes / (yes + no), "")  # the threshold has the last word
        reply = await exchange.finished(messages, words=words)
        step = self._read(reply, text)
        if step is None and self._settings.follow_up:
            exchange.followed_up = True
            again = [*messages, say("assistant", answer_of(reply)), say("user", FOLLOW_UP)]
            step = self._read(await exchange.finished(again, words=words), text)
        if step is None:
            raise Failed("unparsed", f"no verdict in {answer_of(reply)[:200]!r}")
        return step

    def _read(self, reply: Completion, text: str) -> StepCritique | None:
        start = split_thinking(reply.text)[1]
        found = last_verdict(without_quotes(reply.text[start:], [text]))
        if found is None:
            return None
        probability = None if found.negated else self._probability(reply, start + found.end)
        if self._settings.threshold not in (None, 0.5) and self.client.backend.remote and not reply.odds:
            progress.warn("Some replies came with no log-probabilities. The threshold has no effect on those.")
        return self._scored(found.verdict, probability, "")

    async def _reason(self, exchange: Exchange, messages: list[Message]) -> str:
        """The verdict stands if its reason runs on too long. The unfinished sentence is left out."""
        reply = await exchange.answered(messages)
        return finished_part(answer_of(reply)) if reply.finish == "length" else answer_of(reply)
