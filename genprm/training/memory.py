"""Whether a student will fit, worked out from its configuration before any weight is loaded."""

import os
from dataclasses import dataclass, replace

import torch

from genprm.config.settings import Sft
from genprm.errors import GenprmError
from genprm.models import loading
from genprm.runtime import progress

_KEPT_A_NUMBER = 32  # activations that a layer keeps, for each number of its hidden state
_FOUR_BITS = 0.52  # bytes a weight, with its share of the scales
_TRAINED_BYTES = 16  # a float32 weight, its gradient, and Adam's two moments
_LOGIT_BYTES = 12  # a logit in float32, its log-softmax, and their gradient
_FULL_PASS = 16384  # tokens, which keep any GPU busy


@dataclass(frozen=True)
class Need:
    """Bytes in one process."""

    weights: float
    adapter: float
    kept: float  # activations, if all are kept for the backward pass
    recomputed: float  # and if each layer's are computed again
    logits: float

    def total(self, recomputes: bool) -> float:
        return self.weights + self.adapter + self.logits + (self.recomputed if recomputes else self.kept)

    def times(self, factor: float) -> "Need":
        """For a pass with so many times the tokens."""
        return replace(self, kept=factor * self.kept, recomputed=factor * self.recomputed, logits=factor * self.logits)

    def tokens_in(self, spare: float, tokens: int, recomputes: bool) -> int:
        """How many a pass may have in `spare` bytes, if this is the need for `tokens`."""
        return min(_FULL_PASS, int(tokens * spare / (self.total(recomputes) - self.weights - self.adapter)))


def estimate(base: str, settings: Sft, dtype: str, tokens: int, trained_tokens: int, shards: int = 1) -> Need:
    """For the largest pass, which has `tokens`. `dtype` is "int8" if any layers run so."""
    model = loading.skeleton(base)
    config, head = model.config.get_text_config(), model.get_output_embeddings()
    size = 2 if dtype in ("bfloat16", "float16") else 4
    layers = min(settings.top_layers or config.num_hidden_layers, config.num_hidden_layers)
    adapted = layers / config.num_hidden_layers
    products = [layer.weight for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer is not head]
    in_products = sum(weight.numel() for weight in products)
    weights = model.num_parameters() * size
    if settings.qlora:
        weights -= in_products * (size - _FOUR_BITS)
    elif dtype == "int8":
        weights -= in_products * (size - 1 - adapted)  # an adapted layer keeps its weights both ways
    state = tokens * config.hidden_size * size
    return Need(
        weights=weights / shards,
        adapter=settings.rank * sum(sum(weight.shape) for weight in products) * adapted * _TRAINED_BYTES / shards,
        kept=state * layers * _KEPT_A_NUMBER,
        recomputed=state * (layers + _KEPT_A_NUMBER),
        logits=trained_tokens * config.vocab_size * _LOGIT_BYTES,
    )


def capacity(device: str, processes: int) -> float:
    """Bytes for each process. On a CPU they share the machine's memory."""
    if device == "cuda":
        return float(torch.cuda.get_device_properties(int(os.environ.get("LOCAL_RANK", 0))).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / processes


def check_fit(base: str, settings: Sft, need: Need, recomputes: bool, room: float, on_gpu: bool) -> None:
    """The weights are known exactly, so they can refuse a run. The rest is a rule of thumb, and only warns."""
    where = "the GPU has" if on_gpu else "there are"
    if need.weights > room:
        remedies = ["name a smaller sft.model"]
        if on_gpu and not (settings.fsdp or settings.qlora):
            remedies.insert(0, "set sft.fsdp=true, if you have several GPUs")
        if not (settings.qlora or settings.fsdp):
            remedies.insert(0, "set sft.qlora=true, for 4-bit weights")
        raise GenprmError(
            f"the weights of {base} take {need.weights / 1e9:.1f} GB, and {where} {room / 1e9:.1f} GB: "
            + "; or ".join(remedies)
        )
    summary = f"Training needs about {need.total(recomputes) / 1e9:.1f} GB, and {where} {room / 1e9:.1f} GB."
    if need.total(recomputes) <= room:
        if need.total(recomputes) > room / 10:
            progress.note(summary, "dim")
        return
    changes = ["sft.micro_batch_size=1"] if settings.rows_a_pass > 1 else []
    if not recomputes:
        changes.append("sft.trainer.gradient_checkpointing=true")
    if not (settings.qlora or settings.fsdp):
        changes.append("sft.qlora=true")
    progress.warn(f"{summary} If it runs out, try {', '.join([*changes, 'or a lower sft.max_length'])}.")
