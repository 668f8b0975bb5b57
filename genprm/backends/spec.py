"""From the string that names a model to a client. Engines are imported only when they are chosen."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from genprm import models, progress
from genprm.backends.base import Backend
from genprm.backends.client import Client
from genprm.backends.replies import replies_file
from genprm.config import Engine
from genprm.errors import GenprmError, missing_extra, suggest
from genprm.recipes import bundled
from genprm.records import Json

_SCHEMES = ("openai", "vllm", "hf", "replay", "bundled")


@dataclass(frozen=True)
class Spec:
    scheme: str  # one of _SCHEMES, "calculator", "labels", "server", or "" for a bare name
    name: str
    url: str = ""

    def stamp(self) -> Json:
        """For a stage's fingerprint: changes with the endpoint or the files, and needs no network."""
        folder = Path(self.name) / "judge" if (Path(self.name) / "judge").is_dir() else Path(self.name)
        local = self.scheme in ("", "hf", "vllm") and folder.is_dir()
        return {"url": self.url, "files": models.folder_stamp(folder) if local else None}


def parse_spec(spec: str) -> Spec:
    if spec in ("calculator", "labels"):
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
    if scheme == "bundled":
        return Spec("", _bundled_judge(name))
    if scheme in ("hf", "vllm") and name.startswith("bundled:"):
        return Spec(scheme, _bundled_judge(name.removeprefix("bundled:")))
    if scheme != "openai":
        return Spec(scheme, os.path.expanduser(name))
    name, *given = re.split(r"@(?=https?://|localhost|[\w.]+:\d)", name, maxsplit=1)
    url = given[0] if given else os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    return Spec(scheme, name, _plain_url(url))


def _bundled_judge(name: str) -> str:
    known = {path.parent.name: path.parent for path in bundled("data/judges").glob("*/genprm.json")}
    if name not in known:
        raise GenprmError(f"No judge called '{name}' ships with genprm. {suggest(name, known)}")
    return str(known[name])


def _plain_url(url: str) -> str:
    if "@" in url or "?" in url:
        raise GenprmError("An endpoint's URL is stored with the run, so it may hold no credentials: use api_key_env.")
    if urlsplit(url).scheme not in ("http", "https"):
        raise GenprmError(f"The endpoint '{url}' must start with http:// or https://.")
    return url.rstrip("/")


def check_model(spec: Spec, engine: Engine) -> None:
    """Fail now, and cheaply, for what would fail when the model is first needed."""
    if spec.scheme == "server":
        raise GenprmError("A bare URL names a genprm judge. A chat endpoint is named openai:MODEL@URL.")
    for name in engine.replies:
        replies_file(name)
    if engine.dtype == "int8":
        if spec.scheme in ("openai", "vllm"):
            raise GenprmError(f"dtype=int8 runs on transformers, not on {spec.scheme}:. Set dtype=auto, or use hf:.")
        models.placement(engine.device, engine.dtype)
    if spec.scheme == "openai":
        if spec.url.startswith("https:") and not os.environ.get(engine.api_key_env):
            raise GenprmError(f"{spec.url} needs a key. Set the environment variable {engine.api_key_env}.")
        if engine.workers:
            raise GenprmError("workers spreads local models over Ray. For an endpoint, set concurrency.")
        return
    if engine.batch_api:
        raise GenprmError("batch_api needs an openai: model.")
    if spec.scheme == "vllm" and not find_spec("vllm"):
        raise missing_extra("vllm")
    if engine.workers and not find_spec("ray"):
        raise missing_extra("ray")
    models.config_file(spec.name)


def open_client(spec: Spec, engine: Engine, adapter: Path | None = None) -> Client:
    backend: Backend
    if spec.scheme == "openai":
        from genprm.backends.openai_batch import BatchBackend
        from genprm.backends.openai_chat import OpenAIBackend

        backend = (BatchBackend if engine.batch_api else OpenAIBackend)(spec.name, spec.url, engine)
    elif engine.workers:
        from genprm.backends.ray_workers import RayBackend

        backend = RayBackend(local_backend, spec, adapter, engine)
    else:
        backend = local_backend(spec, adapter, engine)
    return Client(backend, engine)


def local_backend(spec: Spec, adapter: Path | None, engine: Engine) -> Backend:
    scheme = spec.scheme
    if not scheme:
        device = models.placement(engine.device, engine.dtype)[0]
        scheme = "vllm" if device == "cuda" and find_spec("vllm") else "hf"
        progress.note(f"{spec.name} runs on {'vLLM' if scheme == 'vllm' else 'transformers'} ({device}).", "dim")
    if scheme == "vllm":
        from genprm.backends.vllm_engine import VllmBackend

        return VllmBackend(spec.name, adapter, engine)
    from genprm.backends.hf import TransformersBackend

    return TransformersBackend(spec.name, adapter, engine)
