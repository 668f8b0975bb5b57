"""The request cache: every complete reply, by content. Runs share it, also at the same time."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from genprm.errors import GenprmError, Stopped
from genprm.records import Json

CACHE_VERSION = 1


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "genprm"
    return Path(os.environ.get("GENPRM_CACHE") or default).expanduser()


class Cache:
    def __init__(self) -> None:
        self.path = cache_folder() / "requests.sqlite"
        with self._explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock")):  # switching to WAL does not wait for other processes
                self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
                if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > CACHE_VERSION:
                    raise GenprmError(f"{self.path} has format {version}, from a newer genprm. Upgrade to use it.")
                # With WAL and NORMAL, a commit survives a killed process and costs no disk flush.
                self._db.executescript(f"""
                    PRAGMA journal_mode = WAL;
                    PRAGMA synchronous = NORMAL;
                    CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL);
                    CREATE TABLE IF NOT EXISTS batched (key TEXT PRIMARY KEY, batch TEXT NOT NULL);
                    CREATE TABLE IF NOT EXISTS wasted (key TEXT PRIMARY KEY, prompt INTEGER, completion INTEGER);
                    PRAGMA user_version = {CACHE_VERSION};
                """)

    def get(self, key: str) -> Json | None:
        row = self._execute("SELECT reply FROM replies WHERE key = ?", key)
        return json.loads(row[0]) if row else None

    def put(self, key: str, reply: Json) -> None:
        self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", key, json.dumps(reply))

    def wasted(self, key: str) -> tuple[int, int] | None:
        """The prompt and completion tokens that were billed for a request's unusable replies."""
        return self._execute("SELECT prompt, completion FROM wasted WHERE key = ?", key)

    def add_wasted(self, key: str, prompt: int, completion: int) -> None:
        sums = "prompt = prompt + excluded.prompt, completion = completion + excluded.completion"
        statement = f"INSERT INTO wasted VALUES (?, ?, ?) ON CONFLICT(key) DO UPDATE SET {sums}"
        self._execute(statement, key, prompt, completion)

    def batch_of(self, key: str) -> str | None:
        """The id of the provider's input file that a request was sent in."""
        row = self._execute("SELECT batch FROM batched WHERE key = ?", key)
        return row[0] if row else None

    def set_batch(self, keys: Sequence[str], batch: str | None) -> None:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany("DELETE FROM batched WHERE key = ?", [(key,) for key in keys])
            self._db.executemany("INSERT INTO batched VALUES (?, ?)", [(key, batch) for key in keys if batch])

    def forget_batch(self, batch: str) -> None:
        self._execute("DELETE FROM batched WHERE batch = ?", batch)

    def close(self) -> None:
        self._db.close()

    def _execute(self, statement: str, *values: object) -> tuple[Any, ...] | None:
        with self._explained():
            return self._db.execute(statement, values).fetchone()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise Stopped(
                f"Cannot use the request cache {self.path}: {error}. Stored replies are kept. Free some disk space, "
                "or set GENPRM_CACHE to another folder, and run the same command again."
            ) from error
