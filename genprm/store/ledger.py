"""What a command has spent and holds back, over all its clients and processes."""

import os
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_VARIABLE = "GENPRM_LEDGER"  # children inherit it


@contextmanager
def one_cap() -> Iterator[None]:
    """Inside, all clients of one section of the recipe count toward the same `max_cost`."""
    with tempfile.TemporaryDirectory(prefix="genprm-") as folder:
        os.environ[_VARIABLE] = folder
        try:
            yield
        finally:
            os.environ.pop(_VARIABLE, None)


class Ledger:
    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript("""
            PRAGMA synchronous = OFF;
            PRAGMA journal_mode = MEMORY;
            CREATE TABLE IF NOT EXISTS costs (key TEXT PRIMARY KEY, dollars REAL);
            CREATE TABLE IF NOT EXISTS holds (process INTEGER PRIMARY KEY, dollars REAL, requests INTEGER);
            CREATE TABLE IF NOT EXISTS total (one INTEGER PRIMARY KEY, dollars REAL);
            INSERT OR IGNORE INTO total VALUES (1, 0);
            CREATE TRIGGER IF NOT EXISTS adding AFTER INSERT ON costs
                BEGIN UPDATE total SET dollars = dollars + new.dollars; END;
            CREATE TRIGGER IF NOT EXISTS changing AFTER UPDATE ON costs
                BEGIN UPDATE total SET dollars = dollars + new.dollars - old.dollars; END;
        """)

    def enter(self, key: str, dollars: float) -> None:
        """A key that several clients enter counts once."""
        change = "ON CONFLICT(key) DO UPDATE SET dollars = excluded.dollars"
        self._db.execute(f"INSERT INTO costs VALUES (?, ?) {change}", (key, dollars))

    def hold(self, dollars: float, requests: int) -> None:
        """Negative amounts give a hold back."""
        sums = "dollars = dollars + excluded.dollars, requests = requests + excluded.requests"
        row = os.getpid(), dollars, requests
        self._db.execute(f"INSERT INTO holds VALUES (?, ?, ?) ON CONFLICT(process) DO UPDATE SET {sums}", row)

    def spent(self) -> float:
        return float(self._db.execute("SELECT dollars FROM total").fetchone()[0])

    def held(self) -> float:
        return float(self._db.execute("SELECT total(dollars) FROM holds WHERE requests").fetchone()[0])

    def is_awaited(self) -> bool:
        """Whether a hold may yet be given back. That of a killed process never is."""
        for (process,) in self._db.execute("SELECT process FROM holds WHERE requests").fetchall():
            with suppress(OSError):
                os.getpgid(process)
                return True
        return False

    @contextmanager
    def alone(self) -> Iterator[None]:
        """No other process writes meanwhile."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield


def open_ledger(section: str) -> Ledger:
    """The command's or, in a user's program, a new one that SQLite deletes by itself."""
    folder = os.environ.get(_VARIABLE)
    return Ledger(f"{folder}/{section}.sqlite" if folder else "")
