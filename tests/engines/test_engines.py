"""The slower checks of `make engines`: real vLLM, in process and as a server, llama-server and Ollama."""

import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import httpx2
import pytest
from tenacity import Retrying, stop_after_delay, wait_fixed

import genprm
from benchmarks import gpu_check
from genprm.backends.base import Request
from genprm.models import loading
from genprm.records import say
from genprm.runtime import loop
from genprm.store.folders import solutions_in
from tests.backends.contract import Contract, ask, opened
from tests.engines.to_gguf import write_gguf
from tests.helpers import ROOT, SMOL, free_port, lines_of, real_server, sums, write_jsonl

pytestmark = pytest.mark.engines
ON_CPU = {"dtype": "bfloat16", "engine_args": {"enforce_eager": True, "max_model_len": 2048}}
RUN = Path(os.environ.get("GENPRM_TEST_RUN", ROOT / "data/runs/quickstart"))


@pytest.fixture(scope="module", autouse=True)
def vllm_on_loopback():
    settings = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "DO_NOT_TRACK": "1"}
    settings |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "0-1"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


class TestLlamaServer(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("llama")
        write_gguf(SMOL, folder / "model.gguf")
        command = [Path(sys.prefix) / "llama/bin/llama-server", "-m", folder / "model.gguf", "--offline"]
        with real_server(command, folder / "log") as url, opened(f"openai:smol@{url}", folder) as client:
            yield client

    def test_it_answers_a_folder_of_requests(self, client, cli):
        """The file route from end to end. llama-server takes one request at a time, so a loop plays the batch."""
        words = ["judge", write_jsonl(Path("rows.jsonl"), sums(4)), "max_tokens=40", "temperature=0", "--judge"]
        cli(*words, "files:box", code=3)
        replies = []
        for row in lines_of(Path("box/requests.jsonl").read_text()):
            sent = httpx2.post(client.backend.url.removesuffix("/v1") + row["url"], json=row["body"], timeout=60)
            response = {"status_code": sent.status_code, "body": sent.json()}
            replies.append({"custom_id": row["custom_id"], "response": response, "error": None})
        write_jsonl(Path("box/replies.jsonl"), reversed(replies))
        found = lines_of(cli(*words, "files:box").out)
        assert not Path("box/requests.jsonl").read_text() and "error" not in [row["status"] for row in found]
        written = [row["response"]["body"]["usage"]["completion_tokens"] for row in replies]
        assert sorted(row["tokens"] for row in found) == sorted(written) and len(found) == 4


class TestOllama(Contract):
    prefill = False  # with the template that it picks for this model

    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        folder, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
        write_gguf(SMOL, folder / "model.gguf")
        (folder / "Modelfile").write_text("FROM ./model.gguf\nPARAMETER num_thread 1\n")
        ollama = Path(sys.prefix) / "ollama/bin/ollama"
        where = {
            "env": os.environ | {"OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "HOME": str(folder)},
            "cwd": folder,
        }
        where["env"]["OLLAMA_CONTEXT_LENGTH"] = "600"
        with subprocess.Popen([ollama, "serve"], **where) as server:
            try:
                for attempt in Retrying(stop=stop_after_delay(60), wait=wait_fixed(1), reraise=True):
                    with attempt:
                        subprocess.run([ollama, "create", "smol"], check=True, **where)
                with opened(f"openai:smol@http://{address}/v1", folder) as client:
                    yield client
            finally:
                server.terminate()

    @pytest.mark.parametrize(
        ("digits", "finish"), [([450], "length"), ([700], "too_long"), ([200, 200], "length"), ([300, 400], "too_long")]
    )
    def test_a_prompt_past_the_context_is_too_long(self, client, digits, finish):
        turns = [
            turn
            for count in digits
            for turn in (say("user", f"{'7' * count}\nTell me a story."), say("assistant", "Go on."))
        ]
        (reply,) = ask(client, Request(tuple(turns[:-1]), 1, temperature=0))
        assert reply.finish == finish, reply


class TestVllm(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        settings = ON_CPU | {"engine_args": {"enforce_eager": True}}
        with opened(f"vllm:{SMOL}", tmp_path_factory.mktemp("cache"), **settings) as client:
            yield client

    def test_it_fits_its_context_and_takes_a_full_batch(self, client):
        loop.wait(client.start())
        config = client.backend._llm.vllm_config
        assert config.model_config.original_max_model_len == -1 and config.scheduler_config.max_num_seqs > 128


class TestVllmServer(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def client(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("vllm")
        command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", SMOL, "--enforce-eager"]
        command += ["--dtype", "bfloat16", "--max-model-len", "2048"]
        with real_server(command, folder / "log") as url, opened(f"openai:{SMOL}@{url}", folder) as client:
            yield client


def test_a_trained_adapter_gives_the_same_verdicts_on_transformers_and_vllm():
    rows = list(islice(solutions_in(next(RUN.glob("data/*/test.jsonl"))), 100))
    verdicts = []
    for engine, settings in (("hf", {"dtype": loading.placement()[1]}), ("vllm", ON_CPU)):
        with genprm.load_judge(f"{engine}:{RUN}", **settings) as judge:
            critiques = judge.critique_many((row.problem, row.steps) for row in rows)
        assert {0, -1} <= {critique.first_error for critique in critiques}
        verdicts.append([(critique.status, critique.first_error) for critique in critiques])
    same = sum(ours == theirs for ours, theirs in zip(*verdicts, strict=True))
    print(f"\nThe same status and first error on {same} of {len(rows)} solutions.")
    assert same >= 97


def test_every_step_of_the_gpu_check_runs_on_a_cpu(tmp_path):
    steps = gpu_check.check(tmp_path / "result.json", tiny=True)["steps"]
    assert [name for name, step in steps.items() if not step["ok"]] == ["run out of memory"], steps
