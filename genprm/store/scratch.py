"""Counts, orders and copies, for more rows than memory should hold."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from hashlib import blake2b

from genprm.errors import GenprmError
from genprm.records import Solution


def _database(owner: object, table: str) -> sqlite3.Connection:
    db = sqlite3.connect("", check_same_thread=False)  # nameless: SQLite deletes it, also after a kill
    weakref.finalize(owner, db.close)
    db.executescript(f"PRAGMA journal_mode = OFF; CREATE TABLE {table};")
    return db


class Tally:
    """A dictionary of counts, which SQLite moves to a temporary file once it is large. A missing key counts 0."""

    def __init__(self) -> None:
        self._db = _database(self, "tally (key BLOB PRIMARY KEY, n INTEGER) WITHOUT ROWID")

    def __getitem__(self, key: str) -> int:
        row = self._db.execute("SELECT n FROM tally WHERE key = ?", (_short(key),)).fetchone()
        return row[0] if row else 0

    def add(self, key: str) -> int:
        """Count a key once more, and return its count."""
        self._db.execute("INSERT INTO tally VALUES (?, 1) ON CONFLICT(key) DO UPDATE SET n = n + 1", (_short(key),))
        return self[key]


class Ranking:
    """Row numbers in the order of their ranks, and of the numbers themselves where ranks are equal."""

    def __init__(self) -> None:
        self._db = _database(self, "ranking (number INTEGER, rank TEXT, side INTEGER)")

    def add(self, number: int, rank: str, side: bool | None = None) -> None:
        self._db.execute("INSERT INTO ranking VALUES (?, ?, ?)", (number, rank, side))

    def count(self, side: bool | None = None) -> int:
        """Of one side, or else of all."""
        query = "SELECT count(*) FROM ranking WHERE :side IS NULL OR side = :side"
        return int(self._db.execute(query, {"side": side}).fetchone()[0])

    def numbers(self, side: bool | None = None) -> Iterator[int]:
        query = "SELECT number FROM ranking WHERE :side IS NULL OR side = :side ORDER BY rank, number"
        return (number for (number,) in self._db.execute(query, {"side": side}))


class Spool:
    """Reads its rows when they are first wanted, and gives copies of them on each pass."""

    def __init__(self, rows: Iterable[Solution]) -> None:
        self._db = _database(self, "spool (pickled BLOB)")
        self._unread = ((pickle.dumps(row),) for row in rows)

    def __iter__(self) -> Iterator[Solution]:
        try:
            self._db.executemany("INSERT INTO spool VALUES (?)", self._unread)
        except sqlite3.OperationalError as error:
            raise GenprmError(f"Cannot keep a copy of the rows ({error}). Free disk space, or set TMPDIR.") from None
        for (pickled,) in self._db.execute("SELECT pickled FROM spool ORDER BY rowid"):
            yield pickle.loads(pickled)


def _short(key: str) -> bytes:
    return blake2b(key.encode(errors="surrogatepass"), digest_size=12).digest()
