"""Several stages at once, for runs that share a folder."""

import threading
from collections import defaultdict
from pathlib import Path

from genprm.errors import GenprmError
from genprm.pipeline.child import in_child
from genprm.pipeline.run import Run
from genprm.pipeline.stages import has_work
from genprm.pipeline.staleness import record_versions
from genprm.store.folders import StageFolder


class Jobs:
    """For many threads. At most `count` stages work at once, and a folder that several runs need is made once."""

    def __init__(self, count: int) -> None:
        self._places, self._count = threading.Semaphore(count), count
        self._guard, self._locks = threading.Lock(), defaultdict[Path, threading.Lock](threading.Lock)
        self._faults: dict[Path, GenprmError | None] = {}
        self.stopping = False

    def make(self, run: Run, stage: str) -> None:
        folder = run.folder(stage)
        with self._guard:
            lock = self._locks[folder.path]
        with lock:
            if folder.path not in self._faults and has_work(run, stage):
                with self._places:
                    self._faults[folder.path] = self._attempt(run, folder)
            if fault := self._faults.get(folder.path):
                raise fault
            record_versions(run, stage)

    def _attempt(self, run: Run, folder: StageFolder) -> GenprmError | None:
        try:
            if self.stopping:
                raise KeyboardInterrupt
            in_child(run, folder.stage, folder.path / "log.txt", self._count)
        except GenprmError as error:
            return error
        except KeyboardInterrupt:
            self.stopping = True
            raise
        return None
