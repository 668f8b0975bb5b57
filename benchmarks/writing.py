"""Engines on the same prompts and a model with random weights: how fast they write, and whether ours writes right.

Timed replies are sampled. A greedy random model repeats itself, and our drafts would then flatter us.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.harness import Json, serve_sides
from benchmarks.random_models import bundled_texts
from genprm.backends.base import Completion, Request, Spec
from genprm.backends.spec import backend_for
from genprm.config.settings import Engine
from genprm.formats.base import WORDS
from genprm.models import loading
from genprm.records import say
from genprm.runtime import host, loop

_WRITTEN = 64  # tokens a timed reply
_WARM_UP = 4  # further requests, which go first
_LOG_GAP = 0.1  # two engines round bfloat16 differently; a random model's logits spread by about 0.5
_SAME_SHARE = 0.9


def _requests(count: int) -> list[Request]:
    """Of about 100 to 400 tokens, after one system prompt."""
    chance, texts = random.Random(0), bundled_texts()
    asked = ("\n\n".join(chance.sample(texts, chance.randint(3, 10))) for _ in range(count))
    return [Request((say("system", texts[0]), say("user", text)), _WRITTEN, temperature=1.0) for text in asked]


def _prompts(job: Json) -> list[list[int]]:
    encoder = loading.load_encoder(job["model"])
    return [encoder.prompt(request.messages) for request in _requests(_WARM_UP + job["count"])]


def _replies(backend: Any, requests: list[Request]) -> list[Completion]:
    async def work() -> list[Completion]:
        return await asyncio.gather(*map(backend.complete, requests))

    return loop.wait(work())


def _pace(write: Callable[[list[Any]], int], prompts: list[Any]) -> Json:
    """`write` says how many tokens it wrote, and so has waited for the device. A few replies end early."""
    write(prompts[:_WARM_UP])
    began = time.perf_counter()
    written = write(prompts[_WARM_UP:])
    pace = written / (time.perf_counter() - began)
    return {"ok": written >= 0.5 * _WRITTEN * len(prompts[_WARM_UP:]), "tokens": written, "tokens_a_second": pace}


def ours(job: Json) -> Json:
    backend = backend_for(Spec("hf", job["model"]), None, Engine())
    loop.wait(backend.start())
    try:
        requests = _requests(_WARM_UP + job["count"])
        return _pace(lambda some: sum(reply.completion_tokens for reply in _replies(backend, some)), requests)
    finally:
        loop.wait(backend.close())


def _model_and_settings(job: Json) -> tuple[Any, Any]:
    from transformers import GenerationConfig

    device, dtype = loading.placement()
    settings = GenerationConfig(max_new_tokens=_WRITTEN, do_sample=True, top_k=0, eos_token_id=1, pad_token_id=1)
    return loading.load_model(job["model"], dtype, None, device).eval(), settings


def padded(job: Json) -> Json:
    """transformers' `generate`, on 128 prompts of like length at a time."""
    model, settings = _model_and_settings(job)
    tokenizer = loading.load_encoder(job["model"]).tokenizer

    def write(prompts: list[list[int]]) -> int:
        written, prompts = 0, sorted(prompts, key=len)
        for start in range(0, len(prompts), 128):
            batch = tokenizer.pad({"input_ids": prompts[start : start + 128]}, padding_side="left", return_tensors="pt")
            ids = model.generate(**batch.to(model.device), generation_config=settings)
            written += int((ids[:, batch["input_ids"].shape[1] :] != settings.pad_token_id).sum())
        return written

    return _pace(write, _prompts(job))


def continuous(job: Json) -> Json:
    """transformers' continuous batching. It is started before the clock is, as every engine is."""
    from transformers import ContinuousBatchingConfig

    model, settings = _model_and_settings(job)
    on_cpu = model.device.type == "cpu"  # where it would take most of the machine's memory
    sizes = ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=512) if on_cpu else ContinuousBatchingConfig()
    with model.continuous_batching_context_manager(settings, continuous_batching_config=sizes) as manager:

        def write(prompts: list[list[int]]) -> int:
            manager.add_requests(inputs=prompts, max_new_tokens=_WRITTEN)
            counts: list[int] = []
            while len(counts) < len(prompts):
                result = manager.get_result(timeout=1)
                if result and result.is_finished():
                    counts.append(len(result.generated_tokens))
                elif not result and not manager.is_running():
                    raise RuntimeError("transformers' continuous batching stopped")
            return sum(counts)

        return _pace(write, _prompts(job))


def bare_vllm(job: Json) -> Json:
    from vllm import LLM, SamplingParams

    device, dtype = loading.placement()
    engine = LLM(job["model"], dtype=dtype, enforce_eager=device == "cpu", gpu_memory_utilization=0.7)

    def write(prompts: list[list[int]]) -> int:
        settings = SamplingParams(temperature=1.0, max_tokens=_WRITTEN)
        results = engine.generate([{"prompt_token_ids": ids} for ids in prompts], settings, use_tqdm=False)
        return sum(len(result.outputs[0].token_ids) for result in results)

    return _pace(write, _prompts(job))


def _plain(job: Json, requests: list[Request]) -> list[tuple[str, float]]:
    """One at a time on `generate`: each greedy reply, and the log-probability of a verdict at its start."""
    import torch

    device, dtype = loading.placement(dtype=job["dtype"])
    adapter = Path(job["adapter"]) if "adapter" in job else None
    model, encoder = loading.load_model(job["model"], dtype, adapter, device), loading.load_encoder(job["model"])
    found = []
    for request in requests:
        ids = torch.tensor([encoder.prompt(request.messages)], device=device)
        options = {"max_new_tokens": request.max_tokens, "output_logits": True, "return_dict_in_generate": True}
        output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options)
        logs = output.logits[0][0].float().log_softmax(-1)
        written = [token for token in output.sequences[0, ids.shape[1] :].tolist() if token != encoder.end_id]
        found.append((encoder.decode(written), float(logs[encoder.verdict_ids(WORDS)[0][0]])))
    return found


def agrees(job: Json) -> Json:
    """Our engine, or our way to vLLM, beside `generate`. Only in float32 must the very tokens be the same."""
    requests = [replace(request, max_tokens=6, temperature=None) for request in _requests(job["count"])]
    texts, logs = zip(*_plain(job, requests), strict=True)
    loading.release_memory()
    engine = Engine(dtype=job["dtype"], engine_args={"enforce_eager": True}).sharing_a_gpu()
    backend = backend_for(Spec(job["scheme"], job["model"]), Path(job["adapter"]) if "adapter" in job else None, engine)
    loop.wait(backend.start())
    try:
        replies = _replies(backend, requests)
        verdicts = _replies(backend, [replace(request, max_tokens=1, words=WORDS) for request in requests])
    finally:
        loop.wait(backend.close())
    same = fmean(reply.text == text for reply, text in zip(replies, texts, strict=True))
    gap = fmean(abs(math.log(reply.odds[0][1]) - log) for reply, log in zip(verdicts, logs, strict=True))
    ok = gap <= _LOG_GAP and (job["dtype"] != "float32" or same >= _SAME_SHARE)
    return {"ok": ok, "same_replies": same, "log_probability_gap": gap}


def short_of_memory(job: Json) -> Json:
    """torch may take 1 GB beyond the weights, while the GPU says that far more is free."""
    import torch

    backend = backend_for(Spec("hf", job["model"]), None, Engine())
    loop.wait(backend.start())
    refusals = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / torch.cuda.mem_get_info()[1])
    try:
        replies = _replies(backend, [replace(request, max_tokens=4) for request in _requests(job["count"])])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
        loop.wait(backend.close())
    refusals = torch.cuda.memory_stats()["num_ooms"] - refusals
    return {"ok": refusals > 0 and all(reply.completion_tokens for reply in replies), "times_out_of_memory": refusals}


if __name__ == "__main__":
    host.configure_process()
    serve_sides(continuous, bare_vllm, agrees)
