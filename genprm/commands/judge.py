"""judge: a critique of each solution in a file."""

import json
import sys
from collections import Counter
from dataclasses import replace
from typing import Annotated

from typer import Option

from genprm.api import JudgeSettings
from genprm.commands.on_files import File, FormatName, JudgeSpec, Settings, reads_files, warn_of_overlap, with_steps
from genprm.config.recipes import settle
from genprm.config.settings import Reading
from genprm.judges.resolve import open_judge
from genprm.metrics.prmbench import is_prmbench
from genprm.records import STEPS
from genprm.report.terminal import show_critique
from genprm.runtime import progress
from genprm.sources.reader import Reader


@reads_files
def command(
    reading: Reading,
    file: File,
    spec: JudgeSpec,
    overrides: Settings = None,
    format_name: FormatName = None,
    all_steps: Annotated[bool, Option("--all-steps", help="Go on after the first error.")] = False,
) -> None:
    settings = settle(JudgeSettings, {}, overrides or [])
    failures: Counter[str] = Counter()
    with open_judge(spec, settings, format_name, settings.prompts, settings.tool) as judge:
        rows = Reader([file], reading.model_copy(update={"pairs": judge.task != STEPS}), judge.reading)
        # The whole file is read first, so that a bad row is found before any call is paid.
        solutions = [replace(row, task=judge.task) for row in with_steps(file, rows)]
        all_steps = all_steps or any(map(is_prmbench, solutions))
        warn_of_overlap(spec, solutions)
        with progress.track("Judging", len(solutions), judge.bill) as advance:
            for solution, critique, _ in judge.stream(solutions, all_steps, advance):
                failures[critique.status] += critique.status != "ok"
                if sys.stdout.isatty():
                    show_critique(solution, critique)
                else:
                    print(json.dumps(critique.placed(solution).to_dict()), flush=True)
    if failures.total():
        progress.warn(f"Not judged: {', '.join(f'{count} {status}' for status, count in (+failures).items())}.")
