"""A judge that takes one turn a step, and may call its tool in the middle of a turn."""

from dataclasses import replace

from genprm.backends.base import Completion, Request
from genprm.formats.base import CUE, left_open, verdict_word
from genprm.formats.stepwise import StepFormat
from genprm.formats.verdicts import last_verdict, rationale_around, without_quotes
from genprm.judges.calculator import account_of
from genprm.judges.exchange import LEFT_OPEN, Exchange, Failed, failure_of
from genprm.judges.turns import TurnJudge
from genprm.models.thinking import split_thinking
from genprm.records import Check, Message, Solution, StepCritique, say
from genprm.tools import calculator


class StepJudge(TurnJudge[StepFormat]):
    async def _turn(
        self, exchange: Exchange, solution: Solution, messages: list[Message], earlier: list[StepCritique]
    ) -> tuple[StepCritique, Message]:
        format, parts = self._format, list(self._format.prefill)
        checks: list[Check] = []
        lead = "".join(format.prefill)  # the part of the closing text that was written for the model
        while True:
            begun = [say("assistant", *parts)] if parts else []
            request = exchange.request([*messages, *begun])
            reply = await self._complete(exchange, request)
            exchange.tokens += reply.completion_tokens
            if (failure := failure_of(reply)) and not (format.prefill and reply.finish == "length"):
                raise Failed(*failure)
            if format.prefill and reply.odds and (chance := self._probability(reply, reply.odds[0][0])) is not None:
                return self._scored(True, chance, ""), say("assistant", *parts, "", verdict_word(chance >= 0.5))
            if lead or not request.stop or (call := format.call_in(reply.text)) is None:
                break
            if len(checks) == format.max_calls:
                raise Failed("truncated", f"it called its tool more than {format.max_calls} times")
            checks.append(await self._run(call[1], [check for step in earlier for check in step.checks] + checks))
            if not self._sandbox and checks[-1].output.startswith(calculator.UNREADABLE):
                # It is no evidence, yet a student takes any result but "true" for an error. So it never sees this one.
                lead = CUE
                parts += [format.prose_in(call[0]) + CUE, ""]
            else:
                parts += [call[0], format.result(checks[-1].output)]

        if left_open(reply.text):
            raise Failed(*LEFT_OPEN)
        start = split_thinking(reply.text)[1]
        closing = lead + reply.text[start:]
        if (found := last_verdict(without_quotes(closing, [solution.steps[len(earlier)]]))) is None:
            raise Failed("unparsed", f"no verdict in {reply.text[:200]!r}")
        prose = [rationale_around(format.prose_in(part), None) for part in parts[::2] if not part.endswith(CUE)]
        rationale = "\n".join(filter(None, [*prose, rationale_around(closing, found)]))
        if not rationale and format.tool == "calculator":
            rationale = account_of(checks)
        probability = None if found.negated else self._probability(reply, start + found.end - len(lead))
        step = self._scored(found.verdict, probability, rationale)
        return replace(step, checks=tuple(checks)), say("assistant", *parts, *[""] * (len(parts) % 2), reply.text)

    async def _complete(self, exchange: Exchange, request: Request) -> Completion:
        """Some templates trim the line end off a reply that a server is to continue. The model then writes it again."""
        reply = await exchange.complete(request, derives=(self._format.name, self._format.tool) == ("compact", "none"))
        begun = request.messages[-1].role == "assistant"
        if not (self.client.backend.remote and begun and "\n" in request.stop and reply.finish == "stop") or reply.text:
            return reply
        reply = await self.client.complete(replace(request, stop=("\n>",)))  # where it would make up a check's result
        skipped = len(reply.text) - len(reply.text.lstrip())
        odds = tuple((end - skipped, yes, no) for end, yes, no in reply.odds)
        return replace(reply, text=reply.text[skipped:].partition("\n")[0], odds=odds)

    async def _run(self, source: str, earlier: list[Check]) -> Check:
        if self._sandbox:
            return await self._sandbox.check(source, earlier)
        return Check("expression", source, calculator.run(source))
