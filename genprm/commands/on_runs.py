"""The arguments that name a run."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from genprm.store.migrate import open_recipe

if TYPE_CHECKING:
    from genprm.pipeline.run import Run

RecipeWords = Annotated[
    list[str] | None,
    Argument(metavar="[RECIPE] [section.key=value]...", help="A file, a bundled name or a run, then overrides."),
]
Out = Annotated[Path | None, Option(help="The run's folder. [default: data/runs/RECIPE]")]
DryRun = Annotated[bool, Option("--dry-run", help="Count requests, tokens and cost; send nothing.")]


def open_run(words: list[str] | None, out: Path | None, default: str = "quickstart", plan: str | None = None) -> "Run":
    words = list(words or [])
    name = words.pop(0) if words and ("=" not in words[0] or os.path.exists(words[0])) else default
    recipe, folder = open_recipe(name, words, plan, out)
    # Only now, so that a fault in the recipe is told at once.
    from genprm.judges.shared import data_set_overrides
    from genprm.pipeline.run import run_of

    if shared := data_set_overrides(recipe, words):
        recipe, folder = open_recipe(name, [*shared, *words], plan, out)
    return run_of(recipe, folder)
