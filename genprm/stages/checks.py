"""Find, before any long work, what would stop a later stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from genprm import loop, models, progress
from genprm.backends.spec import Spec, check_model, open_client, parse_spec
from genprm.errors import GenprmError
from genprm.formats.templates import compiled
from genprm.judges.resolve import check_judge
from genprm.records import Solution, StepCritique, conclude
from genprm.stages.run import Run
from genprm.training.launch import check_trainer_arguments

STAGES = ("data", "teacher", "sft", "eval")


@contextmanager
def _about(setting: str) -> Iterator[None]:
    try:
        yield
    except GenprmError as error:
        raise type(error)(f"{setting}: {error}") from None


def student_spec(run: Run, name: str) -> Spec:
    return Spec("" if run.recipe.eval.backend == "auto" else run.recipe.eval.backend, name)


def base_model(run: Run) -> str:
    spec = parse_spec(run.recipe.sft.model)
    if spec.scheme not in ("", "hf"):
        raise GenprmError("The student is trained here, so it must be a hub name or a model's folder.")
    return spec.name


def check_ahead(run: Run, stage: str, wanted: Sequence[str]) -> None:
    """`make` runs one stage a command, so the first stage with work to do checks the settings of all that follow."""
    recipe, ahead = run.recipe, STAGES[STAGES.index(stage) :]
    if "data" in ahead:
        with _about("policy.prompt"):
            compiled(recipe.policy.prompt, ("problem",))
        if recipe.chunks.model:
            with _about("chunks"):
                compiled(recipe.chunks.prompt, ("solution_text",))
                check_model(parse_spec(recipe.chunks.model), recipe.chunks)
    if "teacher" in ahead or "teacher" in recipe.eval.baselines:
        _ = run.teaching
        with _about("teacher.prompts"):
            _ = run.teacher_format
        with _about("teacher.model"):
            check_judge(recipe.teacher.model, recipe.teacher, recipe.teacher.tool)
        if (spec := parse_spec(recipe.teacher.model)).scheme == "openai" and stage != "sft":
            _reach(run, spec, needed="teacher" in wanted or "eval" in wanted)
    _ = run.student_format
    with _about("sft.model"):
        models.config_file(base_model(run))
    with _about("eval"):
        check_model(student_spec(run, base_model(run)), recipe.eval)
    if "sft" in ahead:
        check_trainer_arguments(recipe.sft)
        if recipe.sft.dtype == "int8":
            with _about("sft"):
                models.placement("auto", "int8")
        if run.teaching.explain == "errors" and run.student_format.name in ("compact", "genprm", "thinkprm"):
            raise GenprmError(
                f"A '{recipe.sft.format}' student writes a reason before every verdict, and this teacher explains only "
                "errors. Set teacher.explain=all, or sft.format=dialogue."
            )


def _reach(run: Run, spec: Spec, needed: bool) -> None:
    client = open_client(spec, run.recipe.teacher)
    try:
        loop.wait(client.start())
    except GenprmError as error:
        if needed:
            raise type(error)(f"teacher.model: {error}") from None
        progress.warn(f"The teacher stage will fail as things stand. {error}")  # its server may wait for this GPU
    finally:
        loop.wait(client.close())


def check_prompts(run: Run, rows: Sequence[Solution]) -> None:
    """Render every template on real rows, to find a column that one names and a file lacks."""
    for row in rows:
        trial = replace(row, steps=("one", "two"))
        critique = conclude(trial, [StepCritique(True, 1.0), StepCritique(False, 0.0, rationale="three")])
        with _about("teacher.prompts"):
            run.teacher_format.conversation(trial, critique)
            run.teacher_format.solving(trial)
        with _about("sft.prompts"):
            run.student_format.conversation(trial, critique)
            run.student_format.solving(trial)
