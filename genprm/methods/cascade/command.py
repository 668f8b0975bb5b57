"""cascade: find the scores at which a small judge should hand a solution to a large one."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import fmean
from typing import Annotated

import numpy as np
from typer import Argument, Option

from genprm.api import JudgeSettings
from genprm.backends.spec import for_one_of, parse_spec
from genprm.commands.on_files import FormatName, Settings, reads_files, warn_of_overlap, with_steps
from genprm.config.recipes import settle
from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.judges.resolve import check_judge
from genprm.methods.cascade.judge import Band, open_part
from genprm.metrics.bootstrap import Problems, value_of
from genprm.metrics.first_error import first_error_figures, outcome_figures
from genprm.records import Critique, Solution
from genprm.runtime import progress
from genprm.sources.reader import read_solutions

_EDGES = 21  # tried as ends of the band; more would only fit the noise of a few hundred rows


def quality(solutions: Sequence[Solution], critiques: Sequence[Critique]) -> tuple[str, float]:
    """The first of these figures that the labels support."""
    problems = Problems(solutions)
    figures = first_error_figures(problems, solutions, critiques) | outcome_figures(problems, solutions, critiques)
    for name in ("f1", "outcome_accuracy"):
        if name in figures and (value := value_of(figures[name], problems.count)) is not None:
            return name, value
    raise GenprmError("The band is fitted on solutions with outcomes, or with step labels and some of them clean.")


def combined(small: Sequence[Critique], large: Sequence[Critique], band: Band) -> list[Critique]:
    return [theirs if band.doubts(first) else first for first, theirs in zip(small, large, strict=True)]


def fit_band(solutions: Sequence[Solution], small: Sequence[Critique], large: Sequence[Critique], loss: float) -> Band:
    """The one that hands over least, of those within `loss` of the large judge. Handing over all is always one."""
    scores = np.unique([critique.score for critique in small if critique.score is not None])
    between = (scores[1:] + scores[:-1]) / 2  # so that no rounding moves a score across an end
    edges = [0.0, *between[:: len(between) // _EDGES + 1].round(6).tolist(), 1.0]
    bands = [Band(low, high) for low, high in combinations_with_replacement(edges, 2)]
    least = quality(solutions, large)[1] - loss
    good = [band for band in bands if quality(solutions, combined(small, large, band))[1] >= least]
    return min(good, key=lambda band: sum(map(band.doubts, small)))


@reads_files
def command(
    reading: Reading,
    file: Annotated[str, Argument(metavar="FILE", help="Labelled solutions to held-out training problems.")],
    small_spec: Annotated[str, Option("--small", metavar="SPEC", help="The judge that sees every solution.")],
    large_spec: Annotated[str, Option("--large", metavar="SPEC", help="The judge that gets its doubts.")],
    overrides: Settings = None,
    format_name: FormatName = None,
    loss: Annotated[float, Option(min=0, max=1, help="How far the figure may fall below the large judge's.")] = 0.01,
) -> None:
    solutions = with_steps(file, read_solutions([file], reading))
    specs = small_spec, large_spec
    for spec in specs:
        warn_of_overlap(spec, solutions)
    settings = settle(JudgeSettings, {}, overrides or [])
    parse_spec(f"cascade:{','.join(specs)},0,1")
    quality(solutions, [Critique(solution.id, "error") for solution in solutions])  # before anything is paid
    judged = []
    for spec in specs:
        check_judge(spec, for_one_of(spec, specs, settings))
    for spec in specs:
        with (
            open_part(spec, for_one_of(spec, specs, settings), format_name, settings.prompts, settings.tool) as judge,
            progress.track(f"Judging ({spec})", len(solutions), judge.bill) as advance,
        ):
            judge.require_steps("A cascade")
            judged.append([done[1] for done in judge.for_scores().assess_all(solutions, False, advance)])
    small, large = judged
    band = fit_band(solutions, small, large, loss)
    arms = {"small": (small, 0.0), "large": (large, 1.0)}
    arms["cascade"] = combined(small, large, band), fmean(map(band.doubts, small))
    rows = [[name, f"{100 * quality(solutions, arm)[1]:.1f}", f"{share:.0%}"] for name, (arm, share) in arms.items()]
    header = ["", quality(solutions, large)[0], "to the large judge"]
    progress.table(f"On the {len(solutions)} solutions that the band is fitted on, which flatter it", header, rows)
    print(f"cascade:{','.join(specs)},{band.low},{band.high}")
