"""teacher: critique each training solution, then filter the critiques."""

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import chain, islice

from genprm.errors import Stopped
from genprm.evaluation.funnel import Funnel, shortfall, show_funnel
from genprm.filtering.corrections import Corrections
from genprm.judges.base import Recorded
from genprm.models import loading
from genprm.pipeline.run import Run, verify
from genprm.records import Critique, Solution
from genprm.report.calls import calls_row, critique_key
from genprm.runtime import progress
from genprm.store.folders import pair_row, pairs_in, replacing, solutions_in, writing_rows

_TRIAL = 12  # solutions that a language model critiques before the rest are sent


def make_teacher(run: Run) -> None:
    corrections = Corrections(run.corrections, run.recipe.filter)  # a bad one is found before the teacher is paid
    if not run.teacher.done:
        with closing(_critiques(run)) as pairs:
            _filter(run, pairs, corrections)
    elif not run.filter.done:
        _filter(run, pairs_in(run.teacher.path / "critiques.jsonl"), corrections)
    else:
        verify(run.filter)


def show_teacher(run: Run) -> None:
    funnel, consulted = run.filter.manifest["funnel"], run.data.manifest["counts"]["labels_consulted"]
    show_funnel(funnel)
    progress.note(f"Labels consulted: {consulted}. Labels kept: {funnel['labels_kept']}.")
    corrections = run.filter.manifest.get("corrections", {})
    if corrections.get("used"):
        progress.note(f"Corrections used in place of the teacher's verdicts: {corrections['used']}.")
    for sentence in corrections.get("unused", []):
        progress.warn(sentence)
    progress.note(f"Rejects, with their reasons: {run.filter.path / 'rejected.jsonl'}")
    if run.teacher.manifest["usage"]["requests"]:
        progress.note("`genprm show --row ID`, with the same recipe and settings, prints a row's prompts and replies.")
    failed = run.teacher.manifest["failed_requests"]
    if failed:
        progress.warn(f"{failed} teacher requests failed. Run the stage again to send only those.")
    settings = run.recipe.filter
    message = shortfall(funnel, settings.min_kept, settings.allow_one_verdict)
    if message and not run.pilot:
        progress.warn(message)


def _critiques(run: Run) -> Generator[tuple[Solution, Critique]]:
    """Yields each as it is written, so that the filters work while the teacher does."""
    settings, folder = run.teacher_settings, run.teacher
    count = run.data.manifest["sets"]["train"]["solutions"]
    solutions = solutions_in(run.data.path / "train.jsonl")
    with (
        run.open_teacher(teaching=True) as teacher,
        progress.track("Critiques", count * settings.samples, teacher.bill) as advance,
        writing_rows(folder.path / "critiques.jsonl") as write,
        writing_rows(folder.path / "calls.jsonl") as write_calls,
    ):
        first: list[Recorded] = []
        if settings.min_read and count > _TRIAL and not settings.batch_api:
            first = list(teacher.stream(islice(solutions, _TRIAL), settings.all_steps, advance, settings.samples))
            _require_readable(first, settings.min_read)
        with closing(teacher.stream(solutions, settings.all_steps, advance, settings.samples)) as rest:
            for solution, critique, calls in chain(first, rest):
                write(pair_row(solution, critique))
                if calls:
                    write_calls(calls_row(solution, critique, calls))
                yield solution, critique
    output = {"critiques": loading.file_hash(folder.path / "critiques.jsonl")}
    usage = teacher.usage
    folder.finish(output=output, seconds=progress.seconds_tracked(), usage=asdict(usage), failed_requests=usage.failed)


def _require_readable(first: list[Recorded], share: float) -> None:
    """A request that failed says nothing about the teacher, so it does not count."""
    unread = [done for done in first if done[1].status in ("unparsed", "incomplete", "truncated")]
    answered = sum(critique.status != "error" for _, critique, _ in first)
    if answered - len(unread) >= share * answered:
        return
    solution, critique, calls = unread[0]
    reply = calls[-2 if "follow-up" in critique.detail and len(calls) > 1 else -1].reply
    text = reply.text or reply.reasoning
    raise Stopped(
        f"Stopped early: {len(unread)} of the teacher's first {len(first)} critiques could not be read. "
        f"On '{solution.id}' ({critique.status}: {critique.detail}) it wrote:\n\n{text[:1500]}\n\n"
        "Try other teachers or prompts with `genprm compare`. If replies are cut off, raise teacher.max_tokens. "
        "To go on all the same, set teacher.min_read=0. Every reply is stored."
    )


def _filter(run: Run, pairs: Iterable[tuple[Solution, Critique]], corrections: Corrections) -> None:
    funnel, rewritten = Funnel(), {}

    def corrected() -> Iterator[tuple[Solution, Critique]]:
        for number, (solution, taught) in enumerate(pairs):
            critique = corrections.applied(number, solution, taught) if run.task.has_steps else taught
            if critique is not taught:
                row = pair_row(solution, critique) | {"corrects": critique_key(solution, taught)}
                rewritten[number] = json.dumps(row) + "\n"
            yield solution, critique

    # This drains `pairs`, which finishes the teacher's folder. Only then does the filter's have a name.
    drops = run.task.drops(funnel.watch(corrected()), run.recipe.filter, run.recipe.seed)
    folder = run.filter
    with (
        (run.teacher.path / "critiques.jsonl").open(encoding="utf-8", newline="\n") as lines,
        replacing(folder.path / "kept.jsonl") as kept,
        replacing(folder.path / "rejected.jsonl") as rejected,
    ):
        # Copied as text: parsing them again would double the time.
        for number, (stored, drop) in enumerate(zip(lines, drops, strict=True)):
            line = rewritten.get(number, stored)
            if drop:
                rejected.write(f'{{"reason": "{drop}", {line[1:]}')
            else:
                kept.write(line)
    output = {"kept": loading.file_hash(folder.path / "kept.jsonl")}
    folder.finish(output=output, funnel=funnel.summary(drops), corrections=corrections.summary(drops))
