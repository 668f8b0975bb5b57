import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from genprm.backends.vllm_engine import has_fused_experts

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 8, "head_dim": 4}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}


@pytest.mark.parametrize(
    ("family", "targets", "fused"),
    [("qwen3_moe", "all-linear", True), ("qwen3_moe", ["q_proj"], False), ("qwen3", "all-linear", False)],
)
def test_an_adapter_on_a_mixtures_experts_is_known_for_one(tmp_path, family, targets, fused):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **SIZES, **EXPERTS))
    get_peft_model(model, LoraConfig(target_modules=targets)).save_pretrained(tmp_path)
    assert has_fused_experts(tmp_path) == fused
