import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from genprm.backends.engine.backend import slots_for
from genprm.backends.engine.packed import PackedSlots
from genprm.models.attention import bears_rounding, has_plain_attention
from genprm.models.tokens import IGNORE
from genprm.training import packing
from genprm.training.lower_layers import LowerLayers
from genprm.training.student import layers_of

LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}


def small(family, **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    usual = AutoConfig.for_model(family)
    sizes |= {name: size for name, size in {"num_key_value_heads": 2, "head_dim": 8}.items() if hasattr(usual, name)}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, vocab_size=99, pad_token_id=0, initializer_range=0.2, **sizes, **changes)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("family", "changes", "batched"),
    [
        *((family, {}, True) for family in ("olmo2", "gemma", "gpt2", "phi3", "cohere", "starcoder2")),
        ("granite", {"embedding_multiplier": 12.0, "attention_multiplier": 0.02, "logits_scaling": 8.0}, True),
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 12}, False),
        ("mistral", {"sliding_window": 6}, False),
        ("gemma2", {}, False),
        ("nemotron", {}, False),
    ],
)
@torch.no_grad()
def test_a_long_and_a_short_sequence_get_the_logits_of_transformers(family, changes, batched):
    model = small(family, **changes)
    long, short = list(range(3, 23)), list(range(40, 49))
    wanted = torch.stack([model(torch.tensor([ids])).logits[0, -1] for ids in (long, short)])
    slots = slots_for(model, 2, 10**6)
    assert isinstance(slots, PackedSlots) == batched
    slots.fit(32, set())
    slots.forward({0: long[:5], 1: short[:4]}, {0: 0, 1: 0})
    slots.forward({0: long[5:19]}, {0: 0})
    assert torch.allclose(slots.forward({0: long[19:], 1: short[4:]}, {0: 1, 1: 1}), wanted, atol=1e-4)


@pytest.mark.parametrize(
    "family", ["deepseek_v3", "gpt_oss", "jamba", "mamba", "gptj", "roberta", "gemma3", "hrm_text"]
)
def test_other_kinds_of_attention_take_the_plain_path(family):
    assert not has_plain_attention(AutoConfig.for_model(family))


def test_scores_are_rounded_only_where_keys_have_no_bias():
    assert [bears_rounding(small(family)) for family in ("olmo2", "qwen2", "gpt2")] == [True, False, False]


@pytest.mark.parametrize(("family", "changes"), [("granite", {"embedding_multiplier": 12.0}), ("gpt2", {})])
def test_stored_lower_layers_give_the_same_logits(family, changes):
    model, ids = small(family, **changes), torch.arange(3, 12)[None]
    part = packing.whole({"input_ids": ids, "labels": ids.masked_fill(ids < 6, IGNORE)})
    lower = LowerLayers(layers_of(model)[1], 1)
    first = lower.call(model, part).logits
    layers_of(model)[1][0].apply(lambda layer: [weight.data.zero_() for weight in layer.parameters(recurse=False)])
    assert torch.allclose(lower.call(model, part).logits, first, atol=1e-5)
