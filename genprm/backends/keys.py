"""Which key an endpoint gets. OPENAI_API_KEY goes to OpenAI and to OPENAI_BASE_URL; another host's must be named."""

import os
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlsplit

from genprm.config.settings import Engine
from genprm.errors import GenprmError

E = TypeVar("E", bound=Engine)
OPENAI = "https://api.openai.com/v1"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def _origin(url: str) -> str:
    address = urlsplit(url.lower())
    return f"{address.scheme}://{address.netloc}"


def is_openais(url: str) -> bool:
    return _origin(url) in (_origin(OPENAI), _origin(os.environ.get("OPENAI_BASE_URL") or OPENAI))


def key_variable(url: str, engine: Engine) -> str | None:
    return engine.api_key_env or ("OPENAI_API_KEY" if is_openais(url) else None)


def key_for(url: str, engine: Engine) -> str:
    return os.environ.get(key_variable(url, engine) or "", "").strip()


def how_to_give_a_key(url: str, engine: Engine) -> str:
    variable = key_variable(url, engine)
    if variable:
        return f"Set the environment variable {variable} to its key"
    return "OPENAI_API_KEY goes only to OpenAI. Put this host's key in a variable, and name that as api_key_env=NAME"


def with_its_key(url: str, urls: Iterable[str], engine: E) -> E:
    """Several models share these settings, but a named key is one host's. It is not OpenAI's or this machine's."""
    hosts = {_origin(each) for each in urls if each}
    remote = {host for host in hosts if urlsplit(host).hostname not in LOOPBACK}
    if not engine.api_key_env or len(hosts) < 2 or not remote:
        return engine
    others = {host for host in remote if not is_openais(host)}
    if len(others) != 1:
        raise GenprmError(
            f"api_key_env names one key, which would go to both {' and '.join(sorted(others or hosts)[:2])}. "
            "For one of them, set OPENAI_BASE_URL and OPENAI_API_KEY."
        )
    return engine if _origin(url) in others else engine.model_copy(update={"api_key_env": None})
