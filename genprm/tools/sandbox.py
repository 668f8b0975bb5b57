"""Run model-written Python with no network, user files or environment, under limits on time, memory and output."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from genprm.errors import GenprmError
from genprm.records import Check

SECONDS = 10
MEMORY = 1 << 30
OUTPUT = 2000  # bytes
_SOURCE = 100_000  # characters in a critique's blocks together; they travel as one argument
_STOPPED = "Error: stopped"
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
# Landlock and seccomp, for hosts that forbid the user namespaces that bubblewrap needs.
_SANDLOCK = """
import json, sys
from sandlock import Sandbox
readable, environment, command = json.loads(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3:]
box = Sandbox(fs_readable=readable, cwd="/", clean_env=True, env=environment, max_processes=1)
sys.exit(box.run_interactive(command))
"""


class Sandbox:
    def __init__(self, name: str, seconds: int = SECONDS) -> None:
        self.name, self.seconds = name, seconds
        self._gate = asyncio.Semaphore(os.cpu_count() or 1)  # a starved check would run out of time through no fault
        self._python = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
        specs = filter(None, map(find_spec, ("sympy", "mpmath")))
        self._packages = [Path(spec.origin).parent for spec in specs if spec.origin]

    def _command(self, blocks: Sequence[str]) -> list[str]:
        system = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", f"{sys.base_prefix}/lib", sysconfig.get_path("stdlib")]
        system += [str(Path(self._python).parent.parent / "lib"), self._python, "/etc/ld.so.cache"]
        readable = [path for path in dict.fromkeys([*system, *map(str, self._packages)]) if os.path.exists(path)]
        packages = {package.name: str(package) for package in self._packages}
        job = json.dumps({"blocks": blocks, "packages": packages, "memory": MEMORY, "seconds": self.seconds})
        python = [self._python, "-S", "-B", "-P", "-u", "-c", Path(__file__).with_name("runner.py").read_text(), job]
        if self.name == "sandlock":
            return [sys.executable, "-c", _SANDLOCK, json.dumps(readable), json.dumps(_ENVIRONMENT), *python]
        command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
        command += ["--cap-drop", "ALL", *(word for path in readable for word in ("--ro-bind", path, path))]
        return [*command, "--remount-ro", "/", "--chdir", "/", *python]

    def works(self) -> bool:
        with suppress(OSError, subprocess.TimeoutExpired):
            command = self._command(["import sympy; print(sympy.sqrt(8))"])
            trial = subprocess.run(command, env=_ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
            return trial.stdout.strip() == b"2*sqrt(2)"
        return False

    async def check(self, source: str, earlier: Sequence[Check] = ()) -> Check:
        """Run a block in a fresh process, with the variables of this critique's earlier blocks."""
        blocks = [*(check.source for check in earlier if _STOPPED not in check.output), source]
        if len(json.dumps(blocks)) > _SOURCE:
            return Check("python", source, f"{_STOPPED}, since the code is too long")
        async with self._gate:
            return Check("python", source, await self._run(blocks))

    async def _run(self, blocks: Sequence[str]) -> str:
        process = await asyncio.create_subprocess_exec(
            *self._command(blocks),
            env=_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdout
        output, ending = b"", ""
        try:
            async with asyncio.timeout(self.seconds):
                while len(output) <= OUTPUT and (more := await process.stdout.read(OUTPUT)):
                    output += more
                if len(output) > OUTPUT:
                    output, ending = output[: OUTPUT // 10], f"{_STOPPED} after printing {OUTPUT} characters"
                elif await process.wait():
                    ending = f"{_STOPPED} abnormally"
        except TimeoutError:
            output, ending = b"", f"{_STOPPED} after {self.seconds} seconds"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()
        return f"{output.decode(errors='replace').strip()}\n{ending}".strip() or "(nothing printed)"


@cache
def find_sandbox() -> Sandbox:
    for name, present in (("bubblewrap", shutil.which("bwrap")), ("sandlock", find_spec("sandlock"))):
        if present and (sandbox := Sandbox(name)).works():
            return sandbox
    raise GenprmError(
        "Model-written Python runs only in a sandbox, and none works here. On Linux, install bubblewrap "
        "(apt install bubblewrap); where it is blocked, as on Ubuntu 24.04 and in containers, run "
        "pip install '.[sandbox]' in the checkout (kernel 6.12 or later). On other systems, leave the tool out."
    )
