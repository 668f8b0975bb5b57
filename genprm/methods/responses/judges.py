"""Judges of whole responses. A critique's "steps" are the responses; only the strictly best has the verdict True."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from genprm.backends.base import Request, Spec
from genprm.backends.client import Client
from genprm.backends.spec import open_client
from genprm.config.settings import Judging
from genprm.errors import GenprmError
from genprm.judges.base import Judge, Resource, rank_of
from genprm.judges.card import JudgeCard
from genprm.judges.exchange import failure_of, request_for
from genprm.methods.heads.judge import Head, sigmoid
from genprm.methods.heads.marked import rated
from genprm.methods.responses.formats import Comparing, Summary, letter
from genprm.methods.responses.pairs import comparison, reordered
from genprm.methods.responses.settings import Responses
from genprm.methods.responses.tournament import knockout, round_robin
from genprm.models.thinking import with_thinking
from genprm.records import Critique, Message, Solution, StepCritique, conclude, say
from genprm.sources.steps import split_steps

CUE_TOKENS = 12
TOO_EASY = "every sample was right"


def ranking(row: Solution, scores: Sequence[float], reasoning: str = "", tokens: int = 0) -> Critique:
    best = max(scores)
    steps = [StepCritique(score == best and scores.count(best) == 1, score, "text") for score in scores]
    return replace(conclude(row, steps, reasoning=reasoning, tokens=tokens), feedback="")


def is_right(row: Solution, critique: Critique) -> bool:
    """A tie is wrong."""
    return critique.status == "ok" and tuple(critique.verdicts) == row.step_labels


def meta_input(format: Comparing, row: Solution, text: str) -> list[Message]:
    """What the meta reward model rates: a critique, after what its judge was shown."""
    return rated(format.ask(row)[-1].text, text)


def profile_input(row: Solution, summary: str, response: str) -> list[Message]:
    return rated(f"About this user: {summary}\n\n{row.problem}", response)


class ResponseJudge(Judge):
    task = "comparison"
    _head: Head | None = None

    @property
    def engines(self) -> list[Resource]:
        return [engine for engine in (self.client, self._head) if engine]

    async def contest(self, candidates: Sequence[Solution]) -> tuple[int, list[Critique]]:
        whole = await self.assess(comparison(candidates), True) if len(candidates) > 1 else None
        if not whole or whole.status != "ok":
            failure = (whole.status, whole.detail) if whole else ("incomplete", "there was nothing to compare with")
            return 0, [conclude(candidate, [], failure=failure) for candidate in candidates]
        each = [Critique(row.id, "ok", score=step.score) for row, step in zip(candidates, whole.steps, strict=True)]
        each[0] = replace(each[0], tokens=whole.tokens)
        return max(range(len(each)), key=lambda index: rank_of(each[index])), each


class ComparingJudge(ResponseJudge):
    client: Client

    def __init__(
        self, client: Client, format: Comparing, settings: Judging, method: Responses, meta: Head | None = None
    ) -> None:
        self.client, self._format, self._method, self._head = client, format, method, meta
        self._settings = settings.model_copy(update={"logprobs": False})

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        if len(solution.steps) < 2:
            raise GenprmError("This judge compares responses: give it two or more in place of steps.")
        if len(solution.steps) == 2 or not self._format.pairwise:
            return await self._voted(solution, sample)
        played: list[Critique] = []

        async def match(first: int, second: int) -> float | None:
            for order in ((first, second), (second, first)):  # the other order is a second chance at a verdict
                played.append(critique := await self._voted(reordered(solution, order), sample))
                if critique.status == "ok":
                    return critique.steps[order.index(first)].score
            return None

        rng, count = random.Random(solution.key), len(solution.steps)
        if self._method.tournament == "knockout":
            scores = await knockout(count, match, rng)
        else:
            scores = await round_robin(count, match, rng, self._method.elo_k)
        tokens = sum(critique.tokens for critique in played)
        if scores is None:
            return conclude(solution, [], failure=("unparsed", "too many matches had no verdict"), tokens=tokens)
        return ranking(solution, scores, tokens=tokens)

    async def _voted(self, row: Solution, sample: int) -> Critique:
        """Each further vote sees the responses in another order. A meta reward model keeps the votes it rates best."""
        count, places = self._settings.votes, list(range(len(row.steps)))
        if count == 1:
            return await self._once(row, sample)
        random.Random(row.key).shuffle(places)
        orders = [places[k % len(places) :] + places[: k % len(places)] for k in range(count)]
        shown = [reordered(row, order) for order in orders]
        votes = await asyncio.gather(*(self._once(each, sample * count + k) for k, each in enumerate(shown)))
        valid, tokens = [k for k in range(count) if votes[k].status == "ok"], sum(vote.tokens for vote in votes)
        if 2 * len(valid) <= count:
            return replace(next(vote for vote in votes if vote.status != "ok"), tokens=tokens)
        if head := self._head:
            inputs = (meta_input(self._format, shown[k], votes[k].reasoning) for k in valid)
            trust = dict(zip(valid, await asyncio.gather(*map(head.logits, inputs)), strict=True))
            valid.sort(key=lambda k: -(trust[k] or [-1e9])[0])
            valid = valid[: max(1, round(count * self._method.meta_share))]
        scores = [fmean(votes[k].steps[orders[k].index(n)].score or 0 for k in valid) for n in sorted(places)]
        said = (votes[k].reasoning for k in valid if orders[k] == sorted(places))  # its letters mean what ours do
        return ranking(row, scores, next(said, ""), tokens)

    async def _once(self, row: Solution, sample: int, hint: Sequence[Message] = ()) -> Critique:
        format, remote = self._format, self.client.backend.remote
        request = request_for(format, self._settings, remote, [*format.ask(row), *hint], sample)
        reply = await self.client.complete(request)
        text, tokens, failure = reply.text, reply.completion_tokens, failure_of(reply)
        scores = None if failure else format.scores(text, len(row.steps))
        forced = scores is None and not remote and reply.finish in ("stop", "length")
        if forced:
            begun = say("assistant", text, format.cue)
            reply = await self.client.complete(Request((*request.messages, begun), CUE_TOKENS, stop=("\n",)))
            text, tokens = begun.text + reply.text, tokens + reply.completion_tokens
            scores = format.scores(format.cue + reply.text, len(row.steps))
        text = with_thinking(reply.reasoning, text) if reply.reasoning else text
        if scores is None:
            failure = failure or ("unparsed", "the reply holds no verdict")
            return conclude(row, [], failure=failure, reasoning=text, tokens=tokens)
        cause = "was cut off" if failure else "held no verdict"
        detail = f"the pick was forced: the reply {cause}" if forced else ""
        return replace(ranking(row, scores, text, tokens), detail=detail)


class CoachedTeacher(ComparingJudge):
    """For training data only, since it reads the labels: a teacher that misses is told the answer, and tries again."""

    def __init__(self, client: Client, format: Comparing, settings: Judging, method: Responses, samples: int) -> None:
        super().__init__(client, format, settings, method)
        self._samples = samples
        self._rows: dict[str, tuple[asyncio.Future[list[Critique]], int]] = {}  # and how many samples have asked

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        shared, asked = self._rows.pop(solution.id, (None, 0))
        shared = shared or asyncio.gather(*(self._once(solution, number) for number in range(self._samples)))
        if asked + 1 < self._samples:
            self._rows[solution.id] = shared, asked + 1
        tries = await shared
        right = [is_right(solution, critique) for critique in tries]
        if all(right) and self._method.drop_easy and self._samples > 1:
            return replace(tries[sample], detail=TOO_EASY)
        if any(right) or sample or not self._method.repair:
            return tries[sample]
        best = f"Response {letter((solution.step_labels or ()).index(True))} is the best."
        again = say("user", f"{best} Write your whole judgement anew, in the same form, as if you had not been told.")
        hint = [say("assistant", tries[0].reasoning), again] if self._format.pairwise else [again]
        mended = await self._once(solution, 0, hint)
        return replace(mended, tokens=mended.tokens + tries[0].tokens)


class EachResponse(ResponseJudge):
    """A judge of steps, asked about one response at a time."""

    def __init__(self, judge: Judge) -> None:
        self._inner, self.client = judge, judge.client

    @property
    def engines(self) -> list[Resource]:
        return self._inner.engines

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        shared = Solution(solution.id, solution.problem, context=solution.context)
        singles = (replace(shared, steps=split_steps(text)) for text in solution.steps)
        each = await asyncio.gather(*(self._inner.assess(single, False, sample) for single in singles))
        tokens = sum(critique.tokens for critique in each)
        if failed := next((critique for critique in each if critique.status != "ok"), None):
            return conclude(solution, [], failure=(failed.status, failed.detail), tokens=tokens)
        whole = ranking(solution, list(map(rank_of, each)), tokens=tokens)
        reasons = (critique.steps[max(0, critique.first_error or 0)].rationale for critique in each)
        steps = (replace(step, rationale=reason) for step, reason in zip(whole.steps, reasons, strict=True))
        return replace(whole, steps=tuple(steps))


class ProfileJudge(ResponseJudge):
    """PLUS: a summary of the user's history, then a scalar reward for each response, given that summary."""

    client: Client
    _head: Head

    def __init__(self, client: Client, format: Summary, settings: Judging, head: Head) -> None:
        self.client, self._format, self._head = client, format, head
        self._settings = settings.model_copy(update={"logprobs": False})

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        request = request_for(self._format, self._settings, False, self._format.ask(solution), 0)
        reply = await self.client.complete(request)
        failure = failure_of(reply)
        if failure and reply.finish != "length":  # it was trained on summaries cut at this length
            return conclude(solution, [], failure=failure)
        inputs = (profile_input(solution, reply.text, response) for response in solution.steps)
        logits = await asyncio.gather(*map(self._head.logits, inputs))
        if None in logits:
            return conclude(solution, [], failure=("too_long", "a response is longer than the model's context"))
        scores = [sigmoid(marks[0]) for marks in logits if marks]
        return ranking(solution, scores, reply.text, reply.completion_tokens)


def open_response_judge(
    model: Spec, adapter: Path | None, format: Comparing | Summary, settings: Judging, card: JudgeCard | None
) -> Judge:
    scorer = adapter / "scorer" if adapter and (adapter / "scorer").is_dir() else None
    client = open_client(model, settings, adapter)
    if isinstance(format, Summary):
        if not scorer:
            raise GenprmError(f"The judge in {adapter} lacks scorer/. Copy the whole folder, or run sft again.")
        return ProfileJudge(client, format, settings, Head(model.name, scorer, settings))
    meta = Head(model.name, scorer, settings) if scorer and settings.votes > 1 else None
    return ComparingJudge(client, format, settings, Responses.model_validate((card and card.responses) or {}), meta)
