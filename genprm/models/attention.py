"""What a model's configuration says about its attention, and so which fast paths give the model's own logits."""

import math
from typing import Any

# A configuration that sets one of these attends in another way than by one causal softmax over all earlier tokens.
_DEPARTURES = (
    *("sliding_window", "attention_chunk_size", "keep_window_size"),  # over some of them
    *("attn_logit_softcapping", "alibi", "lambda_std_dev"),  # with other scores
    *("kv_lora_rank", "kv_channels", "num_kv_shared_layers", "v_head_dim"),  # with keys and values of other shapes
    "H_cycles",  # several times in one layer
    *("is_encoder_decoder", "encoder_layers", "type_vocab_size", "use_bidirectional_attention"),  # as an encoder
)
_BY_LENGTH = ("longrope", "dynamic")  # rotations that depend on the longest sequence of a pass
_MISDECLARED = ("bert-generation", "codegen", "gptj", "nemotron")  # they claim the interface, and do not hand on to it
PAGE = 64  # tokens that a large model caches together


def has_plain_attention(config: Any) -> bool:
    """Whether every layer is causal softmax attention, reached through transformers' attention interface."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    kind = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if kind is None or not kind.is_backend_compatible() or config.get_text_config() is not config:
        return False
    if config.model_type in _MISDECLARED or any(getattr(config, name, None) for name in _DEPARTURES):
        return False
    rotation = getattr(config, "rope_parameters", None) or {}
    layers = set(getattr(config, "layer_types", None) or ())
    return layers <= {"full_attention"} and rotation.get("rope_type") not in _BY_LENGTH


def short_context(config: Any) -> float:
    """With LongRoPE, as in Phi, the length beyond which every position of a sequence gets another rotation."""
    rotation = getattr(config, "rope_parameters", None) or {}
    return rotation["original_max_position_embeddings"] if rotation.get("rope_type") == "longrope" else math.inf


def bears_rounding(model: Any) -> bool:
    """Whether attention scores may be rounded to bfloat16, as plain products do and the fused kernel does not.

    A bias on the keys, as Qwen2 has, can make the scores so large that the rounding hides their differences.
    """
    keys = [layer for name, layer in model.named_modules() if name.endswith(".k_proj")]
    return bool(keys) and all(getattr(layer, "bias", None) is None for layer in keys)
