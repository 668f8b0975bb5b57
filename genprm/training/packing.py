"""How a batch goes through the model: whole, in parts of like length, or packed into one row with no padding."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.functional import scaled_dot_product_attention as attention
from torch.nn.utils.rnn import pad_sequence

from genprm.models.tokens import IGNORE
from genprm.records import Json

PADDING = {"input_ids": 0, "labels": IGNORE}


@dataclass
class Pass:
    """One call of the model. `rows` and `places` have a line for each row, and a column for each of its tokens."""

    rows: Json
    places: torch.Tensor  # where the token is in the model's output, once that is flattened
    arguments: Json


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


def in_pairs(rows: list[Json], seed: int) -> list[Json]:
    """A random order in which rows with the same first prompt come two by two, and so share a pack."""
    chance = random.Random(seed)
    single: dict[tuple[int, ...], Json] = {}
    pairs = []
    for row in chance.sample(rows, len(rows)):
        reply = next(place for place, label in enumerate(row["labels"]) if label != IGNORE)
        prompt = tuple(row["input_ids"][:reply])
        if prompt in single:
            pairs.append([single.pop(prompt), row])
        else:
            single[prompt] = row
    rest = list(single.values())
    while len(rest) > 1:
        pairs.append([rest.pop(), rest.pop()])
    chance.shuffle(pairs)
    return [row for pair in pairs for row in pair] + rest


def packed(batch: Json) -> Pass:
    """A start that rows share, such as the system prompt or a problem, is there once. The model needs `attend`."""
    known: dict[tuple[int, int], int] = {}  # a token's place, by the place of the one before it and its own id
    positions: list[int] = []
    spans: list[tuple[torch.Tensor, int]] = []
    all_places = []
    for ids, length in zip(batch["input_ids"].tolist(), lengths(batch), strict=True):
        places, before = [-1], len(known)
        for token in ids[:length]:
            places.append(known.setdefault((places[-1], token), len(known)))
        shared = length - (len(known) - before)
        positions += range(shared, length)
        all_places.append(torch.tensor(places[1:]))
        if shared < length:
            spans.append((all_places[-1], shared))
    arguments = {
        "input_ids": torch.tensor([[token for _, token in known]]),
        "position_ids": torch.tensor([positions]),
        "spans": spans,
    }
    table = pad_sequence(all_places, batch_first=True)
    return Pass({name: batch[name][:, : table.shape[1]] for name in PADDING}, table, arguments)


def attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, spans: Any, **options: Any) -> Any:
    """Each row attends to its own tokens alone, and gives the outputs of those that it brought to the pack."""
    sizes = [len(places) for places, _ in spans]
    order = torch.cat([places for places, _ in spans])
    rows = zip(*(part[0].transpose(0, 1)[order].split(sizes) for part in (query, key, value)), strict=True)
    dropout, scale = options.get("dropout", 0.0), options["scaling"]
    outputs = []
    for row, (_, shared) in zip(rows, spans, strict=True):
        queries, keys, values = (part.transpose(0, 1)[None] for part in row)
        output = attention(queries, keys, values, dropout_p=dropout, is_causal=True, scale=scale, enable_gqa=True)
        outputs.append(output.transpose(1, 2)[:, shared:])
    return torch.cat(outputs, 1), None
