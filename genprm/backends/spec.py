"""From the string that names a model to a client. Engines are imported only when they are chosen."""

import os
import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from urllib.parse import urlsplit

from genprm import registry
from genprm.backends import keys
from genprm.backends.base import GIVEN, Backend, Spec
from genprm.backends.client import Client
from genprm.backends.replies import replies_file
from genprm.config.recipes import shipped
from genprm.config.settings import Engine, Eval
from genprm.errors import GenprmError, missing_extra, suggest
from genprm.models import loading
from genprm.runtime import progress

_SCHEMES = (*registry.BACKENDS, "replay", "bundled", *registry.guest_names("scheme"))


def parse_spec(spec: str) -> Spec:
    if spec in ("calculator", *GIVEN):
        return Spec(spec, spec)
    scheme, colon, name = spec.partition(":")
    if not colon or Path(spec).exists():
        scheme, name = "", spec
    elif scheme in ("http", "https"):
        return Spec("server", _plain_url(spec), _plain_url(spec))
    elif scheme not in _SCHEMES:
        raise GenprmError(f"A model cannot start with '{scheme}:'. {suggest(scheme, _SCHEMES)}")
    if not name:
        raise GenprmError(f"'{spec}' names no model.")
    if scheme in registry.guest_names("scheme"):
        return Spec(scheme, name, parts=tuple(map(parse_spec, registry.guest("scheme", scheme).parts_of(name))))
    if scheme == "bundled":
        scheme, name = "", spec
    if scheme in ("", "hf", "vllm") and name.startswith("bundled:"):
        return Spec(scheme, str(shipped(name, "judges/*/")))
    if scheme != "openai":
        return Spec(scheme, os.path.expanduser(name))
    name, *given = re.split(r"@(?=https?://|localhost|[\w.]+:\d)", name, maxsplit=1)
    url = given[0] if given else os.environ.get("OPENAI_BASE_URL") or keys.OPENAI
    return Spec(scheme, name, _plain_url(url))


def _plain_url(url: str) -> str:
    if "api-version=" in url:
        raise GenprmError("For Azure, use https://RESOURCE.openai.azure.com/openai/v1, which needs no api-version.")
    if "@" in url or "?" in url:
        raise GenprmError("An endpoint's URL is stored with the run, so it may hold no credentials: use api_key_env.")
    if urlsplit(url).scheme not in ("http", "https"):
        raise GenprmError(f"The endpoint '{url}' must start with http:// or https://.")
    return url.rstrip("/")


def for_one_of(name: str, names: Iterable[str], engine: keys.E) -> keys.E:
    """The settings for one of several models that share them."""
    return keys.with_its_key(parse_spec(name).url, (parse_spec(each).url for each in names), engine)


def for_another(name: str, settings: Eval) -> Eval:
    """`eval`'s settings for a judge that the recipe does not list, beside a policy. A baseline's key is not its key."""
    return for_one_of(name, [name, *settings.rivals], settings).sharing_a_gpu()


def check_model(spec: Spec, engine: Engine) -> None:
    """Fail now, and cheaply, for what would fail when the model is first needed."""
    if spec.scheme == "server":
        raise GenprmError("A bare URL names a genprm judge. A chat endpoint is named openai:MODEL@URL.")
    for name in engine.replies:
        replies_file(name)
    if engine.dtype == "int8":
        if spec.scheme in ("openai", "files", "vllm"):
            raise GenprmError(f"dtype=int8 runs on transformers, not on {spec.scheme}:. Set dtype=auto, or use hf:.")
        loading.placement(engine.device, engine.dtype)
    if spec.scheme == "openai":
        if spec.url.startswith("https:") and not keys.key_for(spec.url, engine):
            raise GenprmError(f"{spec.url} needs a key. {keys.how_to_give_a_key(spec.url, engine)}.")
        if engine.workers:
            raise GenprmError("workers spreads local models over Ray. For an endpoint, set concurrency.")
        return
    if engine.batch_api:
        raise GenprmError("batch_api needs an openai: model.")
    if engine.extra_body and spec.scheme != "files":
        progress.warn(f"extra_body goes to endpoints only, so {spec.name} ignores it. For thinking, set template_args.")
    if spec.scheme == "vllm" and not find_spec("vllm"):
        raise missing_extra("vllm")
    if engine.workers and not find_spec("ray"):
        raise missing_extra("ray")
    if spec.has_weights or not spec.is_model:
        loading.config_file(spec.name)


def open_client(spec: Spec, engine: Engine, adapter: Path | None = None) -> Client:
    if engine.workers and spec.has_weights:
        from genprm.backends.ray_workers import RayBackend

        return Client(RayBackend(backend_for, spec, adapter, engine), engine)
    return Client(backend_for(spec, adapter, engine), engine)


def checked_client(name: str, engine: Engine) -> Client:
    spec = parse_spec(name)
    check_model(spec, engine)
    return open_client(spec, engine)


def backend_for(spec: Spec, adapter: Path | None, engine: Engine) -> Backend:
    scheme = spec.scheme
    if not scheme:
        device = loading.placement(engine.device, engine.dtype)[0]
        scheme = "vllm" if device == "cuda" and find_spec("vllm") else "hf"
        progress.note(f"{spec.name} runs on {'vLLM' if scheme == 'vllm' else 'transformers'} ({device}).", "dim")
    backend: Backend = resolve_name(registry.BACKENDS[scheme])(spec, adapter, engine)
    return backend
