"""score: the figures for any tool's predictions."""

import json
from typing import Annotated

from typer import Argument, Option

from genprm.commands.on_files import File, reads_files, with_steps
from genprm.config.settings import Reading
from genprm.errors import GenprmError, suggest
from genprm.evaluation.predictions import read_predictions
from genprm.evaluation.summary import Measured
from genprm.evaluation.threshold import fitted_to_file
from genprm.metrics.best_of_n import AGGREGATES
from genprm.runtime import progress
from genprm.sources.reader import read_solutions
from genprm.store.folders import RUN_VERSION


@reads_files
def command(
    reading: Reading,
    file: File,
    predictions: Annotated[str, Argument(help="Any tool's predictions: id, and first_error or step_scores.")],
    versus: Annotated[str | None, Option(help="Other predictions, for the paired difference.")] = None,
    aggregate: Annotated[str, Option(help="Step scores to a solution's: min, last, mean or product.")] = "min",
    threshold: Annotated[float | None, Option(min=0, max=1, help="Decide anew from the step scores.")] = None,
    fit: Annotated[bool, Option("--fit-threshold", help="Also fit a threshold, for use on other rows.")] = False,
) -> None:
    if aggregate not in AGGREGATES:
        raise GenprmError(f"There is no aggregate '{aggregate}'. {suggest(aggregate, AGGREGATES)}")
    solutions = with_steps(file, read_solutions([file], reading))
    if all(solution.correct is None and solution.step_labels is None for solution in solutions):
        raise GenprmError(f"{file} has nothing to score against: no step labels, no correct column and no answers.")
    critiques = read_predictions(predictions, solutions, threshold)
    measured = Measured(solutions, critiques, aggregate)
    result = {"version": RUN_VERSION, **measured.summary(), **measured.over_blind()}
    if fit:
        chosen, facts = fitted_to_file(solutions, critiques)
        result |= {"fitted_threshold": chosen, "threshold_fit": facts}
    if versus:
        other = Measured(solutions, read_predictions(versus, solutions, threshold), aggregate)
        result |= {"versus": other.summary(), "difference": measured.minus(other)}
        if result["difference"]["many_failures"]:
            progress.warn("Over 2% of one side's critiques failed, and count as wrong in the difference.")
    print(json.dumps(result, indent=2))
