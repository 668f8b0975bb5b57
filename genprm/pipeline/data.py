"""data: choose the rows, sample the solutions that are missing, and grade them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from genprm.answers.grading import Grader
from genprm.backends.client import Client
from genprm.backends.spec import checked_client, open_client, parse_spec
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.formats import check_prompts
from genprm.formats.base import Format
from genprm.records import Json, Solution, problem_key
from genprm.runtime import loop, progress
from genprm.sampling.policy import policy_reply, policy_request, solution_from
from genprm.sources.reader import graded
from genprm.sources.splits import Plan, Slot, labels_consulted, piloted
from genprm.store.folders import StageFolder, solutions_in, write_solutions

_LEFT_OUT = ["benchmark_problems_removed", "marked_not_for_training", "skipped_bad_rows", "samples_with_no_solution"]
_LEFT_OUT += ["held_out_rows_gone_from_the_source"]


def make_data(plan: Plan, formats: dict[str, Format], pilot: int | None, folder: StageFolder) -> None:
    """`formats` are tried on a row of each set, so that a faulty template shows before the policy is paid."""
    facts = write_sets(plan, formats, pilot, folder)
    refine(plan.recipe, folder.path, facts)
    finish_data(folder, facts)


def write_sets(plan: Plan, formats: dict[str, Format], pilot: int | None, folder: StageFolder) -> Json:
    """Returns the facts for the manifest."""
    recipe = plan.recipe
    held_out = {name: slots for name, slots in plan.sets.items() if slots}
    splits: dict[str, Iterable[Slot]] = {"train": plan.train(), **held_out}
    planned = sizes = {"train": plan.counts["chosen"]} | {name: len(slots) for name, slots in held_out.items()}
    if pilot:
        few = {name: piloted(list(slots), pilot) for name, slots in splits.items()}
        splits, sizes = dict(few), {name: len(slots) for name, slots in few.items()}
    for slot in (next(plan.train()), *(slots[0] for slots in held_out.values())):
        check_prompts(slot.row, formats)
    sets: Json = {}
    with ExitStack() as stack:
        grader = stack.enter_context(Grader(recipe.data.grader))
        client = stack.enter_context(_policy_client(recipe, folder)) if plan.samples else None
        if client:
            count_samples(recipe, client, chain(*few.values()) if pilot else chain(plan.train(), *held_out.values()))
        for number, (name, slots) in enumerate(splits.items()):
            file = f"{name}.jsonl" if name in ("train", "test", "validation") else f"benchmark-{number}.jsonl"
            solutions = _solutions(recipe, client, slots, f"Solutions ({name})", sizes[name], folder.previous / file)
            counts = write_solutions(folder.path / file, (graded(solution, grader) for solution in solutions))
            if not counts["solutions"]:
                raise GenprmError(
                    f"The policy wrote no solution for '{name}'. Check policy.model and policy.max_tokens."
                )
            plan.counts["samples_with_no_solution"] += sizes[name] - counts["solutions"]
            sets[name] = {"file": file, "planned": planned[name]} | counts
    counts = dict(plan.counts, labels_consulted=sets["train"]["solutions"])
    usage = asdict(client.usage) if client else None
    return {"sets": sets, "counts": counts, "held_out": plan.held_out, "usage": usage, "passes": {}, "notes": []}


def refine(recipe: Recipe, folder: Path, facts: Json) -> None:
    """Rewrite the sets' files, and the facts about them, where the recipe asks for that."""
    if recipe.data.mixed_only:
        _keep_mixed(folder / "train.jsonl", facts["sets"]["train"])
    for guest in recipe.guests_in_use("pass"):
        guest(recipe).rewrite(folder, facts)


def finish_data(folder: StageFolder, facts: Json) -> None:
    usages = [facts["usage"], *(done["usage"] for done in facts["passes"].values())]
    failed = sum(usage["failed"] for usage in usages if usage)
    folder.finish(seconds=progress.seconds_tracked(), failed_requests=failed, **facts)


def show_data(folder: StageFolder) -> None:
    manifest = folder.manifest
    counts, columns = manifest["counts"], ["solutions", "right", "wrong", "ungraded"]
    rows = [[name, *(written[column] for column in columns)] for name, written in manifest["sets"].items()]
    progress.table("Data", ["", *columns], rows)
    progress.note(f"Labels consulted: {labels_consulted(counts)} of a pool of {counts['pool']}.")
    if counts.get("validation_passed_over"):
        progress.note(f"To balance the validation split took {counts['validation_passed_over']} more labels.")
    for name in _LEFT_OUT:
        if counts.get(name):
            progress.note(f"{name.replace('_', ' ').capitalize()}: {counts[name]}.")
    train = manifest["sets"]["train"]
    if train["right"] == train["solutions"] and not manifest["usage"]:
        progress.warn("Every training solution is right. If they are worked references, set data.resample=true.")
    for note in manifest.get("notes", []):
        progress.note(note)


def _policy_client(recipe: Recipe, folder: StageFolder) -> Client:
    if folder.previous.exists():  # the files are only read again, for which no key may be at hand
        return open_client(parse_spec(recipe.policy.model), recipe.policy)
    return checked_client(recipe.policy.model, recipe.policy)


def count_samples(recipe: Recipe, client: Client, slots: Iterable[Slot]) -> None:
    """Toward `max_cost`, as far as they are stored."""

    async def ask(slot: Slot) -> None:
        if slot.sample is not None:
            await policy_reply(client, policy_request(recipe.policy, slot.row, slot.sample, client.backend.remote))

    client.count_stored(ask, slots)


def _solutions(
    recipe: Recipe, client: Client | None, slots: Iterable[Slot], title: str, size: int, previous: Path
) -> Iterator[Solution]:
    """`previous` may hold this set as it was read before. Its samples stand in for replies that the cache has lost."""
    if client is None:
        with progress.track(title, size) as advance:
            for slot in slots:
                yield slot.row
                advance()
        return
    earlier = {(row.problem, row.id): row for row in solutions_in(previous)} if previous.exists() else {}

    async def solve(slot: Slot) -> Solution | None:
        if slot.sample is None:
            return slot.row
        request = policy_request(recipe.policy, slot.row, slot.sample, client.backend.remote)
        sampled = earlier.get((slot.row.problem, f"{slot.row.id}-{slot.sample}"))
        if sampled and not client.stored(request):
            return replace(slot.row, id=sampled.id, steps=sampled.steps, unfinished=sampled.unfinished)
        return solution_from(slot.row, slot.sample, await policy_reply(client, request), recipe.data.splitter)

    with progress.track(title, size, client.bill) as advance:
        yield from filter(None, (done for _, done in loop.in_order(solve, slots, client.backend.concurrency, advance)))


def _keep_mixed(path: Path, written: Json) -> None:
    """GenPRM's choice: where the policy always solves a problem, or never does, no step makes a difference."""
    problems = defaultdict[bool | None, set[str]](set)
    for solution in solutions_in(path):
        problems[solution.correct].add(problem_key(solution.problem))
    mixed = problems[True] & problems[False]
    if not mixed:
        raise GenprmError("data.mixed_only: no problem has a right and a wrong solution. Raise policy.samples.")
    written["before_mixed_only"] = written["solutions"]
    written |= write_solutions(path, (row for row in solutions_in(path) if problem_key(row.problem) in mixed))
