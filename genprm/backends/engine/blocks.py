"""Causal attention as plain products. On a CPU with bfloat16 but no AMX, that is faster than the fused kernel."""

from typing import Any

import torch

from genprm.models import torch_hooks
from genprm.models.attention import bears_rounding

_BLOCK = 96  # tokens


def products_suit(model: Any) -> bool:
    return model.device.type == "cpu" and model.dtype == torch.bfloat16 and bears_rounding(model)


def suits(model: Any) -> bool:
    return products_suit(model) and not torch_hooks.has_amx()


def in_blocks(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Each block of queries meets only the keys up to its end, so nearly half of the scores are never computed.

    `queries` are scaled, belong to the last of the keys, and have the shape (key heads, tokens, group, width).
    `mask` has a row for each token and member of the group.
    """
    _, count, group, _ = queries.shape
    output = torch.empty_like(queries)
    for start in range(0, count, _BLOCK):
        stop = min(count, start + _BLOCK)
        seen = keys.shape[1] - count + stop
        block_mask = mask[start * group : stop * group, :seen]
        weights = torch.baddbmm(block_mask, queries[:, start:stop].flatten(1, 2), keys[:, :seen].mT).softmax(-1)
        output[:, start:stop] = (weights @ values[:, :seen]).unflatten(1, (-1, group))
    return output
