"""Rows that name a public problem or solution by its hash, so that a selection can ship without other people's text."""

import re
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from genprm.errors import GenprmError, first_line
from genprm.records import Json, Solution, digest, problem_key
from genprm.sources.files import BadRow
from genprm.store.cache import cache_folder

KEY = "text_key"


def solution_key(solution: Solution) -> str:
    """The same however its text is cut into steps."""
    return problem_key(solution.problem + solution.text)


class Texts:
    """The problems and solutions of `data.texts`, by their hashes."""

    def __init__(self, solutions: Iterable[Solution]) -> None:
        self._rows: dict[str, Json] = {}
        for solution in solutions:
            problem = {"problem": solution.problem, "answer": solution.answer}
            self._rows.setdefault(problem_key(solution.problem), problem)
            self._rows.setdefault(solution_key(solution), problem | {"steps": list(solution.steps)})

    def filled(self, row: Json) -> Json:
        if str(row[KEY]) not in self._rows:
            raise BadRow(f"no source in data.texts holds its {KEY}, {row[KEY]}")
        return self._rows[str(row[KEY])] | {name: value for name, value in row.items() if name != KEY}


def fetched(source: str) -> str:
    """A URL's file is downloaded once. Any other source stays as it is."""
    if not re.match("https?://", source):
        return source
    path = cache_folder() / "texts" / digest(source) / Path(source).name
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with urlopen(source, timeout=60) as reply, (path.parent / "partial").open("wb") as file:
                file.write(reply.read())  # which raises if the body ends early
        except (OSError, HTTPException) as error:
            remedy = "Download it, and name the file in data.texts"
            raise GenprmError(f"Cannot fetch {source} ({first_line(error)}). {remedy}.") from None
        (path.parent / "partial").replace(path)
    return str(path)
