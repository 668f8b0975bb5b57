"""Stream the rows of a JSON, JSON Lines, CSV, TSV or Parquet file, each with its place in the file."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from genprm.errors import GenprmError, first_line
from genprm.records import Json
from genprm.runtime import progress
from genprm.sources.locate import suffix_of

MAX_ROW = 8_000_000  # characters; the longest row that we know in public data has under 100,000
MAX_DEPTH = 32
_CHUNK = 1 << 20
_SAMPLE = 4 << 20  # bytes from which the encoding is told
# Those that Windows and spreadsheets save in. Left to choose among a hundred, the library errs on a short file.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp1250", "gb18030", "cp932", "utf_16_le", "utf_16_be"]
_CLEAN = 0.25  # the share of noise up to which a reading counts as clean
_NAME_IT = "Save it as UTF-8, or name its encoding with --encoding (data.encoding)."
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")


class BadRow(Exception):
    """One row cannot be understood; the rest of the file may be fine."""


Rows = Iterator[tuple[str, Json | BadRow]]


def column_name(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip(" \t\r\n\ufeff\u00a0\u200b").lower())


def file_rows(path: Path, headers: Collection[str], encoding: str | None = None) -> Rows:
    """`headers` are names of which a table's header row holds at least one."""
    try:
        opener = _opener(path)
        with opener() as file:
            head = file.read(_SAMPLE)
        if head.startswith(b"PAR1"):
            yield from _parquet_rows(path, opener)
            return
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise GenprmError(f"{path} is a spreadsheet or an archive. Save it as CSV, or unpack it.")
        with io.TextIOWrapper(opener(), encoding=encoding or _encoding(path, head)) as text:
            start = text.read(4096).lstrip("\ufeff").lstrip()
            text.seek(0)
            if suffix_of(path) in (".csv", ".tsv") or ("json" not in suffix_of(path) and start[:1] not in "[{"):
                yield from _table_rows(path, _lines(path, text), headers)
            elif start.startswith("[") or re.match(r"\{[^\n]*(?<![}\s])\s*\n\s*\"|\{\s*\n", start):
                yield from _json_values(path, text)
            else:
                for number, line in enumerate(_lines(path, text), 1):
                    if line := line.strip(" \t\n\ufeff\x1a"):
                        yield f"{path}, line {number}", _json_line(line)
    except UnicodeError as error:
        raise GenprmError(f"Cannot read {path} ({first_line(error)}). {_NAME_IT}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise GenprmError(f"Cannot read {path}: {first_line(error)}.") from error


def _opener(path: Path) -> Callable[[], Any]:
    if path.is_file():
        with path.open("rb") as file:
            zipped = file.read(2) == b"\x1f\x8b"
        return lambda: gzip.open(path) if zipped else path.open("rb")
    data = path.read_bytes()  # a pipe can be read only once
    return lambda: io.BytesIO(data)


def _encoding(path: Path, head: bytes) -> str:
    from charset_normalizer import from_bytes

    sample = head if len(head) < _SAMPLE else head.rpartition(b" ")[0]  # so that no character is cut in two
    # Formulas look like noise to the library, so it is told to reject only the worst, such as UTF-16 read as UTF-8.
    readings = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=3.0, preemptive_behaviour=False)
    if not readings:
        raise GenprmError(f"The encoding of {path} cannot be told. {_NAME_IT}")
    # Other text is hardly ever valid UTF-8. On a short Western file, any alphabet looks as clean as the right one.
    ranks = [
        (name != "utf_8", name != "cp1252" or reading.chaos > _CLEAN, reading.chaos, _ENCODINGS.index(name))
        for reading in readings
        for name in reading.could_be_from_charset
    ]
    encoding = _ENCODINGS[min(ranks)[-1]]
    if not encoding.startswith("utf"):
        progress.warn(f"{path} is not UTF-8, and is read as {encoding}. Is that a wrong guess? {_NAME_IT}")
    return encoding


def _too_large(path: Path, line: int) -> GenprmError:
    return GenprmError(f"{path}, line {line}: a row is over the limit of {MAX_ROW:,} characters. Put one record a row.")


def _lines(path: Path, text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise _too_large(path, number)
        yield line.removeprefix("\ufeff")


def _no_repeats(pairs: list[tuple[str, Any]]) -> Json:
    row = dict(pairs)
    if len(row) < len(pairs):
        row["\0repeated"] = next(key for key, value in pairs if sum(other == key for other, _ in pairs) > 1)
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


def _json_line(line: str) -> Json | BadRow:
    try:
        return _checked(_DECODER.decode(line))
    except RecursionError:
        return BadRow(_TOO_DEEP)
    except ValueError as error:
        return BadRow(f"it is not valid JSON ({re.sub(r'line 1 | [(]char.*', '', first_line(error))})")


def _json_values(path: Path, text: IO[str]) -> Rows:
    """The items of one array, or objects one after another, over any number of lines."""
    buffer, place, line, in_array = "", 0, 1, False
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
                raise _too_large(path, line) from None
            if cut_short and (more := text.read(_CHUNK)):
                buffer, place = buffer[place:] + more, 0
                continue
            if place == len(buffer) and not in_array:
                return
            line += buffer.count("\n", place, at)
            reason = "the file ends too early" if place == len(buffer) else getattr(error, "msg", first_line(error))
            raise GenprmError(f"{path}, line {line}: it is not valid JSON ({reason}).") from None
        yield f"{path}, line {line}", _checked(value)
        line, place = line + buffer.count("\n", place, end), end


def _table_rows(path: Path, lines: Iterator[str], headers: Collection[str]) -> Rows:
    csv.field_size_limit(MAX_ROW)
    top = list(islice(lines, 50))
    found = [
        (sum(map(bool, names)) > 1, -number, len(names), delimiter)
        for number, line in enumerate(top)
        for delimiter in ",;\t|"
        for names in [
            [column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        ]
        if any(name in headers for name in names)
    ]
    if not found:
        if not any(map(str.strip, top)):
            return
        wanted = ", ".join(list(headers)[:4])
        raise GenprmError(f"{path}: no header row names a column such as {wanted}. Add one, or map your own columns.")
    *_, skipped, _, delimiter = max(found, key=lambda option: option[:3])
    reader = csv.reader(chain(top[-skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1 - skipped
    try:
        header = [name.strip() for name in next(reader)]
        names = [column_name(name) for name in header]
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise GenprmError(f"{path}, line {line}: the column '{repeated[0]}' stands twice. Rename one.")
        width = max(place for place, name in enumerate(header, 1) if name)
        line = reader.line_num + 1 - skipped
        for cells in reader:
            where, line = f"{path}, line {line}", reader.line_num + 1 - skipped
            if not any(map(str.strip, cells)) or (len(cells) == len(names) and list(map(column_name, cells)) == names):
                continue
            if len(cells) < width or any(map(str.strip, cells[len(header) :])):
                yield (
                    where,
                    BadRow(f"it has {len(cells)} cells under {width} headers; quote text that holds '{delimiter}'"),
                )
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


def _parquet_rows(path: Path, opener: Callable[[], IO[bytes]]) -> Rows:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with opener() as file:
            rows = chain.from_iterable(batch.to_pylist() for batch in ParquetFile(file).iter_batches(1024))
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
    except pyarrow.ArrowException as error:
        raise GenprmError(f"Cannot read {path} as Parquet: {first_line(error)}") from error
