"""eval: the trained judge beside its baselines, on the held-out set and on each benchmark."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from genprm.backends.base import GIVEN
from genprm.backends.spec import for_one_of
from genprm.config.settings import Eval
from genprm.errors import GenprmError, suggest
from genprm.evaluation.summary import Measured
from genprm.evaluation.tables import AT_HALF, UNTRAINED, short_name
from genprm.evaluation.threshold import choose_threshold
from genprm.formats import make_format
from genprm.formats.whole import WholeFormat
from genprm.judges.base import Judge, Recorded
from genprm.judges.card import JudgeCard
from genprm.judges.generative import GenerativeJudge
from genprm.judges.resolve import judge_from, open_judge
from genprm.judges.teachers import TeacherSetup
from genprm.metrics.prmbench import is_prmbench
from genprm.records import Json, Solution, labels_to
from genprm.report.calls import write_judged
from genprm.runtime import progress
from genprm.store.folders import RUN_VERSION, StageFolder, pairs_in, read_versioned, solutions_in, write_json
from genprm.training.objective import Objective
from genprm.training.solving import SHORT_REPLY


@dataclass(frozen=True)
class Contestants:
    """The judges that are measured, by their roles."""

    objective: Objective
    judge: Path
    teacher: TeacherSetup
    taught: Json  # what the teacher has used so far

    @property
    def settings(self) -> Eval:
        return self.objective.recipe.eval

    @property
    def roles(self) -> list[str]:
        """The judge, its baselines where they apply, and the judge again with more votes or rechecks."""
        settings, roles = self.settings, ["judge"]
        if settings.tune_threshold == "plateau":
            roles.append(AT_HALF)
        for role in settings.baselines:
            if role == "teacher":
                applies = self.teacher.recipe.teacher.model not in GIVEN
            else:
                applies = role in settings.rivals or self.objective.untrained(role) is not None
            if applies:
                roles.append(role)
        roles += [f"votes={count}" for count in settings.scale_votes]
        roles += [f"rechecks={count}" for count in settings.scale_rechecks]
        return list(dict.fromkeys(roles))

    @property
    def with_a_fit(self) -> list[str]:
        """The baselines whose thresholds are fitted as the judge's is."""
        fits = self.settings.fits_threshold and self.settings.ask_untrained == "best"
        return [role for role in self.roles if fits and role in UNTRAINED]

    def count_stored(self, data: StageFolder) -> None:
        caps = {"teacher": self.teacher.settings.max_cost} | dict.fromkeys(self.settings.rivals, self.settings.max_cost)
        for role in filter(caps.get, self.roles):
            with self.open(role, 0.5) as judge:
                for name in set_names(self.settings, data):
                    solutions = list(solutions_in(data.set_file(name)))
                    judge.count_stored(solutions, needs_all_steps(self.settings, solutions))

    def open(self, role: str, threshold: float) -> Judge:
        if role in self.settings.rivals:
            return open_judge(role, for_one_of(role, self.settings.rivals, self.settings.for_rivals))
        if role == "teacher":
            teacher, spent = self.teacher.open(teaching=False), self.taught
            if teacher.client:  # teaching and being measured share one cap
                billed = teacher.client.costs.price(spent["prompt_tokens"], spent["completion_tokens"])
                teacher.client.cap.spent_before = billed + spent.get("unconfirmed_cost", 0.0)
            return teacher
        if role == AT_HALF:
            role, threshold = "judge", 0.5
        card = JudgeCard.read(self.judge).model_copy(update={"threshold": threshold})
        settings, model = card.filling(self.settings), replace(self.objective.student, name=card.base)
        if role not in UNTRAINED:
            name, _, count = role.partition("=")
            settings = settings.model_copy(update={name: int(count)} if count else {})
            return judge_from(model, self.judge, make_format(card.format, card.prompts, card.tool), settings, card)
        format = self.objective.untrained(role)
        assert format
        if role == "untrained_direct":
            settings = settings.plain
        elif self.settings.ask_untrained == "best" and not format.guest_judge:
            limit = self.settings.max_tokens or (None if isinstance(format, WholeFormat) else SHORT_REPLY)  # to think
            settings = settings.plain.model_copy(update={"solve_first": True, "explain": "none", "max_tokens": limit})
            format = make_format("dialogue")
        if role in self.with_a_fit:
            settings = settings.model_copy(update={"threshold": threshold})
        baseline = judge_from(model, None, format, settings)
        if isinstance(baseline, GenerativeJudge):
            baseline.untrained = True
        return baseline


def make_eval(contestants: Contestants, measure: type[Measured], data: StageFolder, folder: StageFolder) -> None:
    settings, usage = contestants.settings, {}
    checked = folder.inputs.get("checked", {})
    sets = {name: labelled(data.set_file(name), checked) for name in set_names(settings, data)}
    threshold, fit = _threshold(contestants, data, checked)
    fitted = {role: _threshold(contestants, data, checked, role)[0] for role in contestants.with_a_fit}
    # The lower threshold reads further into each solution, so after it the other finds its verdicts stored.
    for role in sorted(contestants.roles, key=lambda role: role != AT_HALF or threshold < 0.5):
        with contestants.open(role, fitted.get(role, threshold)) as judge:
            for solutions in sets.values():
                judge.count_stored(solutions, needs_all_steps(settings, solutions))
            for name, solutions in sets.items():
                title, path = f"Judging {short_name(name)} ({role})", judged_file(settings, role, name, data, folder)
                judged = judge_all(judge, title, solutions, needs_all_steps(settings, solutions))
                write_judged(path, path.with_name(f"calls-{path.name}"), judged)
        usage[role] = asdict(judge.usage)
    card = JudgeCard.read(contestants.judge)
    facts: Json = {"version": RUN_VERSION, "labels_consulted": card.labels_consulted, "labels_kept": card.labels_kept}
    facts |= {"threshold": threshold, "threshold_fit": fit} | ({"baseline_thresholds": fitted} if fitted else {})
    facts["checked"] = {name: sum(row.key in checked for row in rows) for name, rows in sets.items()}
    write_metrics(contestants, measure, data, folder, facts)
    failed = sum(each["failed"] for each in usage.values())
    folder.finish(seconds=progress.seconds_tracked(), usage=usage, failed_requests=failed)


def write_metrics(
    contestants: Contestants, measure: type[Measured], data: StageFolder, folder: StageFolder, facts: Json
) -> None:
    """From the stored critiques alone, so it opens no judge."""
    settings, results = contestants.settings, {}
    for name in set_names(settings, data):
        measured = {}
        for role in contestants.roles:
            solutions, critiques = zip(*pairs_in(judged_file(settings, role, name, data, folder)), strict=True)
            measured[role] = measure(solutions, critiques, settings.aggregate)
        compared = [role for role in measured if role in (*settings.baselines, AT_HALF)]
        results[name] = {
            "judges": {role: figures.summary() for role, figures in measured.items()},
            "differences": {role: measured["judge"].minus(measured[role]) for role in compared},
        }
    write_json(folder.path / "metrics.json", facts | {"sets": results})


def make_threshold(contestants: Contestants, data: StageFolder, folder: StageFolder) -> None:
    """For a judge that is published before it is measured. `make_eval` then finds these replies stored."""
    checked = folder.inputs["eval"].get("checked", {})
    folder.finish(threshold=_threshold(contestants, data, checked)[0])


def labelled(path: Path, checked: Mapping[str, int]) -> list[Solution]:
    """A held-out set, with a person's corrections as step labels."""
    solutions = list(solutions_in(path))
    for number, solution in enumerate(solutions):
        first_error = checked.get(solution.key)
        if first_error is not None:
            labels = labels_to(first_error, len(solution.steps))
            solutions[number] = replace(solution, first_error=first_error, step_labels=labels)
    return solutions


def metrics_in(folder: StageFolder) -> Json:
    return read_versioned(folder.path / "metrics.json")


def needs_all_steps(settings: Eval, solutions: Sequence[Solution]) -> bool:
    return settings.aggregate != "min" or any(is_prmbench(row) or row.rated_step is not None for row in solutions)


def judged_file(settings: Eval, role: str, set_name: str, data: StageFolder, folder: StageFolder) -> Path:
    place = f"rival-{settings.rivals.index(role) + 1}" if role in settings.rivals else role
    return folder.path / place / data.set_file(set_name).name


def judge_all(judge: Judge, title: str, solutions: Sequence[Solution], all_steps: bool) -> list[Recorded]:
    with progress.track(title, len(solutions), judge.bill) as advance:
        return judge.assess_all(solutions, all_steps, advance)


def _threshold(
    contestants: Contestants, data: StageFolder, checked: Mapping[str, int], role: str = "judge"
) -> tuple[float, Json | None]:
    settings = contestants.settings
    if not settings.fits_threshold:
        return settings.threshold or 0.5, None
    solutions = labelled(data.set_file("validation"), checked)
    with contestants.open(role, 0.5) as judge:
        judged = judge_all(judge.for_scores(), f"Fitting the threshold ({role})", solutions, all_steps=True)
    try:
        return choose_threshold(solutions, [critique for _, critique, _ in judged], settings)
    except GenprmError:
        if role == "judge":
            raise
        return 0.5, None  # an untrained model may be too weak for any threshold to meet the target


def set_names(settings: Eval, data: StageFolder) -> list[str]:
    known = [name for name in data.manifest["sets"] if name != "train"]
    for name in settings.sets:
        if name not in known:
            raise GenprmError(f"eval.sets: there is no set '{name}'. {suggest(name, known)}")
    names = settings.sets or [name for name in known if name != "validation"]
    if not names:
        raise GenprmError("There is nothing to evaluate on. Set data.test_problems above 0, or name eval.benchmarks.")
    return names
