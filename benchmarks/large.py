"""The 3B judges on real solutions: beside llama.cpp, the machine's limit, float32, and with a small judge in front."""

import math
import time
from pathlib import Path
from statistics import fmean

from benchmarks import llama_server
from benchmarks.harness import Json, Options, Row, peak_gigabytes, serve_sides, side, skipped
from benchmarks.judging import rows_of, timed
from benchmarks.limit import distinct_tokens
from genprm.backends.client import Client
from genprm.backends.spec import parse_spec
from genprm.config.recipes import load_recipe
from genprm.config.settings import Engine, Judging
from genprm.judges.base import Judge
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import open_judge, trained_folder
from genprm.metrics.bootstrap import Problems, estimate
from genprm.metrics.first_error import first_error_figures
from genprm.models import loading
from genprm.records import Critique, Solution
from genprm.store.folders import read_rows, write_rows

BUNDLED = "bundled:gsm8k"
_SOLUTIONS = 40  # as many as our engine takes at once
_RECIPE = load_recipe("self-taught").teacher
# The teacher writes no reasons here, so the two judges also stand for the two kinds of work.
_TEACHER = _RECIPE.model_dump(include={"solve_first", "threshold", "max_tokens", "template_args"}) | {"explain": "none"}


def _open(job: Json) -> Judge:
    if job["judge"] == BUNDLED:
        return open_judge(BUNDLED, Judging(dtype=job["dtype"]))
    return open_judge(job["judge"], Judging.model_validate(_TEACHER | {"dtype": job["dtype"]}), "dialogue")


def _solutions(job: Json) -> list[Solution]:
    return list(map(Solution.from_dict, read_rows(Path(job["rows"]))))


def ours(job: Json) -> Json:
    with _open(job) as judge:
        return timed(judge, _solutions(job)) | {"gigabytes": peak_gigabytes()}


def convert(job: Json) -> Json:
    folder = trained_folder(parse_spec(job["judge"]))
    base = JudgeCard.read(folder).base if folder else job["judge"]
    return {"base": base, "weights": str(llama_server.converted(base, folder))}


def llama_cpp(job: Json) -> Json:
    solutions = _solutions(job)
    server = llama_server.LlamaServer(job["base"], Path(job["weights"]), _RECIPE.template_args, len(solutions))
    with _open(job) as judge:
        judge.client = Client(server, Engine())
        return timed(judge, solutions) | {"gigabytes": peak_gigabytes(server.process.pid)}


def limit(job: Json) -> Json:
    """The bare int8 products of the model's layers, at their best number of rows, and the memory's bandwidth."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from genprm.models import torch_hooks

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(_RECIPE.model))
    layers = model.model.layers
    shapes = [layer.weight.shape for layer in layers[0].modules() if isinstance(layer, torch.nn.Linear)]
    weights = [torch.randint(-64, 64, shape, dtype=torch.int8) for shape in shapes]
    products = [torch_hooks.int8_product(each, torch.ones(len(each)), 128) for each in weights]
    dtype, memory = getattr(torch, loading.floating("int8")), torch.ones(250_000_000)

    def best_seconds(rows: int) -> float:
        """With no rows, for reading `memory` once."""
        inputs = [torch.randint(256, (rows, shape[1]), dtype=torch.uint8) for shape in shapes]
        times = []
        for _ in range(10):
            began = time.perf_counter()
            if rows:
                for product, given in zip(products, inputs, strict=True):
                    product(given, dtype)
            else:
                memory.sum()
            times.append(time.perf_counter() - began)
        return min(times)

    in_a_layer = sum(shape.numel() for shape in shapes)
    return {
        "operations": max(2 * rows * in_a_layer / best_seconds(rows) for rows in (48, 96, 192, 512)),
        "bandwidth": memory.nbytes / best_seconds(0),
        "in_layers": in_a_layer * len(layers),
        "in_head": model.lm_head.weight.numel(),
    }


def _least_seconds(machine: Json, calls: list[Json]) -> float:
    """Either every distinct token's products, or a fetch of the weights for each token of the longest reply."""
    written = [call["written"] for call in calls]
    weights = machine["in_layers"] + machine["in_head"]
    operations = 2 * (distinct_tokens(calls) * machine["in_layers"] + sum(written) * weights)
    return float(max(operations / machine["operations"], max(written) * weights / machine["bandwidth"]))


def _f1(solutions: list[Solution], result: Json) -> Json:
    problems, critiques = Problems(solutions), list(map(Critique.from_dict, result["critiques"]))
    found = estimate(first_error_figures(problems, solutions, critiques), problems.count)
    low, high = found.get("f1_interval") or (math.nan, math.nan)  # a few rows may all be clean, or all faulty
    return {"value": math.nan if found.get("f1") is None else found["f1"], "low": low, "high": high}


def _cell(solutions: list[Solution], result: Json) -> str:
    return f"{result['seconds']:.0f} s, {result['gigabytes']:.1f} GB, F1 {100 * _f1(solutions, result)['value']:.0f}"


def _beside_peers(work: str, job: Json, measured: Json, machine: Json) -> list[Row]:
    solutions = _solutions(job)
    least = _least_seconds(machine, measured["calls"])
    rates = f"{machine['operations'] / 1e9:.0f} GOPS, {machine['bandwidth'] / 1e9:.0f} GB a second"
    share, ours_cell = least / measured["seconds"], _cell(solutions, measured)
    rows = [Row(work, f"the limit, {least:.0f} s: {rates}", ours_cell, f"{share:.0%}", "70%", share >= 0.7)]
    if not llama_server.SERVER.exists():
        return [*rows, skipped("llama.cpp", "run `make peers`", "2x")]
    peer = side("large", "llama_cpp", job | side("large", "convert", job))
    lead = peer["seconds"] / measured["seconds"]
    met = lead >= 2 and measured["gigabytes"] <= 6
    return [*rows, Row("The same", f"llama.cpp, {_cell(solutions, peer)}", ours_cell, f"{lead:.2f}x", "2x, 6 GB", met)]


def _beside_float32(job: Json, measured: Json) -> Row:
    solutions, exact = _solutions(job), side("large", "ours", job | {"dtype": "float32"})
    gaps = []
    for one, other in zip(measured["critiques"], exact["critiques"], strict=True):
        for first, second in zip(Critique.from_dict(one).steps, Critique.from_dict(other).steps, strict=False):
            if first.score is not None and second.score is not None:
                gaps.append(abs(first.score - second.score))
    gain, interval = exact["seconds"] / measured["seconds"], _f1(solutions, exact)
    met = gain >= 2 and fmean(gaps) <= 0.03 and interval["low"] <= _f1(solutions, measured)["value"] <= interval["high"]
    baseline = f"float32, {_cell(solutions, exact)} [{100 * interval['low']:.0f}, {100 * interval['high']:.0f}]"
    result = f"{gain:.2f}x; {len(gaps)} step scores differ by {fmean(gaps):.3f}"
    return Row("The same", baseline, _cell(solutions, measured), result, "2x, 0.03, F1 inside", met)


def _with_a_small_judge(job: Json, measured: Json, spec: str | None) -> Row:
    work, target = "The same, with a small judge in front", "50%, F1 within 3"
    if spec is None:
        return skipped(work, "give CASCADE a SPEC from `genprm cascade`", target)
    solutions, both = _solutions(job), side("large", "ours", job | {"judge": spec})
    share = both["seconds"] / measured["seconds"]
    met = share <= 0.5 and _f1(solutions, both)["value"] >= _f1(solutions, measured)["value"] - 0.03
    return Row(
        work, f"alone, {_cell(solutions, measured)}", _cell(solutions, both), f"{share:.0%} of the time", target, met
    )


def measure(options: Options) -> list[Row]:
    solutions = rows_of(options.run, options.rows or "Qwen/ProcessBench:gsm8k", options.count(_SOLUTIONS))
    write_rows(options.scratch / "rows.jsonl", (solution.to_dict() for solution in solutions))
    machine, rows = side("large", "limit", {}), []
    for name, judge in (("The bundled judge, with reasons", BUNDLED), ("The teacher, scores only", _RECIPE.model)):
        job = {"judge": judge, "dtype": "int8", "rows": str(options.scratch / "rows.jsonl")}
        measured = side("large", "ours", job)
        rows += _beside_peers(f"{name}, {len(solutions)} solutions", job, measured, machine)
    return [*rows, _beside_float32(job, measured), _with_a_small_judge(job, measured, options.cascade)]


if __name__ == "__main__":
    serve_sides(ours, convert, llama_cpp, limit)
