"""One judge on the same solutions: our way, the published way, and on vLLM.

Every side gets the same merged weights and precision, and is timed from its first request to its last reply.
"""

import os
import random
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Json, Options, Row, serve_sides, side, skipped
from genprm.backends.base import Completion, Request
from genprm.backends.client import Client
from genprm.backends.vllm_engine import lora_rank
from genprm.commands.export import merge_judge
from genprm.config.settings import Engine, Judging, Reading
from genprm.judges.base import Judge
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import open_judge
from genprm.models import loading
from genprm.records import Critique, Solution, first_false
from genprm.runtime import loop, progress
from genprm.sources.reader import Reader
from genprm.store.folders import read_rows, write_rows

VLLM_ON_CPU = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "DO_NOT_TRACK": "1"}
VLLM_ON_CPU |= {"VLLM_CPU_KVCACHE_SPACE": "4", "VLLM_CPU_OMP_THREADS_BIND": f"0-{(os.cpu_count() or 1) - 1}"}
VLLM_ON_CPU = {name: os.environ.get(name, value) for name, value in VLLM_ON_CPU.items()}


def rows_of(run: Path, source: str | None, count: int) -> list[Solution]:
    source = source or str(max(run.glob("data/*/test.jsonl"), key=lambda path: path.stat().st_mtime))
    rows = list(Reader([source], Reading()))
    return random.Random(0).sample(rows, min(len(rows), count))


def _vllm_arguments() -> Json:
    return {"max_model_len": 4096, "enforce_eager": loading.placement()[0] == "cpu"}


def timed(judge: Judge, solutions: list[Solution], singly: bool = False) -> Json:
    """From the first request to the last reply, with the critiques and the token ids of each call."""
    for engine in judge.engines:
        loop.wait(engine.start())
    judge.critique("What is 2 * 3?", ["2 * 3 = 6"])  # to warm up
    assert judge.client
    backend: Any = judge.client.backend
    complete, sent = backend.complete, []

    async def recorded(request: Request) -> Completion:
        reply: Completion = await complete(request)
        sent.append((request, reply.completion_tokens))
        return reply

    backend.complete = recorded
    began = time.perf_counter()
    with progress.track("Judging", len(solutions)) as advance:
        if singly:  # a sample index for each row, so that no reply is shared
            done = loop.in_order(lambda row: judge.assess(row[1], True, row[0]), enumerate(solutions), 1, advance)
            critiques = [critique for _, critique in done]
        else:
            critiques = [done[1] for done in judge.assess_all(solutions, False, advance)]
    seconds, calls = time.perf_counter() - began, []
    for request, written in sent:
        prompt = backend.encoder.prompt(request.messages)
        calls.append({"prompt": prompt, "written": written, "stop": request.stop, "limit": request.max_tokens})
    return {"seconds": seconds, "critiques": [critique.to_dict() for critique in critiques], "calls": calls}


def _timed(job: Json, name: str, scheme: str = "hf") -> Json:
    arguments = _vllm_arguments() if scheme == "vllm" else {}
    settings = Judging.model_validate({"dtype": loading.placement()[1], "engine_args": arguments})
    solutions = list(map(Solution.from_dict, read_rows(Path(job["rows"]))))
    with open_judge(f"{scheme}:{job['model']}", settings) as judge:
        if name == "published":
            from benchmarks.published import PlainGenerate

            judge.client = Client(PlainGenerate(job["model"]), Engine())
        result = timed(judge, solutions, singly=name == "published")
    write_rows(Path(job["rows"]).with_name(f"{name}.jsonl"), result["calls"])
    critiques = list(map(Critique.from_dict, result["critiques"]))
    errors = [first_false([step.verdict for step in critique.steps]) for critique in critiques]
    found = {"first_errors": errors, "first_scores": [critique.steps[0].score for critique in critiques]}
    return found | {"seconds": result["seconds"], "written": sum(call["written"] for call in result["calls"])}


def ours(job: Json) -> Json:
    return _timed(job, "ours")


def published(job: Json) -> Json:
    return _timed(job, "published")


def vllm(job: Json) -> Json:
    return _timed(job, "vllm", "vllm")


def raw_vllm(job: Json) -> Json:
    """The requests that our vLLM path sent, all at once, with no judge between them."""
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    folder, arguments, lora = Path(job["model"]), _vllm_arguments(), None
    card = JudgeCard.read(folder)
    if not card.merged:
        arguments |= {"enable_lora": True, "max_lora_rank": lora_rank(folder)}
        lora = LoRARequest("judge", 1, str(folder))
    weights = str(folder) if card.merged else card.base
    engine = LLM(weights, dtype=loading.placement()[1], enable_prefix_caching=True, **arguments)
    generate = partial(engine.generate, use_tqdm=False, lora_request=lora)
    generate("To warm up.", SamplingParams(max_tokens=8))
    calls = list(read_rows(Path(job["rows"]).with_name("vllm.jsonl")))
    settings = [SamplingParams(temperature=0, max_tokens=call["limit"], stop=call["stop"]) for call in calls]
    began = time.perf_counter()
    generate([{"prompt_token_ids": call["prompt"]} for call in calls], settings)
    return {"seconds": time.perf_counter() - began}


def python_with_vllm() -> Path | None:
    if find_spec("vllm"):
        return Path(sys.executable)
    python = ROOT / ".venv-engines/bin/python"  # a build for the CPU, from `make peers`
    return python if python.exists() and loading.placement()[0] == "cpu" else None


def prepare(options: Options) -> tuple[list[Solution], Json]:
    solutions = rows_of(options.run, options.rows, options.count(100))
    job = {"model": str(options.scratch / "merged"), "rows": str(options.scratch / "rows.jsonl")}
    merge_judge(options.run / "judge", Path(job["model"]))
    write_rows(Path(job["rows"]), (solution.to_dict() for solution in solutions))
    return solutions, job


def measure(options: Options) -> list[Row]:
    solutions, job = prepare(options)
    measured, old = (side("judging", name, job) for name in ("ours", "published"))

    def pace(result: Json) -> str:
        return f"{len(solutions) / result['seconds']:.3f} a second"

    pairs = list(zip(measured["first_errors"], old["first_errors"], strict=True))
    flagged = [pair for pair in pairs if any(error not in (None, -1) for error in pair)]
    same, same_flagged = (sum(a == b and a is not None for a, b in some) for some in (pairs, flagged))
    gain = old["seconds"] / measured["seconds"]
    source = Path(options.rows).parent.name if options.rows else "held-out"
    rows = [
        Row(
            f"Judging {len(solutions)} {source} solutions",
            f"the published way, {pace(old)}, writing {old['written']:,} tokens",
            f"{pace(measured)}, writing {measured['written']:,}",
            f"{gain:.1f}x",
            "7x",
            gain >= 7 if options.rows else None,  # held-out solutions share their problems, which favours us
        ),
        Row(
            "The same first error",
            "the published way",
            f"{same} of {len(pairs)}; {same_flagged} of the {len(flagged)} that either flags; "
            f"{measured['first_errors'].count(None)} failed",
            f"{same / len(pairs):.0%}",
            "98%",
            same / len(pairs) >= 0.98,
        ),
    ]
    on_cpu, python = loading.placement()[0] == "cpu", python_with_vllm()
    if python is None:
        return [*rows, skipped("vLLM", "run `make peers`" if on_cpu else "add EXTRAS=vllm", "1x")]
    engine = side("judging", "vllm", job, python, VLLM_ON_CPU)
    if on_cpu:
        lead = engine["seconds"] / measured["seconds"]
        return [
            *rows,
            Row(
                "The same solutions",
                f"vLLM's CPU build, eager, {pace(engine)}",
                pace(measured),
                f"{lead:.2f}x",
                "1x",
                lead >= 1,
            ),
        ]
    raw = side("judging", "raw_vllm", job, python)
    share = raw["seconds"] / engine["seconds"]
    return [*rows, Row("Our vLLM path", f"raw vLLM, {pace(raw)}", pace(engine), f"{share:.0%}", "90%", share >= 0.9)]


if __name__ == "__main__":
    serve_sides(ours, published, vllm, raw_vllm)
