"""The data stage's optional passes over its solutions: a choice of problems, chunks, step labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import asdict
from pathlib import Path
from typing import Any

from genprm.answers.grading import Grader
from genprm.backends.client import Client
from genprm.backends.spec import checked_client
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.judges.tasks import task_named
from genprm.records import Json, Solution, problem_key
from genprm.runtime import loop, progress
from genprm.sampling.chunks import regrouped
from genprm.sampling.labels import Labeller
from genprm.store.folders import solutions_in, writing_rows


def refine(recipe: Recipe, folder: Path, sets: Json) -> Json:
    """Rewrites the sets' files in `folder`, and returns each pass's counts."""
    facts = {}
    if recipe.data.mixed_only:
        _keep_mixed(folder, sets["train"])
    if recipe.chunks.model:
        counts: Counter[str] = Counter()

        async def chunk(solution: Solution) -> Solution:
            changed = await regrouped(client, recipe.chunks, solution)
            counts["regrouped" if changed else "left_as_they_were"] += 1
            return changed or solution

        with checked_client(recipe.chunks.model, recipe.chunks) as client:
            for name, own in sets.items():
                _rewrite(folder, own, f"Chunks ({name})", client, chunk)
        facts["chunks"] = dict(counts, usage=asdict(client.usage))
    if recipe.labels.rule != "none":
        with checked_client(recipe.policy.model, recipe.policy) as client, Grader(recipe.data.grader) as grader:
            if not loop.wait(client.can_prefill()):
                raise GenprmError("Rollouts need a policy that continues a reply: a local one, or vLLM's server.")
            labeller = Labeller(client, grader, recipe.policy, recipe.labels)
            _rewrite(folder, sets["train"], "Step labels", client, labeller)
        facts["labels"] = dict(labeller.counts, usage=asdict(client.usage))
    task_named(recipe.data.task).regroup(folder, sets, recipe.seed)
    return facts


def _keep_mixed(folder: Path, own: Json) -> None:
    """GenPRM's choice: where the policy always solves a problem, or never does, no step makes a difference."""
    path, problems = folder / own["file"], defaultdict[bool | None, set[str]](set)
    for solution in solutions_in(path):
        problems[solution.correct].add(problem_key(solution.problem))
    mixed, outcomes = problems[True] & problems[False], Counter[bool | None]()
    if not mixed:
        raise GenprmError("data.mixed_only: no problem has a right and a wrong solution. Raise policy.samples.")
    with writing_rows(path) as write:
        for solution in solutions_in(path):
            if problem_key(solution.problem) in mixed:
                outcomes[solution.correct] += 1
                write(solution.to_dict())
    own |= {
        "before_mixed_only": own["solutions"],
        "solutions": outcomes.total(),
        "right": outcomes[True],
        "wrong": outcomes[False],
        "ungraded": outcomes[None],
    }


def show_passes(passes: Json, total: int) -> None:
    chunks, labels = passes.get("chunks"), passes.get("labels")
    if "active" in passes:
        chose = "A judge of the first {first} labels scored {scored} candidates, and chose the {chosen} least certain."
        progress.note(chose.format(**passes["active"]))
    if chunks:
        left = chunks.get("left_as_they_were", 0)
        progress.note(f"Chunks: {chunks.get('regrouped', 0)} solutions regrouped, {left} left as they were.")
    if labels:
        spent = [f"{labels[key]} {key.replace('_', ' by ')} search" for key in sorted(labels) if "rollouts" in key]
        progress.note(
            f"Step labels for {labels.get('labelled', 0)} of {total} solutions: {', '.join(spent) or 'none'}."
        )
        if "searched" in labels:
            agree = "{searches_agree} of {searched}".format(**labels)
            progress.note(f"The searches agree on {agree}; the full one's labels are used.")


def _rewrite(
    folder: Path, own: Json, title: str, client: Client, work: Callable[[Solution], Coroutine[Any, Any, Solution]]
) -> None:
    path = folder / own["file"]
    with progress.track(title, own["solutions"], client.bill) as advance, writing_rows(path) as write:
        for _, solution in loop.in_order(work, solutions_in(path), client.backend.concurrency, advance):
            write(solution.to_dict())
