"""The program inside the sandbox. It is passed as text, so it imports nothing of ours.

It runs a critique's earlier blocks in silence, which brings their variables back, and then the new block.
"""

import contextlib
import io
import json
import random
import resource
import signal
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location


class _Packages:
    """Finds sympy by its own folder, since the folder around it is not readable in here."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, f"{self._folders[name]}/__init__.py") if name in self._folders else None


def _no_new_processes(event: str, _: object) -> None:
    # RLIMIT_NPROC does not bind root. This keeps ordinary code from forking there too; the sandbox is the boundary.
    if event in ("os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"):
        raise PermissionError("starting a process is not allowed")


def main() -> None:
    job = json.loads(sys.argv[1])
    sys.meta_path.append(_Packages(job["packages"]))
    for limit, value in (("AS", job["memory"]), ("CPU", job["seconds"] + 1), ("FSIZE", 0), ("NPROC", 0), ("CORE", 0)):
        resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (value, value))
    signal.alarm(job["seconds"] + 2)  # in case whoever keeps the time is killed first
    sys.addaudithook(_no_new_processes)
    random.seed(0)  # the same code must print the same, or the reply that follows it would be paid for again
    names = {"__name__": "__main__"}
    *earlier, last = job["blocks"]
    for block in earlier:
        with contextlib.suppress(BaseException), contextlib.redirect_stdout(io.StringIO()):
            exec(block, names)
    try:
        exec(compile(last, "<check>", "exec"), names)
    except BaseException as error:
        print(f"Error: {type(error).__name__}: {error}".rstrip(": "))


if __name__ == "__main__":
    main()
