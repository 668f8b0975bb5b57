"""transformers in process, on CPU, CUDA or Apple silicon.

A request joins the batch as soon as a slot is free, and starts from the longest prefix that any slot holds. So a judge
that comes back with the next step of a solution reads that step only.
"""

import asyncio
import json
import random
import traceback
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from genprm.backends.base import LOCAL_MAX_TOKENS, Backend, Completion, Request, Spec
from genprm.backends.engine.choices import Choices, Draw
from genprm.backends.engine.drafts import LOOK_BACK, Drafter
from genprm.backends.engine.packed import PackedSlots
from genprm.backends.engine.paged import PagedSlots
from genprm.backends.engine.products import speed_up
from genprm.backends.engine.slots import SeparateSlots, longest_shared, shared_length
from genprm.backends.local import completion_of, odds_of, too_long, verdict_pair, verdict_tokens
from genprm.config.settings import Engine
from genprm.errors import GenprmError
from genprm.models import loading, torch_hooks
from genprm.models.attention import has_plain_attention
from genprm.records import Json
from genprm.runtime import loop

# Prompts are read in pieces, which bounds memory and lets later rows copy a shared prefix.
# A large model reads them thinly spread, so that few passes carry only a token or two for each row.
# AMX needs more tokens before a product takes longer than fetching its weights.
_TOKENS_A_PASS = {"cpu": 512, "large": 96, "large with AMX": 192, "gpu": 8192}
_IDLE_TOKENS = 32  # a smaller pass mostly waits for the weights, so drafted tokens ride along for little
_LARGE = 10**9  # parameters. On a CPU such a model's time goes to arithmetic, so only likely guesses pay.
_IDLE_TOKENS_IF_LARGE = 10
# Sequences at most. Of these, as many run as half of the free memory holds: on 80 GB, all of a 1B model's with
# 1,100 tokens each.
_CUDA_BATCH = 256
# Of a large model's cache, in 8 bits. 40 sequences share 0.68 GB: 9,000 tokens of OLMo-2-1B, or 16,000 of SmolLM3-3B.
_BYTES_A_SEQUENCE = 17_000_000
_LONGEST_DRAFT = 6
_GROWTH = 256  # tokens that a conversation is expected to add, when its share of a common memory is reckoned
_HALVINGS = 8  # after which such a batch is one sequence


@dataclass(eq=False)
class _Sequence:
    request: Request
    prompt: list[int]
    limit: int
    pairs: list[tuple[int, int]]
    random: random.Random
    future: asyncio.Future[Completion]
    new: list[int] = field(default_factory=list)
    odds: dict[int, tuple[float, float]] = field(default_factory=dict)
    uniforms: list[float] = field(default_factory=list)

    def draws(self, count: int) -> list[Draw]:
        """For its next tokens. Each place keeps its number, however often it is drafted or written again."""
        while len(self.uniforms) < len(self.new) + count:
            self.uniforms.append(self.random.random())
        return [(self.request, uniform) for uniform in self.uniforms[len(self.new) : len(self.new) + count]]

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.new)

    @property
    def known(self) -> list[int]:
        """What a slot may hold already. The last token is always read, for its logits."""
        return (self.prompt + self.new)[:-1]

    @property
    def recent(self) -> list[int]:
        return (self.prompt[-LOOK_BACK:] + self.new[-LOOK_BACK:])[-LOOK_BACK:]


class TransformersBackend(Backend):
    def __init__(self, spec: Spec, adapter: Path | None, engine: Engine) -> None:
        self.name, self.adapter, self.engine = spec.name, adapter, engine
        self.device, self.dtype = loading.placement(engine.device, engine.dtype)
        usual = _CUDA_BATCH if self.device.startswith("cuda") else 64
        self.concurrency = engine.concurrency or (_int8_batch(self.name) if self.dtype == "int8" else usual)
        self._whole_pass = _TOKENS_A_PASS["cpu" if self.device == "cpu" else "gpu"]
        self._waiting: list[_Sequence] = []
        self._running: dict[int, _Sequence] = {}
        self._free = list(range(self.concurrency))  # the longest idle first
        self._driver: asyncio.Task[None] | None = None

    def identity(self) -> Json:
        return {"engine": "hf", "weights": loading.weights_identity(self.name, self.adapter), "dtype": self.dtype}

    async def start(self) -> None:
        await loop.load_model(self._load)

    def _load(self) -> None:
        self.encoder = loading.load_encoder(self.name, self.engine.template_args, self.adapter)
        model = loading.load_model(self.name, self.dtype, self.adapter, self.device).eval()
        self._large = self.device == "cpu" and model.num_parameters() > _LARGE
        if self._large:
            self._whole_pass = _TOKENS_A_PASS["large with AMX" if torch_hooks.has_amx() else "large"]
        speed_up(model, self.dtype)
        slow = self._large or (self.device == "cpu" and model.dtype == torch.float32)
        self._drafter = Drafter(self.encoder, slow, on_gpu=self.device != "cpu")
        ends = model.generation_config.eos_token_id
        self._ends = {self.encoder.end_id, *(ends if isinstance(ends, list) else [ends])}
        self._context = getattr(model.config.get_text_config(), "max_position_embeddings", 2**20)
        # 1.5 GB in bfloat16 holds 64 sequences of 1,000 tokens for a 135M model, or of 570 tokens for a 360M one.
        self._memory = self.concurrency * _BYTES_A_SEQUENCE if self._large else 750_000_000 * model.dtype.itemsize
        if model.device.type == "cuda":
            torch.cuda.empty_cache()  # or what loading left behind would count as taken
            self._memory = torch.cuda.mem_get_info(model.device)[0] // 2
        self._size_batch(model, halvings=0)

    def _size_batch(self, model: Any, halvings: int) -> None:
        """With empty slots."""
        self._halvings, self._pass = halvings, max(16, self._whole_pass >> halvings)
        count, memory = max(1, self.concurrency >> halvings), self._memory >> halvings
        self._slots = slots_for(model, count, memory, self._large, self.dtype == "int8")

    async def complete(self, request: Request) -> Completion:
        prompt = self.encoder.prompt(request.messages)
        if len(prompt) >= self._context:
            return too_long(prompt, self._context)
        limit = min(request.max_tokens or LOCAL_MAX_TOKENS, self._context - len(prompt))
        pairs, future = self.encoder.verdict_ids(request.words), asyncio.get_running_loop().create_future()
        self._waiting.append(_Sequence(request, prompt, limit, pairs, random.Random(request.random_seed), future))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return await future

    async def close(self) -> None:
        if self._driver:
            await self._driver
        self.__dict__.pop("_slots", None)
        loading.release_memory()

    async def _drive(self) -> None:
        while self._waiting or self._running:
            for _ in range(16):  # let those just answered send their next turn before their slots are given away
                await asyncio.sleep(0)
            waiting, self._waiting = self._waiting, []
            try:
                for slot, sequence in list(self._running.items()):
                    if sequence.future.cancelled():
                        self._release(slot)
                done = await loop.run_model(self.device, self._step, waiting)
                self._waiting[:0] = waiting
            except Exception as error:
                self._recover(error, [*map(self._release, list(self._running)), *waiting])
                continue
            for sequence, completion in done:
                if not sequence.future.done():
                    sequence.future.set_result(completion)

    def _recover(self, error: Exception, sequences: list[_Sequence]) -> None:
        """When memory runs out, the sequences are read again in half the batch. Other errors go to their callers."""
        if isinstance(error, torch.OutOfMemoryError):
            traceback.clear_frames(error.__traceback__)  # they hold the pass's tensors
            gives_up = self._halvings == _HALVINGS  # and the next requests get the whole batch again
            self._size_batch(self._slots.model, 0 if gives_up else self._halvings + 1)
            loading.release_memory()
            if not gives_up:
                self._waiting[:0] = sequences
                return
            error = GenprmError(f"{self.name} ran out of memory, even on one sequence. Use a smaller model or prompt.")
        self._slots.tokens = [[] for _ in self._slots.tokens]
        for sequence in sequences:
            if not sequence.future.done():
                sequence.future.set_exception(error)

    def _release(self, slot: int) -> _Sequence:
        self._free.append(slot)
        return self._running.pop(slot)

    def _admit(self, waiting: list[_Sequence]) -> None:
        """Move sequences from `waiting` to slots: first those that carry on from a free slot, then some new ones."""
        waiting[:] = [sequence for sequence in waiting if not sequence.future.cancelled()]
        if not waiting:
            return
        candidates = waiting[: 2 * self.concurrency]
        longest = max(len(s.prompt) + s.limit for s in (*self._running.values(), *candidates))
        usable = self._slots.fit(longest, set(self._running))
        candidates = [sequence for sequence in candidates if len(sequence.prompt) + sequence.limit <= self._slots.room]
        held, free, fresh = self._slots.tokens, [slot for slot in self._free if slot < usable], []

        def seat(sequence: _Sequence, slot: int, source: int) -> None:
            self._slots.reuse(slot, source, shared_length(held[source], sequence.known))
            self._running[slot] = sequence
            self._free.remove(slot)
            free.remove(slot)
            waiting.remove(sequence)

        for sequence in candidates if free else ():
            known = sequence.known
            slot = next((slot for slot in free if _goes_on_from(held[slot], known)), None)
            if slot is None:
                fresh.append(sequence)
            else:
                seat(sequence, slot, slot)
        crowded = False  # once one has to wait for memory, no new conversation may overtake it
        for sequence in fresh:
            reading = {slot: s for slot, s in self._running.items() if len(held[slot]) < s.length - 1}
            if not free or sum(s.length - len(held[slot]) for slot, s in reading.items()) >= self._pass:
                break
            begun = any(message.role == "assistant" for message in sequence.request.messages)
            if crowded and not begun:
                continue
            known = sequence.known
            shared, source = longest_shared(held[:usable], known)
            if any(shared_length(s.prompt, known) > shared + 16 for s in reading.values()):
                continue  # another sequence is reading this very prefix: copy it when it is there
            crowded = crowded or not self._has_room(sequence.length - (0 if source in free else shared))
            if not crowded or (begun and source in free and 2 * shared > len(known)):  # before that slot is emptied
                seat(sequence, free[0], source)

    def _has_room(self, tokens: int) -> bool:
        if not (self._running and isinstance(self._slots, PagedSlots)):
            return True
        expected = {slot: sequence.length + _GROWTH for slot, sequence in self._running.items()}
        return self._slots.spare(expected) >= tokens + _GROWTH

    def _make_room(self, slots: PagedSlots, waiting: list[_Sequence]) -> None:
        """Empty idle slots. If that is not enough, the sequence that is cheapest to read again goes back to wait."""
        held = slots.tokens
        while True:
            lengths = {slot: len(ids) for slot, ids in enumerate(held)}
            lengths |= {slot: sequence.length + _LONGEST_DRAFT for slot, sequence in self._running.items()}
            if slots.spare(lengths) >= 0:
                return
            if idle := [slot for slot in self._free if lengths.get(slot)]:
                held[idle[0]].clear()
            elif len(self._running) > 1:
                slot = min(self._running, key=lambda slot: len(held[slot]))
                waiting.insert(0, self._release(slot))
            else:
                slots.grow()

    @torch.inference_mode()
    def _step(self, waiting: list[_Sequence]) -> list[tuple[_Sequence, Completion]]:
        self._admit(waiting)
        if isinstance(self._slots, PagedSlots):
            self._make_room(self._slots, waiting)
        new, wanted, room = {}, {}, self._pass
        for slot, sequence in self._running.items():
            start = len(self._slots.tokens[slot])
            if sequence.new and start == sequence.length - 1:
                new[slot], wanted[slot] = sequence.new[-1:], 1
            elif room:
                new[slot] = (sequence.prompt + sequence.new)[start : start + room]
                wanted[slot] = int(start + room >= sequence.length)
                room -= len(new[slot])
        if not new:
            return []
        idle = _IDLE_TOKENS_IF_LARGE if self._large else _IDLE_TOKENS
        spare = (idle - sum(map(len, new.values()))) // len(new)
        for slot in filter(wanted.get, new) if self._slots.rewinds else ():
            sequence = self._running[slot]
            free = 0 if sequence.request.top_p else spare  # to sort a row of logits is never next to nothing
            most = min(_LONGEST_DRAFT, sequence.limit - len(sequence.new) - 1)
            guesses = self._drafter.guess(sequence.recent, most, free)
            new[slot] += guesses
            wanted[slot] += len(guesses)
        draws = [draw for slot in new for draw in self._running[slot].draws(wanted[slot])]
        pairs = {pair for sequence in self._running.values() for pair in sequence.pairs}
        watched = sorted({token for pair in pairs for token in verdict_tokens(self.encoder, pair)})
        choices = Choices(self._slots.forward(new, wanted).float(), draws, watched, self.device == "cpu")
        done, outputs = [], iter(range(len(draws)))
        for slot in new:
            sequence, reply, rows = self._running[slot], None, list(islice(outputs, wanted[slot]))
            # A guess stands only if it is the very token that the sequence takes, so guessing changes no reply.
            for place, row in enumerate(rows):
                if place and new[slot][place - len(rows)] != sequence.new[-1]:
                    break
                if reply := self._take(sequence, choices, row):
                    break
            del self._slots.tokens[slot][len(sequence.prompt) + max(0, len(sequence.new) - 1) :]
            if reply:
                done.append((self._release(slot), reply))
        return done

    def _take(self, sequence: _Sequence, choices: Choices, row: int) -> Completion | None:
        """Add the next token, and return the reply if it ends there."""
        request, token = sequence.request, choices.tokens[row]
        if pair := verdict_pair(request, sequence.pairs, token):
            chances = choices.chances(row, list(verdict_tokens(self.encoder, pair)))
            sequence.odds[len(sequence.new)] = odds_of(self.encoder, pair, token, chances)
        self._drafter.note(sequence.recent, token)
        sequence.new.append(token)
        ended = token in self._ends
        tail = self.encoder.decode(sequence.new[-max(map(len, request.stop)) :]) if request.stop else ""
        if ended or len(sequence.new) >= sequence.limit or any(stop in tail for stop in request.stop):
            return completion_of(self.encoder, request, len(sequence.prompt), sequence.new, ended, sequence.odds)
        return None


def slots_for(model: Any, count: int, memory: int, large: bool = False, in_int8: bool = False) -> SeparateSlots:
    if not has_plain_attention(model.config):
        return SeparateSlots(model, min(count, 8))
    return PagedSlots(model, count, memory, in_int8) if large else PackedSlots(model, count, memory)


def _int8_batch(name: str) -> int:
    """A small model's products need many rows to be efficient, and a large model's caches limit its memory."""
    config = json.loads(loading.config_file(name).read_bytes())
    width, layers = config.get("hidden_size", 0), config.get("num_hidden_layers", 0)
    in_a_layer = width * (3 * width + 3 * (config.get("intermediate_size") or 3 * width))  # roughly
    parameters = layers * in_a_layer + width * config.get("vocab_size", 0)
    return 128 if 0 < parameters < _LARGE else 40


def _goes_on_from(held: list[int], prompt: list[int]) -> bool:
    """The last two tokens of a reply may be split or closed another way in the next prompt."""
    length = len(held) - 2
    # One token rules out most slots, which spares a wide batch thousands of copies.
    return 0 < length <= len(prompt) and held[length - 1] == prompt[length - 1] and held[:length] == prompt[:length]
