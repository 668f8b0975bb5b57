import json
from pathlib import Path

import pytest
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.helpers import SMOL, write_jsonl

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 49152}
FAMILIES = {
    "qwen3_moe": TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gemma3": {"text_config": TEXT, "vision_config": SIZES | {"image_size": 28, "patch_size": 14}},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_adapted_weight_is_trained_and_fits(cli, small_run, trains_here, family):
    sizes = FAMILIES[family] | ({"mm_tokens_per_image": 4} if family == "gemma3" else {})
    AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained("base")
    AutoTokenizer.from_pretrained(SMOL).save_pretrained("base")
    cli("run", *small_run, "sft.model=./base", "sft.format=direct", "eval.baselines=[]")
    adapter = load_file("run/judge/adapter_model.safetensors")
    assert all(weight.any() for name, weight in adapter.items() if "lora_B" in name)
    assert json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]["failed"] == 0


def test_a_student_learns_a_verdict_that_only_the_context_gives(cli, small_run, trains_here, tmp_path):
    """Each refund is right under one rule and wrong under the other, so with no rule a judge gets half."""
    rows = [
        {"problem": f"Order {n}", "rule": f"Refunds are {word}", "steps": ["Refund it."], "label": label}
        for n in range(32)
        for word, label in (("allowed", -1), ("banned", 0))
    ]
    settings = [
        f"data.source={write_jsonl(tmp_path / 'rules.jsonl', rows)}",
        "teacher.model=labels",
        "sft.format=direct",
    ]
    settings += ["filter.agreement=none", "filter.per_solution=2", "eval.baselines=[]", "sft.dtype=float32"]
    settings += ["sft.learning_rate=0.01", "sft.epochs=10", "sft.batch_size=8", "sft.micro_batch_size=16"]
    found = []
    for context in ("rule", "[]"):
        cli("run", *small_run, *settings, "data.test_problems=8", f"data.context={context}")
        judge = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]["judge"]
        found.append((judge["error_accuracy"] + judge["clean_accuracy"]) / 2)
    assert found[0] >= 0.9 and found[1] == 0.5
