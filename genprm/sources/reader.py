"""Sources in, solution records out."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

from genprm import registry
from genprm.answers.grading import Grader
from genprm.config.settings import Reading
from genprm.errors import GenprmError, suggest
from genprm.records import Json, Solution
from genprm.runtime import progress
from genprm.sources.cells import as_index
from genprm.sources.chats import CHAT_COLUMNS
from genprm.sources.columns import COLUMNS, FROM_ONE, NONE, account, moved, step_number, without
from genprm.sources.conversations import TURN_COLUMNS, Conversations
from genprm.sources.fields import record_from
from genprm.sources.files import BadRow, Rows, at, column_name, file_rows, json_row
from genprm.sources.layouts import plain_rows
from genprm.sources.locate import files_of, hub_rows
from genprm.sources.outcomes import with_outcome
from genprm.sources.references import KEY, Texts
from genprm.store.scratch import Tally

_column_name = lru_cache(maxsize=1024)(column_name)
_FROM_1 = "first_error_from_1"  # maps a column of first errors that counts steps as people do
_ENOUGH_ERRORS = 20  # among so many, some are in the first step, and some are not
_LOOK_AHEAD = 1000  # rows


def source_rows(
    source: str, headers: Collection[str], encoding: str | None = None, in_tables: Collection[str] = ()
) -> Rows:
    """Raw rows, their columns named in lower case. An object that only wraps lists of rows is opened.

    A row has one of the `headers`. The header of a table may instead have one of `in_tables`.
    """
    files, wanted = files_of(source), [*headers, *in_tables]
    rows = chain.from_iterable(file_rows(path, wanted, encoding) for path in files) if files else hub_rows(source)
    for place, row in rows:
        wrapped = [] if isinstance(row, BadRow) else _wrapped(row, headers)
        if not wrapped:
            yield place, _named(row)
        for number, item in enumerate(wrapped, 1):
            yield f"{place}, item {number}", _named(item) if isinstance(item, dict) else BadRow("it is no object")


def sound_rows(source: str, headers: Collection[str]) -> Iterator[tuple[str, Json]]:
    """As `source_rows`, up to the first that cannot be read."""
    for place, row in source_rows(source, headers):
        if isinstance(row, BadRow):
            raise GenprmError(f"{place}: {row}.")
        yield place, row


def _wrapped(row: Json, headers: Collection[str]) -> list[object]:
    """The rows in {"data": [...]}, or in an object that lists them under each problem's id."""
    if any(_column_name(name) in headers for name in row):
        return []
    lists = [value for value in row.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    holds_rows = all(any(_column_name(name) in headers for name in rows[0]) for rows in lists)
    only_lists = all(isinstance(value, list) for value in row.values())
    return list(chain(*lists)) if holds_rows and (len(lists) == 1 or only_lists) else []


def _named(row: Json | BadRow) -> Json | BadRow:
    if isinstance(row, BadRow):
        return row
    named = {_column_name(name): value for name, value in row.items()}
    return named if len(named) == len(row) else BadRow("two of its columns differ only in case or spacing")


class Reader:
    """Iterate over it once for the records. `correct` is not graded here; see `graded`.

    `trained` is how a judge's training rows were read. It holds for what `reading` does not set, and for the columns
    that a row has.
    """

    def __init__(self, sources: Sequence[str], reading: Reading, trained: Reading | None = None) -> None:
        inherited = trained.columns if trained else {}
        if trained:
            given = {name: getattr(reading, name) for name in reading.model_fields_set}
            reading = trained.model_copy(update=given | {"columns": reading.columns})
        self.sources, self.reading, self.skipped = sources, reading, 0
        self.layouts: Counter[str] = Counter()  # solutions by the name of their layout, which is empty if it is plain
        known = (*COLUMNS, _FROM_1, *TURN_COLUMNS)
        for name in reading.columns:
            if name not in known:
                raise GenprmError(f"There is no column '{name}' to map to. {suggest(name, known)}")
        self._optional = inherited.keys() - reading.columns.keys()
        self._mapping = {ours: column_name(theirs) for ours, theirs in (inherited | reading.columns).items()}
        self.conversations = Conversations(self._mapping, self._optional)
        self._explained: set[tuple[str, str]] = set()

    def __iter__(self) -> Iterator[Solution]:
        count, ids = 0, Tally()
        for source in self.sources:
            before = count
            for solution in _checked_numbering(source, self._solutions_in(source)):
                name = unique_name(solution.id or str(count), ids)
                count += 1
                yield solution if name == solution.id else replace(solution, id=name)
            if count == before:
                raise GenprmError(f"{source} holds no usable rows.")
        if self.skipped:
            progress.warn(f"Skipped {self.skipped} bad rows of {', '.join(self.sources)}; read {count}.")

    def one(self, given: Json | list[Json]) -> Solution:
        """The solution in a row that is in no file, or in the rows of one conversation."""
        with at("The row cannot be read"):
            if isinstance(given, list):
                row = self.conversations.joined([_as_in_a_file(turn) for turn in given])
            else:
                row = self.conversations.named(_as_in_a_file(given))
            solutions = self._read(row)[1]
        if len(solutions) != 1:
            raise GenprmError(f"The row holds {len(solutions)} solutions. Give one at a time.")
        if not any(map(str.strip, solutions[0].steps)):
            raise GenprmError("There is nothing to judge: the row has no solution, and no turn of the agent.")
        return solutions[0]

    def _read(self, row: Json) -> tuple[str, list[Solution], dict[str, str]]:
        """The row's layout, its records, and the columns that they came from."""
        layout, plain = plain_rows(self._texts.filled(row) if KEY in row else self._mapped(row), self.reading.runs)
        return layout, *self._records(plain)

    def _solutions_in(self, source: str) -> Iterator[tuple[Solution, str]]:
        """Each with the column of its first error, unless it is known how that counts."""
        headers = dict.fromkeys([*COLUMNS["problem"], *self._mapping.values(), *CHAT_COLUMNS])
        rows = source_rows(source, headers, self.reading.encoding, [*TURN_COLUMNS["conversation"], "role"])
        for place, row in self.conversations.rows(rows):
            try:
                if isinstance(row, BadRow):
                    raise row
                layout, solutions, taken = self._read(row)
            except BadRow as fault:
                self._skip(place, fault)
                continue
            self.layouts[layout] += len(solutions)
            if (source, layout) not in self._explained:
                self._explained.add((source, layout))
                _explain(source, layout, solutions[0], taken, row)
            has_labels = row.get(taken.get("step_labels", ""))  # against which its first error was checked
            is_mapped = self._mapping.keys() & {"first_error", _FROM_1}
            is_known = layout or has_labels or "final_answer_correct" in row or is_mapped
            for solution in solutions:
                yield solution, "" if is_known else taken.get("first_error", "")

    @cached_property
    def _texts(self) -> Texts:
        return Texts(Reader(self.reading.texts, Reading()))

    def _skip(self, place: str, fault: BadRow) -> None:
        if not self.reading.skip_bad_rows:
            hint = "Mend the row, or leave such rows out with --skip-bad-rows (data.skip_bad_rows=true)."
            raise GenprmError(f"{place}: {fault}. {hint}") from None
        self.skipped += 1
        if self.skipped <= 5:
            progress.warn(f"Skipped {place}: {fault}.")

    def _mapped(self, row: Json) -> Json:
        """Mapped columns take the place of whatever else goes by their names."""
        mapping = {ours: theirs for ours, theirs in self._mapping.items() if ours not in TURN_COLUMNS}
        mapping = {ours: theirs for ours, theirs in mapping.items() if theirs in row or ours not in self._optional}
        if NONE in mapping.values():
            row = {NONE: None} | row
        for theirs in mapping.values():
            if theirs not in row:
                raise BadRow(f"it has no column '{theirs}'. {suggest(theirs, row)[:-1]}")
        if from_1 := mapping.pop(_FROM_1, None):
            mapping["first_error"] = from_1
        row = moved(row, **mapping) if mapping else row
        if from_1 and from_1 not in FROM_ONE:  # `moved` knows those
            number = as_index(row["first_error"], _FROM_1)
            row["first_error"] = None if number is None else step_number(number, _FROM_1)
        if self.reading.outcomes:
            row = with_outcome(row, self.reading.outcomes)
        return without(row, "steps") if "solution" in mapping and "steps" not in mapping else row

    def _records(self, rows: list[Json]) -> tuple[list[Solution], dict[str, str]]:
        """And the columns that they came from."""
        if not rows:
            raise BadRow("its list of responses is empty")
        compares = self.reading.pairs and len(rows) == 2 and "preferred" in rows[0]
        if compares:
            rows = [row | {"steps": [row.get("solution")]} for row in rows]  # a response is not split
        read = [record_from(row, self.reading) for row in rows]
        solutions, taken = [solution for solution, _ in read], read[0][1]
        if not compares:
            return solutions, taken
        pair = registry.guest("reader", "comparison")(solutions, [row["preferred"] for row in rows])
        return [pair], without(taken, "steps")


def _as_in_a_file(row: Any) -> Json:
    """The messages of LangChain and of OpenAI's client are pydantic models."""
    try:
        read = json_row(json.dumps(row, default=lambda value: getattr(value, "model_dump", value.__str__)()))
    except (RecursionError, TypeError, ValueError):
        raise BadRow("it cannot be written as JSON") from None
    if isinstance(named := _named(read), BadRow):
        raise named
    return named


def unique_name(name: str, ids: Tally) -> str:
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
    progress.note_once(f"{source}{f' ({layout})' if layout else ''}: {account(taken, row)}.", "dim")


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
