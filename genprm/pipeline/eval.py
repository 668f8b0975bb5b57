"""eval: the trained judge beside its baselines, on the held-out set and on each benchmark."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from genprm.backends.base import GIVEN
from genprm.backends.spec import for_one_of
from genprm.errors import GenprmError, suggest
from genprm.evaluation.summary import Measured
from genprm.evaluation.tables import AT_HALF, short_name, show_metrics
from genprm.evaluation.threshold import choose_threshold
from genprm.formats import make_format
from genprm.judges.base import Judge, Recorded
from genprm.judges.card import JudgeCard
from genprm.judges.generative import GenerativeJudge
from genprm.judges.resolve import judge_from, open_judge
from genprm.metrics.prmbench import is_prmbench
from genprm.pipeline.run import Run
from genprm.records import Json, Solution
from genprm.report.calls import calls_row
from genprm.report.publishing import publish
from genprm.runtime import progress
from genprm.store.folders import RUN_VERSION, pair_row, read_versioned, solutions_in, write_json, writing_rows


def show_eval(run: Run) -> None:
    metrics = read_versioned(run.eval.path / "metrics.json", RUN_VERSION)
    publish(run.sft, run.recipe, metrics)
    show_metrics(metrics)
    failed = run.eval.manifest["failed_requests"]
    if failed:
        progress.warn(f"{failed} requests failed, and count as wrong. Run the stage again to send only those.")


def needs_all_steps(run: Run, solutions: Sequence[Solution]) -> bool:
    return run.recipe.eval.aggregate != "min" or any(
        is_prmbench(row) or row.rated_step is not None for row in solutions
    )


def _roles(run: Run) -> list[str]:
    """The judge, its baselines where they apply, and the judge again with more votes or rechecks."""
    settings, roles = run.recipe.eval, ["judge"]
    if settings.tune_threshold == "plateau":
        roles.append(AT_HALF)
    for role in settings.baselines:
        if role == "teacher":
            applies = run.recipe.teacher.model not in GIVEN
        else:
            applies = role in settings.rivals or run.objective.untrained(role) is not None
        if applies:
            roles.append(role)
    roles += [f"votes={count}" for count in settings.scale_votes]
    roles += [f"rechecks={count}" for count in settings.scale_rechecks]
    return list(dict.fromkeys(roles))


def _open(run: Run, role: str, threshold: float) -> Judge:
    if role in run.recipe.eval.rivals:
        return open_judge(role, for_one_of(role, run.recipe.eval.rivals, run.recipe.eval.for_rivals))
    if role == "teacher":
        teacher, spent = run.open_teacher(teaching=False), run.teacher.manifest["usage"]
        if teacher.client:  # teaching and being measured share one cap
            billed = teacher.client.costs.price(spent["prompt_tokens"], spent["completion_tokens"])
            teacher.client.cap.spent_before = billed + spent.get("unconfirmed_cost", 0.0)
        return teacher
    if role == AT_HALF:
        role, threshold = "judge", 0.5
    folder = run.sft.path / "judge"
    card = JudgeCard.read(folder).model_copy(update={"threshold": threshold})
    settings, model = card.filling(run.recipe.eval), replace(run.student, name=card.base_model)
    if not role.startswith("untrained"):
        name, _, count = role.partition("=")
        settings = settings.model_copy(update={name: int(count)} if count else {})
        return judge_from(model, folder, make_format(card.format, card.prompts, card.tool), settings, card)
    if role == "untrained_direct":
        settings = settings.model_copy(update={"votes": 1, "rechecks": 0, "solve_first": False, "score": None})
    style = run.objective.untrained(role)
    assert style
    baseline = judge_from(model, None, style, settings)
    if isinstance(baseline, GenerativeJudge):
        baseline.untrained = True
    return baseline


def _judge_all(judge: Judge, title: str, solutions: Sequence[Solution], all_steps: bool) -> list[Recorded]:
    with progress.track(title, len(solutions), judge.bill) as advance:
        return judge.assess_all(solutions, all_steps, advance)


def _threshold(run: Run) -> tuple[float, Json | None]:
    settings = run.recipe.eval
    if not settings.target_fpr and not settings.tune_threshold:
        return settings.threshold or 0.5, None
    solutions = list(solutions_in(run.set_file("validation")))
    with _open(run, "judge", 0.5) as judge:
        judged = _judge_all(judge, "Fitting the threshold", solutions, all_steps=True)
    return choose_threshold(solutions, [critique for _, critique, _ in judged], settings)


def _set_names(run: Run) -> list[str]:
    known = [name for name in run.data.manifest["sets"] if name != "train"]
    for name in run.recipe.eval.sets:
        if name not in known:
            raise GenprmError(f"eval.sets: there is no set '{name}'. {suggest(name, known)}")
    names = run.recipe.eval.sets or [name for name in known if name != "validation"]
    if not names:
        raise GenprmError("There is nothing to evaluate on. Set data.test_problems above 0, or name eval.benchmarks.")
    return names


def _store(path: Path, judged: Sequence[Recorded]) -> None:
    with writing_rows(path) as write, writing_rows(path.with_name(f"calls-{path.name}")) as write_calls:
        for solution, critique, calls in judged:
            write(pair_row(solution, critique))
            if calls:
                write_calls(calls_row(solution, critique, calls))


def make_eval(run: Run) -> None:
    settings, folder = run.recipe.eval, run.eval
    sets = {name: list(solutions_in(run.set_file(name))) for name in _set_names(run)}
    threshold, fit = _threshold(run)
    measured: dict[str, dict[str, Measured]] = {name: {} for name in sets}
    usage = {}
    roles = _roles(run)
    # The lower threshold reads further into each solution, so after it the other finds its verdicts stored.
    for role in sorted(roles, key=lambda role: role != AT_HALF or threshold < 0.5):
        with _open(run, role, threshold) as judge:
            for name, solutions in sets.items():
                title = f"Judging {short_name(name)} ({role})"
                judged = _judge_all(judge, title, solutions, needs_all_steps(run, solutions))
                measured[name][role] = Measured(solutions, [done[1] for done in judged], settings.aggregate)
                place = f"rival-{settings.rivals.index(role) + 1}" if role in settings.rivals else role
                _store(folder.path / place / run.set_file(name).name, judged)
        usage[role] = asdict(judge.usage)
    results = {
        name: {
            "judges": {role: own[role].summary() for role in roles},
            "differences": {
                role: own["judge"].minus(own[role]) for role in roles if role in (*settings.baselines, AT_HALF)
            },
        }
        for name, own in measured.items()
    }
    card = JudgeCard.read(run.sft.path / "judge")
    metrics = {"version": RUN_VERSION, "labels_consulted": card.labels_consulted, "labels_kept": card.labels_kept}
    write_json(folder.path / "metrics.json", metrics | {"threshold": threshold, "threshold_fit": fit, "sets": results})
    failed = sum(each["failed"] for each in usage.values())
    folder.finish(seconds=progress.seconds_tracked(), usage=usage, failed_requests=failed)
