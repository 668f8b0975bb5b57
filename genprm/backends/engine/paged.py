"""The slots of a large model on a CPU. They draw pages from one pool, and share the pages of a common start.

So a long sequence takes no slot from the others, and memory follows what is held and not what might be.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

from genprm.backends.engine.slots import BatchedSlots
from genprm.models.attention import PAGE, bears_rounding


def _pages_for(length: int) -> int:
    return -(-length // PAGE)


class PagedSlots(BatchedSlots):
    def __init__(self, model: Any, count: int, memory: int, in_int8: bool) -> None:
        """`memory` is for a cache in 8 bits. A wider one holds as many tokens."""
        from genprm.backends.engine.pages import Pages  # Numba takes a while to load

        super().__init__(model, count)
        itemsize = (1 if in_int8 else model.dtype.itemsize) if bears_rounding(model) else 4
        self._pages = Pages(model.config.num_hidden_layers, self._heads, self._width, itemsize)
        self._pages.grow(memory // self._pages.elements_a_page)
        self._held: list[list[int]] = [[] for _ in range(count)]

    def grow(self) -> None:
        """For a sequence that is too long for the whole pool."""
        self._pages.grow(len(self._pages) * 5 // 4 + 1)

    def spare(self, lengths: Mapping[int, int]) -> int:
        """Tokens of room that would be left if these slots grew to these lengths, and the others were emptied."""
        full = {slot: len(self.tokens[slot]) // PAGE for slot in lengths}  # only these may stay shared
        shared = {page for slot in lengths for page in self._held[slot][: full[slot]]}
        others = sum(_pages_for(length) - full[slot] for slot, length in lengths.items())
        return (len(self._pages) - len(shared) - others) * PAGE

    def reuse(self, slot: int, source: int, length: int) -> None:
        self.tokens[slot], self._held[slot] = self.tokens[source][:length], list(self._held[source])

    def _provide(self, new: Mapping[int, list[int]]) -> None:
        """Give each slot pages for its new tokens, that no other slot holds."""
        for held, ids in zip(self._held, self.tokens, strict=True):
            del held[_pages_for(len(ids)) :]
        holders = Counter(chain(*self._held))
        free = sorted(set(range(len(self._pages))) - set(holders), reverse=True)  # the lowest are in memory already
        for slot, added in new.items():
            held, length = self._held[slot], len(self.tokens[slot])
            if length % PAGE and holders[held[-1]] > 1:
                holders[held[-1]] -= 1
                self._pages.copy(page := free.pop(), held[-1])
                held[-1] = page
            while len(held) < _pages_for(length + len(added)):
                held.append(free.pop())

    def _plan(self, new: Mapping[int, list[int]], positions: list[int]) -> None:
        self._provide(new)
        starts = {slot: len(self.tokens[slot]) for slot in new}
        spans = [(self._held[slot], range(start, start + len(new[slot]))) for slot, start in starts.items()]
        self._pages.plan(spans, self._group)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
        return self._pages.attend(layer, query.float() * scale, key, value).to(query.dtype)[None]
