"""show: what a model was asked about one row, and what it replied, word for word."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from genprm.backends.transcript import readable
from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.errors import GenprmError, suggest
from genprm.evaluation.tables import short_name
from genprm.pipeline.run import Run
from genprm.records import Json
from genprm.report.calls import calls_row, key_of_row
from genprm.runtime import progress
from genprm.store.folders import read_rows, solutions_in


def command(
    name: Annotated[str, Option("--row", metavar="ID", help="A solution's id, as in the report.")],
    words: RecipeWords = None,
    out: Out = None,
) -> None:
    run = open_run(words, out)
    found = [(title, row) for title, path in _records(run) for row in read_rows(path) if row["id"] == name]
    found = found or [("The teacher", row) for row in _from_cache(run, name)]
    if not found:
        names = {row["id"] for _, path in _records(run) for row in read_rows(path)}
        if not names:
            raise GenprmError(
                f"No model was asked about '{name}' in {run.out} with these settings. Give the recipe and settings "
                "of a run whose teacher is a language model."
            )
        raise GenprmError(f"There is no row '{name}' in {run.out}. {suggest(name, names)}"[:300])
    drops = _drops(run, name)
    for title, row in found:
        drop = drops.get(row["critique"]) if title == "The teacher" else None
        print(progress.printable(f"=== {title} on {name}: {row['conclusion']}{f'; rejected: {drop}' if drop else ''}"))
        for heading, text in readable(row["calls"]):
            print(f"\n--- {heading}\n{progress.printable(text) if sys.stdout.isatty() else text}")
        print()


def _records(run: Run) -> Iterator[tuple[str, Path]]:
    """The files of calls that exist under these settings, each with who was asked."""
    with suppress(GenprmError):  # raised at the first stage that has not run
        if (run.teacher.path / "calls.jsonl").is_file():
            yield "The teacher", run.teacher.path / "calls.jsonl"
        for name, facts in run.data.manifest["sets"].items():
            for path in sorted(run.eval.path.glob(f"*/calls-{facts['file']}")):
                yield f"In eval ({short_name(name)}), {path.parent.name}", path
    for path in sorted(run.out.glob("compare/calls-*.jsonl")):
        yield f"In the last comparison, teacher {path.stem.removeprefix('calls-')}", path


def _from_cache(run: Run, name: str) -> list[Json]:
    """For a teacher stage that kept no calls, or has not finished: it is asked again, from stored replies alone."""
    if not run.data.exists:
        return []
    solutions = [solution for solution in solutions_in(run.data.path / "train.jsonl") if solution.id == name]
    if not solutions:
        return []
    settings = run.recipe.teacher
    with run.teacher_setup.open(teaching=True) as teacher:
        if teacher.client is None:
            return []
        teacher.client.refuse(GenprmError(f"The request cache lacks a reply about '{name}'. Run `teacher` first."))
        return [calls_row(*done) for done in teacher.stream(solutions, settings.all_steps, samples=settings.samples)]


def _drops(run: Run, name: str) -> dict[str, str]:
    with suppress(GenprmError):
        rows = read_rows(run.filter.path / "rejected.jsonl")
        return {key_of_row(row): row["reason"] for row in rows if row["solution"]["id"] == name}
    return {}
