"""The settings that several sections share: how a model is run, sampled from and asked to judge."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from genprm.config.section import Count, Names, NotNegative, Positive, Section, Share, Size, setting
from genprm.records import Json

Dtype = Literal["auto", "float32", "bfloat16", "float16", "int8", "fastest"]
Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Engine(Section):
    device: str = setting("auto", "or `cpu`, `mps`, `cuda`, `cuda:N`", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    dtype: Dtype = setting("auto", "`auto` is bfloat16 where the hardware has it")
    template_args: Json = setting({}, "for the chat template")
    replies: Names = setting([], "files from `export --what replies`")
    concurrency: Count | None = setting(None, "requests at once; unset, 32 for an endpoint and 512 for vLLM")
    engine_args: Json = setting({}, "for vLLM: `{ tensor_parallel_size = 4 }`")
    workers: Size = setting(0, "Ray actors that share a local model's work")
    ray_address: str | None = setting(None, "a Ray cluster")
    api_key_env: Variable | None = setting(None, "the variable with this host's key; OpenAI's is `OPENAI_API_KEY`")
    extra_body: Json = setting({}, 'further request fields: `{ reasoning_effort = "high" }`')
    timeout: Positive = setting(600, "seconds a request")
    retries: Size = setting(6, "of a failed request")
    requests_per_minute: Positive | None = setting(None, "at most")
    batch_api: bool = setting(False, "use OpenAI's Batch API, at half price")
    price_input: NotNegative | None = setting(None, "dollars a million prompt tokens")
    price_output: NotNegative | None = setting(None, "dollars a million reply tokens")
    max_cost: Positive | None = setting(None, "dollars that a run may spend on this model")

    operational = frozenset(
        {"device", "concurrency", "workers", "ray_address", "api_key_env", "timeout", "retries"}
        | {"requests_per_minute", "batch_api", "price_input", "price_output", "max_cost", "replies"}
    )

    def sharing_a_gpu(self) -> Self:
        """Left to itself, vLLM takes nearly all of a GPU's memory."""
        return self.model_copy(update={"engine_args": {"gpu_memory_utilization": 0.4} | self.engine_args})

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        prices = self.price_input, self.price_output
        if None in prices and (self.max_cost or any(prices)):
            raise ValueError("a cost needs both price_input and price_output (dollars a million tokens)")
        for name in (*self.engine_args, *self.extra_body):
            if re.search(r"(^|_)(token|key|secret|password)$", name, re.IGNORECASE) and not name.endswith("cache_key"):
                raise ValueError(f"'{name}' would be stored with the run; keep secrets in the environment")
        return self


class Generation(Engine):
    """For `[policy]`, `[teacher]`, `[eval]` and `[chunks]`. An endpoint gets only the sampling settings you set."""

    max_tokens: Count | None = setting(None, "of a reply")
    temperature: NotNegative | None = setting(None, "locally 0.7 for a policy; 0 for a judge, or 0.6 with votes")
    top_p: Share | None = setting(None, "sample within this probability")
    top_k: Count | None = setting(None, "sample among this many tokens")
    seed: int | None = setting(None, "for sampling")


class Judging(Generation):
    """For `[teacher]`, `[eval]`, and the `key=value` words of `genprm judge` and `serve`."""

    votes: Count = setting(1, "critiques whose scores are averaged")
    logprobs: bool = setting(True, "ask for the verdicts' probabilities")
    threshold: Share | None = setting(None, "a step that scores less is wrong; unset, the judge's or 0.5")
    rechecks: Size = setting(0, "times that a `thinkprm` judge is told to look again")
    solve_first: bool | None = setting(None, "solve the problem before judging")
    check_sums: bool | None = setting(None, "a calculator mends the sums in its solution and `compact` derivations")
    follow_up: bool | None = setting(None, "ask once more when a reply holds no verdict")
    explain: Literal["none", "errors", "all"] | None = setting(None, "which verdicts get a reason")
    score: Literal["lowest", "closing"] | None = setting(None, "a solution's: its lowest step's, or ThinkPRM's")
    same_turn: bool = setting(False, "go on after Python's output in the same turn, as GenPRM does")

    @property
    def plain(self) -> Self:
        """With no extra effort, as a baseline is asked."""
        unset = {"votes": 1, "rechecks": 0, "solve_first": None, "score": None, "same_turn": False}
        return self.model_copy(update=unset)

    @model_validator(mode="after")
    def _has_scores(self) -> Self:
        if self.threshold and not self.logprobs:
            raise ValueError("a threshold needs scores between 0 and 1: leave logprobs on")
        return self
