"""Any endpoint that speaks OpenAI's chat completions. aiohttp sends them: the SDK's layers take as long as our work."""

import json
import math
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from genprm.backends.base import Backend, Completion, Request, Transient, Unanswered
from genprm.backends.chat_reply import billed_for, read_reply
from genprm.backends.chat_request import request_body
from genprm.backends.cuts import Lengths
from genprm.backends.faults import REFUSED, TOO_LONG, Faults, PrefillLost, Rejected
from genprm.backends.keys import is_openais, key_for
from genprm.backends.ollama import Ollama, reasoning_effort
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Stopped, suggest
from genprm.models.thinking import split_thinking
from genprm.records import Json, say
from genprm.runtime import progress

_LIMIT_TOO_HIGH = re.compile(
    r"max_?\w*tokens.*(?:too large|at most|less than|greater than|maximum|exceed|range|<=)", re.I
)
_UNSUPPORTED = re.compile(
    r"unsupported|unknown|unrecognized|unexpected|deprecated|extra|(?:not|n't) (?:\w+ )?(?:support|allow|permit|enabl)",
    re.I,
)
# Without these the reply is still whole, and we cut at a stop string ourselves. Never the token cap: that guards money.
_DROPPABLE = ("logprobs", "seed", "stop", "temperature", "top_p", "top_k", "chat_template_kwargs")
_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class OpenAIBackend(Backend):
    remote = True
    waits_on_close = True
    claims = True

    def __init__(self, model: str, url: str, engine: Engine) -> None:
        self.model, self.url, self.engine = model, url, engine
        self.concurrency = engine.concurrency or 32
        self.faults, self._key = Faults(model, url, engine), key_for(url, engine)
        self._session: Any = None
        self._lengths = Lengths()
        self._ollama = Ollama(model, url, self._listing, lambda request: self._post(self.body(request)))
        # What we have learnt of the endpoint:
        self._official = urlsplit(url).hostname == "api.openai.com"
        self._cap = "max_completion_tokens" if self._official else "max_tokens"  # Ollama reads only the older name
        self._too_high: float = math.inf  # for a token cap: the model cannot write that much anyway
        self._dropped: set[str] = set()
        self._rejections = 0
        self._is_ollama = self._is_transformers = False

    def identity(self) -> Json:
        return {"engine": "openai", "url": self.url, "model": self.model, "extra": self.engine.extra_body}

    async def start(self) -> None:
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        if is_openais(self.url):
            headers |= {header: os.environ[name] for header, name in _ACCOUNT.items() if name in os.environ}
        address = urlsplit(self.url)
        self._session = aiohttp.ClientSession(
            headers=headers,
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
            timeout=aiohttp.ClientTimeout(self.engine.timeout),
            proxy=None if proxy_bypass(address.netloc) else getproxies().get(address.scheme) or getproxies().get("all"),
        )
        # The list of models is free, and finds a wrong address or name. Only the chat route can tell a bad key.
        listed = await self._listing(f"{self.url}/models", "data")
        names, owners = [str(model.get("id")) for model in listed], [model.get("owned_by") for model in listed]
        if names and (self._official or "vllm" in owners) and self.model not in names:
            raise GenprmError(f"{self.url} has no model '{self.model}'. {suggest(self.model, names)}")
        if "library" in owners:
            self._is_ollama = True
            self.concurrency = self.engine.concurrency or 4  # it takes one at a time, and a long queue would time out

    async def _listing(self, url: str, field: str) -> list[Json]:
        """Empty where the server has no such list."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
            try:
                async with self._session.get(url, timeout=aiohttp.ClientTimeout(10)) as response:
                    return list(map(dict, json.loads(await response.read())[field]))
            except aiohttp.ClientConnectorError:
                raise Stopped(f"Nothing answers at {self.url}. Start the server, or correct its address.") from None
        return []

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def body(self, request: Request) -> Json:
        allowance = request.allowance if request.allowance and request.allowance < self._too_high else None
        body: Json = {"model": self.model} | request_body(request, self.engine)
        body[self._cap] = body.pop("max_tokens", allowance)
        if self._is_ollama:
            body["reasoning_effort"] = reasoning_effort(body.get("chat_template_kwargs", {}))
        if self._is_transformers and request.temperature:  # it would ignore the temperature, and all samples be one
            body["generation_config"] = '{"do_sample": true}'
        if "logprobs" in self._dropped:
            body.pop("top_logprobs", None)
        body = {name: value for name, value in body.items() if value is not None and name not in self._dropped}
        return body | self.engine.extra_body

    async def complete(self, request: Request) -> Completion:
        while True:
            body = self.body(request)
            try:
                answer = await self._post(body)
            except Rejected as rejection:
                changed = self._changed(request, rejection)
                if not changed and (outcome := self.after_rejection(str(rejection), request, body)):
                    return outcome
                request = changed or request
                continue
            self.answered = True
            reply = read_reply(answer, request)
            self._is_ollama |= answer.get("system_fingerprint") == "fp_ollama"
            self._is_transformers |= answer.get("model") == f"{self.model}@main"
            if self.body(request).keys() - body.keys() - {self._cap}:
                continue  # only this reply has shown which server it is, and what else it must be sent
            if reply.reasoning and self.engine.template_args.get("enable_thinking") is False:
                progress.warn(
                    f"'{self.model}' thinks despite enable_thinking=false: it or its server has no such switch."
                )
            return await self._unless_cut(request, reply, billed_for(answer))

    def _changed(self, request: Request, rejection: Rejected) -> Request | None:
        """A request that does the same job, for one that is rejected for a cause of its own."""
        if isinstance(rejection, PrefillLost):  # R1's template deletes marked thinking, so it goes as plain text
            begun = request.messages[-1].text
            thought, start = split_thinking(begun)
            plain = say("assistant", f"{thought}\n\n{begun[start:].lstrip()}".lstrip())
            return replace(request, messages=(*request.messages[:-1], plain)) if start else None
        message = str(rejection)
        if request.allowance and (TOO_LONG.search(message) or ("input" in message and _LIMIT_TOO_HIGH.search(message))):
            # What the prompt leaves of the context is a lower limit than ours.
            return replace(request, allowance=None)
        return None

    async def _post(self, body: Json) -> Any:
        try:
            async with self._session.post(f"{self.url}/chat/completions", json=body) as response:
                text = (await response.read()).decode(errors="replace")
            if not response.ok:
                raise self.faults.of(response.status, text, response.headers)
            answer = json.loads(text)
        except aiohttp.ClientConnectorError as error:
            raise Transient(f"no connection was made ({type(error).__name__})") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unanswered(f"no whole reply came ({type(error).__name__})") from None
        if isinstance(answer, dict) and answer.get("error") and not answer.get("choices"):  # met after the 200 was sent
            code = answer["error"].get("code") if isinstance(answer["error"], dict) else None
            status = code if isinstance(code, int) and 400 <= code < 600 else 502
            fault, billed = self.faults.of(status, text, response.headers), billed_for(answer)
            if isinstance(fault, Transient):
                raise (Transient if billed or status < 500 else Unanswered)(str(fault), fault.retry_after, billed)
            raise fault
        return answer

    def after_rejection(self, message: str, request: Request, body: Json) -> Completion | None:
        """The outcome of a rejected request, or None when it is worth sending again with what that has taught us."""
        if TOO_LONG.search(message):
            return Completion("", "too_long", detail=message)
        if REFUSED.search(message):
            return Completion("", "refused", detail=message)
        sent = body.keys() - self.engine.extra_body.keys()
        if request.allowance and self._cap in sent and _LIMIT_TOO_HIGH.search(message):
            self._too_high = min(self._too_high, request.allowance)
            return None
        if "max_tokens" in sent and "max_completion_tokens" in message:
            self._cap = "max_completion_tokens"
            return None
        for name in _DROPPABLE:
            named = name in sent and re.search(rf"(?<![a-z]){name}\b", message, re.I)
            if named and (name == "logprobs" or _UNSUPPORTED.search(message)):
                self._dropped.add(name)
                progress.warn(f"{self.url} does not take '{name}'; going on without it.")
                return None
        self._rejections += 1
        if not self.answered and self._rejections >= 3:  # the fault is in the settings, not in one row
            raise Stopped(f"{self.url} rejects our requests for '{self.model}': {message}")
        return Completion("", "error", detail=message)

    async def _unless_cut(self, request: Request, reply: Completion, billed: Completion | None) -> Completion:
        if not billed or not billed.prompt_tokens:
            return reply
        is_cut = self._lengths.is_too_few(request, billed.prompt_tokens)
        if self._is_ollama and not is_cut:
            is_cut = await self._ollama.has_cut(request, billed, self._lengths.at_most(request))
        if is_cut:
            setting = "OLLAMA_CONTEXT_LENGTH" if self._is_ollama else "context"
            detail = f"the server cut the prompt to fit its context; start it with a larger {setting}"
            return replace(billed, finish="too_long", detail=detail)
        self._lengths.note(request, billed.prompt_tokens)
        return reply
