"""What a first run with a key, a GPU or another family of models meets."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import genprm
from benchmarks import gpu_check
from genprm.models import loading
from genprm.rewards import functions
from tests.helpers import SMOL, chat_reply


def test_an_azure_address_gets_its_way_out(cli):
    spec = "openai:m@http://127.0.0.1:9/openai/deployments/m?api-version=2024-10-21"
    assert "/openai/v1" in cli("judge", "bundled:examples", "--judge", spec, code=2).err


def test_a_local_model_says_that_it_ignores_extra_body(tiny, capfd):
    genprm.load_judge(f"hf:{tiny()}", extra_body={"reasoning_effort": "low"}).close()
    assert "set template_args" in " ".join(capfd.readouterr().err.split())


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, capfd):
    monkeypatch.setattr(loading, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert loading.placement()[0] == "cpu" and "driver 580" in capfd.readouterr().err


def test_a_reward_leaves_the_trainer_its_memory(monkeypatch):
    asked = {}
    monkeypatch.setattr(functions, "load_judge", lambda spec, **given: asked.update(given) or genprm.load_judge(spec))
    genprm.trl_reward("calculator")
    assert asked["engine_args"]["gpu_memory_utilization"] == 0.4


def test_a_teacher_that_thinks_about_the_stop_string_is_asked_without_it(endpoint):
    endpoint.answer = lambda body: "<think>I could use <verify></verify>. No need.</think>Step 1: Verdict: correct"
    try:
        judge = genprm.load_judge(endpoint.spec, tool="python")
    except genprm.GenprmError as error:
        pytest.skip(str(error))
    assert judge.critique("p", ["a"]).first_error == -1
    assert ["stop" in body for body in endpoint.bodies] == [True, False]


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


def test_the_gpu_check_says_when_there_is_none(monkeypatch):
    monkeypatch.setattr(loading, "placement", lambda: ("cpu", "float32"))
    monkeypatch.setattr("sys.argv", ["gpu_check"])
    with pytest.raises(genprm.GenprmError, match="no GPU"):
        gpu_check.main()


def test_the_gpu_checks_steps_run_on_a_cpu(tiny, trains_here, tmp_path, monkeypatch):
    """Its steps on vLLM are among the tests of `make engines`. Here they fail, and that must be said."""
    monkeypatch.setattr(gpu_check, "python_with_vllm", lambda: None)
    small = [f"sft.model={tiny()}", "sft.format=direct", "data.label_count=12", "sft.epochs=2", "data.test_problems=2"]
    steps = gpu_check.check(tmp_path, small)["steps"]
    assert [own["ok"] for own in steps.values()] == [True] * 3 + [False] * 3
    assert steps["judge on vLLM"]["error"] == "vLLM is not installed"


@pytest.mark.parametrize(("tokens", "status"), [(4096, "too_long"), (4095, "ok")])
def test_a_prompt_that_ollama_cut_is_no_verdict(endpoint, tokens, status):
    reply = chat_reply("Step 1: Fine.\nVerdict: correct", usage={"prompt_tokens": tokens, "completion_tokens": 9})
    endpoint.answer = lambda body: reply | {"system_fingerprint": "fp_ollama"}
    assert genprm.load_judge(endpoint.spec, format="thinkprm").critique("p", ["a"]).status == status
