"""Files of replies, which carry a teacher's work to another machine. A row holds a hash and a reply, and no prompt."""

import codecs
import json
from pathlib import Path

from pydantic import BaseModel

from genprm.backends.base import Completion
from genprm.config.recipes import shipped
from genprm.errors import GenprmError


class StoredReply(BaseModel, defer_build=True):
    key: str
    reply: Completion


def replies_file(name: str) -> Path:
    if name.startswith("bundled:"):
        return shipped(name, "replies/*.jsonl")
    path = Path(name).expanduser()
    if not path.is_file():
        raise GenprmError(f"No such file of replies: {name}. `genprm export --what replies` writes one.")
    return path


def read_replies(name: str) -> list[StoredReply]:
    """The whole file is checked first, since a damaged reply would stay in the cache."""
    path, rows = replies_file(name), []
    for number, line in enumerate(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not line.strip():
            continue
        try:
            rows.append(StoredReply.model_validate(json.loads(line)))
        except ValueError:
            raise GenprmError(f"{path}, line {number}: this is no stored reply. Export the file again.") from None
    return rows
