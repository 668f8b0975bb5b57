"""The teacher stage's rivals. Each runs in its own environment, so nothing here imports genprm."""

import asyncio
import json
import os
import sysconfig
import time
from pathlib import Path

from benchmarks.harness import Json, serve_sides


def _prompts(job: Json) -> list[str]:
    return list(json.loads(Path(job["prompts"]).read_text()))


def bare(job: Json) -> Json:
    import openai

    prompts = iter(_prompts(job))

    async def work(client: openai.AsyncOpenAI) -> None:
        for prompt in prompts:
            await client.chat.completions.create(model="teacher", messages=[{"role": "user", "content": prompt}])

    async def run() -> None:
        transport = openai.DefaultAioHttpClient()
        async with openai.AsyncOpenAI(base_url=job["url"], api_key="none", http_client=transport) as client:
            await asyncio.gather(*(work(client) for _ in range(job["at_once"])))

    asyncio.run(run())
    return {"ended": time.time()}


def curator(job: Json) -> Json:
    # It would download a tokenizer that its own dependency ships.
    shipped = Path(sysconfig.get_path("purelib")) / "litellm/litellm_core_utils/tokenizers"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(shipped)
    from bespokelabs.curator import LLM

    limits = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**10}
    endpoint = {"base_url": job["url"], "api_key": "none", "max_concurrent_requests": job["at_once"]}
    LLM("teacher", backend="openai", backend_params=endpoint | limits)(_prompts(job), working_dir=job["folder"])
    return {"ended": time.time()}


def distilabel(job: Json) -> Json:
    from distilabel.models import OpenAILLM
    from distilabel.pipeline import Pipeline
    from distilabel.steps import LoadDataFromDicts
    from distilabel.steps.tasks import TextGeneration

    with Pipeline(name="bench", cache_dir=job["folder"]) as pipeline:
        load = LoadDataFromDicts(data=[{"instruction": prompt} for prompt in _prompts(job)], batch_size=job["at_once"])
        model = OpenAILLM(model="teacher", base_url=job["url"], api_key="none")
        load.connect(TextGeneration(llm=model, input_batch_size=job["at_once"]))
    pipeline.run(use_cache=False)
    return {"ended": time.time()}


if __name__ == "__main__":
    serve_sides(bare, curator, distilabel)
