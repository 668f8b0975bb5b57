"""A model's matrix products in 8-bit integers, on x86 processors, through the oneDNN kernels that torch ships.

Weights get a scale for each output, and activations one for each token, so a row's result does not depend on its
neighbours in the batch. A few channels of a language model's activations are far larger than the rest, and would leave
the rest no resolution. So both sides of a product are first turned by the same orthogonal matrix, which spreads those
channels out and leaves the product as it was. That needs no calibration text.
"""

import ctypes
import mmap
import sys
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import torch

from genprm.models import loading, torch_hooks
from genprm.models.layers import replaceable_layers
from genprm.runtime import host

ZERO = 128  # the fast kernels take unsigned activations
_ROWS_AT_ONCE = 1024  # of a weight matrix, so that its float32 copy stays in the processor's cache
_FEW = 60_000  # numbers, which one thread rounds in the time that it takes to start the others


def _rounded(rows: torch.Tensor, top: int, zero: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows, turned and rounded to 8-bit integers within `top` of `zero`, and the scale of each."""
    from genprm.models.kernels import round_rows  # Numba takes a while to load

    given = rows.detach().float().contiguous().numpy()
    whole, scales = np.empty(given.shape, np.uint8), np.empty((len(given), 1), np.float32)
    if given.size > _FEW:
        torch_hooks.on_each_thread(round_rows, given, whole, scales, top, zero)
    else:
        round_rows(0, 1, given, whole, scales, top, zero)
    return torch.from_numpy(whole), torch.from_numpy(scales)


class _Inputs:
    """Queries, keys and values read one tensor, and so do the two halves of a gated layer. It is rounded once."""

    def __init__(self) -> None:
        self._last: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if inputs is not self._last:
            whole, scales = _rounded(inputs.reshape(-1, inputs.shape[-1]), 127, ZERO)
            self._last, self._result = inputs, (whole, scales.to(inputs.dtype))
        return self._result


class _Product:
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, inputs: _Inputs) -> None:
        weights = torch.empty(weight.shape, dtype=torch.int8)
        all_scales = torch.empty(len(weights))
        # Without VNNI two products are added in 16 bits, and overflow in silence unless 2 * 255 * top < 32,768.
        top = 127 if torch_hooks.has_vnni() else 64
        for start in range(0, len(weights), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            whole, scales = _rounded(weight[part], top)
            weights[part], all_scales[part] = whole.view(torch.int8), scales[:, 0]
        self._product = torch_hooks.int8_product(weights, all_scales, ZERO)
        self._bias, self._inputs = bias, inputs

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        whole, scales = self._inputs(inputs)
        outputs = self._product(whole, inputs.dtype).mul_(scales)
        if self._bias is not None:
            outputs.add_(self._bias)
        return outputs.view(*inputs.shape[:-1], -1)


class _BothWays(torch.autograd.Function):
    """The gradient of a product's input is a product with the transposed weights, which is rounded in the same way."""

    @staticmethod
    def forward(context: Any, product: _Product, transposed: _Product, inputs: torch.Tensor) -> torch.Tensor:
        context.transposed = transposed
        return product(inputs)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None, torch.Tensor]:
        return None, None, context.transposed(gradient)


def _discard(weight: torch.Tensor) -> None:
    """Weights are pages of a mapped file. Those that were read would count as our memory until the whole file goes."""
    skipped = -weight.data_ptr() % mmap.PAGESIZE  # a page at either end may be a neighbour's too
    whole = (weight.nbytes - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and weight.is_contiguous() and whole > 0:
        start = ctypes.c_void_p(weight.data_ptr() + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(whole), mmap.MADV_DONTNEED)


def quantize(module: Any, gradients: bool = False) -> None:
    """Replace the product of every plain linear layer, and destroy its weights. `gradients` takes a second copy."""
    inputs = _Inputs()
    uses = Counter(weight.data_ptr() for _, weight in module.named_parameters(remove_duplicate=False))
    for layer in replaceable_layers(module):
        product: Any = _Product(layer.weight, layer.bias, inputs)
        if gradients:
            product = partial(_BothWays.apply, product, _Product(layer.weight.T, None, inputs))
        layer.forward = product  # type: ignore[method-assign]
        if uses[layer.weight.data_ptr()] == 1:  # the output layer may share the embeddings' weights
            _discard(layer.weight)
        layer.weight = torch.nn.Parameter(layer.weight.new_empty(0), requires_grad=False)
        host.trim_heap()  # the gaps between packed weights are never filled, and come to 2 GB for a 3B model


def widen(model: Any) -> None:
    """Give what `quantize` left of a model the processor's own floating type. See `loading.load_model`."""
    if loading.floating("int8") != "float32":
        return
    words, head = model.get_input_embeddings(), model.get_output_embeddings()
    if type(words) is torch.nn.Embedding and (head is None or head.weight is not words.weight):
        table = words.weight.detach()  # widened a row at a time, which saves a 3B model 0.5 GB
        words.forward = lambda ids: table[ids].float()  # type: ignore[assignment]
        words.weight = torch.nn.Parameter(table.new_empty(0), requires_grad=False)
    model.float()
