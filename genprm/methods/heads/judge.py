"""A discriminative judge: one forward pass, and a scalar head that scores each step. It gives no reasons."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path

from genprm.backends.base import Spec
from genprm.config.settings import Engine, Judging
from genprm.errors import GenprmError
from genprm.judges.base import Judge, Resource
from genprm.judges.card import JudgeCard
from genprm.methods.heads.marked import Marked
from genprm.methods.steps import from_scores
from genprm.models import loading
from genprm.models.attention import has_plain_attention
from genprm.records import Critique, Message, Solution, digest
from genprm.runtime import loop
from genprm.store.cache import Cache

_TOKENS_A_PASS = {"cpu": 1024, "gpu": 16384}
_KIN = 16  # further rows, which cost little since they share their start
_Waiting = tuple[list[int], list[int], asyncio.Future[list[float]]]


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-max(logit, -700)))


class Head:
    """A model with a scalar head, in process. Concurrent calls share passes, and logits are kept in the cache."""

    def __init__(self, name: str, adapter: Path | None, engine: Engine) -> None:
        self._name, self._adapter = name, adapter
        self._device, self._dtype = loading.placement(engine.device, engine.dtype)
        self._template_args = engine.template_args
        template = [engine.template_args] if engine.template_args else []
        self._identity = digest("head", loading.weights_identity(name, adapter), self._dtype, *template)
        self._cache, self._waiting = Cache(), list[_Waiting]()
        self._started: asyncio.Task[None] | None = None
        self._driver: asyncio.Task[None] | None = None
        self._closed = False

    async def start(self) -> None:
        self._started = self._started or asyncio.create_task(loop.load_model(self._load))
        await asyncio.shield(self._started)

    def _load(self) -> None:
        from genprm.backends.engine import blocks, products
        from genprm.methods.heads.trees import use_blocks

        self._encoder = loading.load_encoder(self._name, self._template_args, self._adapter)
        self._model = loading.load_model(self._name, self._dtype, self._adapter, self._device, head=True).eval()
        products.speed_up(self._model.base_model, self._dtype)  # the head itself stays in float32
        if blocks.suits(self._model) and has_plain_attention(self._model.config):
            use_blocks(self._model)
        self._context = getattr(self._model.config.get_text_config(), "max_position_embeddings", 2**20)

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*filter(None, [self._started, self._driver]), return_exceptions=True)
        self._cache.close()
        self.__dict__.pop("_model", None)
        loading.release_memory()

    async def logits(self, messages: Sequence[Message]) -> list[float] | None:
        """One for each mark; None if the text is too long for the model."""
        if self._closed:
            raise GenprmError("This judge is closed.")
        key = self._identity + digest([(message.role, message.parts) for message in messages])
        if stored := self._cache.get(key):
            return list(stored["logits"])
        await self.start()
        ids, marks = self._encoder.marked(messages)
        if len(ids) > self._context:
            return None
        self._waiting.append((ids, marks, future := asyncio.get_running_loop().create_future()))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        self._cache.put(key, {"logits": (found := await future)})
        return list(found)

    async def _drive(self) -> None:
        while self._waiting:
            await asyncio.sleep(0)
            batch = self._next_batch()
            self._waiting = [row for row in self._waiting if not any(row is taken for taken in batch)]
            running = loop.run_model(self._device, self._forward, batch)
            (result,) = await asyncio.gather(running, return_exceptions=True)
            for place, (_, _, future) in enumerate(batch):
                if isinstance(result, BaseException) and not future.done():
                    future.set_exception(result)
                elif not isinstance(result, BaseException) and not future.done():
                    future.set_result(result[place])

    def _next_batch(self) -> list[_Waiting]:
        """The oldest row goes first, with those that share most of their text with it, or are of most like length."""
        from genprm.methods.heads.trees import worth_sharing

        oldest, room = self._waiting[0][0], _TOKENS_A_PASS["cpu" if self._device == "cpu" else "gpu"]
        near = sorted(self._waiting, key=lambda row: abs(len(row[0]) - len(oldest)))
        count = max(1, room // len(oldest))
        alike = [row for row in near[:count] if len(row[0]) < 1.25 * len(oldest)]
        kin = [row for row in near if not any(row is taken for taken in alike) and worth_sharing(oldest, row[0])]
        return alike + kin[:_KIN]

    def _forward(self, batch: Sequence[_Waiting]) -> list[list[float]]:
        import torch

        from genprm.methods.heads.trees import head_logits

        with torch.inference_mode():
            logits = head_logits(self._model, [ids for ids, _, _ in batch])
        return [row[marks].tolist() for row, (_, marks, _) in zip(logits, batch, strict=True)]


class HeadJudge(Judge):
    def __init__(self, head: Head, format: Marked, threshold: float = 0.5) -> None:
        self._head, self._format, self._threshold = head, format, threshold

    @property
    def engines(self) -> list[Resource]:
        return [self._head]

    async def assess(self, solution: Solution, all_steps: bool, sample: int = 0) -> Critique:
        logits = await self._head.logits(self._format.ask(solution))
        return from_scores(solution, logits and map(sigmoid, logits), self._threshold, all_steps)


def open_head_judge(model: Spec, adapter: Path | None, format: Marked, settings: Judging, card: JudgeCard) -> Judge:
    return HeadJudge(Head(model.name, adapter, settings), format, settings.threshold or card.threshold)
