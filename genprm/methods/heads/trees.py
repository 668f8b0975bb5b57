"""A scalar head's logits for rows that share prefixes, such as two candidates for one step.

Such rows go through the model as one tree: each shared token once, under a mask that shows a token only its own row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from genprm.backends.engine.blocks import in_blocks
from genprm.backends.engine.slots import shared_length
from genprm.models import torch_hooks
from genprm.models.attention import has_plain_attention

_LARGEST = 2048  # tokens; the mask grows with the square


@dataclass
class _Tree:
    ids: list[int] = field(default_factory=list)
    places: dict[int, list[int]] = field(default_factory=dict)  # for each row, where its tokens are


def worth_sharing(first: Sequence[int], second: Sequence[int]) -> bool:
    return 2 * shared_length(first, second) >= len(second)


def _trees(rows: Sequence[list[int]], sharing: bool) -> list[_Tree]:
    trees, last = list[_Tree](), 0
    for number in sorted(range(len(rows)), key=rows.__getitem__):  # so each shares most with the one before it
        row, shared = rows[number], shared_length(rows[last], rows[number])
        if not (trees and sharing and worth_sharing(rows[last], row)) or len(trees[-1].ids + row[shared:]) > _LARGEST:
            trees.append(_Tree())
            shared = 0
        tree = trees[-1]
        new = range(len(tree.ids), len(tree.ids) + len(row) - shared)
        tree.places[number], last = [*tree.places.get(last, [])[:shared], *new], number
        tree.ids += row[shared:]
    return trees


def _of_like_size(trees: list[_Tree]) -> Iterator[list[_Tree]]:
    left = sorted(trees, key=lambda tree: -len(tree.ids))
    while left:
        yield (part := [tree for tree in left if len(tree.ids) >= 0.8 * len(left[0].ids)])
        left = left[len(part) :]


def _layout(trees: list[_Tree], width: int, like: torch.Tensor) -> dict[str, torch.Tensor]:
    """Padding goes on the right, where causal attention never looks, so plain rows need no mask."""
    if all(len(tree.places) == 1 for tree in trees):
        return {}
    positions = torch.zeros(len(trees), width, dtype=torch.long, device=like.device)
    seen = torch.eye(width, dtype=torch.bool, device=like.device).repeat(len(trees), 1, 1)
    for number, tree in enumerate(trees):
        for places in map(positions.new_tensor, tree.places.values()):
            positions[number, places] = torch.arange(len(places), device=like.device)
            seen[number, places[:, None], places] = True
    mask = like.new_zeros(seen.shape).masked_fill(~seen.tril(), -torch.inf)
    return {"position_ids": positions, "attention_mask": mask[:, None]}


def head_logits(model: Any, rows: Sequence[list[int]]) -> list[torch.Tensor]:
    """For each row, one logit a token."""
    like, found = next(model.parameters()), dict[int, torch.Tensor]()
    trees = _trees(rows, has_plain_attention(getattr(model, "module", model).config))
    # Ranks must keep in step, and on a GPU one more pass costs more than the padding that it saves.
    for part in _of_like_size(trees) if like.is_cpu and not torch.distributed.is_initialized() else [trees]:
        ids = pad_sequence([torch.tensor(tree.ids) for tree in part], batch_first=True).to(like.device)
        logits = model(input_ids=ids, use_cache=False, **_layout(part, ids.shape[1], like)).logits[..., 0].float()
        for tree, of_tree in zip(part, logits if logits.requires_grad else logits.cpu(), strict=True):
            found |= {number: of_tree[places] for number, places in tree.places.items()}
    return [found[number] for number in range(len(rows))]


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, **options: Any) -> tuple[torch.Tensor, None]:
    grouped = (query * options["scaling"]).unflatten(1, (key.shape[1], -1)).transpose(2, 3)
    masks = mask[:, 0].repeat_interleave(grouped.shape[3], 1)
    rows = [in_blocks(*row) for row in zip(grouped, key, value, masks, strict=True)]
    return torch.stack(rows).transpose(1, 2).flatten(2, 3), None


def use_blocks(model: Any) -> None:
    """For whole passes through a model with plain attention."""
    torch_hooks.use_attention(model, "genprm_blocks", _attend, masked=True)
