"""Recognise a released judge by its checkpoint, and score solutions with it."""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from genprm.backends.base import Spec
from genprm.config.settings import Judging, ToolName
from genprm.errors import GenprmError
from genprm.formats.base import shown
from genprm.formats.templates import render
from genprm.judges.base import Judge, Resource
from genprm.judges.resolve import Opener
from genprm.methods.released.genprm_model import open_genprm
from genprm.methods.released.thinkprm_model import open_thinkprm
from genprm.methods.steps import from_scores
from genprm.models import loading
from genprm.records import Critique, Solution, digest
from genprm.runtime import loop
from genprm.store.cache import Cache

_BY_ARCHITECTURE = {"Qwen2ForProcessRewardModel": "qwen", "Qwen2ForPrmModel": "skywork"}


def opener(spec: Spec, format_name: str | None) -> Opener | None:
    writer = re.search(r"(genprm|thinkprm)-\d[\d.]*b\b", Path(spec.name).name.lower())
    if writer and not format_name:  # plain language models, so a format of ours may be asked for in their own's place
        return partial(open_genprm if writer[1] == "genprm" else open_thinkprm, spec)
    if "math-shepherd" in Path(spec.name).name.lower():  # a plain Mistral, which only its name gives away
        return partial(ReleasedJudge, spec, "shepherd")
    with suppress(GenprmError, ValueError):  # whatever opens it next says what is wrong with it
        for architecture in json.loads(loading.config_file(spec.name).read_bytes()).get("architectures") or []:
            if architecture in _BY_ARCHITECTURE:
                return partial(ReleasedJudge, spec, _BY_ARCHITECTURE[architecture])
    return None


class _Model:
    """One forward pass a solution, on transformers. Scores are kept in the request cache."""

    def __init__(self, name: str, family: str, settings: Judging) -> None:
        self._name, self._family = name, family
        self._device, dtype = loading.placement(settings.device, settings.dtype)
        self._dtype = loading.floating(dtype)
        self._identity = digest("released", loading.weights_identity(name, None), self._dtype)
        self._cache, self._turn = Cache(), asyncio.Lock()
        self._scorer: Callable[[str, list[str]], list[float] | None] | None = None
        self._closed = False

    async def start(self) -> None:
        from genprm.methods.released.scorers import SCORERS

        async with self._turn:
            if self._scorer is None:
                self._scorer = await loop.load_model(SCORERS[self._family], self._name, self._device, self._dtype)

    async def close(self) -> None:
        async with self._turn:
            self._closed, self._scorer = True, None
            self._cache.close()
        loading.release_memory()

    async def scores(self, problem: str, steps: list[str]) -> list[float] | None:
        """None if the text is too long for the model."""
        if self._closed:
            raise GenprmError("This judge is closed.")
        key = self._identity + digest(problem, steps)
        stored = self._cache.get(key)
        if stored:
            return list(stored["scores"])
        await self.start()
        async with self._turn:
            assert self._scorer
            scores = await loop.run_model(self._device, self._scorer, problem, steps)
            if scores is not None:
                self._cache.put(key, {"scores": scores})
        return scores


class ReleasedJudge(Judge):
    def __init__(self, spec: Spec, family: str, settings: Judging, tool: ToolName) -> None:
        if spec.scheme == "vllm":
            raise GenprmError(f"{spec.name} has a head of its own, and runs on transformers. Leave out vllm:.")
        self._model, self._threshold = _Model(spec.name, family, settings), settings.threshold or 0.5

    @property
    def engines(self) -> list[Resource]:
        return [self._model]

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        scores = await self._model.scores(render("{{ problem }}", solution), [shown(step) for step in solution.steps])
        return from_scores(solution, scores, self._threshold, all_steps)
