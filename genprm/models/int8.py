"""A model's matrix products in 8-bit integers, on x86 processors, through the oneDNN kernels that torch ships.

Weights get a scale for each output, and activations one for each token, so a row's result does not depend on its
neighbours in the batch. A few channels of a language model's activations are far larger than the rest, and would leave
the rest no resolution. So both sides of a product are first turned by the same orthogonal matrix, which spreads those
channels out and leaves the product as it was. That needs no calibration text.
"""

import ctypes
import math
import mmap
import sys
from collections import Counter
from functools import cache, partial
from typing import Any

import torch

from genprm.models import loading, torch_hooks
from genprm.models.layers import replaceable_layers
from genprm.runtime import host

_BLOCK = 64  # channels that are mixed; the cost of mixing grows with it
ZERO = 128  # the fast kernels take unsigned activations
_ROWS_AT_ONCE = 1024  # of a weight matrix, so that its float32 copy stays in the processor's cache


@cache
def _hadamard(size: int, dtype: torch.dtype) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.to(dtype)


def _mixed(rows: torch.Tensor) -> tuple[torch.Tensor, float]:
    """The turned rows, and how many times too long they are."""
    block = math.gcd(rows.shape[-1], _BLOCK)
    return (rows.reshape(-1, block) @ _hadamard(block, rows.dtype)).view(rows.shape), math.sqrt(block)


def _rounded(rows: torch.Tensor, top: int = 127) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows, turned and rounded to 8-bit integers from -`top` to `top`, and the scale of each.

    With AMX these passes over memory can take as long as the product, so they stay in the rows' own type.
    """
    mixed, stretch = _mixed(rows)
    if mixed.dtype == torch.bfloat16:
        # Positive floats sort as their bits do, and integers compare four times as fast.
        largest = mixed.abs().view(torch.int16).amax(1, keepdim=True).view(torch.bfloat16).float()
        largest *= 1 + 2**-8  # so that rounding the factor carries no value past `top`
    else:
        largest = mixed.abs().amax(1, keepdim=True)
    factor = (top / largest.clamp_(min=1e-20)).to(mixed.dtype)
    return mixed.mul_(factor).round_().to(torch.int8), 1 / (factor.float() * stretch)


def unsigned(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """`_rounded`, with `ZERO` added."""
    whole, scales = _rounded(rows)
    return whole.view(torch.uint8).bitwise_xor_(ZERO), scales


def turned(rows: torch.Tensor) -> torch.Tensor:
    """For the other side of a product, if that is not rounded."""
    mixed, stretch = _mixed(rows)
    return mixed / stretch


class _Inputs:
    """Queries, keys and values read one tensor, and so do the two halves of a gated layer. It is rounded once."""

    def __init__(self) -> None:
        self._last: torch.Tensor | None = None

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if inputs is not self._last:
            whole, scales = unsigned(inputs.reshape(-1, inputs.shape[-1]))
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
            whole, scales = _rounded(weight.detach()[part].float(), top)
            weights[part], all_scales[part] = whole, scales[:, 0]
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
