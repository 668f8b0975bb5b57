"""The ways to answer one problem. Each returns its answer with the tokens that it spent."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from genprm.answers.extract import answer_key, stated_answer
from genprm.backends.base import Completion
from genprm.backends.client import Client
from genprm.config.settings import Policy, Solve
from genprm.formats.templates import render
from genprm.judges.base import Judge, rank_of
from genprm.models.thinking import still_thinking, without_thinking
from genprm.records import STEPS, Critique, Message, Solution, say
from genprm.sampling.policy import policy_reply, policy_request, solution_from


@dataclass(frozen=True)
class _Path:
    """A solution under way."""

    steps: tuple[str, ...] = ()
    ended: bool = False
    critique: Critique | None = None
    cut: bool = False  # by the token limit, or by a failed request

    @property
    def is_dead(self) -> bool:
        """It has stopped with no answer. Its score would be as high as that of any path which went on."""
        return self.cut or (self.ended and not stated_answer("\n".join(self.steps)))

    @property
    def rank(self) -> float:
        return (rank_of(self.critique) if self.critique else -1.0) - 2 * self.is_dead


@dataclass
class Attempt:
    """One method at work on one problem. A method's name is that of its function here."""

    problem: Solution
    client: Client
    judge: Judge
    policy: Policy
    settings: Solve
    splitter: str
    policy_tokens: int = 0
    judge_tokens: int = 0
    failed_critiques: int = 0

    async def sample(self, number: int) -> Solution | None:
        return solution_from(self.problem, number, await self._write(number), self.splitter)

    async def greedy(self) -> Solution | None:
        return solution_from(self.problem, 0, await self._write(0, temperature=0.0), self.splitter)

    async def best_of_n(self) -> Solution | None:
        candidates = list(filter(None, await asyncio.gather(*map(self.sample, range(self.settings.samples)))))
        candidates = [row for row in candidates if not row.unfinished] or candidates
        if not candidates:
            return None
        best, critiques = await self.judge.for_scores().contest(candidates)
        self._count(*{row.key: critique for row, critique in zip(candidates, critiques, strict=True)}.values())
        return self._pick(candidates, list(map(rank_of, critiques)), best)

    async def beam(self) -> Solution | None:
        """Each beam proposes `width` next steps, and the best-scored distinct prefixes go on."""
        beams, width = [_Path()] * self.settings.beams, self.settings.width
        for _ in range(self.settings.max_steps):
            if not (growing := [beam for beam in beams if not beam.ended]):
                break
            jobs = [self._grow(beam, place * width + n) for place, beam in enumerate(growing) for n in range(width)]
            paths = [*(beam for beam in beams if beam.ended), *await asyncio.gather(*jobs)]
            distinct = {path.steps: path for path in paths}.values()
            beams = sorted(distinct, key=lambda path: -path.rank)[: self.settings.beams]
        beams = [beam for beam in beams if beam.ended and beam.steps] or beams
        return self._pick([self._solution(beam) for beam in beams], [beam.rank for beam in beams], 0)

    async def chunk_reset(self) -> Solution | None:
        """A rejected step is written again. When every try is rejected, the best-scored one stands."""
        path = _Path()
        while not path.ended and len(path.steps) < self.settings.max_steps:
            tries: list[tuple[float, _Path]] = []
            for number in range(self.settings.attempts):
                grown = await self._grow(path, number, past_errors=True)
                step = grown.critique.steps[-1] if grown.critique else None
                tries.append(((-1.0 if step is None or step.score is None else step.score) - 2 * grown.is_dead, grown))
                if step and step.verdict and not grown.is_dead:
                    break
            path = max(tries, key=lambda scored: scored[0])[1]
        return self._solution(path)

    async def revise(self) -> Solution | None:
        """The policy is shown what is wrong with its latest solution, and writes another. The best-scored wins."""
        turns: tuple[Message, ...] = ()
        judged: list[tuple[Solution, Critique]] = []
        for number in range(self.settings.revisions + 1):
            reply = await self._write(number, turns)
            if (solution := solution_from(self.problem, number, reply, self.splitter)) is None:
                break
            critique = await self.judge.assess(solution, False)
            self._count(critique)
            judged.append((solution, critique))
            if not critique.feedback:
                break
            asked = render(self.settings.revise_prompt, self.problem, feedback=critique.feedback)
            turns = say("assistant", reply.text), say("user", asked)
        ranks = [(bool(stated_answer(row.text)), rank_of(critique)) for row, critique in judged]
        return judged[ranks.index(max(ranks))][0] if judged else None

    async def _write(self, number: int, turns: Sequence[Message] = (), **changes: object) -> Completion:
        request = policy_request(self.policy, self.problem, number, self.client.backend.remote)
        request = replace(request, messages=(*request.messages, *turns), **changes)  # type: ignore[arg-type]
        reply = await policy_reply(self.client, request)
        self.policy_tokens += reply.completion_tokens
        return reply

    async def _grow(self, path: _Path, number: int, past_errors: bool = False) -> _Path:
        separator = self.policy.separator
        written = "".join(step + separator for step in path.steps)
        for blank in ("", separator):  # a policy may leave a blank line before its next step
            begun = [say("assistant", written + blank)] if written + blank else []
            reply = await self._write(number, begun, stop=(separator,))
            if still_thinking(reply.text):  # a thought is no step. A reply that is begun for it starts past that
                reply = await self._write(number, [say("assistant", written + blank)], stop=(separator,))
            if step := without_thinking(reply.text).strip():
                break
        else:
            return replace(path, ended=True, cut=reply.finish != "stop")
        grown = _Path(
            (*path.steps, step), bool(stated_answer(step)) or reply.finish != "stop", cut=reply.finish != "stop"
        )
        critique = await self.judge.for_scores().assess(self._solution(grown), past_errors)
        known = path.critique.tokens if path.critique and self.judge.reuses_prefixes else 0
        self._count(replace(critique, tokens=max(0, critique.tokens - known)))
        return replace(grown, critique=critique)

    def _solution(self, path: _Path) -> Solution:
        return replace(self.problem, steps=path.steps, unfinished=path.cut or not path.ended)

    def _count(self, *critiques: Critique) -> None:
        self.judge_tokens += sum(critique.tokens for critique in critiques)
        self.failed_critiques += sum(critique.status != "ok" for critique in critiques)

    def _pick(self, candidates: Sequence[Solution], ranks: Sequence[float], best: int) -> Solution:
        """The top score, or the best solution among those whose final answer has the highest sum of scores."""
        if self.settings.pick == "score" or self.judge.task != STEPS:
            return candidates[best]
        camps: dict[str | None, list[int]] = defaultdict(list)
        for index, candidate in enumerate(candidates):
            camps[None if candidate.unfinished else answer_key(candidate.text)].append(index)
        camps.pop(None, None)
        totals = [(sum(ranks[index] + 1e-12 for index in camp if ranks[index] >= 0), camp) for camp in camps.values()]
        winners = max(totals, key=lambda total: total[0])[1] if totals else [best]
        return candidates[max(winners, key=ranks.__getitem__)]
