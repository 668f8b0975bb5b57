"""Every private or unstable part of torch, transformers and accelerate that we call. Check these after an upgrade."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


def has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def has_amx() -> bool:
    return bool(torch.cpu._is_amx_tile_supported())


def has_avx2() -> bool:
    return bool(torch.cpu._is_avx2_supported())


def has_avx512() -> bool:
    return bool(torch.cpu._is_avx512_supported())


def has_int8() -> bool:
    return bool(torch.backends.mkldnn.is_available()) and has_avx2()


def has_vnni() -> bool:
    return bool(torch.cpu._is_vnni_supported())


def packed_product(layer: torch.nn.Linear) -> Callable[[torch.Tensor], torch.Tensor]:
    """The layer's product, on weights that are laid out for oneDNN once, and not at every call."""
    packed, bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 64), layer.bias
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


def int8_product(weights: torch.Tensor, scales: torch.Tensor, zero: int) -> Callable[..., torch.Tensor]:
    """From unsigned 8-bit inputs, in which `zero` stands for 0, to outputs of a floating type."""
    if not has_avx512():
        return _int8_convolution(weights, scales, zero)
    packed = torch.ops.onednn.qlinear_prepack(weights, [64, weights.shape[1]])
    zeros = torch.zeros(len(weights), dtype=torch.long)
    return lambda inputs, dtype: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, zero, packed, scales, zeros, None, 1.0, 0, dtype, "none", [], ""
    )


def _int8_convolution(weights: torch.Tensor, scales: torch.Tensor, zero: int) -> Callable[..., torch.Tensor]:
    """The same product, as a 1x1 convolution over a picture that has a pixel for each row.

    With AVX2 alone, oneDNN's product lays the weights out anew at every call, which takes as long as 18 rows do.
    Its convolution keeps them laid out.
    """
    geometry = [1, 1], [0, 0], [1, 1], 1  # stride, padding, dilation, groups
    usual_shape = [1, weights.shape[1], 1, 64]
    packed = torch.ops.onednn.qconv_prepack(weights[:, :, None, None], scales, 1.0, zero, *geometry, usual_shape)
    zeros, convolve = torch.zeros(len(weights), dtype=torch.long), torch.ops.onednn.qconv_pointwise.default

    def product(inputs: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        picture = inputs[None, None].permute(0, 3, 1, 2)
        outputs = convolve(picture, 1.0, zero, packed, scales, zeros, None, *geometry, 1.0, 0, dtype, "none", [], "")
        return outputs.permute(0, 2, 3, 1)[0, 0]

    return product


_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_OPENMP = ctypes.CDLL(torch._C.__file__)


def on_each_thread(work: Callable[..., None], *arguments: Any) -> None:
    """Call `work(part, parts, *arguments)` for every part, on torch's own threads, which others would stall."""
    parts = torch.get_num_threads()
    if parts == 1 or not hasattr(_OPENMP, "GOMP_parallel"):
        return work(0, 1, *arguments)
    waiting, errors = iter(range(parts)), list[BaseException]()

    def task(_: object) -> None:
        try:
            for part in waiting:
                work(part, parts, *arguments)
        except BaseException as error:  # ctypes would print it and go on
            errors.append(error)

    _OPENMP.GOMP_parallel(_TASK(task), None, parts, 0)
    task(None)  # any part that is left
    if errors:
        raise errors[0]


def use_attention(model: Any, name: str, attend: Callable[..., Any], masked: bool) -> None:
    """Put our own attention into a model. Unless `masked`, transformers builds no mask for it."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    AttentionInterface.register(name, attend)
    if masked:
        AttentionMaskInterface.register(name, eager_mask)
    model.set_attn_implementation(name)


@contextmanager
def attending(model: Any, name: str, attend: Callable[..., Any]) -> Iterator[None]:
    """`use_attention`, with no mask, for a while."""
    before = model.config._attn_implementation
    use_attention(model, name, attend, masked=False)
    try:
        yield
    finally:
        model.set_attn_implementation(before)


def keep_to_one_gpu(arguments: Any) -> None:
    """Left alone, a Trainer in one process spreads over all GPUs, and so grows the batch."""
    arguments._n_gpu = min(1, arguments.n_gpu)


def shard_on_cpus(trainer: Any) -> None:
    """accelerate turns FSDP on for accelerators only, though torch shards over CPU processes just the same."""
    from accelerate import DistributedType, FullyShardedDataParallelPlugin

    state = trainer.accelerator.state
    state.distributed_type = DistributedType.FSDP
    state.fsdp_plugin = FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args)
    if state.mixed_precision != "no":
        state.fsdp_plugin.set_mixed_precision(state.mixed_precision)
    trainer.is_fsdp_enabled = True
