"""How a batch goes through the model: whole, in parts of like length, or packed into one row with no padding."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.functional import scaled_dot_product_attention as attention

from genprm.models.tokens import IGNORE
from genprm.records import Json

PADDING = {"input_ids": 0, "labels": IGNORE}


@dataclass
class Pass:
    """One call of the model. `rows` and `places` have a line for each row, and a column for each of its tokens."""

    rows: Json
    places: torch.Tensor  # where the token is in the model's output, once that is flattened
    arguments: Json


@dataclass
class Layout:
    """Where the rows of a pack are."""

    table: torch.Tensor  # the place in the pack of each token of each row
    origins: torch.Tensor  # for each token of the pack, where the flattened table first has it
    spans: list[tuple[int, int, int]]  # of each row that brings tokens: its number, how many it shares, its length


def lengths(batch: Json) -> list[int]:
    """Up to each row's last label. What follows it changes no loss."""
    return list((batch["labels"] != IGNORE).cumsum(1).argmax(1).add(1).tolist())


def whole(batch: Json) -> Pass:
    ids = batch["input_ids"]
    return Pass(batch, torch.arange(ids.numel(), device=ids.device).view_as(ids), {"input_ids": ids})


def by_length(batch: Json, step: int) -> Iterator[Pass]:
    """Parts whose rows are within a fifth of each other's length, padded to a whole `step`.

    Sorting the whole data set would pad less, but a short row is mostly a flagged one, so batches would be one-sided.
    """
    sizes = lengths(batch)
    left = sorted(range(len(sizes)), key=lambda row: -sizes[row])
    while left:
        width = sizes[left[0]]
        part = [row for row in left if sizes[row] >= 0.8 * width]
        rows = {name: pad(batch[name][part, :width], (0, -width % step), value=fill) for name, fill in PADDING.items()}
        yield whole(rows)
        left = left[len(part) :]


def within(sizes: list[int], tokens: int, least: int = 1) -> list[list[int]]:
    """Row numbers in at `least` so many parts. Padded to its longest row, a part has at most `tokens`, or one row."""
    parts, left = list[list[int]](), sorted(range(len(sizes)), key=lambda row: -sizes[row])
    while left:
        for_later_parts = least - len(parts) - 1
        count = max(1, min(tokens // sizes[left[0]], len(left) - for_later_parts))
        parts.append(left[:count])
        left = left[count:]
    return parts


def in_groups(rows: list[Json], size: int, seed: int) -> list[Json]:
    """A random order in which rows with the same first prompt come `size` at a time, and so share a pack."""
    chance = random.Random(seed)
    waiting: dict[tuple[int, ...], list[Json]] = {}
    groups = []
    for row in chance.sample(rows, len(rows)):
        reply = next(place for place, label in enumerate(row["labels"]) if label != IGNORE)
        prompt = tuple(row["input_ids"][:reply])
        waiting.setdefault(prompt, []).append(row)
        if len(waiting[prompt]) == size:
            groups.append(waiting.pop(prompt))
    rest = [row for group in waiting.values() for row in group]
    while len(rest) >= size:
        groups.append([rest.pop() for _ in range(size)])
    chance.shuffle(groups)
    return [row for group in groups for row in group] + rest


def packed(batch: Json) -> Pass:
    """A start that rows share, such as the system prompt or a problem, is there once. The model needs an `attend`."""
    known: dict[tuple[int, int], int] = {}  # a token's place, by the place of the one before it and its own id
    positions: list[int] = []
    origins: list[int] = []
    spans: list[tuple[int, int, int]] = []
    table, sizes = list[list[int]](), lengths(batch)
    width, tensor = max(sizes), batch["input_ids"].new_tensor
    for row, (ids, length) in enumerate(zip(batch["input_ids"].tolist(), sizes, strict=True)):
        places, before = [-1], len(known)
        for token in ids[:length]:
            places.append(known.setdefault((places[-1], token), len(known)))
        shared = length - (len(known) - before)
        positions += range(shared, length)
        origins += range(row * width + shared, row * width + length)
        # Any place will do for padding, but a GPU adds up the gradients of equal places one after another.
        table.append([*places[1:], *range(length, width)])
        if shared < length:
            spans.append((row, shared, length))
    layout = Layout(tensor(table), tensor(origins), spans)
    arguments = {"input_ids": tensor([[token for _, token in known]]), "position_ids": tensor([positions])}
    return Pass({name: batch[name][:, :width] for name in PADDING}, layout.table, arguments | {"layout": layout})


def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, layout: Layout, **options: Any) -> Any:
    """Each row attends to its own tokens alone, and gives the outputs of those that it brought to the pack.

    It works in float32, in which a CPU takes the gradient twice as fast as in bfloat16.
    """
    sizes = [length for _, _, length in layout.spans]
    order = torch.cat([layout.table[row, :length] for row, _, length in layout.spans])
    rows = zip(*(part[0].transpose(0, 1)[order].float().split(sizes) for part in (query, key, value)), strict=True)
    dropout, scale = options.get("dropout", 0.0), options["scaling"]
    outputs = []
    for row, (_, shared, _) in zip(rows, layout.spans, strict=True):
        queries, keys, values = (part.transpose(0, 1)[None] for part in row)
        with torch.autocast("cpu", enabled=False):
            output = attention(queries, keys, values, dropout_p=dropout, is_causal=True, scale=scale, enable_gqa=True)
        outputs.append(output.transpose(1, 2)[:, shared:])
    return torch.cat(outputs, 1).to(query.dtype), None


def attend_at_once(module: Any, query: Any, key: Any, value: Any, mask: Any, *, layout: Layout, **options: Any) -> Any:
    """The same in one call, over rows that are padded for it alone. On a GPU a call costs more than that padding."""
    queries, keys, values = (part[0].transpose(0, 1)[layout.table].transpose(1, 2) for part in (query, key, value))
    dropout, scale = options.get("dropout", 0.0), options["scaling"]
    output = attention(queries, keys, values, dropout_p=dropout, is_causal=True, scale=scale, enable_gqa=True)
    return output.transpose(1, 2).flatten(0, 1)[layout.origins][None], None
