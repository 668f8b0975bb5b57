"""Sources in, solution records out."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

from genprm import progress
from genprm.answers.grading import Grader
from genprm.errors import GenprmError, suggest
from genprm.records import Json, Solution, first_false, labels_to, sorted_columns
from genprm.settings import Reading
from genprm.sources.cells import as_answer, as_flag, as_index, as_list, as_text, is_blank
from genprm.sources.files import BadRow, Rows, column_name, file_rows
from genprm.sources.layouts import COLUMNS, REFERENCE, plain_rows
from genprm.sources.locate import files_of, hub_rows
from genprm.sources.pairs import comparison
from genprm.sources.steps import MAX_STEPS, split_steps
from genprm.store.tally import Tally

_column_name = lru_cache(maxsize=1024)(column_name)


def source_rows(source: str, headers: Collection[str]) -> Rows:
    """Raw rows, their columns named in lower case. An object that only wraps a list of rows is opened."""
    files = files_of(source)
    for place, row in chain.from_iterable(file_rows(path, headers) for path in files) if files else hub_rows(source):
        if isinstance(row, BadRow):
            yield place, row
            continue
        named = _named(row)
        lists = [value for value in row.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        wraps = len(lists) == 1 and any(_column_name(name) in headers for name in lists[0][0])
        if wraps and not any(_column_name(name) in headers for name in row):
            for number, item in enumerate(lists[0], 1):
                yield f"{place}, item {number}", _named(item) if isinstance(item, dict) else BadRow("it is no object")
        else:
            yield place, named


def _named(row: Json) -> Json | BadRow:
    named = {_column_name(name): value for name, value in row.items()}
    return named if len(named) == len(row) else BadRow("two of its columns differ only in case or spacing")


class Reader:
    """Iterate over it for the records. `correct` is not graded here; see `graded`."""

    def __init__(self, sources: Sequence[str], reading: Reading) -> None:
        self.sources, self.reading, self.skipped = sources, reading, 0
        for name in reading.columns:
            if name not in COLUMNS:
                raise GenprmError(f"There is no column '{name}' to map to. {suggest(name, COLUMNS)}")
        self._mapping = {ours: column_name(theirs) for ours, theirs in reading.columns.items()}

    def __iter__(self) -> Iterator[Solution]:
        return self.rows(named=True)

    def rows(self, named: bool) -> Iterator[Solution]:
        """Unless `named`, ids may repeat, which saves keeping track of them."""
        self.skipped, count = 0, 0
        ids = Tally()
        headers = dict.fromkeys([*COLUMNS["problem"], *self._mapping.values(), "messages", "conversations"])
        for source in self.sources:
            before, bare_labels = count, set()
            for place, row in source_rows(source, headers):
                try:
                    if isinstance(row, BadRow):
                        raise row
                    solutions = self._solutions(self._plain(row))
                except BadRow as fault:
                    if not self.reading.skip_bad_rows:
                        hint = "Mend the row, or leave such rows out with --skip-bad-rows (data.skip_bad_rows=true)."
                        raise GenprmError(f"{place}: {fault}. {hint}") from None
                    self.skipped += 1
                    if self.skipped <= 5:
                        progress.warn(f"Skipped {place}: {fault}.")
                    continue
                if "steps" in row and "label" in row and "final_answer_correct" not in row:
                    bare_labels.add(solutions[0].first_error)
                for solution in solutions:
                    name = own = solution.id or str(count)
                    if named and (repeat := ids.add(own)) > 1:
                        while ids[name := f"{own}#{repeat}"]:
                            repeat = ids.add(own)
                        ids.add(name)
                    count += 1
                    yield solution if name == solution.id else replace(solution, id=name)
            if bare_labels == {0, 1}:
                progress.warn(
                    f"{source}: 'label' is read as the first wrong step, but holds only 0 and 1. If it is the outcome, "
                    "map it with columns.correct=label."
                )
            if count == before:
                raise GenprmError(f"{source} holds no usable rows.")
        if self.skipped:
            progress.warn(f"Skipped {self.skipped} bad rows of {', '.join(self.sources)}; read {count}.")

    def _plain(self, row: Json) -> list[Json]:
        """Mapped columns take the place of whatever else goes by their names."""
        for theirs in self._mapping.values():
            if theirs not in row:
                raise BadRow(f"it has no column '{theirs}'. {suggest(theirs, row)[:-1]}")
        if self._mapping:
            mapped = {ours: row[theirs] for ours, theirs in self._mapping.items()}
            gone = {*self._mapping.values(), *(["steps"] if "solution" in mapped else [])}
            row = {name: value for name, value in row.items() if name not in gone} | mapped
        return plain_rows(row)

    def _solutions(self, rows: list[Json]) -> list[Solution]:
        if not (self.reading.pairs and len(rows) == 2 and "preferred" in rows[0]):
            return list(map(self._solution, rows))
        sides = [self._solution(row | {"steps": [row.get("solution")]}) for row in rows]  # a response is not split
        if not all(side.text for side in sides) or sides[0].text == sides[1].text:
            raise BadRow("its two responses must differ, and neither may be empty")
        return [comparison(sides, [row["preferred"] for row in rows])]

    def _solution(self, row: Json) -> Solution:
        rest = dict(row)

        def take(column: str) -> Any:
            for name in COLUMNS[column]:
                if name in rest:
                    return None if is_blank(value := rest.pop(name)) else value
            return None

        problem, name, answer = take("problem"), take("id"), take("answer")
        if (
            problem is not None
            and "instruction" in row
            and "instruction" not in rest
            and not is_blank(rest.get("input"))
        ):
            problem = f"{as_text(problem, 'instruction')}\n\n{as_text(rest.pop('input'), 'input')}"
        if problem is None:
            if any(column in row for column in COLUMNS["problem"]):
                raise BadRow("its problem is empty")
            raise BadRow(f"none of its columns ({', '.join(row)[:200]}) is a problem; name one with columns.problem")
        listed, text = take("steps"), take("solution")
        rivals = [column for column in COLUMNS["solution"] if not is_blank(rest.get(column)) and rest[column] != text]
        if rivals and listed is None and "solution" not in self._mapping and not row.get(REFERENCE):
            raise BadRow(f"two columns may hold the solution, one of them '{rivals[0]}'; name it with columns.solution")
        steps = self._steps(text if listed is None else listed)
        correct, first_error = as_flag(take("correct"), "correct"), as_index(take("first_error"), "first_error")
        if str(rest.get("label")).strip().lower() in ("true", "false") and correct is None:
            correct = as_flag(rest.pop("label"), "label")
        elif "label" in rest and listed is not None and first_error is None:  # ProcessBench
            first_error = as_index(rest.pop("label"), "label")
        labels, first_error = _labels(take("step_labels"), first_error, len(steps))
        if answer is not None:
            answer = as_answer(answer) if self.reading.grader == "math" else as_text(answer, "answer")
        stored = rest.pop("extra") if isinstance(rest.get("extra"), dict) else {}
        columns = stored | {column: _storable(value) for column, value in rest.items() if not is_blank(value)}
        return Solution(
            "" if name is None else as_text(name, "id"),
            as_text(problem, "problem"),
            steps,
            answer,
            correct,
            labels,
            first_error,
            **sorted_columns(columns),
        )

    def _steps(self, value: Any) -> tuple[str, ...]:
        if value is None:
            return ()
        if (items := as_list(value, "steps")) is None:
            steps = split_steps(as_text(value, "solution"), self.reading.splitter)
        else:
            steps = tuple("" if item is None else as_text(item, "each step") for item in items[: MAX_STEPS + 1])
        if len(steps) > MAX_STEPS:
            raise BadRow(f"it has over {MAX_STEPS:,} steps, which is the limit")
        return steps


def _labels(given: Any, first_error: int | None, count: int) -> tuple[tuple[bool | None, ...] | None, int | None]:
    if first_error is not None and not -1 <= first_error < count:
        raise BadRow(f"its first error is {first_error}, but its {count} steps count from 0 (-1 is none)")
    if given is None:
        return (None if first_error is None else labels_to(first_error, count)), first_error
    items = as_list(given, "step_labels")
    if items is None or len(items) != count:
        raise BadRow(f"its step labels must be a list with one for each of its {count} steps")
    labels = tuple(as_flag(item, "each step label") for item in items)
    if first_error is not None and first_false(labels) not in (None, first_error):
        raise BadRow(f"its first error is {first_error}, but its step labels say {first_false(labels)}")
    return labels, first_false(labels) if first_error is None else first_error


def _storable(value: Any) -> Any:
    """Dates, bytes and NaN, as Parquet holds them, in a form that JSON can."""
    if isinstance(value, str | int):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)


def graded(solution: Solution, grader: Grader) -> Solution:
    """A `correct` column wins. An unfinished solution stays unknown, which is not the same as wrong."""
    if solution.correct is not None or solution.answer is None or not solution.steps or solution.unfinished:
        return solution
    return replace(solution, correct=grader(re.sub(r"<<[^<>]*>>", "", solution.text), solution.answer))


def read_solutions(sources: Sequence[str], reading: Reading) -> Iterator[Solution]:
    with Grader(reading.grader) as grader:
        for solution in Reader(sources, reading):
            yield graded(solution, grader)
