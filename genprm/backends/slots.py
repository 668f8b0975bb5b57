"""Key-value caches for many sequences, one slot each, behind transformers' attention interface.

The new tokens of all sequences go through the model as one unpadded row, so the matrix products do no wasted work,
and a slot is written in place. `generate` copies the whole cache at every token, which costs more than the model does.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as attention
from transformers import AttentionInterface

# Families whose attention is plain causal softmax attention. Others take `SeparateSlots`.
_PLAIN_ATTENTION = {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "smollm3"}


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # slices compare in C, so a binary search beats a Python loop
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class SeparateSlots:
    """One forward pass a sequence, with the model's own cache. Slow, and right for every architecture."""

    def __init__(self, model: Any, count: int) -> None:
        self.model, self.count = model, count
        self.tokens: list[list[int]] = [[] for _ in range(count)]
        self._caches: dict[int, Any] = {}

    def fit(self, length: int, busy: set[int]) -> int:
        """Make room for sequences up to this length, and say how many slots may be used; 0 means wait."""
        return self.count

    def reuse(self, slot: int, source: int, length: int) -> None:
        """Start `slot` from the first `length` tokens of `source`, where that is possible."""
        if slot != source or length != len(self.tokens[slot]):
            self.tokens[slot] = []
            self._caches.pop(slot, None)

    def forward(self, new: Mapping[int, list[int]]) -> torch.Tensor:
        """Append tokens to slots, and return each slot's next-token logits in the order given."""
        rows = []
        for slot, ids in new.items():
            inputs = torch.tensor([ids], device=self.model.device)
            output = self.model(inputs, past_key_values=self._caches.get(slot), use_cache=True, logits_to_keep=1)
            self._caches[slot] = output.past_key_values
            self.tokens[slot] += ids
            rows.append(output.logits[0, -1])
        return torch.stack(rows)


class PackedSlots(SeparateSlots):
    def __init__(self, model: Any, count: int, memory: int) -> None:
        super().__init__(model, count)
        config = model.config
        self._heads = config.num_key_value_heads
        self._width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._budget = memory // (2 * config.num_hidden_layers * self._heads * self._width * model.dtype.itemsize)
        self._layers = [self._empty(0, 0) for _ in range(config.num_hidden_layers)]
        # For one token in bfloat16 on a CPU, two products over whole slots are twice as fast as the fused kernel.
        self._by_products = model.device.type == "cpu" and model.dtype == torch.bfloat16
        model.set_attn_implementation("genprm_slots")

    def _empty(self, slots: int, length: int) -> torch.Tensor:
        shape = (2, slots, self._heads, length, self._width)
        return torch.zeros(shape, dtype=self.model.dtype, device=self.model.device)

    def fit(self, length: int, busy: set[int]) -> int:
        _, slots, _, room, _ = self._layers[0].shape
        # Longer slots mean fewer of them; they shrink back once a long sequence has left.
        if length > room or length + 256 < room:
            room = -(-length // 128) * 128
            slots = max(1, min(self.count, self._budget // room))
            if any(slot >= slots for slot in busy):
                return 0
            for index, old in enumerate(self._layers):
                kept = old[:, :slots, :, :room]
                self._layers[index] = self._empty(slots, room)
                self._layers[index][:, : kept.shape[1], :, : kept.shape[3]] = kept
            self.tokens = [ids[:room] if slot < slots else [] for slot, ids in enumerate(self.tokens)]
        return slots

    def reuse(self, slot: int, source: int, length: int) -> None:
        if slot != source and length:
            for layer in self._layers:
                layer[:, slot, :, :length] = layer[:, source, :, :length]
        self.tokens[slot] = self.tokens[source][:length]

    def forward(self, new: Mapping[int, list[int]]) -> torch.Tensor:
        def tensor(values: object) -> torch.Tensor:
            return torch.tensor(values, device=self.model.device, dtype=torch.long)

        ids: list[int] = []
        slots: list[int] = []
        positions: list[int] = []
        ends, single, self._spans = [], [], []
        for slot, added in new.items():
            start, stop = len(self.tokens[slot]), len(self.tokens[slot]) + len(added)
            if len(added) == 1:
                single.append(len(ids))
            else:
                self._spans.append((slot, len(ids), self._mask(tensor(range(start, stop)), stop)))
            ids += added
            slots += [slot] * len(added)
            positions += range(start, stop)
            ends.append(len(ids) - 1)
            self.tokens[slot] += added
        self._slots, self._positions, self._single = tensor(slots), tensor(positions), tensor(single)
        if single:
            self._single_slots = self._slots[self._single]
            last = tensor([0] * (max(slots[row] for row in single) + 1))
            last[self._single_slots] = self._positions[self._single]
            length = self._layers[0].shape[3] if self._by_products else max(positions[row] for row in single) + 1
            self._single_mask = self._mask(last, length)[:, None, None]
        output = self.model(
            tensor([ids]),
            position_ids=self._positions[None],
            attention_mask=None,
            use_cache=False,
            logits_to_keep=tensor(ends),
            slots=self,
        )
        return output.logits[0]

    def _mask(self, last_seen: torch.Tensor, length: int) -> torch.Tensor:
        hidden = torch.arange(length, device=last_seen.device) > last_seen[:, None]
        return torch.zeros(hidden.shape, dtype=self.model.dtype, device=hidden.device).masked_fill(hidden, -torch.inf)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        keys, values = self._layers[layer]
        keys[self._slots, :, self._positions] = key[0].transpose(0, 1)
        values[self._slots, :, self._positions] = value[0].transpose(0, 1)
        output = query.new_empty(query.shape[2], query.shape[1], query.shape[3])
        for slot, row, mask in self._spans:
            count, length = mask.shape
            seen = keys[slot, None, :, :length], values[slot, None, :, :length]
            result = attention(query[:, :, row : row + count], *seen, mask, scale=scale, enable_gqa=True)
            output[row : row + count] = result[0].transpose(0, 1)
        if len(self._single):
            # All one-token sequences at once. Query heads that share a key head act as positions, so nothing is copied.
            count, _, _, length = self._single_mask.shape
            queries = query.new_zeros(count, query.shape[1], self._width)
            queries[self._single_slots] = query[0].transpose(0, 1)[self._single]
            seen = keys[:count, :, :length], values[:count, :, :length]
            grouped = queries.view(count, self._heads, -1, self._width)
            if self._by_products:
                result = ((grouped * scale) @ seen[0].transpose(2, 3) + self._single_mask).softmax(-1) @ seen[1]
            else:
                result = attention(grouped, *seen, self._single_mask, scale=scale)
            output[self._single] = result.reshape(queries.shape)[self._single_slots]
        return output[None]


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, slots: PackedSlots, **options: Any) -> Any:
    return slots.attend(module.layer_idx, query, key, value, options["scaling"]), None


def slots_for(model: Any, count: int, memory: int) -> SeparateSlots:
    if model.config.model_type not in _PLAIN_ATTENTION or getattr(model.config, "sliding_window", None):
        return SeparateSlots(model, min(count, 8))
    AttentionInterface.register("genprm_slots", _attend)
    return PackedSlots(model, count, memory)
