"""vLLM in process, on its async engine: every request is in flight at once, and a slow one holds back no other."""

import asyncio
import json
import math
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import safe_open

from genprm.backends.base import LOCAL_MAX_TOKENS, Backend, Completion, Request, Spec, Transient
from genprm.backends.local import completion_of, odds_of, too_long, verdict_pair, verdict_tokens
from genprm.config.settings import Engine
from genprm.errors import GenprmError, Stopped, first_line, suggest
from genprm.models import loading
from genprm.records import Json, say
from genprm.runtime import host

_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # the values that max_lora_rank takes
_SPEED_ONLY = {"gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "enforce_eager"}
_SPEED_ONLY |= {"tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "enable_prefix_caching"}


def lora_rank(adapter: Path) -> int:
    settings = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
    rank = max([settings["r"], *(settings.get("rank_pattern") or {}).values()])
    if rank > _RANKS[-1]:
        raise GenprmError(f"vLLM takes no adapter of rank {rank}. Use `genprm export --what merged`.")
    return next(size for size in _RANKS if size >= rank)


def has_fused_experts(adapter: Path) -> bool:
    """peft adapts all experts of a mixture as one tensor, where vLLM expects one for each unless it is told."""
    with safe_open(adapter / "adapter_model.safetensors", "numpy") as weights:
        return any(".experts.lora_A." in key.replace(".base_layer", "") for key in list(weights.keys()))


class VllmBackend(Backend):
    def __init__(self, spec: Spec, adapter: Path | None, engine: Engine) -> None:
        self.name, self.adapter, self.engine = spec.name, adapter, engine
        self.concurrency = engine.concurrency or 512
        self._dtype = "auto" if engine.dtype == "fastest" else engine.dtype
        self._llm: Any = None
        self._lora: Any = None
        self._ids = count()

    def identity(self) -> Json:
        arguments = {name: value for name, value in self.engine.engine_args.items() if name not in _SPEED_ONLY}
        weights = loading.weights_identity(self.name, self.adapter)
        return {"engine": "vllm", "weights": weights, "dtype": self._dtype, "arguments": arguments}

    async def start(self) -> None:
        with host.starting_children():
            await self._start()

    async def _start(self) -> None:
        from vllm import AsyncEngineArgs
        from vllm.lora.request import LoRARequest
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        known = [field.name for field in fields(AsyncEngineArgs)]
        for name in self.engine.engine_args:
            if name not in known:
                raise GenprmError(f"vLLM has no engine argument '{name}'. {suggest(name, known)}"[:300])
        arguments: Json = {"model": self.name, "dtype": self._dtype, "enable_prefix_caching": True}
        arguments |= {"generation_config": "vllm", "disable_log_stats": True}  # sample as the request says
        arguments["max_model_len"] = -1  # as much of the model's context as the GPU holds
        if self.adapter:
            loading.check_adapter(self.name, self.adapter)
            arguments |= {"enable_lora": True, "max_lora_rank": lora_rank(self.adapter)}
            layout = {}
            if has_fused_experts(self.adapter):
                arguments["enable_mixed_moe_lora_format"] = layout["is_3d_lora_weight"] = True
            self._lora = LoRARequest("judge", 1, str(self.adapter.resolve()), **layout)
        self.encoder = loading.load_encoder(self.name, self.engine.template_args, self.adapter)
        try:
            # The context decides the batch limits: with none, they are 128 sequences and 2,048 tokens on any GPU.
            settled = AsyncEngineArgs(**arguments | self.engine.engine_args)
            self._llm = AsyncLLM.from_engine_args(settled, usage_context=UsageContext.LLM_CLASS)
        except (RuntimeError, ValueError) as error:
            raise GenprmError(f"vLLM cannot start {self.name}: {first_line(error)} Adjust engine_args.") from error
        self._context = self._llm.model_config.max_model_len
        if self._lora:
            await self._prove_adapter()

    async def _prove_adapter(self) -> None:
        prompt = self.encoder.prompt([say("user", "Step 1: 2 + 2 = 5")])
        views = []
        for lora in (None, self._lora):  # one at a time, so that the same weights would give the very same numbers
            output = await self._generate(prompt, lora, max_tokens=1, temperature=0, logprobs=20)
            views.append({token: value.logprob for token, value in output.logprobs[0].items()})
        if views[0] == views[1]:
            raise GenprmError(
                f"vLLM answers the same with and without the adapter in {self.adapter}, so it is not applied. "
                "Use `genprm export --what merged`, or run it on transformers with hf:."
            )

    async def _generate(self, prompt: list[int], lora: Any, **sampling: Any) -> Any:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        settings = SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **sampling)
        try:
            stream = self._llm.generate({"prompt_token_ids": prompt}, settings, str(next(self._ids)), lora_request=lora)
            return [result async for result in stream][-1].outputs[0]
        except Exception as error:  # vLLM's errors share no base
            raise Stopped(f"vLLM failed: {first_line(error)} The same command resumes the run.") from error

    async def complete(self, request: Request) -> Completion:
        prompt, pairs = self.encoder.prompt(request.messages), self.encoder.verdict_ids(request.words)
        if len(prompt) >= self._context:
            return too_long(prompt, self._context)
        rivals = {token for pair in pairs for token in verdict_tokens(self.encoder, pair)}
        output = await self._generate(
            prompt,
            self._lora,
            max_tokens=min(request.max_tokens or LOCAL_MAX_TOKENS, self._context - len(prompt)),
            temperature=request.temperature or 0.0,
            top_p=request.top_p or 1.0,
            top_k=request.top_k or 0,
            seed=request.random_seed if request.temperature else None,
            stop=list(request.stop),
            stop_token_ids=[self.encoder.end_id],
            logprob_token_ids=sorted(rivals) or None,
        )
        if output.finish_reason not in ("stop", "length"):
            raise Transient(f"vLLM ended the reply with '{output.finish_reason}'")
        ids = list(output.token_ids)
        odds = {}
        for place, token in enumerate(ids):
            if pair := verdict_pair(request, pairs, token):
                logprobs = (output.logprobs[place][rival].logprob for rival in verdict_tokens(self.encoder, pair))
                odds[place] = odds_of(self.encoder, pair, token, list(map(math.exp, logprobs)))
        ended = output.finish_reason == "stop" and not isinstance(output.stop_reason, str)
        return completion_of(self.encoder, request, len(prompt), ids, ended, odds)

    async def close(self) -> None:
        if self._llm:
            self._llm.shutdown()
            self._llm = None
            await asyncio.sleep(0)
