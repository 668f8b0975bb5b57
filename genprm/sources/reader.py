"""Sources in, solution records out."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, islice

from genprm import registry
from genprm.answers.grading import Grader
from genprm.config.settings import Reading
from genprm.errors import GenprmError, suggest
from genprm.records import Json, Solution
from genprm.runtime import progress
from genprm.sources.cells import as_index
from genprm.sources.chats import CHAT_COLUMNS
from genprm.sources.columns import COLUMNS, FROM_ONE, account, moved, step_number, without
from genprm.sources.fields import record_from
from genprm.sources.files import BadRow, Rows, column_name, file_rows
from genprm.sources.layouts import plain_rows
from genprm.sources.locate import files_of, hub_rows
from genprm.sources.references import KEY, Texts, fetched
from genprm.store.scratch import Tally

_column_name = lru_cache(maxsize=1024)(column_name)
_NONE = "none"  # in place of a column's name: the file does not have this field
_FROM_1 = "first_error_from_1"  # maps a column of first errors that counts steps as people do
_ENOUGH_ERRORS = 20  # among so many, some are in the first step, and some are not
_LOOK_AHEAD = 1000  # rows


def source_rows(source: str, headers: Collection[str], encoding: str | None = None) -> Rows:
    """Raw rows, their columns named in lower case. An object that only wraps lists of rows is opened."""
    files = files_of(source)
    rows = chain.from_iterable(file_rows(path, headers, encoding) for path in files) if files else hub_rows(source)
    for place, row in rows:
        if isinstance(row, BadRow):
            yield place, row
            continue
        wrapped = _wrapped(row, headers)
        if not wrapped:
            yield place, _named(row)
        for number, item in enumerate(wrapped, 1):
            yield f"{place}, item {number}", _named(item) if isinstance(item, dict) else BadRow("it is no object")


def _wrapped(row: Json, headers: Collection[str]) -> list[object]:
    """The rows in {"data": [...]}, or in an object that lists them under each problem's id."""
    for name in row:
        if _column_name(name) in headers:
            return []
    lists = [value for value in row.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    holds_rows = all(any(_column_name(name) in headers for name in rows[0]) for rows in lists)
    only_lists = all(isinstance(value, list) for value in row.values())
    return list(chain(*lists)) if holds_rows and (len(lists) == 1 or only_lists) else []


def _named(row: Json) -> Json | BadRow:
    named = {_column_name(name): value for name, value in row.items()}
    return named if len(named) == len(row) else BadRow("two of its columns differ only in case or spacing")


class Reader:
    """Iterate over it for the records. `correct` is not graded here; see `graded`."""

    def __init__(self, sources: Sequence[str], reading: Reading) -> None:
        self.sources, self.reading, self.skipped = sources, reading, 0
        for name in reading.columns:
            if name not in (*COLUMNS, _FROM_1):
                raise GenprmError(f"There is no column '{name}' to map to. {suggest(name, (*COLUMNS, _FROM_1))}")
        self._mapping = {ours: column_name(theirs) for ours, theirs in reading.columns.items()}
        if _FROM_1 in self._mapping:
            self._mapping["first_error"] = self._mapping.pop(_FROM_1)
        self._explained: set[tuple[str, str]] = set()

    def __iter__(self) -> Iterator[Solution]:
        return self.rows(named=True)

    def rows(self, named: bool) -> Iterator[Solution]:
        """Unless `named`, ids may repeat, which saves keeping track of them."""
        self.skipped, count = 0, 0
        ids = Tally()
        for source in self.sources:
            before = count
            for solution in _checked_numbering(source, self._solutions_in(source)):
                name = solution.id or str(count)
                name = _unique(name, ids) if named else name
                count += 1
                yield solution if name == solution.id else replace(solution, id=name)
            if count == before:
                raise GenprmError(f"{source} holds no usable rows.")
        if self.skipped:
            progress.warn(f"Skipped {self.skipped} bad rows of {', '.join(self.sources)}; read {count}.")

    def _solutions_in(self, source: str) -> Iterator[tuple[Solution, str]]:
        """Each with the column of its first error, unless it is known how that counts."""
        headers = dict.fromkeys([*COLUMNS["problem"], *self._mapping.values(), *CHAT_COLUMNS])
        for place, row in source_rows(source, headers, self.reading.encoding):
            try:
                if isinstance(row, BadRow):
                    raise row
                layout, plain = plain_rows(self._texts.filled(row) if KEY in row else self._mapped(row))
                solutions, taken = self._records(plain)
            except BadRow as fault:
                self._skip(place, fault)
                continue
            if (source, layout) not in self._explained:
                self._explained.add((source, layout))
                _explain(source, layout, solutions[0], taken, row)
            has_labels = row.get(taken.get("step_labels", ""))  # against which its first error was checked
            is_known = layout or has_labels or "final_answer_correct" in row or "first_error" in self._mapping
            for solution in solutions:
                yield solution, "" if is_known else taken.get("first_error", "")

    @cached_property
    def _texts(self) -> Texts:
        return Texts(Reader([*map(fetched, self.reading.texts)], Reading()).rows(named=False))

    def _skip(self, place: str, fault: BadRow) -> None:
        if not self.reading.skip_bad_rows:
            hint = "Mend the row, or leave such rows out with --skip-bad-rows (data.skip_bad_rows=true)."
            raise GenprmError(f"{place}: {fault}. {hint}") from None
        self.skipped += 1
        if self.skipped <= 5:
            progress.warn(f"Skipped {place}: {fault}.")

    def _mapped(self, row: Json) -> Json:
        """Mapped columns take the place of whatever else goes by their names."""
        if not self._mapping:
            return row
        if _NONE in self._mapping.values():
            row = {_NONE: None} | row
        for theirs in self._mapping.values():
            if theirs not in row:
                raise BadRow(f"it has no column '{theirs}'. {suggest(theirs, row)[:-1]}")
        row = moved(row, **self._mapping)
        if _FROM_1 in self.reading.columns and self._mapping["first_error"] not in FROM_ONE:  # `moved` knows those
            number = as_index(row["first_error"], _FROM_1)
            row["first_error"] = None if number is None else step_number(number, _FROM_1)
        replaces_steps = "solution" in self._mapping and "steps" not in self._mapping
        return without(row, "steps") if replaces_steps else row

    def _records(self, rows: list[Json]) -> tuple[list[Solution], dict[str, str]]:
        """And the columns that they came from."""
        compares = self.reading.pairs and len(rows) == 2 and "preferred" in rows[0]
        if compares:
            rows = [row | {"steps": [row.get("solution")]} for row in rows]  # a response is not split
        read = [record_from(row, self.reading) for row in rows]
        solutions, taken = [solution for solution, _ in read], read[0][1]
        if not compares:
            return solutions, taken
        pair = registry.guest("reader", "comparison")(solutions, [row["preferred"] for row in rows])
        return [pair], without(taken, "steps")


def _unique(name: str, ids: Tally) -> str:
    repeat = ids.add(name)
    if repeat == 1:
        return name
    while ids[f"{name}#{repeat}"]:
        repeat = ids.add(name)
    ids.add(f"{name}#{repeat}")
    return f"{name}#{repeat}"


def _explain(source: str, layout: str, first: Solution, taken: dict[str, str], row: Json) -> None:
    if first.reference_solution:
        column = taken.get("solution", "solution")
        taken = taken | {"solution": f"{column if column in row else 'answer'} (a worked reference)"}
    progress.note(f"{source}{f' ({layout})' if layout else ''}: {account(taken, row)}.", "dim")


def _checked_numbering(source: str, rows: Iterator[tuple[Solution, str]]) -> Iterator[Solution]:
    """Rows are held back for as long as their `label` could be the outcome."""
    held: list[Solution] = []
    named = ""
    for solution, named in islice(rows, _LOOK_AHEAD):
        held.append(solution)
        if named != "label" or solution.first_error not in (0, 1, None):
            break
    else:
        labels = [solution.first_error for solution in held if solution.first_error is not None]
        if len(set(labels)) > 1 or len(labels) >= _ENOUGH_ERRORS:
            raise GenprmError(
                f"{source}: 'label' holds only 0 and 1. If it is the outcome, set columns.correct=label. "
                "If it is the first wrong step, set columns.first_error=label."
            )
    yield from held
    first_errors = Counter(solution.first_error for solution in held)
    for solution, column in rows:
        first_errors[solution.first_error if column else None] += 1
        named = column or named
        yield solution
    if not first_errors[0] and first_errors.total() - first_errors[None] - first_errors[-1] >= _ENOUGH_ERRORS:
        raise GenprmError(
            f"{source}: its first errors are never 0, so they may count from 1. If they do, set columns.{_FROM_1}="
            f"{named}. If they count from 0, set columns.first_error={named}. For eval.benchmarks, give that as "
            "--column to `genprm convert`, and name its output."
        )


def graded(solution: Solution, grader: Grader) -> Solution:
    """A `correct` column wins. An unfinished solution stays unknown, which is not the same as wrong."""
    if solution.correct is not None or not solution.steps or solution.unfinished:
        return solution
    if solution.answer is None and not grader.sees_rows:
        return solution
    return replace(solution, correct=grader(solution.text, solution.answer, solution))


def read_solutions(sources: Sequence[str], reading: Reading) -> Iterator[Solution]:
    unsure = 0
    with Grader(reading.grader) as grader:
        for row in Reader(sources, reading):
            solution = graded(row, grader)
            unsure += solution.correct is None and solution.answer is not None and bool(solution.steps)
            yield solution
    if unsure:
        progress.warn(f"{unsure} solutions could not be graded: they are cut off, or the grader is unsure.")
