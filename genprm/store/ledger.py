"""One cap for a command that opens a model several times, also in processes of its own."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_VARIABLE = "GENPRM_LEDGER"  # children inherit it


@contextmanager
def one_cap() -> Iterator[None]:
    """Inside, all clients of one section of the recipe count toward the same `max_cost`."""
    with tempfile.TemporaryDirectory(prefix="genprm-") as folder:
        os.environ[_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_VARIABLE]


class Ledger:
    """What each reply cost. One that several cells use counts once."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        self._db.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TABLE IF NOT EXISTS costs (key TEXT PRIMARY KEY, dollars REAL);
            CREATE TABLE IF NOT EXISTS total (one INTEGER PRIMARY KEY, dollars REAL);
            INSERT OR IGNORE INTO total VALUES (1, 0);
            CREATE TRIGGER IF NOT EXISTS adding AFTER INSERT ON costs
                BEGIN UPDATE total SET dollars = dollars + new.dollars; END;
        """)

    def add(self, key: str | None, dollars: float) -> None:
        """A reply with no key always counts."""
        self._db.execute("INSERT OR IGNORE INTO costs VALUES (?, ?)", (key, dollars))

    @property
    def total(self) -> float:
        return float(self._db.execute("SELECT dollars FROM total").fetchone()[0])

    def close(self) -> None:
        self._db.close()


def shared_ledger(section: str) -> Ledger | None:
    folder = os.environ.get(_VARIABLE)
    return Ledger(Path(folder) / f"{section}.sqlite") if folder else None
