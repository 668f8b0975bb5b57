"""What a run will cost: counted with --dry-run, or measured on a few problems with --pilot."""

import json
import resource
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from genprm import loop, progress
from genprm.backends.base import Completion, Request
from genprm.backends.spec import open_client, parse_spec
from genprm.evaluation.funnel import shortfall
from genprm.formats.dialogue import SPELLINGS, Dialogue
from genprm.formats.verdicts import last_verdict
from genprm.formats.whole import WholeFormat
from genprm.judges.exchange import answer_of, request_for
from genprm.judges.teachers import for_use
from genprm.pipeline import run_stages
from genprm.policy import policy_request
from genprm.records import Json, Message, Solution
from genprm.settings import Generation, Teacher
from genprm.sources.splits import Plan
from genprm.stages.eval import needs_all_steps
from genprm.stages.run import Run
from genprm.store.folders import solutions_in, write_json

# Guesses, for text that is not written yet. GenPRM's reasoning teacher spends 345 to 503 tokens a step.
_SOLUTION_TOKENS, _STEPS, _TOKENS_A_STEP = 300, 6, 500
_VERDICT_TOKENS, _REASON_TOKENS = 2, 60
Guess = tuple[Request, int]  # with the likely length of its reply
Stored = Callable[[Request], Completion | None]


@dataclass
class _Estimate:
    requests: int = 0
    stored: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None
    max_cost: float | None = None  # if every reply runs to max_tokens


def _estimate(model: str, settings: Generation, requests: Callable[[Stored], Iterable[Guess]]) -> _Estimate:
    """Each request comes with a guess at its reply's length. Only an endpoint's stored replies are looked up."""
    spec, total = parse_spec(model), _Estimate()
    client = open_client(spec, settings) if spec.scheme == "openai" else None
    stored: Stored = client.stored if client else lambda request: None
    for request, guess in requests(stored):
        if stored(request):
            total.stored += 1
            continue
        total.requests += 1
        total.prompt_tokens += request.estimated_tokens
        total.completion_tokens += min(guess, settings.max_tokens or guess)
    if client:
        if settings.price_input is not None:
            total.cost = client.price(total.prompt_tokens, total.completion_tokens)
            if settings.max_tokens:
                total.max_cost = client.price(total.prompt_tokens, total.requests * settings.max_tokens)
        loop.wait(client.close())
    return total


def _teacher_requests(run: Run, sets: Iterable[list[Solution]], teaching: bool, stored: Stored) -> Iterator[Guess]:
    teacher = for_use(run.teacher_settings, teaching)
    style, remote = run.teacher_format, parse_spec(teacher.model).scheme == "openai"
    for solutions in sets:
        all_steps = teacher.all_steps if teaching else needs_all_steps(run, solutions)
        for sample in range(teacher.votes * (teacher.samples if teaching else 1)):
            request = partial(request_for, style, teacher, remote, sample=sample)
            solved = set()
            for solution in solutions:
                own = None
                if teacher.solve_first:
                    solving = replace(request(style.solving(solution)), words=(), stop=())
                    reply = stored(solving)
                    own = answer_of(reply) if reply else "x" * round(3.5 * _SOLUTION_TOKENS)
                    if solving.key not in solved:
                        solved.add(solving.key)
                        yield solving, _SOLUTION_TOKENS
                if isinstance(style, Dialogue):
                    yield from _turns(style, teacher, request, solution, own, all_steps, stored)
                elif isinstance(style, WholeFormat):
                    yield request(style.ask(solution, all_steps, own)), _TOKENS_A_STEP * len(solution.steps)


def _turns(
    style: Dialogue,
    teacher: Teacher,
    request: Callable[[list[Message]], Request],
    solution: Solution,
    own: str | None,
    all_steps: bool,
    stored: Stored,
) -> Iterator[Guess]:
    """A step with no stored verdict is taken to pass, which makes for the most requests."""
    messages: list[Message] = []
    for index in range(len(solution.steps)):
        messages += style.ask(solution, index, own)
        asked = replace(request(messages), words=SPELLINGS if teacher.logprobs else ())
        yield asked, _VERDICT_TOKENS
        reply = stored(asked)
        found = last_verdict(answer_of(reply)) if reply else None
        verdict = found is None or found.verdict
        if reply and reply.odds:
            _, yes, no = reply.odds[-1]
            verdict = yes >= (teacher.threshold or 0.5) * (yes + no)
        messages.append(style.answer(verdict))
        if teacher.explain == "all" or not verdict:
            yield replace(request([*messages, style.why(solution, index, verdict)]), words=()), _REASON_TOKENS
        if not verdict and not all_steps:
            return


def dry_run(run: Run, stages: Sequence[str]) -> None:
    """Sends nothing, loads no model and needs no key."""
    recipe, rows = run.recipe, {}
    if run.data.exists:
        sets = {name: list(solutions_in(run.set_file(name))) for name in run.data.manifest["sets"]}
    else:
        plan = Plan(recipe)
        slots = {"train": list(plan.train()), **plan.sets}
        step = "x" * round(3.5 * min(_SOLUTION_TOKENS, recipe.policy.max_tokens or _SOLUTION_TOKENS) / _STEPS)
        sets = {
            name: [replace(s.row, steps=s.row.steps or (step,) * _STEPS) for s in own] for name, own in slots.items()
        }
        if plan.samples and "data" in stages:
            remote = parse_spec(recipe.policy.model).scheme == "openai"
            wanted = ((slot.row, slot.sample) for own in slots.values() for slot in own if slot.sample is not None)
            requests = ((policy_request(recipe.policy, *job, remote), _SOLUTION_TOKENS) for job in wanted)
            rows["policy"] = _estimate(recipe.policy.model, recipe.policy, lambda stored: requests)
    if recipe.labels.rule != "none" or recipe.chunks.model or not run.task.has_steps:
        progress.warn("Rollouts, chunking and comparisons are not counted here. --pilot measures what they cost.")
    if parse_spec(recipe.teacher.model).is_model and run.task.has_steps:
        if "teacher" in stages:
            rows["teacher"] = _estimate(
                recipe.teacher.model, recipe.teacher, partial(_teacher_requests, run, [sets["train"]], True)
            )
        if "eval" in stages and "teacher" in recipe.eval.baselines:
            held = [own for name, own in sets.items() if name not in ("train", "validation")]
            rows["teacher in eval"] = _estimate(
                recipe.teacher.model, recipe.teacher, partial(_teacher_requests, run, held, False)
            )
    header = ["", "requests", "already stored", "prompt tokens", "reply tokens", "cost", "at max_tokens"]
    lines = [
        [
            name,
            row.requests,
            row.stored,
            row.prompt_tokens,
            row.completion_tokens,
            progress.money(row.cost),
            progress.money(row.max_cost),
        ]
        for name, row in rows.items()
    ]
    progress.table(f"Dry run on {len(sets['train'])} training solutions: nothing was sent", header, lines)
    progress.note(
        "Tokens are estimates (reasoning, follow-ups and tool calls take more): --pilot measures "
        "them. A cost needs price_input and price_output."
    )
    print(json.dumps({name: vars(row) for name, row in rows.items()}))


def pilot(run: Run, stages: Sequence[str], problems: int) -> None:
    """The pilot's rows are rows of the full run, so its replies are in the cache when that starts."""
    small = Run(run.recipe, run.out / "pilot", problems)
    run_stages(small, [stage for stage in stages if stage in ("data", "teacher")])
    funnel = small.filter.manifest["funnel"] if "teacher" in stages else None
    later = [stage for stage in stages if stage in ("sft", "eval")]
    if later and funnel and funnel["critiques_kept"]:
        run_stages(small, later)
    elif funnel and not funnel["critiques_kept"]:
        progress.warn(shortfall(funnel, 1) or "")
        later = []
    report: Json = {"version": 1, "stages": {}}
    for stage in [stage for stage in stages if stage in ("data", "teacher", *later)]:
        report["stages"][stage] = _projection(small, stage)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    report["peak_memory_gb"] = peak / (1e9 if sys.platform == "darwin" else 1e6)
    report["yield"] = funnel and funnel["critiques_kept"] / sum(funnel["rows"]["critiques"].values())
    rows = [
        [
            name,
            row["requests"],
            row["cut_off"],
            progress.money(row["cost"]),
            progress.money(row["full_cost"]),
            progress.clock(row["full_seconds"]),
        ]
        for name, row in report["stages"].items()
    ]
    progress.table(f"Pilot on {problems} problems", ["", "requests", "cut off", "cost", "full cost", "full time"], rows)
    kept = "" if funnel is None else f"The filters kept {report['yield']:.0%} of the critiques. "
    gpu = max(row["gpu_memory_gb"] or 0 for row in report["stages"].values())
    on_gpu = f", and {gpu:.1f} GB on the GPU in training" if gpu else ""
    progress.note(f"{kept}Peak memory: {report['peak_memory_gb']:.1f} GB{on_gpu}.")
    progress.note("Times are scaled from the pilot, whose batches are not full, so they err on the long side.")
    write_json(small.out / "pilot.json", report)
    print(json.dumps(report))


def _projection(small: Run, stage: str) -> Json:
    sets = small.data.manifest["sets"]
    names = {"data": list(sets), "eval": [name for name in sets if name != "train"]}.get(stage, ["train"])
    scale = sum(sets[name]["planned"] for name in names) / sum(sets[name]["solutions"] for name in names)
    manifest = getattr(small, stage).manifest
    usage = manifest.get("usage") or {}
    usages = list(usage.values()) if stage == "eval" else [usage]
    usages += [own["usage"] for own in manifest.get("passes", {}).values()]
    costs = [each["cost"] for each in usages if each.get("cost") is not None]
    return {
        "requests": sum(each.get("requests", 0) for each in usages),
        "cut_off": sum(each.get("cut_off", 0) for each in usages),
        "cost": sum(costs) if costs else None,
        "full_cost": scale * sum(costs) if costs else None,
        "full_seconds": scale * manifest["seconds"],
        "gpu_memory_gb": manifest.get("gpu_memory_gb"),
    }
