"""update: a run's next week, in one command."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from genprm.commands import forecast
from genprm.commands.on_runs import DryRun, open_run
from genprm.config.recipes import is_run
from genprm.errors import GenprmError
from genprm.pipeline import update
from genprm.pipeline.checks import STAGES
from genprm.pipeline.new_rows import new_rows
from genprm.store.folders import exclusive

Words = Annotated[
    list[str] | None,
    Argument(metavar="[FILE]... [section.key=value]...", help="New logs. With none, it takes in corrections."),
]


def command(
    folder: Annotated[Path, Argument(metavar="RUN", help="The run's folder.")],
    words: Words = None,
    dry_run: DryRun = False,
    force: Annotated[bool, Option("--force", help="Replace the judge even if the new one is worse.")] = False,
    undo: Annotated[bool, Option("--undo", help="Bring back the judge that was last replaced.")] = False,
) -> None:
    if not is_run(folder):
        raise GenprmError(f"{folder} is no run's folder. Name that first, as in: genprm update data/runs/agents FILE")
    if undo and (words or dry_run or force):
        raise GenprmError("--undo takes the run's folder alone.")
    files = [word for word in words or [] if "=" not in word or os.path.exists(word)]
    run = open_run([os.path.join(folder, ""), *(word for word in words or [] if word not in files)], None)
    with exclusive(run.out):
        update.check_updatable(run)
        if undo:
            update.undo(run)
            return
        rows, counts = new_rows(run, files)
        updated = update.with_rows(run, rows)
        if dry_run:
            forecast.dry_run(updated, STAGES)
            return
        forecast.announce(updated, STAGES)
        result = update.run_update(updated, dict(counts), force)
    print(json.dumps({name: result[name] for name in ("promoted", "decision", "counts")}))
