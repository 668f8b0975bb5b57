"""The slots of a large model on a CPU. They draw pages from one pool, and share the pages of a common start.

So a long sequence takes no slot from the others, and memory follows what is held and not what might be.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from genprm.backends.engine import blocks
from genprm.backends.engine.pages import PAGE, BytePages, Pages, Singles, Span
from genprm.backends.engine.slots import BatchedSlots
from genprm.models.attention import bears_rounding

_FEW = 8  # tokens; for more, widening a sequence's pages once costs less than reading them for each


def _pages_for(length: int) -> int:
    return -(-length // PAGE)


class PagedSlots(BatchedSlots):
    def __init__(self, model: Any, count: int, memory: int, in_int8: bool) -> None:
        """`memory` is for a cache in 8 bits. A wider one holds as many tokens."""
        super().__init__(model, count)
        shape, rounds = (model.config.num_hidden_layers, self._heads, self._width), bears_rounding(model)
        self._dtype = model.dtype if rounds else torch.float32  # of attention's products
        floats = torch.float32 if self._dtype == torch.float32 else torch.float16
        self._pages = BytePages(*shape) if in_int8 and rounds else Pages(*shape, floats)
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
                self._pages.clear(page := free.pop())
                held.append(page)

    def _plan(self, new: Mapping[int, list[int]], positions: list[int]) -> None:
        self._provide(new)
        pages: list[int] = []
        single: list[int] = []
        lines, self._spans = [], []
        for slot, added in new.items():
            start, stop = len(self.tokens[slot]), len(self.tokens[slot]) + len(added)
            held = torch.tensor(self._held[slot])
            if len(added) <= max(1, _FEW // self._group):
                single += range(len(pages), len(pages) + len(added))
                lines += [held] * len(added)
            else:
                mask = self._mask(torch.arange(start, stop).repeat_interleave(self._group), stop).to(self._dtype)
                self._spans.append((slice(len(pages), len(pages) + len(added)), Span(self._pages, held, stop), mask))
            pages += [self._held[slot][position // PAGE] for position in range(start, stop)]
        self._written, self._single = torch.tensor(pages), torch.tensor(single)
        if single:
            held = pad_sequence(lines, batch_first=True)
            self._singles = Singles(self._pages, held, self._positions[self._single], self._group)

    def attend(self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> Any:
        query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
        self._pages.write(layer, self._written, self._positions % PAGE, key, value)
        queries = self._pages.asking(query.float() * scale)
        output = query.new_empty(query.shape)
        for rows, span, mask in self._spans:
            grouped = queries[rows].unflatten(1, (self._heads, self._group)).transpose(0, 1)
            keys, values = (part.to(self._dtype) for part in span.widened(layer))
            result = blocks.in_blocks(grouped.to(self._dtype), keys, values, mask)
            output[rows] = result.transpose(0, 1).flatten(1, 2)
        if len(self._single):
            output[self._single] = self._singles.attend(layer, queries[self._single]).to(output.dtype)
        return output[None]
