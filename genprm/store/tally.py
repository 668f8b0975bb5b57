"""Counts by key, for more keys than memory should hold."""

import sqlite3
import weakref
from hashlib import blake2b

_IN_MEMORY = 20_000


class Tally:
    """A dictionary of counts that moves to a temporary SQLite file once it is large. A missing key counts 0."""

    def __init__(self) -> None:
        self._small: dict[str, int] = {}
        self._db: sqlite3.Connection | None = None

    def __getitem__(self, key: str) -> int:
        if self._db is None:
            return self._small.get(key, 0)
        row = self._db.execute("SELECT count FROM tally WHERE key = ?", (_short(key),)).fetchone()
        return row[0] if row else 0

    def add(self, key: str) -> int:
        """Count a key once more, and return its count."""
        if self._db is not None:
            short = (_short(key),)
            if self._db.execute("INSERT OR IGNORE INTO tally VALUES (?, 1)", short).rowcount:
                return 1
            self._db.execute("UPDATE tally SET count = count + 1 WHERE key = ?", short)
            return self[key]
        count = self._small[key] = self._small.get(key, 0) + 1
        if len(self._small) > _IN_MEMORY:
            self._db = sqlite3.connect("", check_same_thread=False)  # nameless: SQLite deletes it, also after a kill
            weakref.finalize(self, self._db.close)
            self._db.executescript("""
                PRAGMA journal_mode = OFF;
                PRAGMA cache_size = -24000;  -- kilobytes: a million keys, before the disk is touched
                CREATE TABLE tally (key BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID;
            """)
            self._db.executemany("INSERT INTO tally VALUES (?, ?)", ((_short(k), n) for k, n in self._small.items()))
            self._small = {}
        return count


def _short(key: str) -> bytes:
    return blake2b(key.encode(errors="surrogatepass"), digest_size=12).digest()
