"""Keys and values in pages, and attention over them at nearly the speed at which memory can be read.

torch's attention is slow on a CPU in 16 bits, and takes no 8. But `embedding_bag`, a weighted sum of a table's rows, is
fast in both. An output is such a sum of values. Scores are such a sum too, if a page of keys has a row a channel.
"""

import torch
from torch.nn.functional import embedding_bag

from genprm.models import int8, torch_hooks

PAGE = 64  # tokens


class Pages:
    """The system supplies a page's memory only when it is first used."""

    _trailer = 0  # elements that follow the numbers of a row

    def __init__(self, layers: int, heads: int, width: int, dtype: torch.dtype) -> None:
        self.layers, self.heads, self.width = layers, heads, width
        self._keys = torch.empty(0, layers, heads, width, PAGE + self._trailer, dtype=dtype)
        self._values = torch.empty(0, layers, heads, PAGE, width + self._trailer, dtype=dtype)
        self._scales = torch.empty(0, layers, heads, PAGE)  # of each key
        self._parts = self._keys, self._values, self._scales
        self.elements_a_page = sum(part.shape[1:].numel() for part in self._parts)

    def __len__(self) -> int:
        return min(map(len, self._parts))

    def grow(self, count: int) -> None:
        for part in self._parts:
            part.resize_(count, *part.shape[1:])

    def clear(self, page: int) -> None:
        """Places that are not written yet are read too. They get no weight, but must be numbers."""
        for part in self._parts:
            part[page] = 0

    def copy(self, page: int, source: int) -> None:
        for part in self._parts:
            part[page] = part[source]

    def write(self, layer: int, pages: torch.Tensor, places: torch.Tensor, *new: torch.Tensor) -> None:
        """`new` are keys and values, by token, head and channel."""
        keys, values, scales = self._stored(*(part.float().flatten(0, 1) for part in new))
        self._keys[pages, layer, :, :, places] = keys.unflatten(0, (-1, self.heads))
        self._values[pages, layer, :, places] = values.unflatten(0, (-1, self.heads))
        self._scales[pages, layer, :, places] = scales.view(-1, self.heads)

    def rows(self, pages: torch.Tensor, heads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Where the keys, values and scales of those pages and heads are. It is the same in every layer."""
        first = (pages * self.layers * self.heads + heads).int()[..., None]
        channels, places = torch.arange(self.width, dtype=torch.int), torch.arange(PAGE, dtype=torch.int)
        return first * self.width + channels, first * PAGE + places, first[..., 0]

    def tables(self, layer: int) -> list[torch.Tensor]:
        """What `rows` points into."""
        return [part.flatten(0, 1)[layer:].flatten(0, -2) for part in self._parts]

    def _stored(self, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return keys.to(self._keys.dtype), values.to(self._keys.dtype), torch.ones(len(keys))

    def asking(self, queries: torch.Tensor) -> torch.Tensor:
        """Queries as the stored keys need them."""
        return queries

    def sums(self, table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        """One for each line of `rows`."""
        weights = None if weights is None else weights.to(table.dtype)
        return embedding_bag(rows, table, mode="sum", per_sample_weights=weights).float()


class BytePages(Pages):
    """For a model in int8. Keys are turned and rounded as its activations are, and each value has its own range."""

    _trailer = 8  # a row's scale and offset, in float32

    def __init__(self, layers: int, heads: int, width: int) -> None:
        super().__init__(layers, heads, width, torch.uint8)

    def clear(self, page: int) -> None:
        super().clear(page)
        self._keys[page, ..., PAGE:] = torch.tensor([1.0, -int8.ZERO]).view(torch.uint8)

    def _stored(self, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        whole, scales = int8.unsigned(keys)
        return whole, torch_hooks.byte_rows(values), scales

    def asking(self, queries: torch.Tensor) -> torch.Tensor:
        return int8.turned(queries)

    def sums(self, table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        return torch_hooks.byte_sums(table, rows, weights)


class Singles:
    """Attention for tokens that each read the pages where they lie."""

    def __init__(self, pages: Pages, held: torch.Tensor, positions: torch.Tensor, group: int) -> None:
        """`held` has a line of pages for each token."""
        places = torch.arange(held.shape[1] * PAGE).view(-1, PAGE)
        self._pages, self._unseen = pages, (places > positions[:, None, None])[:, None]
        # The query heads of a group follow each other, so they find their page in the processor's cache.
        seen = ~self._unseen[..., 0].mT.expand(-1, -1, pages.heads * group)
        token, page, head = seen.nonzero(as_tuple=True)
        self._read, self._readers = (token, head, page), token * pages.heads * group + head
        self._rows = pages.rows(held[token, page], head // group)

    def attend(self, layer: int, queries: torch.Tensor) -> torch.Tensor:
        """The queries and the result have the shape (tokens, query heads, width)."""
        (keys, values, scales), (key_rows, value_rows, scale_rows) = self._pages.tables(layer), self._rows
        found = self._pages.sums(keys, key_rows, queries.flatten(0, 1).index_select(0, self._readers))
        scores = torch.empty(*queries.shape[:2], *self._unseen.shape[2:])
        scores[self._read] = found.mul_(scales.index_select(0, scale_rows))
        weights = scores.masked_fill_(self._unseen, -torch.inf).flatten(2).softmax(-1).view_as(scores)
        parts = self._pages.sums(values, value_rows, weights[self._read])
        return torch.zeros_like(queries.flatten(0, 1)).index_add_(0, self._readers, parts).view_as(queries)


class Span:
    """The keys and values of one sequence, widened for many of its tokens."""

    def __init__(self, pages: Pages, held: torch.Tensor, length: int) -> None:
        key_rows, value_rows, self._scale_rows = pages.rows(held, torch.arange(pages.heads)[:, None])
        self._key_rows, self._value_rows = key_rows.mT.reshape(-1, 1), value_rows.flatten(1)[:, :length].reshape(-1, 1)
        self._pages, self._length = pages, length

    def widened(self, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """By head, token and channel."""
        pages = self._pages
        keys, values, scales = pages.tables(layer)
        keys = pages.sums(keys, self._key_rows).view(pages.heads, pages.width, -1)
        keys *= scales[self._scale_rows].view(pages.heads, 1, -1)
        return keys.mT[:, : self._length], pages.sums(values, self._value_rows).view(pages.heads, -1, pages.width)
