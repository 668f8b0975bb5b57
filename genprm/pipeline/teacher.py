"""teacher: critique each training solution."""

from contextlib import closing
from dataclasses import asdict
from itertools import chain, islice

from genprm.errors import Stopped
from genprm.judges.base import Recorded
from genprm.judges.teachers import TeacherSetup
from genprm.report.calls import write_judged
from genprm.runtime import progress
from genprm.store.folders import StageFolder, solutions_in

_TRIAL = 12  # solutions that a language model critiques before the rest are sent


def make_teacher(setup: TeacherSetup, data: StageFolder, folder: StageFolder) -> None:
    settings, count = setup.settings, data.manifest["sets"]["train"]["solutions"]
    solutions = solutions_in(data.set_file("train"))
    with (
        setup.open(teaching=True) as teacher,
        progress.track("Critiques", count * settings.samples, teacher.bill) as advance,
    ):
        teacher.count_stored(solutions_in(data.set_file("train")), settings.all_steps, settings.samples)
        first: list[Recorded] = []
        if settings.min_read and count > _TRIAL and not settings.batch_api:
            first = list(teacher.stream(islice(solutions, _TRIAL), settings.all_steps, advance, settings.samples))
            _require_readable(first, settings.min_read)
        with closing(teacher.stream(solutions, settings.all_steps, advance, settings.samples)) as rest:
            write_judged(folder.path / "critiques.jsonl", folder.path / "calls.jsonl", chain(first, rest))
    usage = teacher.usage
    folder.finish(seconds=progress.seconds_tracked(), usage=asdict(usage), failed_requests=usage.failed)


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
