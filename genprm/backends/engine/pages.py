"""Keys and values in pages of integers, with a scale for each, and attention over them where they lie.

A token's result is the same to the last bit whatever else is in its pass.
"""

import numpy as np
import torch

from genprm.models import kernels, torch_hooks
from genprm.models.attention import PAGE
from genprm.models.kernels import Array

_TOP = {1: 127, 2: 2**15 - 1, 4: 2**24}  # the largest integer, by its bytes


class Pages:
    """The system supplies a page's memory only when it is first used."""

    def __init__(self, layers: int, heads: int, width: int, itemsize: int) -> None:
        self._layers, self._heads, self._width = layers, heads, width
        self._top, kind = _TOP[itemsize], f"i{itemsize}"
        self._parts = [
            np.empty((0, layers * heads, width, PAGE), kind),  # keys, turned as int8 activations are
            np.empty((0, layers * heads, PAGE, width + -width % PAGE), kind),  # values, as wide as the loop reads
            np.empty((0, layers * heads, 2, PAGE), np.float32),  # the scales of both
        ]
        self.elements_a_page = sum(int(np.prod(part.shape[1:])) for part in self._parts)

    def __len__(self) -> int:
        return len(self._parts[0])

    def grow(self, count: int) -> None:
        for index, old in enumerate(self._parts):
            self._parts[index] = np.empty((count, *old.shape[1:]), old.dtype)
            self._parts[index][: len(old)] = old

    def copy(self, page: int, source: int) -> None:
        for part in self._parts:
            part[page] = part[source]

    def plan(self, sequences: list[tuple[list[int], range]], group: int) -> None:
        """For a pass. Each sequence has its pages, and the positions of its new tokens."""
        held = np.zeros((len(sequences), max(len(pages) for pages, _ in sequences)), int)
        where: list[tuple[int, int]] = []
        blocks = []
        for line, (pages, positions) in enumerate(sequences):
            held[line, : len(pages)] = pages
            rows = range(len(where) * group, (len(where) + len(positions)) * group)
            blocks += [(line, first, min(kernels.BLOCK, rows.stop - first)) for first in rows[:: kernels.BLOCK]]
            where += [(pages[position // PAGE], position % PAGE) for position in positions]
        stride, self._group = self._layers * self._heads, group
        self._where = np.array(where) * [stride, 1]
        self._plan = held * stride, np.concatenate([positions for _, positions in sequences]), np.array(blocks)

    def attend(self, layer: int, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """All are by token, head and channel. The queries are scaled."""
        if layer >= self._layers or {keys.shape, values.shape} != {(len(self._where), self._heads, self._width)}:
            raise ValueError(
                "The model's keys and values do not match its configuration."
            )  # the loops would not notice
        cache = tuple(part.reshape(-1, *part.shape[2:])[layer * self._heads :] for part in self._parts)
        torch_hooks.on_each_thread(kernels.write_pages, cache, (_array(keys), _array(values)), self._where, self._top)
        grouped = _array(queries.unflatten(1, (self._heads, self._group)))
        output = np.empty_like(grouped)
        torch_hooks.on_each_thread(kernels.attend, cache, grouped, self._plan, output)
        return torch.from_numpy(output).flatten(1, 2)


def _array(tensor: torch.Tensor) -> Array:
    return tensor.float().contiguous().numpy()
