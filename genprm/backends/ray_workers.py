"""Spread a local backend over Ray actors. The driver stays the only writer, so any worker count resumes any run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from genprm.backends.base import Backend, Completion, Request, Spec, Transient
from genprm.config.settings import Engine
from genprm.errors import GenprmError, first_line
from genprm.models import loading
from genprm.records import Json, digest
from genprm.runtime import host


class Worker:
    def __init__(self, build: Callable[..., Backend], *arguments: Any) -> None:
        host.configure_process()
        self._build = lambda: build(*arguments)
        self._ready: asyncio.Task[Backend] | None = None

    async def _load(self) -> Backend:
        backend = self._build()
        await backend.start()
        return backend

    async def call(self, request: Request | None) -> Any:
        """A completion or, for None, the backend's identity. Our own errors come back as values, whole."""
        self._ready = self._ready or asyncio.create_task(self._load())  # a restarted actor loads again by itself
        try:
            backend = await self._ready
            return backend.identity() if request is None else await backend.complete(request)
        except (GenprmError, Transient) as error:
            return error

    async def close(self) -> None:
        if self._ready and self._ready.done() and not self._ready.exception():
            await self._ready.result().close()


class RayBackend(Backend):
    def __init__(self, build: Callable[..., Backend], spec: Spec, adapter: Path | None, engine: Engine) -> None:
        self.engine, self._owns_ray = engine, not ray.is_initialized()
        if self._owns_ray:
            local = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            try:
                with host.starting_children():
                    ray.init(
                        **{"address": engine.ray_address} if engine.ray_address else local,
                        logging_level="ERROR",
                        log_to_driver=False,
                    )
            except (ConnectionError, ValueError) as error:
                raise GenprmError(f"Cannot reach Ray at {engine.ray_address}: {first_line(error)}") from error
        resources = ray.cluster_resources()
        on_gpu = engine.device != "cpu" and resources.get("GPU", 0) > 0
        gpus = engine.engine_args.get("tensor_parallel_size", 1) if on_gpu else 0
        if gpus * engine.workers > resources.get("GPU", 0) or engine.workers > resources.get("CPU", 0):
            self._leave()
            raise GenprmError(f"{engine.workers} workers need a core and {gpus} GPUs each; Ray has {resources}.")
        cores = 1 if on_gpu or engine.ray_address else int(resources["CPU"]) // engine.workers
        actor: Any = ray.remote(num_cpus=cores, num_gpus=gpus, max_restarts=-1)(Worker)
        arguments = Spec(spec.scheme, loading.full_name(spec.name)), adapter and adapter.resolve(), engine
        self.workers = [actor.options(max_concurrency=10_000).remote(build, *arguments) for _ in range(engine.workers)]
        self.concurrency = engine.workers * (engine.concurrency or (512 if on_gpu else 64))
        # The workers start here, and not in `start`: only they can say what they run on.
        identities = ray.get([worker.call.remote(None) for worker in self.workers])
        if errors := [each for each in identities if isinstance(each, Exception)]:
            self._leave()
            raise errors[0]
        if any(each != identities[0] for each in identities):
            self._leave()
            raise GenprmError(
                "The Ray workers differ in weights or precision. Set dtype, and give them the same files."
            )
        self._identity: Json = identities[0]

    def identity(self) -> Json:
        return self._identity

    async def complete(self, request: Request) -> Completion:
        # All turns of a conversation go to one worker, which holds their prefix.
        first = next(message.text for message in request.messages if message.role == "user")
        place = int(digest(first if request.words else request.key, request.sample)[:8], 16) % len(self.workers)
        try:
            result = await self.workers[place].call.remote(request)
        except ray.exceptions.RayActorError:
            raise Transient("a Ray worker died") from None
        if isinstance(result, Exception):
            raise result
        assert isinstance(result, Completion)
        return result

    async def close(self) -> None:
        for worker in self.workers:
            with suppress(ray.exceptions.RayError, TimeoutError):
                await asyncio.wait_for(worker.close.remote(), 30)
            ray.kill(worker)
        self._leave()

    def _leave(self) -> None:
        if self._owns_ray:
            ray.shutdown()
