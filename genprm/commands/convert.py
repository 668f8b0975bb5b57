"""convert: a file's records, as they are understood."""

import json
from typing import Annotated

from typer import Argument

from genprm.commands.on_files import (
    Columns,
    Context,
    Encoding,
    GraderName,
    MaxSteps,
    Skip,
    Splitter,
    reading_of,
)
from genprm.sources.reader import read_solutions


def command(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, globs or hub names.")],
    column: Columns = None,
    grader: GraderName = "math",
    splitter: Splitter = "auto",
    skip_bad_rows: Skip = False,
    encoding: Encoding = None,
    context: Context = None,
    max_steps: MaxSteps = None,
) -> None:
    for solution in read_solutions(files, reading_of(locals())):
        print(json.dumps(solution.to_dict()))
