"""The way in which a chat model is asked, wherever its name is given with no format: as a teacher, or as a judge."""

from typing import Literal

from genprm.backends.base import Spec
from genprm.config.settings import Judging, Prompts, ToolName

FORMAT_FOR = {"whole": "thinkprm", "steps": "dialogue", "labels": "dialogue"}  # by the value of `teacher.ask`


def needs_whole(settings: Judging, tool: ToolName) -> str:
    """The setting that only a reply for the whole solution can follow, if there is one."""
    given = {"tool=python": tool == "python", "rechecks": settings.rechecks, "score": settings.score == "closing"}
    return next((name for name, value in given.items() if value), "")


def usual_way(model: Spec, settings: Judging, prompts: Prompts, tool: ToolName) -> Literal["whole", "steps"]:
    """A small model judges far better a step at a turn. Through files or the Batch API, each turn may take a day."""
    slow = model.scheme == "files" or settings.batch_api
    written_for_whole = prompts.system or prompts.first or prompts.next
    return "whole" if slow or written_for_whole or needs_whole(settings, tool) else "steps"


def usual_settings(model: Spec, settings: Judging, ask: str) -> dict[str, bool]:
    """What the settings leave open. A follow-up through files would be one more round."""
    usual = {"solve_first": ask != "whole", "follow_up": model.scheme != "files"}
    return {
        name: value if getattr(settings, name) is None else getattr(settings, name) for name, value in usual.items()
    }
