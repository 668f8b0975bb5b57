"""Key-value caches for many sequences, one slot each, behind transformers' attention interface.

The new tokens of all sequences go through the model as one unpadded row, so the matrix products do no wasted work,
and a slot is written in place. `generate` copies the whole cache at every token, which costs more than the model does.
"""

import inspect
import mmap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from genprm.backends.engine import blocks, pages
from genprm.backends.engine.choices import sent
from genprm.models import torch_hooks
from genprm.models.attention import bears_rounding, has_plain_attention, short_context

_CACHE_NAMES = ("cache", "cache_params", "past_key_values")  # by family and release. A wrong one is ignored in silence
_TOKENS_A_CALL = 200  # a CPU reads about this many cached tokens in the time that one more attention call costs
_FEW = 4  # tokens; for more, widening a paged cache once costs less than reading it for each
_SHORT = 64  # tokens; on a GPU a call costs more than its work, so sequences that add no more than this share one


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # slices compare in C, so a binary search beats a Python loop
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class SeparateSlots:
    """One forward pass a sequence, with the model's own cache. Slow, and right for every architecture."""

    rewinds = False  # whether tokens can be taken back, by cutting them from `tokens`
    room = 2**30  # tokens that a slot holds

    def __init__(self, model: Any, count: int) -> None:
        self.model, self.count = model, count
        self.tokens: list[list[int]] = [[] for _ in range(count)]
        self._caches: dict[int, Any] = {}
        self._short_context = short_context(model.config)
        taken = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in taken), "past_key_values")

    def fit(self, length: int, busy: set[int]) -> int:
        """Say how many slots may be used, and make room for this length once no slot beyond those is busy."""
        return self.count

    def reuse(self, slot: int, source: int, length: int) -> None:
        """Start `slot` from the first `length` tokens of `source`, where that is possible."""
        if slot != source or length != len(self.tokens[slot]):
            self.tokens[slot] = []
            self._caches.pop(slot, None)

    def forward(self, new: Mapping[int, list[int]], wanted: Mapping[int, int]) -> torch.Tensor:
        """Append tokens to slots, and return the logits after the last `wanted` of each, in the order of `new`."""
        rows = []
        for slot, ids in new.items():
            if len(self.tokens[slot]) <= self._short_context < len(self.tokens[slot]) + len(ids):
                ids, self.tokens[slot] = self.tokens[slot] + ids, []  # from here on, earlier keys are turned otherwise
                self._caches.pop(slot, None)
            inputs = sent([ids], self.model.device)
            output = self.model(inputs, **{self._cache_name: self._caches.get(slot)}, use_cache=True, logits_to_keep=1)
            self._caches[slot] = next(output[name] for name in _CACHE_NAMES if name in output)
            self.tokens[slot] += ids
            rows.append(output.logits[0, : wanted[slot]])
        return torch.cat(rows)


class PackedSlots(SeparateSlots):
    rewinds = True

    def __init__(self, model: Any, count: int, memory: int, large: bool) -> None:
        super().__init__(model, count)
        self.room, self._large = 0, large
        config = model.config
        self._heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._group = config.num_attention_heads // self._heads
        self._width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._paged = large and self._group == 1 and bears_rounding(model)
        self._dtype: torch.dtype = pages.DTYPE if self._paged else model.dtype
        self._page = pages.PAGE if self._paged else 1
        self._budget = memory // (2 * config.num_hidden_layers * self._heads * self._width * self._dtype.itemsize)
        self._maps: dict[int, mmap.mmap] = {}
        self._pools = [self._zeros(layer, 0) for layer in range(config.num_hidden_layers)]  # these outlive a layout
        self._layers = [pool.view(2, 0, self._heads, 0, self._width) for pool in self._pools]
        self._on_cpu = model.device.type == "cpu"
        # For one token in bfloat16 on a CPU, two products over whole slots are twice as fast as the fused kernel.
        # They need short slots, though, and to lengthen them a large model would have to read many prompts again.
        self._by_products = blocks.products_suit(model) and not large
        self._in_blocks = blocks.suits(model)
        torch_hooks.use_attention(model, "genprm_slots", _attend, masked=False)

    def _zeros(self, layer: int, tokens: int) -> torch.Tensor:
        size = 2 * tokens * self._heads * self._width
        if self.model.device.type == "cpu" and size:  # the system supplies each page only when it is first written
            self._maps[layer] = mmap.mmap(-1, size * self._dtype.itemsize, mmap.MAP_PRIVATE)
            return torch.frombuffer(self._maps[layer], dtype=self._dtype)
        return torch.zeros(size, dtype=self._dtype, device=self.model.device)

    def _give_back(self, slot: int) -> None:
        """Return a slot's pages to the system. Else each would keep those of the longest sequence it ever held."""
        _, slots, heads, room, width = self._layers[0].shape
        size = heads * room * width * self._dtype.itemsize
        for memory in self._maps.values():
            for start in (slot * size, (slots + slot) * size):  # its keys, and its values
                skipped = -start % mmap.PAGESIZE  # a page at either end may be a neighbour's too
                whole = (size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
                if whole > 0:
                    memory.madvise(mmap.MADV_DONTNEED, start + skipped, whole)

    def fit(self, length: int, busy: set[int]) -> int:
        _, slots, _, room, _ = self._layers[0].shape
        # Longer slots mean fewer of them. They shrink back once long sequences have left, if that is worth the copy.
        if length > room or (2 * length < room > 256 and (self._by_products or len(busy) == slots < self.count)):
            room = -(-length // 128) * 128
            if self._on_cpu and not self._by_products:  # unused room costs neither time nor memory
                share = self._budget // self.count // self._page * self._page
                room = max(room if length > 512 else self._whole(-(-length // 32) * 32), share)
            slots = max(1, min(self.count, self._budget // room))
            if any(slot >= slots for slot in busy):
                return min(slots, self._layers[0].shape[1])
            self.room = room
            self.tokens = [ids[:room] if slot < slots else [] for slot, ids in enumerate(self.tokens)]
            self._lay_out(slots, room)
        return slots

    def _whole(self, length: int) -> int:
        """A page of turned keys can only be moved whole."""
        return length + -length % self._page

    def _lay_out(self, slots: int, room: int) -> None:
        """Move what the slots hold to their new places. A large model takes fresh pages, so that the old ones go."""
        size = 2 * slots * self._heads * room * self._width
        lengths = {slot: self._whole(len(ids)) for slot, ids in enumerate(self.tokens) if ids}
        for index, old in enumerate(self._layers):
            kept = {slot: old[:, slot, :, :length].clone() for slot, length in lengths.items()}
            if self._large or size > len(self._pools[index]):
                self._pools[index] = self._zeros(index, max(self._budget if self._on_cpu else 0, slots * room))
            self._layers[index] = self._pools[index][:size].view(2, slots, self._heads, room, self._width)
            for slot, held in kept.items():
                self._layers[index][:, slot, :, : held.shape[2]] = held

    def reuse(self, slot: int, source: int, length: int) -> None:
        kept, length = self.tokens[source][:length], self._whole(length)
        if self._large and (slot != source or 2 * len(kept) < len(self.tokens[slot])):
            starts = [layer[:, source, :, :length].clone() for layer in self._layers]
            self._give_back(slot)
            for layer, start in zip(self._layers, starts, strict=True):
                layer[:, slot, :, :length] = start
        elif slot != source and length:
            for layer in self._layers:
                layer[:, slot, :, :length] = layer[:, source, :, :length]
        self.tokens[slot] = kept

    def forward(self, new: Mapping[int, list[int]], wanted: Mapping[int, int]) -> torch.Tensor:
        tensor = partial(sent, device=self.model.device)
        ids: list[int] = []
        slots: list[int] = []
        positions: list[int] = []
        ends: list[int] = []
        single: list[int] = []
        short, self._spans = [], []
        together = self._together({slot: len(self.tokens[slot]) for slot, added in new.items() if len(added) == 1})
        for slot, added in new.items():
            start, stop = len(self.tokens[slot]), len(self.tokens[slot]) + len(added)
            if len(added) <= (_FEW if self._paged else int(together)):
                single += range(len(ids), len(ids) + len(added))
            elif len(added) <= _SHORT and not self._on_cpu:
                short.append((len(ids), len(ids) + len(added) - 1))
            else:
                mask = self._mask(tensor(range(start, stop)).repeat_interleave(self._group), stop)
                self._spans.append((slot, len(ids), len(ids) + len(added), mask))
            ids += added
            slots += [slot] * len(added)
            positions += range(start, stop)
            ends += range(len(ids) - wanted[slot], len(ids))
            self.tokens[slot] += added
        self._slots, self._positions, self._single = tensor(slots), tensor(positions), tensor(single)
        if single and self._paged:
            self._reading = pages.Reading(self._slots[single], self._positions[single], self._layers[0].shape[1:])
        elif single:
            self._single_slots = self._slots[self._single]
            last = tensor([0] * (max(slots[row] for row in single) + 1))
            last[self._single_slots] = self._positions[self._single]
            length = self._layers[0].shape[3] if self._by_products else max(positions[row] for row in single) + 1
            self._single_mask = self._mask(last, length)[:, None, None]
            self._common = self._common_start([slots[row] for row in single])
        self._short = None
        if short:  # each is padded with its last token
            width = max(last - first for first, last in short) + 1
            firsts, lasts = tensor(short).T[:, :, None]
            rows = torch.minimum(firsts + tensor(range(width)), lasts)
            seen = self._positions[rows].repeat_interleave(self._group, 1)
            mask = self._mask(seen, max(positions[last] for _, last in short) + 1)
            self._short = self._slots[rows[:, 0]], rows, mask[:, None]
        output = self.model(
            tensor([ids]),
            position_ids=self._positions[None],
            attention_mask=None,
            use_cache=False,
            logits_to_keep=tensor(ends or [0]),
            slots=self,
        )
        return output.logits[0, : len(ends)]

    def _together(self, lengths: Mapping[int, int]) -> bool:
        """One call for all one-token sequences also reads idle slots and padding, which a CPU is slow at."""
        if not lengths or self._by_products:
            return True
        if not self._on_cpu:  # where most slots are idle, it is cheaper to copy the others out
            return 4 * len(lengths) > max(lengths)
        if self._in_blocks:  # in bfloat16, idle slots and padding cost more than the calls that they save
            return False
        return (max(lengths) + 1) * max(lengths.values()) < sum(lengths.values()) + _TOKENS_A_CALL * len(lengths)

    def _common_start(self, slots: list[int]) -> tuple[int, int]:
        """A slot, and how many tokens at its start all these share, if that is worth reading them only once."""
        if not self._on_cpu or self.model.dtype != torch.float32 or len(slots) < 8:
            return 0, 0
        first = self.tokens[slots[0]][:-1]
        length = min(shared_length(first, self.tokens[slot][:-1]) for slot in slots)
        return slots[0], length if length >= 32 else 0

    def _mask(self, last_seen: torch.Tensor, length: int) -> torch.Tensor:
        hidden = torch.arange(length, device=last_seen.device) > last_seen[..., None]
        return torch.zeros(hidden.shape, dtype=self.model.dtype, device=hidden.device).masked_fill(hidden, -torch.inf)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        keys, values = self._layers[layer]
        key, value = key[0].transpose(0, 1).to(self._dtype), value[0].transpose(0, 1).to(self._dtype)
        if self._paged:
            pages.turned(keys)[self._slots, :, self._positions // pages.PAGE, self._positions % pages.PAGE] = key
        else:
            keys[self._slots, :, self._positions] = key
        values[self._slots, :, self._positions] = value
        # Query heads that share a key head act as positions, so keys and values are read once and never copied.
        queries = query[0].unflatten(0, (self._heads, self._group)).transpose(1, 2).contiguous()
        output = torch.empty_like(queries)
        for slot, start, stop, mask in self._spans:
            seen: Sequence[torch.Tensor] = keys[slot, :, : mask.shape[1]], values[slot, :, : mask.shape[1]]
            if self._paged:
                seen = pages.widened(keys, values, slot, mask.shape[1], query.dtype)
            if self._in_blocks and stop - start > 1:
                copies = seen[0].contiguous(), seen[1].contiguous()  # oneDNN is slow on a slot's slice
                output[:, start:stop] = blocks.in_blocks(queries[:, start:stop] * scale, *copies, mask)
            else:
                span = queries[None, :, start:stop].flatten(2, 3)
                result = attention(span, seen[0][None], seen[1][None], mask if stop - start > 1 else None, scale=scale)
                output[:, start:stop] = result[0].unflatten(1, (-1, self._group))
        if self._short:
            slots, rows, mask = self._short
            seen = keys[slots, :, : mask.shape[3]], values[slots, :, : mask.shape[3]]
            result = attention(queries[:, rows].transpose(0, 1).flatten(2, 3), *seen, mask, scale=scale)
            output[:, rows] = result.transpose(0, 1).unflatten(2, (-1, self._group))
        if len(self._single) and self._paged:
            result = self._reading.attend(queries[:, self._single, 0].transpose(0, 1) * scale, keys, values)
            output[:, self._single, 0] = result.transpose(0, 1).to(output.dtype)
        elif len(self._single):
            count, _, _, length = self._single_mask.shape
            grouped = query.new_zeros(count, self._heads, self._group, self._width)
            grouped[self._single_slots] = queries[:, self._single].transpose(0, 1)
            seen = keys[:count, :, :length], values[:count, :, :length]
            if self._by_products:
                result = ((grouped * scale) @ seen[0].transpose(2, 3) + self._single_mask).softmax(-1) @ seen[1]
            elif self._common[1]:
                result = _after_common_start(grouped * scale, *seen, self._single_mask, *self._common)
            else:
                result = attention(grouped, *seen, self._single_mask, scale=scale)
            output[:, self._single] = result[self._single_slots].transpose(0, 1)
        return output.transpose(0, 1).flatten(1, 2)[None]


def _after_common_start(queries: Any, keys: Any, values: Any, mask: Any, slot: int, length: int) -> Any:
    """For one token of each slot. Fetching keys and values takes longer than using them, so one slot's serve all."""
    count = len(queries)
    early = queries.transpose(0, 1).flatten(1, 2) @ keys[slot, :, :length].mT
    late = queries @ keys[:, :, length:].mT + mask[..., length:]
    weights = torch.cat([early.unflatten(1, (count, -1)).transpose(0, 1), late], -1).softmax(-1)
    shared = weights[..., :length].transpose(0, 1).flatten(1, 2) @ values[slot, :, :length]
    return shared.unflatten(1, (count, -1)).transpose(0, 1) + weights[..., length:] @ values[:, :, length:]


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, slots: PackedSlots, **options: Any) -> Any:
    return slots.attend(module.layer_idx, query, key, value, options["scaling"]), None


def slots_for(model: Any, count: int, memory: int, large: bool = False) -> SeparateSlots:
    if not has_plain_attention(model.config):
        return SeparateSlots(model, min(count, 8))
    return PackedSlots(model, count, memory, large)
