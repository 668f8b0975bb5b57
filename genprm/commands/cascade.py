"""cascade, which a guest carries out."""

from typing import Annotated

from typer import Argument, Option

from genprm import registry
from genprm.commands.on_files import FormatName, Settings, reads_files, warn_of_overlap, with_steps
from genprm.config.settings import Reading
from genprm.sources.reader import read_solutions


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
    for spec in (small_spec, large_spec):
        warn_of_overlap(spec, solutions)
    registry.guest("command", "cascade")(solutions, (small_spec, large_spec), format_name, overrides or [], loss)
