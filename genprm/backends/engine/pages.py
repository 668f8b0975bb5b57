"""Attention for a token or two of each sequence, over a float16 cache, at the speed at which memory can be read.

While a large model with as many key heads as query heads writes, reading its cache takes as long as its products do.
torch's attention is slow in 16 bits on a CPU, but `embedding_bag`, a weighted sum of a table's rows, is not. An output
is such a sum of values. Scores are such a sum too, if each page of keys is stored turned, with a row for each channel.
"""

import torch
from torch.nn.functional import embedding_bag

PAGE = 64  # tokens
DTYPE = torch.float16


def turned(keys: torch.Tensor) -> torch.Tensor:
    """The keys of a layer, by slot, head, page, place in the page and channel."""
    slots, heads, _, width = keys.shape
    return keys.view(slots, heads, -1, width, PAGE).mT


def widened(keys: torch.Tensor, values: torch.Tensor, slot: int, length: int, dtype: torch.dtype) -> list[torch.Tensor]:
    """A slot's first keys and values, as torch's attention takes them. Only contiguous numbers are widened quickly."""
    held = turned(keys)[slot, :, : -(-length // PAGE)].flatten(1, 2), values[slot, :, :length]
    return [part.contiguous().to(dtype)[:, :length] for part in held]


class Reading:
    """Which pages some tokens attend to. It is the same in every layer."""

    def __init__(self, slots: torch.Tensor, positions: torch.Tensor, shape: torch.Size) -> None:
        _, heads, room, width = shape
        places = torch.arange((int(positions.max()) // PAGE + 1) * PAGE).view(-1, PAGE)
        self._unseen = (places > positions[:, None, None])[:, None]
        self._read = (~self._unseen[..., 0]).expand(-1, heads, -1).nonzero(as_tuple=True)
        token, head, page = self._read
        first = ((slots[token] * heads + head) * (room // PAGE) + page)[:, None]
        self._channels, self._places = first * width + torch.arange(width), first * PAGE + torch.arange(PAGE)
        self._readers = token * heads + head

    def attend(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """`queries` are scaled, and they and the result have the shape (tokens, heads, width)."""
        tokens, heads, width = queries.shape
        asking = queries.to(DTYPE).flatten(0, 1)[self._readers]
        scores = torch.empty(tokens, heads, *self._unseen.shape[2:])
        scores[self._read] = _sums(keys.view(-1, PAGE), self._channels, asking)
        weights = scores.masked_fill_(self._unseen, -torch.inf).flatten(2).softmax(-1).view_as(scores)
        parts = _sums(values.view(-1, width), self._places, weights[self._read].to(DTYPE))
        return torch.zeros(tokens * heads, width).index_add_(0, self._readers, parts).view_as(queries)


def _sums(table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return embedding_bag(rows, table, mode="sum", per_sample_weights=weights).float()
