"""What a run will ask of its models, counted without sending anything: with --dry-run, and before a large run."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from genprm.backends.base import Completion, Request
from genprm.backends.bill import price_of
from genprm.backends.files import FilesBackend
from genprm.backends.spec import for_one_of, open_client, parse_spec
from genprm.config.settings import Generation, Judging, Policy, Teacher
from genprm.formats.dialogue import SPELLINGS, Dialogue
from genprm.formats.verdicts import last_verdict
from genprm.formats.whole import WholeFormat
from genprm.judges.exchange import answer_of, request_for
from genprm.judges.teachers import TeacherSetup, for_use
from genprm.pipeline.checks import STAGES, require_outcomes
from genprm.pipeline.eval import needs_all_steps
from genprm.pipeline.run import Run
from genprm.records import Message, Solution, digest
from genprm.runtime import loop, progress
from genprm.sampling.policy import policy_request
from genprm.sources.splits import Plan, Slot
from genprm.store.folders import solutions_in

# Guesses, for text that is not written yet. GenPRM's reasoning teacher spends 345 to 503 tokens a step.
_SOLUTION_TOKENS, _STEPS, _STEP_TOKENS = 300, 6, 500
_VERDICT_TOKENS, _REASON_TOKENS = 2, 60
_REMOTE = ("openai", "files")
_LARGE = 2000  # critiques, which take a large teacher hours
_SAMPLE = 300  # solutions of a set, from which a large run is forecast
T = TypeVar("T")
Guess = tuple[Request, int, int]  # with the likely length of its reply, and how many requests it stands for
Stored = Callable[[Request], Completion | None]
IsNew = Callable[[str], bool]  # of a request's key: whether no earlier cell of a grid has counted it


@dataclass
class _Estimate:
    requests: int = 0
    stored: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None
    max_cost: float | None = None  # if every reply runs to max_tokens

    def add(self, other: "_Estimate") -> None:
        for name, value in vars(other).items():
            if value is not None:
                setattr(self, name, (getattr(self, name) or 0) + value)


def _estimate(
    is_new: IsNew, model: str, settings: Generation, requests: Callable[[Stored], Iterable[Guess]]
) -> _Estimate:
    """Each request comes with a guess at its reply's length. A local model's stored replies are not looked up."""
    spec, total = parse_spec(model), _Estimate()
    client = open_client(spec, settings) if spec.scheme in _REMOTE else None
    folder = FilesBackend(spec, None, settings) if spec.scheme == "files" else None  # never closed, as that writes
    if folder:
        loop.wait(folder.start())

    def stored(request: Request) -> Completion | None:
        reply = client.stored(request) if client else None
        if folder and not reply:
            reply = loop.wait(folder.complete(request))
        return reply if reply and reply.storable else None

    identity = digest(model, settings.template_args, settings.extra_body)
    for request, guess, count in requests(stored):
        if not is_new(identity + request.key):
            continue
        if stored(request):
            total.stored += count
            continue
        total.requests += count
        total.prompt_tokens += count * request.estimated_tokens
        total.completion_tokens += count * min(guess, settings.max_tokens or guess)
    if settings.price_input is not None:
        price = client.costs.price if client else partial(price_of, settings)
        total.cost = price(total.prompt_tokens, total.completion_tokens)
        if settings.max_tokens:
            total.max_cost = price(total.prompt_tokens, total.requests * settings.max_tokens)
    if client:
        loop.wait(client.close())
    return total


def _teacher_requests(
    setup: TeacherSetup, sets: Iterable[tuple[list[Solution], int]], teaching: bool, stored: Stored
) -> Iterator[Guess]:
    teacher = for_use(setup.settings, teaching)
    format, remote = setup.format, parse_spec(teacher.model).scheme in _REMOTE
    for solutions, stride in sets:
        all_steps = teacher.all_steps if teaching else needs_all_steps(setup.recipe.eval, solutions)
        for sample in range(teacher.votes * (teacher.samples if teaching else 1)):
            request = partial(request_for, format, teacher, remote, sample=sample)
            seen = set()
            for solution in solutions:
                if teacher.ask == "labels" and solution.first_error is None:
                    continue
                solved = None
                if teacher.solve_first:
                    solving = replace(request(format.solving(solution)), words=(), stop=())
                    reply = stored(solving)
                    solved = answer_of(reply) if reply else "x" * round(3.5 * _SOLUTION_TOKENS)
                    if solving.key not in seen:
                        seen.add(solving.key)
                        yield solving, _SOLUTION_TOKENS, stride
                if isinstance(format, Dialogue):
                    for asked, guess in _turns(format, teacher, request, solution, solved, all_steps, stored):
                        yield asked, guess, stride
                elif isinstance(format, WholeFormat):
                    yield request(format.ask(solution, all_steps, solved)), _STEP_TOKENS * len(solution.steps), stride


def _turns(
    format: Dialogue,
    teacher: Teacher,
    request: Callable[[list[Message]], Request],
    solution: Solution,
    solved: str | None,
    all_steps: bool,
    stored: Stored,
) -> Iterator[tuple[Request, int]]:
    """A step with no stored verdict is taken to pass, which makes for the most requests."""
    messages: list[Message] = []
    for index in range(len(solution.steps)):
        messages += format.ask(solution, index, solved)
        if teacher.ask == "labels":
            verdict = (solution.step_labels or ())[index] is not False
        else:
            asked = replace(request(messages), words=SPELLINGS if teacher.logprobs else ())
            yield asked, _VERDICT_TOKENS
            reply = stored(asked)
            found = last_verdict(answer_of(reply)) if reply else None
            verdict = found is None or found.verdict
            if reply and reply.odds:
                _, yes, no = reply.odds[-1]
                verdict = yes >= (teacher.threshold or 0.5) * (yes + no)
        messages.append(format.answer(verdict))
        if teacher.explain == "all" or (teacher.explain == "errors" and not verdict):
            yield replace(request([*messages, format.why(solution, index, verdict)]), words=()), _REASON_TOKENS
        if not verdict and not all_steps:
            return


def _spread(rows: Iterable[T], count: int, most: int | None) -> tuple[list[T], int]:
    """At most `most` rows, evenly spaced, and how many rows each stands for."""
    stride = -(-count // most) if most and count else 1
    return list(islice(rows, 0, None, stride)), stride


def _as_if_solved(policy: Policy, slot: Slot) -> Solution:
    """Steps of the likely length stand in for a sample. They differ wherever the real ones would."""
    if slot.sample is None:
        return slot.row
    length = round(3.5 * min(_SOLUTION_TOKENS, policy.max_tokens or _SOLUTION_TOKENS) / _STEPS)
    mark = digest(policy.model, policy.extra_body, policy_request(policy, slot.row, slot.sample, False).key)
    return replace(slot.row, steps=(mark.ljust(length, "x")[:length],) * _STEPS)


def _estimates(
    run: Run,
    stages: Sequence[str],
    most: int | None = None,
    is_new: IsNew = lambda key: True,
    plan_of: Callable[[Run], Plan] = Run.plan,
) -> tuple[int, dict[str, _Estimate]]:
    """The number of training solutions, and what each model will be asked. With `most`, from a sample of each set."""
    recipe, rows, sets = run.recipe, {}, {}
    if run.data.exists:
        sizes = {name: each["solutions"] for name, each in run.data.manifest["sets"].items()}
        sets = {name: _spread(solutions_in(run.data.set_file(name)), size, most) for name, size in sizes.items()}
    else:
        plan, remote = plan_of(run), parse_spec(recipe.policy.model).scheme in _REMOTE
        sizes = {"train": plan.counts["chosen"]} | {name: len(each) for name, each in plan.sets.items()}
        splits = {key: _spread(each, sizes[key], most) for key, each in {"train": plan.train(), **plan.sets}.items()}
        for name, (slots, stride) in splits.items():
            sets[name] = [_as_if_solved(recipe.policy, slot) for slot in slots], stride
        samples = [
            (policy_request(recipe.policy, slot.row, slot.sample, remote), _SOLUTION_TOKENS, stride)
            for slots, stride in splits.values()
            for slot in slots
            if slot.sample is not None
        ]
        if samples and "data" in stages:
            rows["policy"] = _estimate(is_new, recipe.policy.model, recipe.policy, lambda stored: samples)
        for earlier, its_stages in run.before.values() if "data" in stages else ():
            rows |= _estimates(earlier, its_stages, most, is_new)[1]
        for guest in (kind(recipe) for kind in recipe.guests_in_use("pass") if "data" in stages):
            rows[guest.name] = _estimate(is_new, guest.model, guest.engine, partial(guest.forecast, sets))
    if "teacher" in stages and not most and ":" not in recipe.data.grader:  # a user's grader may need no answer
        require_outcomes(recipe, sets["train"][0])
    measured = recipe.eval.sets or sets.keys() - {"train", "validation"}
    held = [each for name, each in sets.items() if name in measured]
    for name, setup in _judges_asked(run, stages):
        teacher, teaching = setup.recipe.teacher, name == "teacher"
        requests = partial(_teacher_requests, setup, [sets["train"]] if teaching else held, teaching)
        rows[name] = _estimate(is_new, teacher.model, teacher, requests)
    return sizes["train"], rows


def _judges_asked(run: Run, stages: Sequence[str]) -> Iterator[tuple[str, TeacherSetup]]:
    """A hosted rival is asked as a teacher is by default, so it is counted as one."""
    recipe, settings = run.recipe, run.recipe.eval
    if recipe.data.pairs:
        return
    if parse_spec(recipe.teacher.model).is_model:
        if "teacher" in stages:
            yield "teacher", run.teacher_setup
        if "eval" in stages and "teacher" in settings.baselines:
            yield "teacher in eval", run.teacher_setup
    for name in settings.rivals if "eval" in stages else ():
        if parse_spec(name).scheme in _REMOTE:
            shared = for_one_of(name, settings.rivals, settings.for_rivals).model_dump(include={*Judging.model_fields})
            rival = Teacher(model=name, **shared)
            yield name, TeacherSetup(recipe.model_copy(update={"teacher": rival, "prompts": {}}))


def _show(title: str, run: Run, rows: dict[str, _Estimate]) -> None:
    header = ["", "requests", "already stored", "prompt tokens", "reply tokens", "cost", "at max_tokens"]
    lines = []
    for name, row in rows.items():
        counts = (f"{count:,}" for count in (row.requests, row.stored, row.prompt_tokens, row.completion_tokens))
        lines.append([name, *counts, progress.money(row.cost), progress.money(row.max_cost)])
    progress.table(title, header, lines)
    progress.note(
        "Tokens are estimates (reasoning, follow-ups and tool calls take more): --pilot measures "
        "them, and the time. A cost needs price_input and price_output."
    )
    if run.recipe.data.pairs:
        progress.warn("No comparison is counted here, the teacher's or a baseline's. --pilot measures what they cost.")


def dry_run(run: Run, stages: Sequence[str]) -> None:
    """Sends nothing, loads no model and needs no key."""
    solutions, rows = _estimates(run, stages)
    _show(f"Dry run on {solutions} training solutions: nothing was sent", run, rows)
    print(json.dumps({name: vars(row) for name, row in rows.items()}))


def dry_run_grid(cells: dict[str, list[Run]]) -> None:
    """Each cell comes with a run for every trial. A request that cells share counts in the first of them."""
    first_asker: dict[str, Run] = {}
    latest: dict[Path, Plan] = {}
    totals, lines = defaultdict[str, _Estimate](_Estimate), []

    def is_first(run: Run, key: str) -> bool:
        return first_asker.setdefault(key, run) is run

    def plan_of(run: Run) -> Plan:
        """Neighbouring cells often share their data. Only one plan is kept, since each holds a copy of the pool."""
        if (folder := run.data.path) not in latest:
            latest.clear()
            latest[folder] = run.plan()
        return latest[folder]

    for name, runs in cells.items():
        added = _Estimate()
        for run in {run.recipe.model_dump_json(exclude={"sft"}): run for run in runs}.values():
            solutions, rows = _estimates(run, STAGES, is_new=partial(is_first, run), plan_of=plan_of)
            for model, row in rows.items():
                totals[model].add(row)
                added.add(row)
        lines.append([name, f"{solutions:,}", len(runs), f"{added.requests:,}", progress.money(added.cost)])
    progress.table("Cells", ["", "solutions", "trials", "further requests", "further cost"], lines)
    _show(f"Dry run on {len(cells)} cells: nothing was sent", run, totals)
    print(json.dumps({name: vars(row) for name, row in totals.items()}))


def announce(run: Run, stages: Sequence[str]) -> None:
    """Before a language model is asked for thousands of critiques, say what lies ahead."""
    teacher, most = run.recipe.teacher, run.recipe.data.label_count or math.inf
    if not parse_spec(teacher.model).is_model or most * teacher.samples < _LARGE:
        return
    if run.data.exists and (run.teacher.done or "teacher" not in stages):
        return
    if not run.data.exists and "data" not in stages:
        return
    solutions, rows = _estimates(run, STAGES[STAGES.index(stages[0]) :], _SAMPLE)
    if solutions * teacher.samples >= _LARGE:
        _show(f"Ahead: about {solutions * teacher.samples:,} critiques. Ctrl-C loses nothing", run, rows)
