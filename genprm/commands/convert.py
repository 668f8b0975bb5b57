"""convert: a file's records, as they are understood."""

import json
from typing import Annotated

from typer import Argument

from genprm.commands.on_files import reads_files
from genprm.config.settings import Reading
from genprm.sources.reader import read_solutions


@reads_files
def command(
    reading: Reading,
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, globs or hub names.")],
) -> None:
    for solution in read_solutions(files, reading):
        print(json.dumps(solution.to_dict()))
