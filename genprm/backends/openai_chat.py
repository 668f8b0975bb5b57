"""Any endpoint that speaks OpenAI's chat completions."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
import openai

from genprm.backends.base import Backend, Completion, Request, Transient
from genprm.backends.chat_reply import billed_for, read_reply
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Stopped, suggest
from genprm.records import Json
from genprm.runtime import progress

_QUOTA = re.compile(r"insufficient_quota|credit_balance|credit balance|spend_limit_exceeded|insufficient balance", re.I)
_BAD_KEY = re.compile(r"api[ _]key (?:is )?(?:not valid|invalid)|(?:invalid|pass a valid) api[ _]key", re.I)
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|prompt is too long|maximum model length", re.I)
_REFUSED = re.compile(r"content[ _](?:filter|policy)|invalid_prompt|usage policy|moderation|guardrail", re.I)
_UNSUPPORTED = re.compile(
    r"unsupported|unknown|unrecognized|unexpected|deprecated|extra|(?:not|n't) (?:\w+ )?(?:support|allow|permit|enabl)",
    re.I,
)
# Without these the reply is still whole, and we cut at a stop string ourselves. Never the token cap: that guards money.
_DROPPABLE = ("logprobs", "seed", "stop", "temperature", "top_p", "top_k", "chat_template_kwargs")


class Rejected(Exception):
    """The endpoint will not take this request as it stands."""


class OpenAIBackend(Backend):
    remote = True
    waits_on_close = True
    claims = True

    def __init__(self, model: str, url: str, engine: Engine) -> None:
        self.model, self.url, self.engine = model, url, engine
        self.concurrency = engine.concurrency or 32
        self._official = urlsplit(url).hostname == "api.openai.com"
        self._cap = "max_completion_tokens" if self._official else "max_tokens"  # Ollama reads only the older name
        self._dropped: set[str] = set()
        self._key = os.environ.get(engine.api_key_env, "").strip()
        self._rejections = 0
        self.sdk: Any = None

    def identity(self) -> Json:
        return {"engine": "openai", "url": self.url, "model": self.model, "extra": self.engine.extra_body}

    async def start(self) -> None:
        self.sdk = openai.AsyncOpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=self.engine.timeout,
            http_client=openai.DefaultAioHttpClient(),
        )
        headers = {name: value for name, value in self.sdk.default_headers.items() if isinstance(value, str)}
        address = urlsplit(self.url)
        self._session = aiohttp.ClientSession(
            headers=headers | {"Authorization": f"Bearer {self._key or 'none'}"},
            connector=aiohttp.TCPConnector(limit=0, ssl=httpx2.create_ssl_context()),
            timeout=aiohttp.ClientTimeout(self.engine.timeout),
            proxy=None if proxy_bypass(address.netloc) else getproxies().get(address.scheme) or getproxies().get("all"),
        )
        try:  # the list of models is free, and finds a wrong address or name. Only the chat route can tell a bad key
            listed = json.loads(await self.sdk.get("/models", cast_to=str, options={"timeout": 10}))["data"]
            names = [model["id"] for model in listed]
            whole = self._official or any(model.get("owned_by") == "vllm" for model in listed)
        except openai.APIConnectionError as error:
            if _never_connected(error):
                raise Stopped(f"Nothing answers at {self.url}. Start the server, or correct its address.") from None
        except (openai.APIError, aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
            pass
        else:
            if whole and self.model not in names:
                raise GenprmError(f"{self.url} has no model '{self.model}'. {suggest(self.model, names)}")

    async def close(self) -> None:
        if self.sdk:
            await self.sdk.close()
            await self._session.close()

    def body(self, request: Request) -> Json:
        body = {
            "model": self.model,
            "messages": [message.to_chat() for message in request.messages],
            self._cap: request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": request.top_k,
            "stop": list(request.stop) or None,
            "seed": None if request.seed is None else request.random_seed,
            "chat_template_kwargs": self.engine.template_args or None,  # as vLLM's server and llama-server take them
        }
        if request.words and "logprobs" not in self._dropped:
            body |= {"logprobs": True, "top_logprobs": 20 if request.max_tokens == 1 else 5}
        if request.messages[-1].role == "assistant":
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        body = {name: value for name, value in body.items() if value is not None and name not in self._dropped}
        return body | self.engine.extra_body

    async def complete(self, request: Request) -> Completion:
        while True:
            body = self.body(request)
            try:
                with self.translated():
                    reply = await self._post(body)
            except Rejected as rejection:
                if outcome := self.after_rejection(str(rejection), body):
                    return outcome
            else:
                self.answered = True
                return read_reply(reply, request)

    async def _post(self, body: Json) -> Any:
        """Straight through aiohttp, the SDK's own transport: its layers above that take as long as all our work."""
        async with self._session.post(f"{self.url}/chat/completions", json=body) as response:
            text = (await response.read()).decode(errors="replace")
        if not response.ok:
            raise self.fault(response.status, text, response.headers)
        reply = json.loads(text)
        if isinstance(reply, dict) and reply.get("error") and not reply.get("choices"):  # met after the 200 was sent
            code = reply["error"].get("code") if isinstance(reply["error"], dict) else None
            fault = self.fault(code if isinstance(code, int) and 400 <= code < 600 else 502, text, response.headers)
            if isinstance(fault, Transient):
                fault.billed = billed_for(reply)
            raise fault
        return reply

    def after_rejection(self, message: str, body: Json) -> Completion | None:
        """The outcome of a rejected request, or None when it is worth sending again without a parameter."""
        if _TOO_LONG.search(message):
            return Completion("", "too_long", detail=message)
        if _REFUSED.search(message):
            return Completion("", "refused", detail=message)
        if "max_tokens" in body and "max_tokens" not in self.engine.extra_body and "max_completion_tokens" in message:
            self._cap = "max_completion_tokens"
            return None
        for name in _DROPPABLE:
            named = re.search(rf"(?<![a-z]){name}\b", message, re.I)
            if (
                named
                and (name == "logprobs" or _UNSUPPORTED.search(message))
                and name in body
                and name not in self.engine.extra_body
            ):
                self._dropped.add(name)
                progress.warn(f"{self.url} does not take '{name}'; going on without it.")
                return None
        self._rejections += 1
        if not self.answered and self._rejections >= 3:  # the fault is in the settings, not in one row
            raise Stopped(f"{self.url} rejects our requests for '{self.model}': {message}")
        return Completion("", "error", detail=message)

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Sort the SDK's errors into those to retry, those that end the run, and rejections."""
        try:
            yield
        except openai.APIStatusError as error:
            raise self.fault(error.status_code, error.response.text, error.response.headers) from None
        except (openai.APIError, aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Transient(f"no whole reply came ({type(error).__name__})") from None

    def fault(self, status: int, text: str, headers: Any) -> Exception:
        message = f"HTTP {status}: {self._redact(text)}"
        if status == 402 or _QUOTA.search(text):
            return Stopped(f"The quota at {self.url} is spent. Top it up and run the same command. ({message})")
        if status == 401 or _BAD_KEY.search(text):
            return self._bad_key(message)
        if status == 403 and not _REFUSED.search(text):
            return Stopped(f"{self.url} forbids access to '{self.model}'. Mend that, and run again. ({message})")
        if status == 404:
            return Stopped(f"{self.url} has no model '{self.model}', or the address lacks its /v1. ({message})")
        if status in (408, 409, 429) or status >= 500:
            return Transient(message, _retry_after(headers))
        return Rejected(message)

    def _bad_key(self, message: str) -> Stopped:
        name = self.engine.api_key_env
        return Stopped(f"{self.url} refuses the API key. Set {name} and run the same command. ({message})")

    def _redact(self, text: str) -> str:
        text = text.replace(self._key, "[key]") if len(self._key) >= 8 else text
        return " ".join(re.sub(r"\bsk-[\w*-]{4,}", "[key]", text).split())[:400]


def _never_connected(error: BaseException | None) -> bool:
    while error and not isinstance(error, aiohttp.ClientConnectorError):
        error = error.__cause__ or error.__context__
    return error is not None


def _retry_after(headers: Any) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
