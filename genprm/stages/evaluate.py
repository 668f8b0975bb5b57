"""eval: the trained judge beside its baselines, on the held-out set and on each benchmark."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from genprm import progress
from genprm.errors import GenprmError, suggest
from genprm.evaluation.tables import short_name, show_metrics
from genprm.formats import make_format
from genprm.formats.marked import Marked
from genprm.judges.base import Judge, Recorded
from genprm.judges.card import JudgeCard
from genprm.judges.generative import GenerativeJudge
from genprm.judges.resolve import judge_from
from genprm.metrics.passes import best_threshold, fit_threshold, scored_solutions, scored_steps
from genprm.metrics.prmbench import is_prmbench
from genprm.metrics.summary import Measured
from genprm.records import Json, Solution
from genprm.stages.calls import calls_row
from genprm.stages.checks import student_spec
from genprm.stages.data import set_file
from genprm.stages.run import Run, pair_row, solutions_in
from genprm.stages.sft import publish
from genprm.stages.teacher import open_teacher
from genprm.store.folders import RUN_VERSION, read_versioned, write_json, writing_rows


def show_eval(run: Run) -> None:
    metrics = read_versioned(run.eval.path / "metrics.json", RUN_VERSION)
    publish(run, metrics)
    show_metrics(metrics)
    if failed := run.eval.manifest["failed_requests"]:
        progress.warn(f"{failed} requests failed, and count as wrong. Run the stage again to send only those.")


def needs_all_steps(run: Run, solutions: Sequence[Solution]) -> bool:
    return run.recipe.eval.aggregate != "min" or any(is_prmbench(row) or "rated_step" in row.extra for row in solutions)


def _roles(run: Run) -> list[str]:
    """The judge, its baselines where they apply, and the judge again with more votes or rechecks."""
    recipe, settings = run.recipe, run.recipe.eval
    absent = {
        "teacher": recipe.teacher.model == "labels",
        "untrained": isinstance(run.student_format, Marked),
        "untrained_direct": recipe.responses.method is not None,
    }
    scaled = [f"{name}={count}" for name in ("votes", "rechecks") for count in getattr(settings, f"scale_{name}")]
    return list(dict.fromkeys(["judge", *(role for role in settings.baselines if not absent[role]), *scaled]))


def _open(run: Run, role: str, threshold: float) -> Judge:
    if role == "teacher":
        teacher, spent = open_teacher(run, teaching=False), run.teacher.manifest["usage"]
        if teacher._client:
            teacher._client.spent_before = teacher._client.price(spent["prompt_tokens"], spent["completion_tokens"])
        return teacher
    folder = run.sft.path / "judge"
    card = JudgeCard.read(folder).model_copy(update={"threshold": threshold})
    settings = card.filling(run.recipe.eval)
    model = student_spec(run, card.base_model)
    style = make_format(card.format, card.prompts, card.tool)
    if not role.startswith("untrained"):
        name, _, count = role.partition("=")
        return judge_from(model, folder, style, settings.model_copy(update={name: int(count)} if count else {}), card)
    if role == "untrained_direct":
        style, settings = (
            make_format("direct"),
            settings.model_copy(update={"votes": 1, "rechecks": 0, "solve_first": False}),
        )
    # PLUS has no untrained form, so there the base model compares, and is shown the history.
    baseline = judge_from(model, None, make_format("rrm") if style.name == "plus" else style, settings)
    if isinstance(baseline, GenerativeJudge):
        baseline._untrained = True
    return baseline


def _judge_all(judge: Judge, title: str, solutions: Sequence[Solution], all_steps: bool) -> list[Recorded]:
    with progress.track(title, len(solutions), judge._bill) as advance:
        return judge._record_all(solutions, all_steps, advance)


def _store(path: Path, judged: Sequence[Recorded]) -> None:
    with writing_rows(path) as write, writing_rows(path.with_name(f"calls-{path.name}")) as write_calls:
        for solution, critique, calls in judged:
            write(pair_row(solution, critique))
            if calls:
                write_calls(calls_row(solution, critique, calls))


def _fit(run: Run, target: float | None) -> tuple[float, Json]:
    """To pass `target` of the wrong work or, with none, to tell sound solutions from faulty ones best."""
    solutions = list(solutions_in(set_file(run, "validation")))
    with _open(run, "judge", 0.5) as judge:
        critiques = [done[1] for done in _judge_all(judge, "Fitting the threshold", solutions, all_steps=True)]
    if target is None:
        items = scored_solutions(solutions, critiques)
        if (best := best_threshold(items)) > 0.99:
            progress.warn(
                f"The tuned threshold is {best:.4f}. It cuts between scores that are all near 1, so on other data it "
                "may reject everything. Compare with eval.tune_threshold=false, or raise data.validation_problems."
            )
        return best, {"level": "solutions", "scored": len(items.row)}
    level, items = "steps", scored_steps(solutions, critiques)
    if not len(items.row):
        level, items = "solutions", scored_solutions(solutions, critiques)
    if (threshold := fit_threshold(items, target)) is None:
        raise GenprmError("The judge scored no wrong solution in the validation split. Raise data.validation_problems.")
    if threshold > 1:
        raise GenprmError(
            f"No threshold meets eval.target_fpr: more wrong {level} than that get a score of 1. Raise it."
        )
    wrong, passed = int((items.label == 0).sum()), float((items.score[items.label == 1] >= threshold).sum())
    if wrong * target < 3:
        progress.warn(f"{wrong} wrong {level} are few to fit a rate of {target:g} on. Raise data.validation_problems.")
    if passed < (items.label == 1).sum() / 2:
        progress.warn(f"To pass so few wrong {level}, the judge must reject most of the right ones too.")
    return threshold, {"target": target, "level": level, "wrong": wrong}


def make_eval(run: Run) -> None:
    settings, folder = run.recipe.eval, run.eval
    names = [name for name in run.data.manifest["sets"] if name not in ("train", "validation")]
    for name in settings.sets:
        if name not in (known := [*names, *["validation"] * ("validation" in run.data.manifest["sets"])]):
            raise GenprmError(f"eval.sets: there is no set '{name}'. {suggest(name, known)}")
    if not (names := settings.sets or names):
        raise GenprmError("There is nothing to evaluate on. Set data.test_problems above 0, or name eval.benchmarks.")
    sets = {name: list(solutions_in(set_file(run, name))) for name in names}
    threshold, fit = _fit(run, settings.target_fpr) if settings.target_fpr or settings.tune_threshold else (0.5, None)
    measured: dict[str, dict[str, Measured]] = {name: {} for name in sets}
    usage = {}
    for role in _roles(run):
        with _open(run, role, threshold) as judge:
            for name, solutions in sets.items():
                title = f"Judging {short_name(name)} ({role})"
                judged = _judge_all(judge, title, solutions, needs_all_steps(run, solutions))
                measured[name][role] = Measured(solutions, [done[1] for done in judged], settings.aggregate)
                _store(folder.path / role / set_file(run, name).name, judged)
        usage[role] = asdict(judge._usage)
    results = {
        name: {
            "judges": {role: each.summary() for role, each in roles.items()},
            "differences": {
                role: roles["judge"].minus(each) for role, each in roles.items() if role in settings.baselines
            },
        }
        for name, roles in measured.items()
    }
    card = JudgeCard.read(run.sft.path / "judge")
    metrics = {"version": RUN_VERSION, "labels_consulted": card.labels_consulted, "labels_kept": card.labels_kept}
    write_json(folder.path / "metrics.json", metrics | {"threshold": threshold, "threshold_fit": fit, "sets": results})
    failed = sum(each["failed"] for each in usage.values())
    folder.finish(seconds=progress.seconds_tracked(), usage=usage, failed_requests=failed)
