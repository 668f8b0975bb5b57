"""The Python entry point."""

import concurrent.futures
import os
import threading
import weakref
from typing import Any

from genprm.config.recipes import settle
from genprm.config.settings import Judging, Prompts, ToolName
from genprm.judges.base import Judge, Resource
from genprm.judges.resolve import open_judge
from genprm.runtime import loop


class JudgeSettings(Judging):
    tool: ToolName = "none"
    prompts: Prompts = Prompts()


def _release(engine: Resource) -> None:
    """For a judge that is dropped, or still open at exit. On the loop's own thread, waiting would block it."""
    closing = loop.submit(engine.close())
    if threading.current_thread() is threading.main_thread():
        concurrent.futures.wait([closing], timeout=5)


def load_judge(spec: str | os.PathLike[str], *, format: str | None = None, **settings: Any) -> Judge:
    """Start a judge: a run's folder, a hub name, a server's URL, `calculator`, or a model such as `openai:MODEL`.

    `format` says how to ask a model that genprm did not train. `settings` are a recipe's model settings, such as
    `votes=4`, `dtype="float32"` or `tool="python"`. Raises `GenprmError` if the judge cannot start.
    """
    chosen = settle(JudgeSettings, settings)
    judge = open_judge(os.fspath(spec), chosen, format, chosen.prompts, chosen.tool)
    try:
        for engine in judge.engines:
            weakref.finalize(judge, _release, engine)
            loop.wait(engine.start())
    except BaseException:
        judge.close()
        raise
    return judge
