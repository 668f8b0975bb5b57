"""Find, before any long work, what would stop a later stage."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from genprm.backends.spec import check_model, for_one_of, open_client, parse_spec
from genprm.config.model_settings import Engine
from genprm.config.settings import Eval, Recipe, Teacher
from genprm.errors import GenprmError, about, suggest
from genprm.filtering.corrections import Corrections
from genprm.filtering.filters import LABEL_FREE
from genprm.formats.templates import compiled
from genprm.judges.resolve import check_judge
from genprm.models import loading
from genprm.pipeline.run import Run
from genprm.records import Solution
from genprm.runtime import loop, progress
from genprm.store.folders import solutions_in
from genprm.training.launch import check_trainer_arguments

STAGES = ("data", "teacher", "sft", "eval")
_FEW_VALUES = 5


def check_ahead(run: Run, stage: str, wanted: Sequence[str]) -> None:
    """`make` runs one stage a command, so the first stage with work to do checks the settings of all that follow."""
    recipe, ahead = run.recipe, STAGES[STAGES.index(stage) :]
    if "data" in ahead:
        with about("policy.prompt"):
            compiled(recipe.policy.prompt, ("problem",))
        for guest in recipe.guests_in_use("pass"):
            guest(recipe).check()
    if "teacher" in ahead:
        Corrections(run.corrections, recipe.filter)  # a bad one is found before the teacher is paid
    if "teacher" in ahead or "teacher" in recipe.eval.baselines:
        _ = run.teacher_setup.settings
        with about("teacher.prompts"):
            _ = run.teacher_setup.format
        with about("teacher.model"):
            check_judge(recipe.teacher.model, recipe.teacher, recipe.teacher.tool)
        if recipe.teacher.model.startswith("openai:") and stage != "sft":
            _reach(recipe.teacher, needed="teacher" in wanted or "eval" in wanted)
    _ = run.objective.student_format()
    with about("sft.model"):
        loading.config_file(run.objective.student.name)
    with about("eval"):
        check_model(run.objective.student, recipe.eval)
    for name in recipe.eval.sets:
        known = ["test", "validation", *recipe.eval.benchmarks]
        if name.removeprefix("./") not in known and name not in known:
            raise GenprmError(f"eval.sets: there is no set '{name}'. {suggest(name, known)}")
    with about("eval.baselines"):
        for rival in recipe.eval.rivals:
            check_judge(rival, for_one_of(rival, recipe.eval.rivals, recipe.eval.for_rivals))
    if "sft" in ahead:
        check_trainer_arguments(recipe.sft)
        if recipe.sft.dtype == "int8":
            with about("sft"):
                loading.placement("auto", "int8")
        explain = run.teacher_setup.settings.explain
        if explain in ("errors", "none") and run.objective.student_format().reasons_first:
            raise GenprmError(
                f"A '{recipe.sft.format}' student writes a reason before every verdict, which teacher.explain="
                f"{explain} leaves out. Set teacher.explain=all, or sft.format=dialogue."
            )


def check_outcomes(run: Run) -> None:
    """Before a teacher is asked for critiques of which the filter would leave nothing to train on."""
    recipe, train = run.recipe, run.data.manifest["sets"]["train"]
    spec, outcomes = parse_spec(recipe.teacher.model), bool(train["right"]) + bool(train["wrong"])
    if not outcomes:
        require_outcomes(recipe, solutions_in(run.data.set_file("train")))
    if not spec.is_model or spec.has_weights or recipe.filter.agreement != "outcome" or recipe.data.pairs or run.pilot:
        return
    if recipe.teacher.ask != "labels" and outcomes < (1 if recipe.filter.allow_one_verdict else 2):
        raise GenprmError(
            "Of the training solutions {right} are right, {wrong} wrong and {ungraded} ungraded, ".format(**train)
            + "so the outcome filter could not keep both verdicts. The teacher was not asked. Give more solutions with "
            "answers, say what a log's outcomes mean with data.outcomes, or sample solutions with data.resample=true. "
            "To ask it anyway, set filter.agreement=none."
        )


def require_outcomes(recipe: Recipe, rows: Iterable[Solution]) -> None:
    """Rows need not be graded yet. The columns that have only a few values are offered as the outcome."""
    agreement, values = recipe.filter.agreement, defaultdict[str, set[str]](set)
    if not parse_spec(recipe.teacher.model).is_model or agreement in LABEL_FREE or recipe.data.pairs:
        return
    count = labelled = 0
    for row in rows:
        count += 1
        if row.correct is not None or row.answer is not None:
            return
        labelled += row.first_error is not None
        for name, value in row.extra.items():
            if len(values[name]) <= _FEW_VALUES:
                values[name].add(str(value)[:20])
    if labelled and (agreement != "outcome" or recipe.teacher.ask == "labels"):
        return
    few = [f"{name} ({', '.join(sorted(seen))})" for name, seen in values.items() if 1 < len(seen) <= _FEW_VALUES]
    raise GenprmError(
        f"None of {count} training rows has an outcome, so the filter would keep no critique. The teacher was not "
        "asked. Name the column that says how each went with data.columns.correct=NAME, and what its values mean with "
        "data.outcomes.VALUE=true or false. "
        + (f"It may be {' or '.join(few[:5])}. " if few else "")
        + ("To go by the step labels, set filter.agreement=steps. " if labelled else "")
        + "With no outcomes, set filter.agreement=none, and check the teacher's verdicts in the report."
    )


def with_its_keys(recipe: Recipe, among: Sequence[Recipe]) -> Recipe:
    """One of several recipes that come from the same settings. A key that those name goes to one host alone."""
    for name, section in recipe:
        if isinstance(section, Engine) and section.api_key_env:
            peers = (getattr(each, name) for each in among)
            sharing = [model for peer in peers if peer.api_key_env == section.api_key_env for model in _models(peer)]
            if not any(for_one_of(model, sharing, section).api_key_env for model in _models(section)):
                recipe = recipe.model_copy(update={name: section.model_copy(update={"api_key_env": None})})
    return recipe


def _models(section: Engine) -> list[str]:
    return section.rivals if isinstance(section, Eval) else list(filter(None, [dict(section)["model"]]))


def _reach(teacher: Teacher, needed: bool) -> None:
    try:
        with open_client(parse_spec(teacher.model), teacher) as client:
            loop.wait(client.start())
    except GenprmError as error:
        if needed:
            raise type(error)(f"teacher.model: {error}") from None
        progress.warn(f"The teacher stage will fail as things stand. {error}")  # its server may wait for this GPU
