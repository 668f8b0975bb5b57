"""A model that is reached through a folder: requests go out in OpenAI's batch layout, and replies come back in it."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from genprm.backends.base import Backend, Completion, Request, Spec, Transient
from genprm.backends.chat_reply import read_reply
from genprm.backends.chat_request import request_body
from genprm.backends.faults import REFUSED, TOO_LONG, without_keys
from genprm.config.recipes import shipped
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Waiting
from genprm.records import Json, digest, say
from genprm.runtime import progress
from genprm.store.folders import replacing, write_rows

_REPEATED = "a second reply to one request"
_NAMED = 5  # faulty lines of a kind; the rest are only counted


class FilesBackend(Backend):
    """A request with no reply fails for now. Closing writes all such requests down, and raises `Waiting`."""

    remote = True
    concurrency = 64

    def __init__(self, spec: Spec, adapter: Path | None, engine: Engine) -> None:
        self.engine, self._name = engine, spec.name
        self._ships = spec.name.startswith("bundled:")
        self.folder = shipped(spec.name, "replies/*/") if self._ships else Path(spec.name)
        if self.folder.is_file():
            raise GenprmError(f"files: takes a folder for the requests and replies, but {self.folder} is a file.")
        if engine.max_cost:
            raise GenprmError("genprm does not send a files: model's requests, so it cannot hold them to max_cost.")
        self._lines: dict[str, list[tuple[str, Json]]] = defaultdict(list)  # by custom_id, each with its place
        self._faults: dict[str, list[str]] = defaultdict(list)  # places, by what is wrong there
        self._replies: dict[str, Completion] = {}
        self._open: dict[str, Json] = {}
        self._started = False

    def identity(self) -> Json:
        folder = self._name if self._ships else str(self.folder.resolve())
        return {"engine": "files", "folder": folder, "extra": self.engine.extra_body}

    async def start(self) -> None:
        self._started = True
        for path in sorted(self.folder.glob("*.jsonl")):
            if path.name != "requests.jsonl":
                for number, line in enumerate(_in_utf8(path.read_bytes()).splitlines(), 1):
                    self._take(f"{path.name}, line {number}", line)

    def _take(self, place: str, line: bytes) -> None:
        try:
            row = json.loads(line)
            self._lines[row["custom_id"]].append((place, row))
        except (ValueError, KeyError, TypeError, RecursionError):
            if line.strip():
                self._faults["not a whole JSON object with a custom_id"].append(place)

    async def complete(self, request: Request) -> Completion:
        body = request_body(request, self.engine) | self.engine.extra_body
        name = digest(body, request.sample)
        for place, row in self._lines.pop(name, []):
            self._read(name, f"{place} ({name})", row, request)
        if name in self._replies:
            return self._replies[name]
        self._open[name] = {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}
        return Completion("", "error", detail=f"its reply is not in {self.folder} yet")

    def _read(self, name: str, place: str, row: Json, request: Request) -> None:
        """The first whole reply to a request counts. Failing that, the first that was cut off or refused."""
        try:
            reply = _reply_in(row, request)
        except Transient as fault:
            self._faults["an error, or no chat completion"].append(f"{place}: {fault}")
            return
        if reply.finish != "stop":
            self._faults["cut off, refused or too long, which is never scored"].append(place)
        earlier = self._replies.get(name)
        if earlier and (earlier.finish == "stop" or reply.finish != "stop"):
            self._faults[_REPEATED].append(place)
        else:
            self._replies[name] = reply

    async def close(self) -> None:
        if not self._ships:
            if self.answered and not self._started:  # every reply was stored, and the files may have new faults
                await self.start()
            self._name_unread_repeats()
            self._write_requests()
        for fault, places in self._faults.items():
            more = f"; and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
            progress.warn(f"{self.folder}: {fault}, on {len(places)} of the lines: {'; '.join(places[:_NAMED])}{more}.")
        if self._open and self._ships:
            raise GenprmError(
                f"{self._name} has no reply to {len(self._open)} of these requests, since their rows or prompts differ "
                f"from its own. Copy {self.folder}, and name the copy as files:FOLDER to ask for the rest."
            )
        if self._open:
            requests, replies = self.folder / "requests.jsonl", self.folder / "NAME.jsonl"
            model = "" if "model" in self.engine.extra_body else ' For a provider, first set extra_body.model="MODEL".'
            raise Waiting(
                f"{len(self._open)} requests wait in {requests}. Have a model answer them, as with\n"
                f"  vllm run-batch -i {requests} -o {replies} --model MODEL\n"
                f"or a provider's batch page, put its replies in that folder, and run the same command again.{model}"
            )

    def _name_unread_repeats(self) -> None:
        """A request whose reply is stored does not come here, so its lines are left over."""
        for name, lines in self._lines.items():
            places = []
            for place, row in lines:
                with suppress(Transient):
                    if _reply_in(row, Request((say("user", "any"),))).storable:
                        places.append(f"{place} ({name})")
            if len(places) > 1:
                self._faults[_REPEATED] += places[1:]

    def _write_requests(self) -> None:
        """`asked.txt` lists every request ever written here, to tell an earlier round's replies from strangers."""
        record = self.folder / "asked.txt"
        asked = set(record.read_text(encoding="utf-8-sig").split()) if record.is_file() else set()
        for name in self._lines.keys() - asked:
            self._faults["a reply to no request of this folder"] += [f"{at} ({name})" for at, _ in self._lines[name]]
        if self._open or self._replies:
            write_rows(self.folder / "requests.jsonl", (self._open[name] for name in sorted(self._open)))
            with replacing(record) as file:
                file.writelines(f"{name}\n" for name in sorted(asked | self._open.keys() | self._replies.keys()))


def _in_utf8(data: bytes) -> bytes:
    """PowerShell saves UTF-16. Bytes that are no UTF-8 stay, so that they fail their line alone."""
    encoding = json.detect_encoding(data)
    return data if encoding.startswith("utf-8") else data.decode(encoding, "replace").encode()


def _reply_in(row: Json, request: Request) -> Completion:
    """Raises `Transient` where asking again may help."""
    response = row["response"] if isinstance(row.get("response"), dict) else {}
    status = response.get("status_code", 200)
    if not row.get("error") and status == 200:
        return read_reply(response.get("body"), request)
    error = without_keys(json.dumps(row.get("error") or response.get("body")))
    if status in (408, 409, 429, *range(500, 600)):  # whatever it says, the request is not at fault
        raise Transient(error)
    if TOO_LONG.search(error):
        return Completion("", "too_long", detail=error)
    if REFUSED.search(error):
        return Completion("", "refused", detail=error)
    raise Transient(error)
