"""ablate: train and score a judge for each cell of a grid."""

from contextlib import closing
from typing import Annotated

from typer import Option

from genprm.ablation.curves import curves
from genprm.ablation.grid import cells_of, check_plan
from genprm.ablation.outcomes import cell_rows, write_csv
from genprm.ablation.running import check_sharing, run_cells
from genprm.commands.forecast import dry_run_grid
from genprm.commands.on_runs import DryRun, Out, RecipeWords, open_run
from genprm.config.recipes import recipe_files
from genprm.errors import GenprmError
from genprm.pipeline.report import write_report
from genprm.pipeline.run import Run, run_of
from genprm.report.findings import ablation_tables
from genprm.runtime import progress
from genprm.store.folders import RUN_VERSION, exclusive, replacing, write_json
from genprm.store.history import last_settings, remember

Plan = Annotated[str | None, Option(help="Overrides with a grid: a path or a bundled name. [default: labels]")]


def command(words: RecipeWords = None, out: Out = None, plan: Plan = None, dry_run: DryRun = False) -> None:
    run = open_run(words, out, plan=plan)
    if not plan and not (run.recipe.ablate.grid or run.recipe.ablate.arms):
        run = open_run(words, out, plan="labels")
    settings, cells = run.recipe.ablate, cells_of(run.recipe)
    check_plan(settings, cells)
    if dry_run:
        dry_run_grid({cell.name: [run_of(recipe, run.out) for _, recipe in cell.candidates] for cell in cells})
        return
    if settings.jobs > 1:
        check_sharing(cells)
    outcomes, finished = [], []
    with exclusive(run.out), closing(run_cells(run, cells)) as results:
        _remember_grid(run)
        for outcome, chosen in results:
            outcomes.append(outcome)
            finished += [chosen] if chosen else []
            with replacing(run.out / "ablation.csv") as file:
                write_csv(file, cell_rows(outcomes))
        found, sources = curves(outcomes, settings), sorted({each.sources for each in finished})
        summary = {"version": RUN_VERSION, "sources": sources, "cells": cell_rows(outcomes), "curves": found}
        write_json(run.out / "ablation.json", summary)
        if not finished:
            raise GenprmError(f"Every cell failed. The first: {outcomes[0].error}")
        report = write_report(finished[-1])
    data = finished[-1].data.manifest
    for note in data.get("notes", []):
        progress.note(note)
    for table in ablation_tables(found):
        progress.table(**table)
    if failed := [outcome.cell.name for outcome in outcomes if outcome.error]:
        progress.warn(f"Failed cells: {'; '.join(failed)}. The same command tries only those again.")
    progress.note(f"Report: {report}")
    print(run.out / "ablation.csv")


def _remember_grid(run: Run) -> None:
    """So that the folder's name is enough to go on. A folder with a plain run keeps that run's settings."""
    grid = (last_settings(run.out) or {}).get("ablate")
    if not recipe_files(run.out) or (grid and (grid["grid"] or grid["arms"])):
        remember(run.out, run.recipe)
