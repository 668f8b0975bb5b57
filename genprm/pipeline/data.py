"""data: choose the rows, sample the solutions that are missing, and grade them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict

from genprm.answers.grading import Grader
from genprm.backends.client import Client
from genprm.backends.spec import checked_client
from genprm.errors import GenprmError
from genprm.formats import check_prompts
from genprm.models import loading
from genprm.pipeline.run import Run
from genprm.records import Json, Solution
from genprm.runtime import loop, progress
from genprm.sampling.policy import policy_request, solution_from
from genprm.sampling.refining import refine, show_passes
from genprm.sources.reader import graded
from genprm.sources.splits import Plan, Slot, piloted
from genprm.store.folders import solutions_in, writing_rows
from genprm.training.active import keep_doubtful
from genprm.training.trained import open_student

_LEFT_OUT = ("benchmark_problems_removed", "marked_not_for_training", "skipped_bad_rows", "samples_with_no_solution")


def show_data(run: Run) -> None:
    manifest = run.data.manifest
    counts = manifest["counts"]
    rows = [
        [name, *(own[key] for key in ("solutions", "right", "wrong", "ungraded"))]
        for name, own in manifest["sets"].items()
    ]
    progress.table("Data", ["", "solutions", "right", "wrong", "ungraded"], rows)
    progress.note(f"Labels consulted: {counts['labels_consulted']} of a pool of {counts['pool']}.")
    passed_over = counts.get("passed_over", 0) + counts.get("validation_passed_over", 0)
    if passed_over:
        progress.note(f"To find as many wrong solutions as right ones took {passed_over} more labels.")
    for name in _LEFT_OUT:
        if counts.get(name):
            progress.note(f"{name.replace('_', ' ').capitalize()}: {counts[name]}.")
    train = manifest["sets"]["train"]
    if train["right"] == train["solutions"] and not manifest["usage"]:
        progress.warn("Every training solution is right. If they are worked references, set data.resample=true.")
    show_passes(manifest.get("passes", {}), counts["labels_consulted"])
    if manifest["failed_requests"]:
        progress.warn(f"{manifest['failed_requests']} policy requests failed. Run the stage again to send only those.")


def make_data(run: Run) -> None:
    recipe, plan = run.recipe, Plan(run.recipe)
    splits: dict[str, Iterable[Slot]] = {"train": plan.train(), **{name: own for name, own in plan.sets.items() if own}}
    sizes = {"train": plan.counts["chosen"]} | {name: len(own) for name, own in plan.sets.items()}
    planned = dict(sizes)
    if run.scout:
        splits["train"], sizes["train"] = plan.to_choose_from(), plan.counts["candidates"]
    if run.pilot:
        few = {name: piloted(list(slots), run.pilot) for name, slots in splits.items()}
        splits, sizes = dict(few), {name: len(slots) for name, slots in few.items()}
    firsts = [next(plan.train()), *(own[0] for own in plan.sets.values() if own)]
    for slot in firsts:
        check_prompts(slot.row, {"teacher.prompts": run.teacher_format, "sft.prompts": run.student_format})
    sets: Json = {}
    with ExitStack() as stack:
        grader = stack.enter_context(Grader(recipe.data.grader))
        client = stack.enter_context(checked_client(recipe.policy.model, recipe.policy)) if plan.samples else None
        for number, (name, slots) in enumerate(splits.items()):
            file = f"{name}.jsonl" if name in ("train", "test", "validation") else f"benchmark-{number}.jsonl"
            outcomes: Counter[bool | None] = Counter()
            with writing_rows(run.data.path / file) as write:
                for solution in _solutions(run, client, slots, f"Solutions ({name})", sizes[name]):
                    solution = graded(solution, grader)
                    outcomes[solution.correct] += 1
                    write(solution.to_dict())
            if not outcomes:
                raise GenprmError(
                    f"The policy wrote no solution for '{name}'. Check policy.model and policy.max_tokens."
                )
            plan.counts["samples_with_no_solution"] += sizes[name] - outcomes.total()
            sets[name] = {"file": file, "planned": planned[name], "solutions": outcomes.total()}
            sets[name] |= {"right": outcomes[True], "wrong": outcomes[False], "ungraded": outcomes[None]}
    passes = {"active": _choose(run, run.scout, sets["train"])} if run.scout else {}
    consulted = sets["train"]["solutions"]  # before any are paired
    passes |= refine(recipe, run.data.path, sets)
    run.data.finish(
        passes=passes,
        output={name: loading.file_hash(run.data.path / own["file"]) for name, own in sets.items()},
        sets=sets,
        seconds=progress.seconds_tracked(),
        counts=dict(plan.counts, labels_consulted=consulted),
        usage=asdict(client.usage) if client else None,
        failed_requests=(client.usage.failed if client else 0) + sum(own["usage"]["failed"] for own in passes.values()),
    )


def _choose(run: Run, scout: Run, own: Json) -> Json:
    labelled = {solution.id for solution in solutions_in(scout.set_file("train"))}
    with open_student(scout.sft.path / "judge", run.recipe.eval, {"votes": run.recipe.active.votes}) as judge:
        return keep_doubtful(run.data.path / own["file"], own, judge, labelled, own["planned"])


def _solutions(run: Run, client: Client | None, slots: Iterable[Slot], title: str, size: int) -> Iterator[Solution]:
    if client is None:
        with progress.track(title, size) as advance:
            for slot in slots:
                yield slot.row
                advance()
        return

    async def solve(slot: Slot) -> Solution | None:
        if slot.sample is None:
            return slot.row
        reply = await client.complete(policy_request(run.recipe.policy, slot.row, slot.sample, client.backend.remote))
        return solution_from(slot.row, slot.sample, reply, run.recipe.data.splitter)

    with progress.track(title, size, client.bill) as advance:
        yield from filter(None, (done for _, done in loop.in_order(solve, slots, client.backend.concurrency, advance)))
