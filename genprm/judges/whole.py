"""A judge that critiques the whole solution in one reply, or in several when it runs code."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from genprm.backends.base import Request
from genprm.formats.base import left_open
from genprm.formats.follow_up import question, with_answer
from genprm.formats.sections import Parsed, parse_critique
from genprm.formats.whole import CODE, WholeFormat
from genprm.judges.exchange import FOLLOWED_UP, LEFT_OPEN, Exchange, Failed, answer_of, failure_of
from genprm.judges.generative import GenerativeJudge
from genprm.models.thinking import split_thinking, without_thinking
from genprm.records import Check, Critique, Message, Solution, StepCritique, conclude, say
from genprm.runtime import progress
from genprm.tools.sandbox import Sandbox

CALLS_A_STEP = 3
_CODE_AND_OUTPUT = re.compile(
    CODE.pattern + r"(?:\s*(?:</verify>\s*)?\W*(?:Code )?Output\W*?```\w*\n(.*?)```)?", re.DOTALL | re.I
)


def best_reading(
    reasoning: str, body: str, steps: Sequence[str], parse: Callable[..., Parsed] = parse_critique
) -> tuple[Parsed, bool]:
    """The verdicts of the reply proper or, if it has none, of the reasoning; and whether they came from the reply."""
    parsed = parse(body, steps)
    if parsed.unclear or not reasoning or any(section.verdict is not None for section in parsed.steps):
        return parsed, True
    return parse(f"{reasoning}\n\nConclusion\n{body}", steps), False


def _as_stated(verdict: bool, offset: int, rationale: str) -> StepCritique:
    return StepCritique(verdict, float(verdict), "text", rationale)


def critique_from(
    solution: Solution,
    parsed: Parsed,
    checks: Sequence[tuple[int, Check]],
    all_steps: bool,
    score: Callable[[bool, int, str], StepCritique] = _as_stated,
) -> Critique:
    """`checks` come with their offsets in the parsed text; `score` takes a verdict, its offset and its reason."""
    if parsed.unclear:
        return conclude(solution, [], failure=("unparsed", parsed.unclear))
    steps = []
    for section in parsed.steps:
        if section.verdict is None:
            steps.append(StepCritique(rationale=section.rationale))
            continue
        its_checks = tuple(check for offset, check in checks if section.start <= offset < section.end)
        rationale = section.rationale
        if its_checks:
            rationale = re.sub(r"\n{3,}", "\n\n", _CODE_AND_OUTPUT.sub("", rationale)).strip()
        steps.append(replace(score(section.verdict, section.verdict_end, rationale), checks=its_checks))
        later = [each.verdict for each in parsed.steps[len(steps) :]]
        if not section.verdict and later and all(verdict is None for verdict in later):
            steps[-1] = replace(steps[-1], verdict=False)  # it stopped here, so no threshold can carry it further
        if not steps[-1].verdict and not all_steps:
            break
    skipped = [number for number, step in enumerate(steps, 1) if step.verdict is None]
    if all_steps and 0 < len(skipped) < len(steps):
        return conclude(solution, steps, failure=("incomplete", f"step {skipped[0]} has no verdict"))
    return conclude(solution, steps)


async def checks_after_the_fact(text: str, sandbox: Sandbox) -> list[tuple[int, Check]]:
    """Run the code of a critique that was written without seeing real output, and note where the output disagrees."""
    checks: list[tuple[int, Check]] = []
    for block in _CODE_AND_OUTPUT.finditer(text):
        check = await sandbox.check(block[1].strip(), [check for _, check in checks])
        if block[2] is not None:
            contradicted = block[2].split() != check.output.split()
        else:
            contradicted = bool(re.search(r"\bFalse\b|Error\b", check.output))
        checks.append((block.start(), replace(check, contradicted=contradicted)))
    return checks


class WholeJudge(GenerativeJudge[WholeFormat]):
    async def _once(self, solution: Solution, all_steps: bool, sample: int) -> Critique:
        exchange = Exchange(self.client, self._format, self._settings, sample)
        try:
            solved = await exchange.solve(solution) if self._settings.solve_first else None
        except Failed as failed:
            return conclude(solution, [], failure=(failed.status, failed.detail), tokens=exchange.tokens)
        critique, _ = await self._review(exchange, solution, all_steps, self._format.ask(solution, all_steps, solved))
        return critique

    async def _review(
        self, exchange: Exchange, solution: Solution, all_steps: bool, messages: list[Message]
    ) -> tuple[Critique, str]:
        """The critique, and the reply that it was read from."""
        critique, said = await self._ask(solution, all_steps, exchange.request(messages))
        if critique.status == "unparsed" and self._settings.follow_up and not self._sandbox:
            critique = await self._follow_up(exchange, solution, all_steps, messages, said, critique)
        return replace(critique, tokens=critique.tokens + exchange.tokens), said

    async def _follow_up(
        self,
        exchange: Exchange,
        solution: Solution,
        all_steps: bool,
        messages: list[Message],
        said: str,
        unread: Critique,
    ) -> Critique:
        body = without_thinking(said).strip()
        if not body:
            return unread
        try:
            reply = await exchange.finished([*messages, say("assistant", body), say("user", question(all_steps))])
        except Failed as failed:
            return replace(unread, detail=f"{unread.detail}; the follow-up failed: {failed.detail}")
        parsed = with_answer(body, answer_of(reply), solution.steps)
        critique = critique_from(solution, parsed, [], all_steps)
        if critique.status != "ok":
            return replace(unread, detail=f"{unread.detail}; a follow-up did not settle it")
        return replace(critique, reasoning=unread.reasoning, tokens=unread.tokens, detail=FOLLOWED_UP)

    async def _ask(self, solution: Solution, all_steps: bool, request: Request) -> tuple[Critique, str]:
        """The critique, and the text of the last reply."""
        thoughts, said, tokens = [], "", 0
        checks: list[tuple[int, Check]] = []
        while True:
            reply = await self.client.complete(request)
            tokens += reply.completion_tokens
            thought, start = split_thinking(reply.text)
            thought, body = reply.reasoning.strip() or thought, reply.text[start:]
            if self._sandbox and not body.strip() and CODE.search(thought):
                thought, body = "", thought  # it stopped for its output while thinking
            if request.stop and reply.finish == "stop" and not body.strip():
                request = replace(request, stop=())  # it wrote the stop string in its thinking, where it ran no code
                continue
            thoughts.append(thought)
            failure = failure_of(reply)
            if not self._sandbox or (code := CODE.search(body)) is None:
                break
            if len(checks) == CALLS_A_STEP * len(solution.steps):
                failure = "truncated", f"it ran code more than {CALLS_A_STEP} times a step"
                break
            # What it wrote after the code was written blind, so it is thrown away and written again.
            check = await self._sandbox.check(code[1].strip(), [check for _, check in checks])
            checks.append((len(said) + code.start(), check))
            said += body[: code.end()] + "\n"
            turns = say("assistant", body[: code.end()]), self._format.tool_turn(check.output)
            request = replace(request, messages=(*request.messages, *turns))

        reasoning = "\n\n".join(filter(None, thoughts))
        if reply.hidden_tokens:
            progress.warn("The provider bills reasoning that it does not return; a thinkprm student cannot learn it.")
        if failure := failure or (LEFT_OPEN if left_open(reply.text) else None):
            return conclude(solution, [], failure=failure, reasoning=reasoning, tokens=tokens), reply.text
        parsed, in_body = best_reading(reasoning, said + body, solution.steps)
        instructions = (self._format.prompts.first or "").casefold()
        lines = (section.rationale.partition("\n")[0] for section in parsed.steps)
        if any(len(line.split()) > 5 and line.casefold() in instructions for line in lines):
            parsed = Parsed([], unclear="it copies the form from the prompt")
        # From offsets in the parsed text to offsets in the last reply, which is where the probabilities are.
        shift = start - len(said) if in_body else reply.text.find(reasoning)
        located = in_body or shift >= 0
        if self._sandbox and not in_body:
            checks = await checks_after_the_fact(reasoning, self._sandbox)

        def score(verdict: bool, offset: int, rationale: str) -> StepCritique:
            probability = self._probability(reply, offset + shift) if located and offset >= 0 else None
            return self._scored(verdict, probability, rationale)

        critique = critique_from(solution, parsed, checks, all_steps, score)
        return replace(critique, reasoning=reasoning, tokens=tokens), reply.text
