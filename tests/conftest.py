import gc
import os
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from genprm.commands import cli as command_line
from genprm.runtime import host, progress
from tests.helpers import SMOL, Endpoint, sums, write_jsonl
from tests.lending import Lender

pytest.register_assert_rewrite("tests.backends.contract")
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tests hold a CPU's figures; `make gpu-check` is for a GPU
host.configure_process()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")

# Like DeepSeek-R1's: it deletes earlier thinking, and opens the tag itself.
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # the imports make a million objects, and next to no garbage
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Each trainer and each closed model asks for a collection, which would spend a second on the imports' objects."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("GENPRM_CACHE", str(tmp_path / "cache"))
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "GENPRM_DEBUG", "OUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    progress.note_once.cache_clear()


@pytest.fixture
def cli(capfd, monkeypatch):
    def run(*words, code=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["genprm", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            command_line.main()
        out, err = capfd.readouterr()
        assert ending.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def trains_here(monkeypatch):
    """The real worker without a process of its own, which would spend ten seconds on imports each time."""
    from genprm.training import launch, worker

    def run(command, **_):
        worker.train(Path(command[-1]))
        return SimpleNamespace(returncode=0)

    monkeypatch.setattr(launch, "subprocess", SimpleNamespace(run=run))


@pytest.fixture
def endpoint():
    server = Endpoint()
    yield server
    server.close()


@pytest.fixture(scope="session")
def lender():
    from transformers import AutoTokenizer

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AutoTokenizer, "from_pretrained", lender := Lender(AutoTokenizer.from_pretrained))
        lender.idle[SMOL] = []
        yield lender


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, lender):
    """A real architecture with random weights, and a real tokenizer whose padding token is its end token.

    The folder is shared, so a test that changes it takes a copy.
    """

    @cache
    def build(family="llama", thinking=False):
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(SMOL)
        tokenizer.chat_template = THINKING_TEMPLATE if thinking else tokenizer.chat_template
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
        if family in ("gpt2", "gpt_neox"):  # base models, and older than shared key heads
            tokenizer.chat_template = None
            del sizes["num_key_value_heads"], sizes["head_dim"]
        config = AutoConfig.for_model(family, vocab_size=len(tokenizer), eos_token_id=2, initializer_range=0.2, **sizes)
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(family)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        lender.idle[str(folder)] = []
        return str(folder)

    return build


@pytest.fixture
def small_run(tmp_path, tiny):
    """Arguments for a run on solutions that exist, with the calculator as teacher and a tiny student."""
    source = write_jsonl(tmp_path / "sums.jsonl", sums(24))
    settings = [f"data.source={source}", "data.label_count=", "data.test_problems=4", f"sft.model={tiny()}"]
    return ["smoke", *settings, "sft.epochs=1", "eval.max_tokens=8", "--out", "run"]
