"""llama.cpp's server as a backend. It gets the very token ids that our engine gets, and keeps its own prefix cache."""

import asyncio
import math
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import aiohttp

from benchmarks.harness import ROOT
from genprm.backends.base import LOCAL_MAX_TOKENS, Backend, Completion, Request
from genprm.backends.local import completion_of, verdict_pair
from genprm.models import loading
from genprm.models.tokens import Encoder
from genprm.records import Json, digest

HOME = ROOT / ".venv-llama"  # from `make peers`
SERVER = HOME / "build/bin/llama-server"
_SLOT_TOKENS = 1536
_LIKELIEST = 20  # tokens whose probabilities it returns


def converted(base: str, adapter: Path | None) -> Path:
    """The model at 8 bits (Q8_0), with the adapter merged in. It is kept, since converting takes minutes."""
    target = HOME / f"{digest(loading.weights_identity(base, adapter))}.gguf"
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=HOME) as folder:
            loading.load_model(base, "bfloat16", adapter).save_pretrained(folder)
            loading.load_encoder(base).tokenizer.save_pretrained(folder)
            draft, script = Path(folder) / "model.gguf", HOME / "llama.cpp/convert_hf_to_gguf.py"
            command = [sys.executable, str(script), folder, "--outtype", "q8_0", "--outfile", str(draft)]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(HOME / "extra")}, check=True)
            draft.rename(target)
    return target


class LlamaServer(Backend):
    def __init__(self, encoder: Encoder, weights: Path, slots: int) -> None:
        self.encoder, self.weights, self.concurrency = encoder, weights, slots

    def identity(self) -> Json:
        return {"engine": "llama.cpp"}

    async def start(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = {"--model": self.weights, "--host": "127.0.0.1", "--port": port, "--threads": os.cpu_count()}
        options |= {"--parallel": self.concurrency, "--ctx-size": self.concurrency * _SLOT_TOKENS}
        words = [str(word) for option in options.items() for word in option]
        self.process = subprocess.Popen([SERVER, *words, "--log-disable"])
        # It drops a connection that has been idle for seconds, so each request gets its own.
        connector, forever = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout()
        self._session = aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector, timeout=forever)
        while not await self._is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"llama-server ended with code {self.process.returncode}")
            await asyncio.sleep(0.5)

    async def _is_ready(self) -> bool:
        try:
            async with self._session.get("/health") as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    async def complete(self, request: Request) -> Completion:
        prompt, pairs = self.encoder.prompt(request.messages), self.encoder.verdict_ids(request.words)
        body = {"prompt": prompt, "n_predict": request.max_tokens or LOCAL_MAX_TOKENS, "cache_prompt": True}
        body |= {"temperature": 0, "top_k": 1, "n_probs": _LIKELIEST if pairs else 0, "return_tokens": True}
        body["stop"] = list(request.stop)
        async with self._session.post("/completion", json=body, raise_for_status=True) as response:
            reply = await response.json()
        odds = {}
        for place, token in enumerate(reply.get("completion_probabilities", [])):
            likely = {other["id"]: math.exp(other["logprob"]) for other in token["top_logprobs"]}
            pair = verdict_pair(request, pairs, token["id"])
            if pair:
                odds[place] = likely.get(pair[0], 0.0), likely.get(pair[1], 0.0)
        return completion_of(self.encoder, request, len(prompt), reply["tokens"], reply["stop_type"] == "eos", odds)

    async def close(self) -> None:
        await self._session.close()
        self.process.terminate()
        self.process.wait()
