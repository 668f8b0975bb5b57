"""teacher: critique each training solution, then filter the critiques."""

from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import asdict

from genprm import models, progress
from genprm.backends.spec import open_client, parse_spec
from genprm.config import Teacher
from genprm.evaluation.funnel import Funnel, shortfall, show_funnel
from genprm.filters import reasons
from genprm.formats.comparing import Comparing
from genprm.judges.base import Judge
from genprm.judges.generative import VOTING_TEMPERATURE
from genprm.judges.given import LabelJudge
from genprm.judges.resolve import open_judge, trained_folder
from genprm.judges.responses import CoachedTeacher, ComparingJudge, EachResponse
from genprm.records import Critique, Solution
from genprm.stages.run import Run, pair_row, pairs_in, solutions_in
from genprm.store.folders import replacing, writing_rows


def teacher_settings(run: Run, teaching: bool) -> Teacher:
    """Training needs only the verdicts, so log-probabilities are asked for in evaluation alone."""
    teacher = run.recipe.teacher
    settings = teacher.model_copy(update={"logprobs": teacher.logprobs and not teaching})
    if teaching and teacher.samples > 1 and teacher.temperature is None and not teacher.model.startswith("openai:"):
        settings = settings.model_copy(update={"temperature": VOTING_TEMPERATURE})  # a greedy model would repeat itself
    return settings


def open_teacher(run: Run, teaching: bool) -> Judge:
    teacher = teacher_settings(run, teaching)
    if teacher.model == "labels":
        return LabelJudge()
    if not _asks_to_compare(run):
        judge = open_judge(teacher.model, teacher, None, teacher.prompts, teacher.tool)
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


def show_teacher(run: Run) -> None:
    funnel, consulted = run.filter.manifest["funnel"], run.data.manifest["counts"]["labels_consulted"]
    show_funnel(funnel)
    progress.note(f"Labels consulted: {consulted}. Labels kept: {funnel['labels_kept']}.")
    progress.note(f"Rejects, with their reasons: {run.filter.path / 'rejected.jsonl'}")
    if failed := run.teacher.manifest["failed_requests"]:
        progress.warn(f"{failed} teacher requests failed. Run the stage again to send only those.")
    settings = run.recipe.filter
    if not run.pilot and (message := shortfall(funnel, settings.min_kept, settings.allow_one_verdict)):
        progress.warn(message)


def _critiques(run: Run) -> Generator[tuple[Solution, Critique]]:
    """Yields each as it is written, so that the filters work while the teacher does."""
    settings, folder = run.recipe.teacher, run.teacher
    total = run.data.manifest["sets"]["train"]["solutions"] * settings.samples
    solutions = solutions_in(run.data.path / "train.jsonl")
    with (
        open_teacher(run, teaching=True) as teacher,
        progress.track("Critiques", total, teacher._bill) as advance,
        writing_rows(folder.path / "critiques.jsonl") as write,
    ):
        for solution, critique in teacher._stream(solutions, settings.all_steps, advance, settings.samples):
            write(pair_row(solution, critique))
            yield solution, critique
    output = {"critiques": models.file_hash(folder.path / "critiques.jsonl")}
    usage = teacher._usage
    folder.finish(output=output, seconds=progress.seconds_tracked(), usage=asdict(usage), failed_requests=usage.failed)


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
