"""The base model with a fresh adapter: whole, in 4 bits, or with its layers in int8."""

import re
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

from genprm.config.settings import Sft
from genprm.errors import GenprmError, first_line
from genprm.models import int8, loading
from genprm.models.layers import bypassed_layers

_HEADS = ["score", "classifier"]


def new_student(base: str, settings: Sft, dtype: str, device: str, head: bool) -> Any:
    """With `head`, a scalar head takes the place of the language one."""
    targets = "all-linear" if settings.target_modules == ["all-linear"] else settings.target_modules
    lora = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=targets)
    lora.task_type = "TOKEN_CLS" if head else "CAUSAL_LM"
    lora.modules_to_save = _HEADS if head else None  # or "all-linear" would take the head too
    model = loading.load_model(base, dtype, None, device, head, _four_bits(dtype) if settings.qlora else None)
    unreached = [re.escape(name) for name in bypassed_layers(model)]  # by any gradient, which stops DDP
    if model.config.get_text_config() is not model.config:
        unreached.append(r".*(vision|audio|multi_modal).*")
    if "mamba" in model.config.model_type:  # peft refuses to adapt it
        unreached.append(r".*\.out_proj")
    lora.exclude_modules = "|".join(unreached) or None
    if settings.top_layers or dtype == "int8":
        name, layers = layers_of(model)
        lowest = max(0, len(layers) - (settings.top_layers or len(layers)))
        if settings.top_layers:
            _keep_to_top(lora, name, layers, lowest)
        if dtype == "int8":  # no gradient passes below the lowest adapter, so the layers there run forward only
            int8.quantize(layers[:lowest])
            int8.quantize(layers[lowest:], gradients=True)
            int8.widen(model)
    try:
        return get_peft_model(model, lora)
    except ValueError as error:
        raise GenprmError(f"sft.target_modules does not suit {base}: {first_line(error)}") from error


def _four_bits(dtype: str) -> BitsAndBytesConfig:
    """QLoRA's own choices: NF4, with the scales rounded too."""
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=["lm_head", "embed_out", *_HEADS],
    )


def layers_of(model: Any) -> tuple[str, Any]:
    depth = model.config.get_text_config().num_hidden_layers
    stacks = ((name, stack) for name, stack in model.named_modules() if isinstance(stack, torch.nn.ModuleList))
    return next((name, stack) for name, stack in stacks if len(stack) == depth and "vision" not in name)


def _keep_to_top(lora: LoraConfig, name: str, layers: Any, lowest: int) -> None:
    if lora.target_modules == "all-linear":  # which peft cannot keep to some layers
        parts = layers[lowest:].named_modules()
        linear = (path for path, part in parts if isinstance(part, torch.nn.Linear | Conv1D))
        lora.target_modules = {path.rpartition(".")[2] for path in linear}
    lora.layers_to_transform, lora.layers_pattern = list(range(lowest, len(layers))), name.rpartition(".")[2]
