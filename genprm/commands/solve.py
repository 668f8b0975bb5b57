"""solve: answer problems in several ways, and compare each with majority vote on the same tokens."""

import json
import math
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any

from typer import Option

from genprm.answers.extract import final_answer
from genprm.answers.grading import Grader
from genprm.backends.spec import check_model, for_another, open_client, parse_spec
from genprm.commands.on_files import warn_of_overlap
from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.errors import GenprmError
from genprm.evaluation.tables import percent
from genprm.formats.templates import compiled
from genprm.judges.resolve import open_judge
from genprm.metrics.best_of_n import against_majority, candidate
from genprm.metrics.bootstrap import Problems
from genprm.pipeline.run import Run
from genprm.records import Json, Solution
from genprm.runtime import loop, progress
from genprm.search.strategies import Attempt
from genprm.sources.reader import Reader, graded
from genprm.sources.splits import unsolved
from genprm.store.folders import RUN_VERSION, write_json

Tried = list[tuple[Attempt, Solution | None]]


def _problems(run: Run) -> list[Solution]:
    settings = run.recipe.solve
    if settings.source:
        rows = list(Reader(settings.source, run.recipe.data))
    elif not (rows := [slot.row for slot in run.plan().sets["test"]]):
        raise GenprmError("There is nothing to solve. Name solve.source, or set data.test_problems above 0.")
    firsts: dict[str, Solution] = {}
    for row in rows:
        firsts.setdefault(row.problem, unsolved(row))
    return list(firsts.values())[: settings.problems]


def command(
    words: RecipeWords = None,
    out: Out = None,
    judge_spec: Annotated[str | None, Option("--judge", metavar="SPEC", help="[default: the run's judge]")] = None,
) -> None:
    run = open_run(words, out)
    recipe, settings, problems = run.recipe, run.recipe.solve, _problems(run)
    compiled(settings.revise_prompt, ("feedback",))
    check_model(parse_spec(recipe.policy.model), recipe.policy)
    if not judge_spec and not (run.out / "judge").is_dir():
        raise GenprmError(f"{run.out} holds no judge. Run `genprm run` first, or name one with --judge.")
    judge_spec = judge_spec or str(run.out)
    warn_of_overlap(judge_spec, problems)
    with ExitStack() as stack:
        judge = stack.enter_context(
            open_judge(judge_spec, for_another(judge_spec, recipe.eval), tool=recipe.teacher.tool)
        )
        if set(settings.methods) != {"best_of_n"}:
            judge.require_steps("Every method but best_of_n")
        grader = stack.enter_context(Grader(recipe.data.grader))
        client = stack.enter_context(open_client(parse_spec(recipe.policy.model), recipe.policy.sharing_a_gpu()))
        if {"beam", "chunk_reset"} & set(settings.methods) and not loop.wait(client.can_prefill()):
            raise GenprmError("beam and chunk_reset need a policy that continues a reply. Set solve.methods.")

        def new_attempts() -> list[Attempt]:
            return [Attempt(row, client, judge, recipe.policy, settings, recipe.data.splitter) for row in problems]

        def on_all(title: str, method: Callable[[Attempt], Coroutine[Any, Any, Solution | None]]) -> Tried:
            with progress.track(title, len(problems), client.bill) as advance:
                done = loop.in_order(method, new_attempts(), client.backend.concurrency, advance)
                return [(attempt, solution and graded(solution, grader)) for attempt, solution in done]

        results, names = {}, dict.fromkeys(["greedy", *settings.methods])
        capped = judge.client if judge.client and recipe.eval.max_cost else client  # either's rehearsal counts for both
        for name in names:
            capped.count_stored(getattr(Attempt, name), new_attempts())
        for name in names:
            results[name] = on_all(name, getattr(Attempt, name))
            for attempt, solution in results[name]:
                print(json.dumps(_line(name, attempt, solution)), flush=True)
        summary = {name: _spent(tried) for name, tried in results.items()}
        if all(problem.answer is not None for problem in problems):
            draws: list[Tried] = []
            largest = max(spent["policy_tokens"] for spent in summary.values())
            while not draws or len(draws) < math.ceil(largest / _sample_cost(draws) - 1e-9):
                draws.append(on_all(f"Majority vote, sample {len(draws) + 1}", lambda a: a.sample(len(draws))))
            for name, tried in results.items():
                summary[name] |= _compared(problems, tried, draws, summary[name]["policy_tokens"])
    if client.usage.failed:
        progress.warn(f"{client.usage.failed} policy requests failed. The same command sends only those again.")
    facts = {"version": RUN_VERSION, "problems": len(problems), "policy": recipe.policy.model, "judge": judge_spec}
    write_json(run.out / "solve.json", facts | {"settings": settings.model_dump(), "methods": summary})
    _show(summary, len(problems))


def _line(method: str, attempt: Attempt, solution: Solution | None) -> Json:
    row = replace(solution or attempt.problem, id=attempt.problem.id).to_dict()
    spent = {name: getattr(attempt, name) for name in ("policy_tokens", "judge_tokens")}
    return row | {"method": method, "final": final_answer(solution.text) if solution else None} | spent


def _spent(tried: Tried) -> Json:
    means = {name: fmean(getattr(a, name) for a, _ in tried) for name in ("policy_tokens", "judge_tokens")}
    return means | {"failed_critiques": sum(attempt.failed_critiques for attempt, _ in tried)}


def _sample_cost(draws: Sequence[Tried]) -> float:
    return max(1.0, fmean(attempt.policy_tokens for draw in draws for attempt, _ in draw))


def _compared(problems: Sequence[Solution], tried: Tried, draws: Sequence[Tried], budget: float) -> Json:
    pools = [[candidate(solution) for _, solution in drawn] for drawn in zip(*draws, strict=True)]
    right = [bool(solution and solution.correct) for _, solution in tried]
    return against_majority(Problems(problems), right, pools, min(len(draws), max(1, budget / _sample_cost(draws))))


def _show(summary: Json, count: int) -> None:
    header = ["", "right", "policy\ntokens", "judge\ntokens", "majority vote\non those tokens", "gain"]
    rows = [
        [
            name,
            percent(spent, "accuracy"),
            f"{spent['policy_tokens']:.0f}",
            f"{spent['judge_tokens']:.0f}",
            f"{100 * spent['majority_vote']:.1f} (of {spent['majority_samples']:.1f})" if "gain" in spent else "–",
            percent(spent, "gain", "+"),
        ]
        for name, spent in summary.items()
    ]
    progress.table(f"{count} problems (percent, 95% intervals; generated tokens a problem)", header, rows)
    if failed := sum(spent["failed_critiques"] for spent in summary.values()):
        progress.warn(f"{failed} critiques failed, and ranked last.")
