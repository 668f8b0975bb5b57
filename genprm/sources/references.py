"""Rows that name a public problem or solution by its hash, so that a selection can ship without other people's text."""

from collections.abc import Iterable

from genprm.records import Json, Solution, problem_key
from genprm.sources.files import BadRow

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
