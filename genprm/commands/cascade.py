"""cascade, which a guest carries out."""

from typing import Annotated

from typer import Argument, Option

from genprm import registry
from genprm.commands.on_files import (
    Columns,
    Context,
    FormatName,
    GraderName,
    Settings,
    Splitter,
    reading_of,
    warn_of_overlap,
    with_steps,
)
from genprm.sources.reader import read_solutions


def command(
    file: Annotated[str, Argument(metavar="FILE", help="Labelled solutions to held-out training problems.")],
    small_spec: Annotated[str, Option("--small", metavar="SPEC", help="The judge that sees every solution.")],
    large_spec: Annotated[str, Option("--large", metavar="SPEC", help="The judge that gets its doubts.")],
    overrides: Settings = None,
    format_name: FormatName = None,
    loss: Annotated[float, Option(min=0, max=1, help="How far the figure may fall below the large judge's.")] = 0.01,
    column: Columns = None,
    grader: GraderName = "math",
    splitter: Splitter = "auto",
    context: Context = None,
) -> None:
    solutions = with_steps(file, read_solutions([file], reading_of(locals())))
    for spec in (small_spec, large_spec):
        warn_of_overlap(spec, solutions)
    registry.guest("command", "cascade")(solutions, (small_spec, large_spec), format_name, overrides or [], loss)
