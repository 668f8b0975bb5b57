"""serve: load a judge, and answer until a signal comes."""

import os
import signal
import socket
from importlib.util import find_spec
from typing import Annotated

from typer import Option

from genprm.answers.grading import Grader
from genprm.api import JudgeSettings
from genprm.backends.keys import LOOPBACK
from genprm.commands.on_files import FormatName, GraderName, JudgeSpec, Settings
from genprm.config.recipes import settle
from genprm.errors import GenprmError, missing_extra
from genprm.judges.remote import KEY_VARIABLE
from genprm.judges.resolve import open_judge
from genprm.judges.scoring import RewardSettings, Scorer
from genprm.runtime import loop, progress

_GRACE = 15  # seconds for open requests; with closing, that is within the 30 that Kubernetes gives a process


def command(
    spec: JudgeSpec,
    overrides: Settings = None,
    format_name: FormatName = None,
    host: Annotated[str, Option(help="Set GENPRM_API_KEY before you open it to others.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_body: Annotated[int, Option(min=1, help="Bytes in a request; more gives 413.")] = 1 << 20,
    max_queue: Annotated[int, Option(min=1, help="Solutions in hand; more gives 429.")] = 1024,
    outcome_weight: Annotated[float, Option(help="/get_reward: the share that is for the final answer.")] = 0.0,
    on_failure: Annotated[str, Option(help="/get_reward, if the judge fails: lowest or error.")] = "lowest",
    grader: GraderName = "math",
) -> None:
    settings = settle(JudgeSettings, {}, overrides or [])
    rewards = settle(RewardSettings, {"outcome_weight": outcome_weight, "on_failure": on_failure, "grader": grader})
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise missing_extra("serve")
    import uvicorn

    from genprm.serving.app import Limits, make_app

    key = os.environ.get(KEY_VARIABLE, "").strip()
    try:  # before the judge loads, which may take minutes
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise GenprmError(f"Cannot listen on {host}:{port} ({error.strerror}). Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it made
    if host not in LOOPBACK and not key:
        progress.warn(f"Anyone who can reach {host} can use this judge. Set {KEY_VARIABLE} to require a key.")
    with (
        listener,
        open_judge(spec, settings, format_name, settings.prompts, settings.tool) as judge,
        Grader(rewards.grader) as grading,
    ):
        judge.require_steps("The server")
        for engine in judge.engines:
            loop.wait(engine.start())
        limits = Limits(key, max_body, max_queue, local_only=host in LOOPBACK, on_failure=rewards.on_failure)
        app = make_app(Scorer(judge, grading, rewards.outcome_weight, rewards.splitter), limits)
        config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=75, timeout_graceful_shutdown=_GRACE)
        server = uvicorn.Server(config)
        if judge.client:
            judge.client.patience = _GRACE / 5
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        progress.note(f"Serving at {url} (the page; /docs has the API). Ctrl-C finishes the open requests, and stops.")
        # uvicorn raises the signal again once it has drained, which would end the process before the judge closes.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        server.run([listener])
