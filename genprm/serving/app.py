"""The routes. Every solution goes to the judge as it arrives, so concurrent requests share its batches."""

import asyncio
import base64
import hashlib
import re
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

from genprm.errors import GenprmError
from genprm.judges.base import as_solution
from genprm.judges.scoring import OnFailure, Scorer, reference_in
from genprm.models.thinking import as_written
from genprm.records import Critique, Json, Solution
from genprm.report.cards import Entry, card
from genprm.report.maths import Formulas
from genprm.runtime import loop, progress
from genprm.serving.chat_text import problem_in, response_in
from genprm.serving.guard import Guard

R = TypeVar("R")
Text = Annotated[str, AfterValidator(lambda text: text.encode(errors="replace").decode())]  # no lone surrogates
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body cannot be read"},
    401: {"description": "The key is missing or wrong"},
    413: {"description": "The body, or the number of solutions in it, is over the limit"},
    429: {"description": "The queue is full; try again after Retry-After seconds"},
    503: {"description": "The judge cannot work now"},
}


@dataclass(frozen=True)
class Limits:
    key: str = field(default="", repr=False)
    max_body: int = 1 << 20
    max_queue: int = 1024  # solutions that are waiting or being judged
    local_only: bool = True
    on_failure: OnFailure = "lowest"


class Question(BaseModel):
    """Steps that are judged as they are given."""

    model_config = ConfigDict(extra="forbid", strict=True)
    problem: Text = Field(examples=["Ann has 6 boxes of 17 pens. How many pens?"])
    steps: list[Text] | Text = Field(
        examples=[["6 * 17 = 112", "The answer is 112."]], description="Or a text to split"
    )
    all_steps: bool = False
    id: Text = "0"
    context: dict[Text, Text] | None = Field(None, description="Named texts that the steps must follow")


def _kind_of(body: Any) -> str:
    if isinstance(body, list):
        return "turns"
    if not isinstance(body, dict):
        return "steps"
    is_of_a_file = isinstance(body.get("id"), int) or isinstance(body.get("context"), str | list)
    has_its_fields = {"problem", "steps"} <= body.keys() <= Question.model_fields.keys()
    return "steps" if has_its_fields and not is_of_a_file else "row"


class Row(BaseModel):
    """A row as a log or a data set has it. It is read as the judge's training rows were."""

    model_config = ConfigDict(extra="allow", strict=True)
    all_steps: bool = False


Asked = Annotated[
    Annotated[Question, Tag("steps")] | Annotated[Row, Tag("row")] | Annotated[list[Any], Tag("turns")],
    Discriminator(_kind_of),
]


@dataclass(frozen=True)
class Answer(Critique):
    judge: Annotated[str, Field(exclude_if=lambda name: not name)] = ""
    step_messages: Annotated[tuple[int, ...], Field(exclude_if=lambda places: not places)] = ()
    step_texts: tuple[str, ...] = ()


class Completions(BaseModel):
    query: list[Text] = Field(description="Each prompt with its response")
    prompts: list[Text]
    labels: list[Text | int | float | None] | None = None


class Rewards(BaseModel):
    rewards: list[float]
    scores: list[float]
    extra_logs: dict[str, list[float]]


def _page() -> tuple[str, dict[str, str]]:
    html = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    for mark, name in (("/* shared style */", "page.css"), ("/* shared script */", "cards.js")):
        html = html.replace(mark, (Path(__file__).parents[1] / "report" / name).read_text("utf-8"))
    script = re.findall(r"<script>(.*)</script>", html, re.DOTALL)[0]
    fingerprint = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; connect-src 'self'; script-src 'sha256-{fingerprint}'"
    return html, {"Content-Security-Policy": policy}


async def _rewards(scorer: Scorer, queries: list[str], prompts: list[str], labels: list[Any]) -> list[float | None]:
    async def reward(query: str, prompt: str, label: Any) -> float | None:
        problem, response = problem_in(prompt), response_in(query, prompt)
        if not problem or response is None:
            progress.warn("Some prompts are empty, or not in their queries. Those count as failed.")
            return None
        reference = reference_in(label) if scorer.outcome_weight else None
        return (await scorer(problem, as_written(prompt, response), reference)).reward

    return await asyncio.gather(*map(reward, queries, prompts, labels))


def make_app(scorer: Scorer, limits: Limits) -> FastAPI:
    app = FastAPI(title="genprm", version=metadata.version("genprm"), redoc_url=None)
    app.add_middleware(Guard, limits.key, limits.max_body, limits.local_only)
    keyed = [Depends(HTTPBearer(auto_error=False))] if limits.key else []  # for the docs; `Guard` enforces it
    page, queued, reading = _page(), 0, scorer.judge.reading

    @contextmanager
    def admitted(count: int, patient: bool = True) -> Iterator[None]:
        """A full queue turns away only a client that tries again for long enough. OpenRLHF does not."""
        nonlocal queued
        if count > limits.max_queue:
            raise HTTPException(413, f"{count} solutions are more than the queue of {limits.max_queue} (--max-queue).")
        if patient and queued + count > limits.max_queue:
            raise HTTPException(429, "The queue is full (--max-queue).", {"Retry-After": "1"})
        queued += count
        try:
            yield
        finally:
            queued -= count

    async def done(request: Request, work: Coroutine[Any, Any, R]) -> R:
        """If the client hangs up, what is not yet sent to the judge's model is dropped."""
        result = asyncio.wrap_future(loop.submit(work))
        hung_up = asyncio.ensure_future(request.receive())  # the body is read, so no other message can come
        try:
            either: list[asyncio.Future[Any]] = [result, hung_up]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise HTTPException(503, "The client hung up.")
            return result.result()
        except GenprmError as error:
            progress.warn(str(error))
            if scorer.judge.client:
                scorer.judge.client.go_on()
            raise HTTPException(503, str(error)) from None
        finally:
            result.cancel()
            hung_up.cancel()

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own repeats the input, and fails on some that JSON cannot hold."""
        faults = [{key: fault[key] for key in ("loc", "msg", "type")} for fault in error.errors()]
        return JSONResponse({"detail": faults}, 422)

    def refusal(message: str) -> RequestValidationError:
        return RequestValidationError([{"loc": ["body"], "msg": message, "type": "value_error"}])

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page[0], headers=page[1])

    @app.get("/health")
    async def health() -> Json:
        read = reading.model_dump(exclude_defaults=True)
        return {"status": "ok", "genprm": app.version, "queued": queued, "reading": read}

    @app.post("/v1/judge", responses=_REFUSALS, dependencies=keyed)
    async def judge(asked: Annotated[Asked, Body()], request: Request) -> Answer:
        """A critique. Unless its status is `ok`, `first_error` and `score` are null."""
        try:
            if isinstance(asked, Question):
                solution = as_solution(asked.id, asked.problem, asked.steps, asked.context)
            else:
                row = asked if isinstance(asked, list) else asked.model_extra or {}
                solution = await asyncio.to_thread(scorer.judge.read, row)
        except GenprmError as error:
            raise refusal(str(error).encode(errors="replace").decode()) from None
        with admitted(1):
            all_steps = not isinstance(asked, list) and asked.all_steps
            critique = (await done(request, scorer.judge.assess(solution, all_steps))).placed(solution)
        return Answer(**{name: getattr(critique, name) for name in Critique.__slots__}, step_texts=solution.steps)

    @app.post("/card", include_in_schema=False)
    async def for_the_page(question: Question, request: Request) -> JSONResponse:
        answer, formulas = await judge(question, request), Formulas(most_characters=20_000)
        entry = Entry(Solution(question.id, question.problem, answer.step_texts), answer)
        return JSONResponse({"card": await asyncio.to_thread(card, entry, formulas), "trees": formulas.trees})

    @app.post("/get_reward", responses=_REFUSALS, dependencies=keyed)
    async def get_reward(given: Completions, request: Request) -> Rewards:
        """OpenRLHF's remote reward. `extra_logs.judge_failed` marks rewards that stand in for a failed critique."""
        labels = given.labels or [None] * len(given.query)
        if not len(given.query) == len(given.prompts) == len(labels):
            raise refusal("query, prompts and labels must have the same length.")
        if scorer.outcome_weight and any(label in (None, "") for label in labels):
            raise refusal("--outcome-weight needs a label, the reference answer, for every query.")
        with admitted(len(labels), patient=False):
            found = await done(request, _rewards(scorer, given.query, given.prompts, labels))
        if None in found and limits.on_failure == "error":
            raise HTTPException(503, f"The judge failed on query {found.index(None)}.")
        rewards = [reward or 0.0 for reward in found]
        failed = [float(reward is None) for reward in found]
        return Rewards(rewards=rewards, scores=rewards, extra_logs={"judge_failed": failed})

    return app
