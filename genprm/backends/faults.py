"""What an endpoint's error means: try again, end the run, or change the request. No I/O."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from genprm.backends.base import Transient, Unanswered
from genprm.backends.keys import how_to_give_a_key, key_for
from genprm.config.settings import Engine
from genprm.errors import Stopped

_QUOTA = re.compile(r"insufficient_quota|credit_balance|credit balance|spend_limit_exceeded|insufficient balance", re.I)
_BAD_KEY = re.compile(r"api[ _]key (?:is )?(?:not valid|invalid)|(?:invalid|pass a valid) api[ _]key", re.I)
_PREFILL_LOST = "final message does not appear in the chat"  # transformers' words, which go on to quote the prompt
_STATED_WAIT = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # Gemini's, which is rounded down
_GAVE_UP = (408, 504, 524)  # a gateway stopped waiting, while the model may have gone on
TOO_LONG = re.compile(r"context[ _](?:length|size|window)|prompt is too long|maximum model length", re.I)
REFUSED = re.compile(r"content[ _](?:filter|policy)|invalid_prompt|usage policy|moderation|guardrail", re.I)


class Rejected(Exception):
    """The endpoint will not take this request as it stands."""


class PrefillLost(Rejected):
    """The chat template leaves out a part of the reply that was begun."""


class Faults:
    def __init__(self, model: str, url: str, engine: Engine) -> None:
        self._model, self._url = model, url
        self._key, self._advice = key_for(url, engine), how_to_give_a_key(url, engine)

    def of(self, status: int, text: str, headers: Mapping[str, str]) -> Exception:
        url, message = self._url, f"HTTP {status}: {self.redact(text)}"
        if _PREFILL_LOST in text:
            return PrefillLost(message)
        if status == 402 or _QUOTA.search(text):
            return Stopped(f"The quota at {url} is spent. Top it up and run the same command. ({message})")
        if status == 403 and ("logprobs" in text.lower() or REFUSED.search(text)):
            return Rejected(message)
        if status == 401 or _BAD_KEY.search(text) or (status == 403 and not self._key and "key" in text.lower()):
            cause = "refuses the API key" if self._key else "wants an API key"
            return Stopped(f"{url} {cause}. {self._advice}, and run again. ({message})")
        if status == 403:
            return Stopped(f"{url} forbids access to '{self._model}'. Mend that, and run again. ({message})")
        if status == 404:
            return Stopped(f"{url} has no model '{self._model}', or the address lacks its /v1. ({message})")
        if status in (408, 409, 429) or status >= 500:
            return (Unanswered if status in _GAVE_UP else Transient)(message, _stated_wait(text, headers))
        return Rejected(message)

    def redact(self, text: str) -> str:
        return without_keys(text.replace(self._key, "[key]") if len(self._key) >= 8 else text)


def without_keys(error: str) -> str:
    """The start of an error's text, which may quote a key."""
    return " ".join(re.sub(r"\bsk-[\w*-]{4,}", "[key]", error).split())[:400]


def _stated_wait(text: str, headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    stated = _STATED_WAIT.search(text)
    return float(stated[1]) + 1 if stated else None
