"""convert, judge and score: the commands that work on files, outside a run."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from genprm.api import JudgeSettings
from genprm.backends.spec import parse_spec
from genprm.config.recipes import settle
from genprm.config.settings import Reading
from genprm.errors import GenprmError, suggest
from genprm.evaluation.predictions import read_predictions
from genprm.evaluation.summary import Measured
from genprm.evaluation.threshold import fitted_to_file
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import open_judge, trained_folder
from genprm.metrics.best_of_n import AGGREGATES
from genprm.metrics.prmbench import is_prmbench
from genprm.records import STEPS, Solution
from genprm.report.terminal import show_critique
from genprm.runtime import progress
from genprm.sources.reader import Reader, read_solutions
from genprm.sources.splits import keys_of
from genprm.store.folders import RUN_VERSION


def convert_files(files: Sequence[str], reading: Reading) -> None:
    for solution in read_solutions(files, reading):
        print(json.dumps(solution.to_dict()))


def with_steps(source: str, solutions: Iterable[Solution]) -> list[Solution]:
    rows = list(solutions)
    if unsolved := next((row for row in rows if not row.steps), None):
        raise GenprmError(
            f"{source}: '{unsolved.id}' has no solution. If its column has another name, pass --column solution=NAME."
        )
    return rows


def warn_of_overlap(spec: str, solutions: Sequence[Solution]) -> None:
    if folder := trained_folder(parse_spec(spec)):
        trained = set(JudgeCard.read(folder).training_problems)
        if overlap := sum(not trained.isdisjoint(keys_of(solution)) for solution in solutions):
            progress.warn(f"{overlap} of {len(solutions)} solutions are to problems that this judge was trained on.")


def judge_file(
    source: str, reading: Reading, spec: str, format_name: str | None, overrides: Sequence[str], all_steps: bool
) -> None:
    settings = settle(JudgeSettings, {}, overrides)
    failures: Counter[str] = Counter()
    with open_judge(spec, settings, format_name, settings.prompts, settings.tool) as judge:
        rows = Reader([source], reading.model_copy(update={"pairs": judge.task != STEPS}))
        # The whole file is read first, so that a bad row is found before any call is paid.
        solutions = [replace(row, task=judge.task) for row in with_steps(source, rows)]
        all_steps = all_steps or any(map(is_prmbench, solutions))
        warn_of_overlap(spec, solutions)
        with progress.track("Judging", len(solutions), judge.bill) as advance:
            for solution, critique, _ in judge.stream(solutions, all_steps, advance):
                failures[critique.status] += critique.status != "ok"
                if sys.stdout.isatty():
                    show_critique(solution, critique)
                else:
                    print(json.dumps(critique.to_dict()), flush=True)
    if failures.total():
        progress.warn(f"Not judged: {', '.join(f'{count} {status}' for status, count in (+failures).items())}.")


def score_file(
    source: str,
    reading: Reading,
    predictions: str,
    versus: str | None,
    aggregate: str,
    threshold: float | None,
    fit: bool,
) -> None:
    if aggregate not in AGGREGATES:
        raise GenprmError(f"There is no aggregate '{aggregate}'. {suggest(aggregate, AGGREGATES)}")
    solutions = with_steps(source, read_solutions([source], reading))
    if all(solution.correct is None and solution.step_labels is None for solution in solutions):
        raise GenprmError(f"{source} has nothing to score against: no step labels, no correct column and no answers.")
    critiques = read_predictions(predictions, solutions, threshold)
    own = Measured(solutions, critiques, aggregate)
    result = {"version": RUN_VERSION, **own.summary(), **own.over_blind()}
    if fit:
        chosen, facts = fitted_to_file(solutions, critiques)
        result |= {"fitted_threshold": chosen, "threshold_fit": facts}
    if versus:
        other = Measured(solutions, read_predictions(versus, solutions, threshold), aggregate)
        result |= {"versus": other.summary(), "difference": own.minus(other)}
        if result["difference"]["many_failures"]:
            progress.warn("Over 2% of one side's critiques failed, and count as wrong in the difference.")
    print(json.dumps(result, indent=2))
