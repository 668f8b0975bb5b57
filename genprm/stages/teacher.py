"""teacher: critique each training solution, then filter the critiques."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import asdict
from itertools import chain, islice

from genprm import models, progress
from genprm.backends.spec import open_client, parse_spec
from genprm.config import Teacher
from genprm.errors import Stopped
from genprm.evaluation.funnel import Funnel, shortfall, show_funnel
from genprm.filters import reasons
from genprm.formats.comparing import Comparing
from genprm.judges.base import Judge, Recorded
from genprm.judges.exchange import VOTING_TEMPERATURE
from genprm.judges.given import LabelJudge
from genprm.judges.resolve import open_judge, trained_folder
from genprm.judges.responses import CoachedTeacher, ComparingJudge, EachResponse
from genprm.records import Critique, Solution
from genprm.stages.calls import calls_row
from genprm.stages.run import Run, pair_row, pairs_in, solutions_in, verify
from genprm.store.folders import replacing, writing_rows

_TRIAL = 12  # solutions that a language model critiques before the rest are sent


def teacher_settings(run: Run, teaching: bool) -> Teacher:
    """A whole reply states its verdicts, so in teaching it needs no log-probabilities. Evaluation needs few reasons."""
    teacher = run.teaching
    settings = teacher.model_copy(update={"logprobs": teacher.logprobs and (teacher.ask == "steps" or not teaching)})
    if not teaching:
        settings = settings.model_copy(update={"explain": "errors"})
    if teaching and teacher.samples > 1 and teacher.temperature is None and not teacher.model.startswith("openai:"):
        settings = settings.model_copy(update={"temperature": VOTING_TEMPERATURE})  # a greedy model would repeat itself
    return settings


def open_teacher(run: Run, teaching: bool) -> Judge:
    teacher = teacher_settings(run, teaching)
    if teacher.model == "labels":
        return LabelJudge()
    if not _asks_to_compare(run):
        judge = open_judge(
            teacher.model, teacher, "dialogue" if teacher.ask == "steps" else None, teacher.prompts, teacher.tool
        )
        return EachResponse(judge) if run.recipe.responses.method and not judge._compares else judge
    style, client = run.teacher_format, open_client(parse_spec(teacher.model), teacher)
    assert isinstance(style, Comparing)
    if teaching:
        return CoachedTeacher(client, style, teacher, run.recipe.responses, teacher.samples)
    return ComparingJudge(client, style, teacher, run.recipe.responses)


def _asks_to_compare(run: Run) -> bool:
    """A language model is asked in the method's format. A judge of steps rates each response alone."""
    spec = parse_spec(run.recipe.teacher.model)
    return (
        bool(run.recipe.responses.method) and spec.scheme in ("", "hf", "vllm", "openai") and not trained_folder(spec)
    )


def make_teacher(run: Run) -> None:
    if not run.teacher.done:
        with closing(_critiques(run)) as pairs:
            _filter(run, pairs)
    elif not run.filter.done:
        _filter(run, pairs_in(run.teacher.path / "critiques.jsonl"))
    else:
        verify(run.filter)


def show_teacher(run: Run) -> None:
    funnel, consulted = run.filter.manifest["funnel"], run.data.manifest["counts"]["labels_consulted"]
    show_funnel(funnel)
    progress.note(f"Labels consulted: {consulted}. Labels kept: {funnel['labels_kept']}.")
    progress.note(f"Rejects, with their reasons: {run.filter.path / 'rejected.jsonl'}")
    if run.teacher.manifest["usage"]["requests"]:
        progress.note("`genprm show --row ID`, with the same recipe and settings, prints a row's prompts and replies.")
    if failed := run.teacher.manifest["failed_requests"]:
        progress.warn(f"{failed} teacher requests failed. Run the stage again to send only those.")
    settings = run.recipe.filter
    if not run.pilot and (message := shortfall(funnel, settings.min_kept, settings.allow_one_verdict)):
        progress.warn(message)


def _critiques(run: Run) -> Generator[tuple[Solution, Critique]]:
    """Yields each as it is written, so that the filters work while the teacher does."""
    settings, folder = run.teaching, run.teacher
    count = run.data.manifest["sets"]["train"]["solutions"]
    solutions = solutions_in(run.data.path / "train.jsonl")
    with (
        open_teacher(run, teaching=True) as teacher,
        progress.track("Critiques", count * settings.samples, teacher._bill) as advance,
        writing_rows(folder.path / "critiques.jsonl") as write,
        writing_rows(folder.path / "calls.jsonl") as write_calls,
    ):
        first: list[Recorded] = []
        if settings.min_read and count > _TRIAL and not settings.batch_api:
            first = list(teacher._recorded(islice(solutions, _TRIAL), settings.all_steps, advance, settings.samples))
            _require_readable(first, settings.min_read)
        with closing(teacher._recorded(solutions, settings.all_steps, advance, settings.samples)) as rest:
            for solution, critique, calls in chain(first, rest):
                write(pair_row(solution, critique))
                if calls:
                    write_calls(calls_row(solution, critique, calls))
                yield solution, critique
    output = {"critiques": models.file_hash(folder.path / "critiques.jsonl")}
    usage = teacher._usage
    folder.finish(output=output, seconds=progress.seconds_tracked(), usage=asdict(usage), failed_requests=usage.failed)


def _require_readable(first: list[Recorded], share: float) -> None:
    """A request that failed says nothing about the teacher, so it does not count."""
    unread = [done for done in first if done[1].status in ("unparsed", "incomplete", "truncated")]
    if len(first) - len(unread) >= share * len(first):
        return
    solution, critique, calls = unread[0]
    reply = calls[-2 if "follow-up" in critique.detail else -1].reply
    text = reply.text or reply.reasoning
    raise Stopped(
        f"Stopped early: {len(unread)} of the teacher's first {len(first)} critiques could not be read. "
        f"On '{solution.id}' ({critique.status}: {critique.detail}) it wrote:\n\n{text[:1500]}\n\n"
        "Try other teachers or prompts with `genprm compare`. If replies are cut off, raise teacher.max_tokens. "
        "To go on all the same, set teacher.min_read=0. Every reply is stored."
    )


def _filter(run: Run, pairs: Iterable[tuple[Solution, Critique]]) -> None:
    funnel = Funnel()
    drops = reasons(funnel.watch(pairs), run.recipe.filter, run.recipe.seed)
    folder = run.filter
    with (
        (run.teacher.path / "critiques.jsonl").open(encoding="utf-8", newline="\n") as lines,
        replacing(folder.path / "kept.jsonl") as kept,
        replacing(folder.path / "rejected.jsonl") as rejected,
    ):
        for line, drop in zip(lines, drops, strict=True):  # copied as text: parsing them again would double the time
            (rejected if drop else kept).write(f'{{"reason": "{drop}", {line[1:]}' if drop else line)
    folder.finish(output={"kept": models.file_hash(folder.path / "kept.jsonl")}, funnel=funnel.summary(drops))
