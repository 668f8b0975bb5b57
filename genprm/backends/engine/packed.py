"""The slots of a model on a GPU, or of a small one on a CPU. All are as long, so one call can attend to them all."""

import mmap
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from genprm.backends.engine import blocks
from genprm.backends.engine.slots import BatchedSlots, shared_length

_TOKENS_A_CALL = 200  # a CPU reads about this many cached tokens in the time that one more attention call costs
# On a GPU a call costs more than its work, so sequences that add up to each of these numbers of tokens share one.
_WIDTHS = (64, 512)


class PackedSlots(BatchedSlots):
    def __init__(self, model: Any, count: int, memory: int) -> None:
        super().__init__(model, count)
        self.room, layers = 0, model.config.num_hidden_layers
        self._budget = memory // (2 * layers * self._heads * self._width * model.dtype.itemsize)
        self._pools = [self._zeros(0) for _ in range(layers)]  # these outlive a layout
        self._layers = [pool.view(2, 0, self._heads, 0, self._width) for pool in self._pools]
        self._on_cpu = model.device.type == "cpu"
        # For one token in bfloat16 on a CPU, two products over whole slots are twice as fast as the fused kernel.
        # They need short slots, though.
        self._by_products = blocks.products_suit(model)
        self._in_blocks = blocks.suits(model)

    def _zeros(self, tokens: int) -> torch.Tensor:
        size, dtype = 2 * tokens * self._heads * self._width, self.model.dtype
        if self.model.device.type == "cpu" and size:  # the system supplies each page only when it is first written
            return torch.frombuffer(mmap.mmap(-1, size * dtype.itemsize, mmap.MAP_PRIVATE), dtype=dtype)
        return torch.zeros(size, dtype=dtype, device=self.model.device)

    def fit(self, length: int, busy: set[int]) -> int:
        _, slots, _, room, _ = self._layers[0].shape
        # Longer slots mean fewer of them. They shrink back once long sequences have left, if that is worth the copy.
        if length > room or (2 * length < room > 256 and (self._by_products or len(busy) == slots < self.count)):
            room = -(-length // 128) * 128
            if self._on_cpu and not self._by_products:  # unused room costs neither time nor memory
                room = max(room if length > 512 else -(-length // 32) * 32, self._budget // self.count)
            slots = max(1, min(self.count, self._budget // room))
            if any(slot >= slots for slot in busy):
                return min(slots, self._layers[0].shape[1])
            self.room = room
            self.tokens = [ids[:room] if slot < slots else [] for slot, ids in enumerate(self.tokens)]
            self._lay_out(slots, room)
        return slots

    def _lay_out(self, slots: int, room: int) -> None:
        """Move what the slots hold to their new places."""
        size = 2 * slots * self._heads * room * self._width
        for index, old in enumerate(self._layers):
            kept = {slot: old[:, slot, :, : len(ids)].clone() for slot, ids in enumerate(self.tokens) if ids}
            if size > len(self._pools[index]):
                self._pools[index] = self._zeros(max(self._budget if self._on_cpu else 0, slots * room))
            self._layers[index] = self._pools[index][:size].view(2, slots, self._heads, room, self._width)
            for slot, held in kept.items():
                self._layers[index][:, slot, :, : held.shape[2]] = held

    def reuse(self, slot: int, source: int, length: int) -> None:
        if slot != source and length:
            for layer in self._layers:
                layer[:, slot, :, :length] = layer[:, source, :, :length]
        self.tokens[slot] = self.tokens[source][:length]

    def _plan(self, new: Mapping[int, list[int]], positions: list[int]) -> None:
        tensor = self._tensor
        slots: list[int] = []
        single: list[int] = []
        alike: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._spans = []
        together = self._together({slot: len(self.tokens[slot]) for slot, added in new.items() if len(added) == 1})
        for slot, added in new.items():
            start, stop = len(self.tokens[slot]), len(self.tokens[slot]) + len(added)
            if len(added) == 1 and together:
                single.append(len(slots))
            elif len(added) <= _WIDTHS[-1] and not self._on_cpu:
                alike[bisect_left(_WIDTHS, len(added))].append((len(slots), len(slots) + len(added) - 1))
            else:
                mask = self._mask(tensor(range(start, stop)).repeat_interleave(self._group), stop)
                self._spans.append((slot, len(slots), len(slots) + len(added), mask))
            slots += [slot] * len(added)
        self._slots, self._single = tensor(slots), tensor(single)
        if single:
            self._single_slots = self._slots[self._single]
            last = tensor([0] * (max(slots[row] for row in single) + 1))
            last[self._single_slots] = self._positions[self._single]
            length = self._layers[0].shape[3] if self._by_products else max(positions[row] for row in single) + 1
            self._single_mask = self._mask(last, length)[:, None, None]
            self._common = self._common_start([slots[row] for row in single])
        self._padded = [self._pad(spans, positions) for spans in alike.values()]

    def _pad(self, spans: list[tuple[int, int]], positions: list[int]) -> tuple[torch.Tensor, ...]:
        """The slots, rows and mask of one call. A span is a first and a last row, and is padded with its last."""
        width = max(last - first for first, last in spans) + 1
        firsts, lasts = self._tensor(spans).T[:, :, None]
        rows = torch.minimum(firsts + self._tensor(range(width)), lasts)
        seen = self._positions[rows].repeat_interleave(self._group, 1)
        mask = self._mask(seen, max(positions[last] for _, last in spans) + 1)
        return self._slots[rows[:, 0]], rows, mask[:, None]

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
        length = min(shared_length(self.tokens[slots[0]], self.tokens[slot]) for slot in slots)
        return slots[0], length if length >= 32 else 0

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        keys, values = self._layers[layer]
        keys[self._slots, :, self._positions] = key[0].transpose(0, 1).to(keys.dtype)
        values[self._slots, :, self._positions] = value[0].transpose(0, 1).to(keys.dtype)
        # Query heads that share a key head act as positions, so keys and values are read once and never copied.
        queries = query[0].unflatten(0, (self._heads, self._group)).transpose(1, 2).contiguous()
        output = torch.empty_like(queries)
        for slot, start, stop, mask in self._spans:
            seen = keys[slot, :, : mask.shape[1]], values[slot, :, : mask.shape[1]]
            if self._in_blocks and stop - start > 1:
                copies = seen[0].contiguous(), seen[1].contiguous()  # oneDNN is slow on a slot's slice
                output[:, start:stop] = blocks.in_blocks(queries[:, start:stop] * scale, *copies, mask)
            else:
                span = queries[None, :, start:stop].flatten(2, 3)
                result = attention(span, seen[0][None], seen[1][None], mask if stop - start > 1 else None, scale=scale)
                output[:, start:stop] = result[0].unflatten(1, (-1, self._group))
        for slots, rows, mask in self._padded:
            seen = keys[slots, :, : mask.shape[3]], values[slots, :, : mask.shape[3]]
            result = attention(queries[:, rows].transpose(0, 1).flatten(2, 3), *seen, mask, scale=scale)
            output[:, rows] = result.transpose(0, 1).unflatten(2, (-1, self._group))
        if len(self._single):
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
