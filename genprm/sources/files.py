"""Stream the rows of a JSON, JSON Lines, CSV, TSV or Parquet file, each with its place in the file."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from genprm.errors import GenprmError, first_line
from genprm.records import Json
from genprm.sources.locate import suffix_of

MAX_ROW = 8_000_000  # characters; the longest row that we know in public data has under 100,000
MAX_DEPTH = 32
_CHUNK = 1 << 20
_NAME_IT = (
    "Save it as UTF-8 (in Excel, 'CSV UTF-8'), or name its encoding with --encoding (data.encoding). Windows uses "
    "cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), cp932 (Japanese) or gbk (Chinese)."
)
_TOTALS = re.compile(r" *(?:(?:grand |sub)?totals?|sum|average):? [-\d\s.,%]*", re.IGNORECASE)
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")


class BadRow(Exception):
    """One row cannot be understood; the rest of the file may be fine."""


Rows = Iterator[tuple[str, Json | BadRow]]


@contextmanager
def at(place: str) -> Iterator[None]:
    """Where no row may be skipped: a bad one is an error that names its place."""
    try:
        yield
    except BadRow as fault:
        raise GenprmError(f"{place}: {fault}.") from None


def column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip(" \t\r\n\ufeff\u00a0\u200b").lower())


def file_rows(path: Path, headers: Collection[str], encoding: str | None = None) -> Rows:
    """`headers` are names of which a table's header row holds at least one."""
    try:
        with path.open("rb") as raw:  # once, since it may be a pipe
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            head = file.peek(4)[:4]
            if head in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise GenprmError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
            if head == b"PAR1":
                yield from _parquet_rows(path, file)
                return
            # Only the forms of Unicode can be told for sure. Any guess between code pages garbles some short files.
            with io.TextIOWrapper(file, encoding=encoding or json.detect_encoding(head)) as text:
                yield from _text_rows(path, text, headers)
    except UnicodeError as error:
        raise GenprmError(f"Cannot read {path} ({first_line(error)}). {_NAME_IT}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise GenprmError(f"Cannot read {path}: {first_line(error)}.") from error


def _text_rows(path: Path, text: IO[str], headers: Collection[str]) -> Rows:
    top = text.read(4096) + text.readline(MAX_ROW + 1)
    start = top[:4096].lstrip("\ufeff").lstrip()
    if start.startswith("```"):
        raise GenprmError(f"{path} stands in a Markdown code fence. Delete the two lines that start with ```.")
    if suffix_of(path) in (".csv", ".tsv") or ("json" not in suffix_of(path) and start[:1] not in "[{"):
        yield from _table_rows(path, _lines(path, top, text), headers)
    elif start.startswith("[") or re.match(r"\{[^\n]*(?<![}\s])\s*\n\s*\"|\{\s*\n", start):
        yield from _json_values(path, top, text)
    else:
        for number, line in enumerate(_lines(path, top, text), 1):
            if line := line.strip(" \t\n\ufeff\x1a"):
                yield f"{path}, line {number}", json_row(line)


def _too_large(place: str) -> GenprmError:
    return GenprmError(f"{place}: a row is over the limit of {MAX_ROW:,} characters. Put one record a row.")


def _lines(path: Path, top: str, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(chain(io.StringIO(top), iter(lambda: text.readline(MAX_ROW + 1), "")), 1):
        if len(line) > MAX_ROW:
            raise _too_large(f"{path}, line {number}")
        yield line.removeprefix("\ufeff")


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _no_repeats(pairs: list[tuple[str, Any]]) -> Json:
    row = dict(pairs)
    if len(row) < len(pairs):
        row["\0repeated"] = _repeated(key for key, _ in pairs)[0]
    return row


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeats, strict=False)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def _checked(value: Any) -> Json | BadRow:
    if not isinstance(value, dict):
        return BadRow(f"expected an object with named fields, found {json.dumps(value)[:40]}")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        if repeated := [item["\0repeated"] for item in level if isinstance(item, dict) and "\0repeated" in item]:
            return BadRow(f"the field '{repeated[0]}' is given twice")
        inner = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return value
    return BadRow(_TOO_DEEP)


def json_row(line: str) -> Json | BadRow:
    try:
        return _checked(_DECODER.decode(line))
    except RecursionError:
        return BadRow(_TOO_DEEP)
    except ValueError as error:
        return BadRow(f"it is not valid JSON ({re.sub(r'line 1 | [(]char.*', '', first_line(error))})")


def _json_values(path: Path, buffer: str, text: IO[str]) -> Rows:
    """The items of one array, or objects one after another, over any number of lines."""
    place, line, in_array = 0, 1, False
    while True:
        gap = _BETWEEN_ROWS.match(buffer, place)
        assert gap
        line, place = line + gap[0].count("\n"), gap.end()
        if buffer[place : place + 1] == ("]" if in_array else "["):
            in_array, place = not in_array, place + 1
            continue
        try:
            value, end = _DECODER.raw_decode(buffer, place)
        except RecursionError:
            raise GenprmError(f"{path}, line {line}: {_TOO_DEEP}.") from None
        except ValueError as error:
            at = getattr(error, "pos", place)
            cut_short = "Unterminated" in str(error) or at > len(buffer) - 16
            if cut_short and len(buffer) - place > MAX_ROW:
                raise _too_large(f"{path}, line {line}") from None
            if cut_short and (more := text.read(_CHUNK)):
                buffer, place = buffer[place:] + more, 0
                continue
            if place == len(buffer) and not in_array:
                return
            line += buffer.count("\n", place, at)
            reason = "the file ends too early" if place == len(buffer) else getattr(error, "msg", first_line(error))
            raise GenprmError(f"{path}, line {line}: it is not valid JSON ({reason}).") from None
        if end - place > MAX_ROW:
            raise _too_large(f"{path}, line {line}")
        yield f"{path}, line {line}", _checked(value)
        line, place = line + buffer.count("\n", place, end), end


def _header_place(path: Path, top: list[str], headers: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and its delimiter. A title may be a column's name, but has one cell."""
    found = []
    for number, line in enumerate(top):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(column_name(cell) in headers for cell in cells):
                found.append((sum(map(bool, cells)) < 2, number, -len(cells), delimiter))
    if not found:
        wanted = ", ".join(list(headers)[:4])
        raise GenprmError(f"{path}: no header row names a column such as {wanted}. Add one, or map your own columns.")
    _, number, _, delimiter = min(found)
    return number, delimiter


def _table_rows(path: Path, lines: Iterator[str], headers: Collection[str]) -> Rows:
    csv.field_size_limit(MAX_ROW)
    top = list(islice(lines, 50))
    if not any(map(str.strip, top)):
        return
    skipped, delimiter = _header_place(path, top, headers)
    reader = csv.reader(chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1 + skipped
    try:
        header = [name.strip() for name in next(reader)]
        names = [column_name(name) for name in header]
        if repeated := _repeated(filter(None, names)):
            raise GenprmError(f"{path}, line {line}: the column '{repeated[0]}' stands twice. Rename one.")
        width = max(place for place, name in enumerate(header, 1) if name)
        line = reader.line_num + 1 + skipped
        for cells in reader:
            where, line = f"{path}, line {line}", reader.line_num + 1 + skipped
            if not any(map(str.strip, cells)) or (len(cells) == len(names) and list(map(column_name, cells)) == names):
                continue
            if len(cells) < width or any(map(str.strip, cells[len(header) :])):
                remedy = f"quote text that holds '{delimiter}'"
                yield where, BadRow(f"it has {len(cells)} cells under {width} headers; {remedy}")
            elif _TOTALS.fullmatch(" ".join(cells)):
                yield where, BadRow("it is a row of totals")
            else:
                row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
                yield where, _with_decimal_points(row) if delimiter == ";" else row
    except csv.Error as error:
        raise GenprmError(f"{path}, line {line}: it is not valid CSV ({error}). Check its quotes.") from None


def _with_decimal_points(row: Json) -> Json | BadRow:
    """Spreadsheets separate by semicolons where the comma is the decimal sign."""
    for name, cell in row.items():
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell.strip()):
            return BadRow(f"'{cell}' under '{name}' may be a decimal or thousands; write it without the comma")
        if re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+),\d+", cell.strip()):
            row[name] = cell.replace(".", "").replace(",", ".")
    return row


def _parquet_rows(path: Path, file: IO[bytes]) -> Rows:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        table, number = ParquetFile(file), 0
        if repeated := _repeated(table.schema_arrow.names):
            raise GenprmError(f"{path}: the column '{repeated[0]}' stands twice. Rename one.")
        for group in map(table.metadata.row_group, range(table.num_row_groups)):
            if group.total_byte_size > 4 * MAX_ROW * max(1, group.num_rows):  # known before anything is unpacked
                raise _too_large(str(path))
        for batch in table.iter_batches(64):
            is_large = batch.nbytes > MAX_ROW
            for row in batch.to_pylist():
                number += 1
                if is_large and len(str(row)) > MAX_ROW:
                    raise _too_large(f"{path}, row {number}")
                yield f"{path}, row {number}", row
    except pyarrow.ArrowException as error:
        raise GenprmError(f"Cannot read {path} as Parquet: {first_line(error)}") from error
