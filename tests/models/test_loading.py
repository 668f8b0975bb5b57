"""Families of models that are not built like Llama."""

import asyncio
import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from genprm.backends.base import Request, Spec
from genprm.backends.engine.backend import TransformersBackend
from genprm.config.settings import Engine, Sft
from genprm.errors import GenprmError
from genprm.models import loading, torch_hooks
from genprm.records import say
from genprm.runtime import loop
from genprm.training import memory
from genprm.training.student import new_student
from tests.helpers import SMOL

SIZES = {"vocab_size": 49152, "hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
LAYERS = SIZES | {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
EYES = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
FAMILIES = {
    "falcon_mamba": SIZES | {"num_hidden_layers": 2},
    "jamba": LAYERS | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
    "falcon_h1": LAYERS | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8},
    "nemotron_h": LAYERS
    | {"hybrid_override_pattern": "M*", "mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 1, "chunk_size": 8},
    "mistral3": {"text_config": LAYERS | {"model_type": "mistral"}, "vision_config": EYES | {"num_attention_heads": 2}},
}


def saved(family, folder):
    torch.manual_seed(0)
    kind = AutoModelForImageTextToText if family == "mistral3" else AutoModelForCausalLM
    kind.from_config(AutoConfig.for_model(family, **FAMILIES[family])).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
    return str(folder)


def reply_of(base, adapter, dtype, request):
    async def work():
        await backend.start()
        return await asyncio.wait_for(backend.complete(request), 60)

    backend = TransformersBackend(Spec("hf", base), adapter, Engine(dtype=dtype, device="cpu", concurrency=2))
    backend._whole_pass = 16  # so that the prompt is read in pieces
    return loop.wait(work())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_student_of_each_family_learns_and_then_judges_on_a_cpu(tmp_path, family):
    base, settings = saved(family, tmp_path / "base"), Sft(rank=2)
    assert memory.estimate(base, settings, "float32", 8, 8).weights > 0
    student, request = new_student(base, settings, "float32", "cpu", head=False), Request((say("user", "Hi"),), 3)
    encoder = loading.load_encoder(base)
    ids = torch.tensor([encoder.prompt(request.messages)])
    student(input_ids=ids, labels=ids).loss.backward()
    for weight in student.parameters():
        if weight.requires_grad:
            weight.data -= weight.grad  # which every adapted layer has
    student.save_pretrained(tmp_path / "judge")
    wanted = student.eval().generate(input_ids=ids, max_new_tokens=3, do_sample=False)[0, ids.shape[1] :]
    assert reply_of(base, tmp_path / "judge", "float32", request).text == encoder.decode(wanted)
    if torch_hooks.has_int8():
        assert reply_of(base, None, "int8", request).completion_tokens == 3


def test_layers_that_a_student_lacks_are_named(tiny):
    with pytest.raises(GenprmError, match=r"sft\.target_modules does not suit .*no_such"):
        new_student(tiny(), Sft(target_modules=["no_such"]), "float32", "cpu", head=False)


def test_bitsandbytes_asks_the_hub_for_no_kernel(endpoint):
    """It would on a processor with bfloat16, so its module for processors is run again as if on one."""
    pytest.importorskip("kernels")
    program = (
        "from genprm.runtime import host; host.configure_process()\n"
        "import importlib, bitsandbytes.functional, bitsandbytes._ops, bitsandbytes.backends.cpu.ops as ops\n"
        "bitsandbytes.functional.has_avx512bf16 = lambda: True\n"
        "bitsandbytes._ops.register_kernel = lambda *_: lambda function: function\n"
        "assert importlib.reload(ops).gemm_4bit_forward_kernel is None"
    )
    environment = {name: value for name, value in os.environ.items() if name not in ("LOCAL_KERNELS", "HF_HUB_OFFLINE")}
    environment["HF_ENDPOINT"] = endpoint.url
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr, hasattr(endpoint, "headers")) == (0, "", False)


@pytest.mark.parametrize("head", [False, True])
def test_a_model_takes_no_kernels_from_the_hub(tiny, head):
    assert not loading.load_model(tiny(), "float32", head=head).use_kernels


@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, torch.AcceleratorError])
def test_a_full_gpu_is_named(tiny, monkeypatch, kind):
    def run_out(*_, **__):
        raise kind("CUDA error: out of memory")

    base = tiny()
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", run_out)
    with pytest.raises(GenprmError, match="The GPU has no room for"):
        loading.load_model(base, "float32")


def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, capfd):
    monkeypatch.setattr(loading, "has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert loading.placement()[0] == "cpu" and "driver 580" in capfd.readouterr().err
