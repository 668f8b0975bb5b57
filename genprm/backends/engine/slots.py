"""Key-value caches for many sequences, one slot each, behind transformers' attention interface.

The new tokens of all sequences go through the model as one unpadded row, so the matrix products do no wasted work,
and a slot is written in place. `generate` copies the whole cache at every token, which costs more than the model does.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from genprm.backends.engine.choices import sent
from genprm.models import torch_hooks
from genprm.models.attention import short_context

_CACHE_NAMES = ("cache", "cache_params", "past_key_values")  # by family and release. A wrong one is ignored in silence


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:  # slices compare in C, so a binary search beats a Python loop
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def longest_shared(held: Sequence[list[int]], ids: list[int]) -> tuple[int, int]:
    """The most tokens that a slot shares with the start of `ids`, and the last such slot."""
    longest, source = 0, len(held) - 1
    for slot in reversed(range(len(held))):
        if held[slot][longest : longest + 1] == ids[longest : longest + 1]:  # one token rules out most slots
            longest, source = max((longest, source), (shared_length(held[slot], ids), slot))
    return longest, source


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


class BatchedSlots(SeparateSlots, ABC):
    """One forward pass for all sequences, in which the model's attention is ours."""

    rewinds = True

    def __init__(self, model: Any, count: int) -> None:
        super().__init__(model, count)
        config = model.config
        self._heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        self._group = config.num_attention_heads // self._heads
        self._width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        self._tensor = partial(sent, device=model.device)
        torch_hooks.use_attention(model, "genprm_slots", _attend, masked=False)

    def forward(self, new: Mapping[int, list[int]], wanted: Mapping[int, int]) -> torch.Tensor:
        ids: list[int] = []
        positions: list[int] = []
        ends: list[int] = []
        for slot, added in new.items():
            ids += added
            positions += range(len(self.tokens[slot]), len(self.tokens[slot]) + len(added))
            ends += range(len(ids) - wanted[slot], len(ids))
        self._positions = self._tensor(positions)
        self._plan(new, positions)
        for slot, added in new.items():
            self.tokens[slot] += added
        output = self.model(
            self._tensor([ids]),
            position_ids=self._positions[None],
            attention_mask=None,
            use_cache=False,
            logits_to_keep=self._tensor(ends or [0]),
            slots=self,
        )
        return output.logits[0, : len(ends)]

    @abstractmethod
    def _plan(self, new: Mapping[int, list[int]], positions: list[int]) -> None:
        """Work out once what `attend` needs in every layer."""

    @abstractmethod
    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any: ...

    def _mask(self, last_seen: torch.Tensor, length: int) -> torch.Tensor:
        hidden = torch.arange(length, device=last_seen.device) > last_seen[..., None]
        return torch.zeros(hidden.shape, dtype=self.model.dtype, device=hidden.device).masked_fill(hidden, -torch.inf)


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, slots: BatchedSlots, **options: Any) -> Any:
    return slots.attend(module.layer_idx, query, key, value, options["scaling"]), None
