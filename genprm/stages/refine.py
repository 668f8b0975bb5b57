"""The data stage's optional passes over the solutions that it has written: chunks, step labels and pairs."""

from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from genprm import loop, progress
from genprm.answers.grading import Grader
from genprm.backends.client import Client
from genprm.backends.spec import check_model, open_client, parse_spec
from genprm.chunks import regrouped
from genprm.config import Engine
from genprm.errors import GenprmError
from genprm.labels import Labeller
from genprm.records import Json, Solution
from genprm.sources.pairs import comparisons
from genprm.stages.run import Run, solutions_in
from genprm.store.folders import writing_rows


def refine(run: Run, sets: Json) -> Json:
    """Rewrites the sets' files, and returns each pass's counts."""
    recipe, facts = run.recipe, {}
    if recipe.chunks.model:
        with ExitStack() as stack:
            client, counts = _open(stack, recipe.chunks.model, recipe.chunks), Counter[str]()

            async def chunk(solution: Solution) -> Solution:
                changed = await regrouped(client, recipe.chunks, solution)
                counts["regrouped" if changed else "left_as_they_were"] += 1
                return changed or solution

            for name, own in sets.items():
                _rewrite(run, own, f"Chunks ({name})", client, chunk)
        facts["chunks"] = dict(counts, usage=asdict(client.usage))
    if recipe.labels.rule != "none":
        with ExitStack() as stack:
            client = _open(stack, recipe.policy.model, recipe.policy)
            if not loop.wait(client.can_prefill()):
                raise GenprmError(
                    "Rollouts need a policy that continues a reply, such as a local one or vLLM's server."
                )
            labeller = Labeller(client, stack.enter_context(Grader(recipe.data.grader)), recipe.policy, recipe.labels)
            _rewrite(run, sets["train"], "Step labels", client, labeller)
        facts["labels"] = dict(labeller.counts, usage=asdict(client.usage))
    for name, own in sets.items() if recipe.responses.method else ():
        rows = comparisons(solutions_in(run.data.path / own["file"]), recipe.seed, both_orders=name != "train")
        if not rows:
            raise GenprmError(f"'{name}' has no pair: give chosen and rejected columns, or right and wrong solutions.")
        with writing_rows(run.data.path / own["file"]) as write:
            for row in rows:
                write(row.to_dict())
        own |= {"solutions": len(rows), "right": 0, "wrong": 0, "ungraded": len(rows)}
    return facts


def show_passes(passes: Json, total: int) -> None:
    if (chunks := passes.get("chunks")) is not None:
        left = chunks.get("left_as_they_were", 0)
        progress.note(f"Chunks: {chunks.get('regrouped', 0)} solutions regrouped, {left} left as they were.")
    if (labels := passes.get("labels")) is not None:
        spent = [f"{labels[key]} {key.replace('_', ' by ')} search" for key in sorted(labels) if "rollouts" in key]
        progress.note(
            f"Step labels for {labels.get('labelled', 0)} of {total} solutions: {', '.join(spent) or 'none'}."
        )
        if "searched" in labels:
            agree = "{searches_agree} of {searched}".format(**labels)
            progress.note(f"The searches agree on {agree}; the full one's labels are used.")


def _open(stack: ExitStack, model: str, settings: Engine) -> Client:
    check_model(spec := parse_spec(model), settings)
    client = open_client(spec, settings)
    stack.callback(lambda: loop.wait(client.close()))
    return client


def _rewrite(
    run: Run, own: Json, title: str, client: Client, work: Callable[[Solution], Coroutine[Any, Any, Solution]]
) -> None:
    path = run.data.path / own["file"]
    with progress.track(title, own["solutions"], client.bill) as advance, writing_rows(path) as write:
        for _, solution in loop.in_order(work, solutions_in(path), client.backend.concurrency, advance):
            write(solution.to_dict())
