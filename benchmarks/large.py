"""The bundled judges in int8, with reasons, on real solutions.

Each is set beside llama.cpp, the machine's limit and the plain path, and then the small one goes in front of the other.
"""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks import llama_server
from benchmarks.harness import Json, Options, Row, peak_gigabytes, serve_sides, side, skipped
from benchmarks.judging import rows_of, timed
from benchmarks.limit import distinct_tokens
from genprm.backends.client import Client
from genprm.backends.spec import parse_spec
from genprm.config.settings import Engine, Judging
from genprm.judges.base import Judge
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import open_judge, trained_folder
from genprm.methods.cascade.command import fit_band
from genprm.metrics.bootstrap import Problems, value_of
from genprm.metrics.first_error import first_error_figures
from genprm.models import loading
from genprm.records import Critique, Solution, first_false
from genprm.runtime import host
from genprm.store.folders import read_rows, write_rows

_GIGABYTES = {"bundled:small": 3, "bundled:gsm8k": 7}  # the targets
_SOLUTIONS = 100
_LONGEST = 16  # of as many long solutions; they are enough to fill the cache
_LLAMA_SLOTS = 32  # it fills its whole cache at the start, which for the small judge is 0.2 GB a slot


def _open(job: Json) -> Judge:
    return open_judge(job["judge"], Judging(dtype="int8"))


def _card(job: Json) -> tuple[Path, JudgeCard]:
    folder = trained_folder(parse_spec(job["judge"]))
    assert folder
    return folder, JudgeCard.read(folder)


def _solutions(job: Json) -> list[Solution]:
    return list(map(Solution.from_dict, read_rows(Path(job["rows"]))))


def ours(job: Json) -> Json:
    with _open(job) as judge:
        return timed(judge, _solutions(job)) | {"gigabytes": peak_gigabytes()}


def plain(job: Json) -> Json:
    """The same weights, with no drafts, and a cache as wide as the model's activations."""
    from genprm.backends.engine import backend, paged

    slots_for = backend.slots_for  # whose last argument asks for 8 bits
    with (
        patch.object(backend, "slots_for", lambda *given: slots_for(*given[:-1])),
        patch.object(paged.PagedSlots, "rewinds", False),
    ):
        return ours(job)


def convert(job: Json) -> Json:
    folder, card = _card(job)
    return {"weights": str(llama_server.converted(card.base, folder))}


def llama_cpp(job: Json) -> Json:
    solutions, (folder, card) = _solutions(job), _card(job)
    encoder = loading.load_encoder(card.base, card.template_args, folder)
    server = llama_server.LlamaServer(encoder, Path(job["weights"]), min(_LLAMA_SLOTS, len(solutions)))
    with _open(job) as judge:
        judge.client = Client(server, Engine())
        return timed(judge, solutions) | {"gigabytes": peak_gigabytes(server.process.pid)}


def limit(job: Json) -> Json:
    """The bare int8 products of the model's layers, at their best number of rows, and the memory's bandwidth."""
    import torch

    from genprm.models import torch_hooks

    model = loading.skeleton(_card(job)[1].base)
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
        "cached_bytes": 2 * layers[0].self_attn.k_proj.out_features * len(layers),  # a key and a value, in 8 bits
    }


def least_seconds(machine: Json, calls: list[Json]) -> tuple[float, float]:
    """For the weights, and for reading the cache.

    The weights take every distinct token's products, or if that is more, a fetch for each token of the longest reply.
    Each written token but a reply's first, which comes with the prompt, reads the cache of all tokens before it.
    """
    written = [call["written"] for call in calls]
    weights = machine["in_layers"] + machine["in_head"]
    operations = 2 * (distinct_tokens(calls) * machine["in_layers"] + sum(written) * weights)
    products = max(operations / machine["operations"], max(written) * weights / machine["bandwidth"])
    cached = sum(len(call["prompt"]) + place for call in calls for place in range(1, call["written"]))
    return products, cached * machine["cached_bytes"] / machine["bandwidth"]


def _critiques(result: Json) -> list[Critique]:
    return list(map(Critique.from_dict, result["critiques"]))


def _f1(job: Json, result: Json) -> float:
    problems = Problems(solutions := _solutions(job))
    figures = first_error_figures(problems, solutions, _critiques(result))
    value = value_of(figures["f1"], problems.count) if "f1" in figures else None
    return math.nan if value is None else value  # a few rows may all be clean, or all faulty


def _cell(job: Json, result: Json) -> str:
    return f"{result['seconds']:.0f} s, {result['gigabytes']:.1f} GB, F1 {100 * _f1(job, result):.1f}"


def _beside_the_limit(job: Json, measured: Json) -> Row:
    machine = side("large", "limit", job)
    products, cache = least_seconds(machine, measured["calls"])
    rates = f"{machine['operations'] / 1e9:.0f} GOPS, {machine['bandwidth'] / 1e9:.0f} GB a second"
    baseline = f"the limit, {products:.0f} s of products and {cache:.0f} s of reading the cache: {rates}"
    share = (products + cache) / measured["seconds"]
    work = f"{job['judge']}, with reasons, {len(measured['critiques'])} solutions"
    return Row(work, baseline, _cell(job, measured), f"{share:.0%}", "70%", share >= 0.7)


def _beside_llama_cpp(job: Json, measured: Json) -> Row:
    if not llama_server.SERVER.exists():
        return skipped("llama.cpp", "run `make peers`", "3x")
    peer = side("large", "llama_cpp", job | side("large", "convert", job))
    lead = peer["seconds"] / measured["seconds"]
    return Row(job["judge"], f"llama.cpp, {_cell(job, peer)}", _cell(job, measured), f"{lead:.2f}x", "3x", lead >= 3)


def _beside_the_plain_path(job: Json, measured: Json) -> Row:
    peer = side("large", "plain", job)
    errors = [
        [first_false([step.verdict for step in each.steps]) for each in _critiques(by)] for by in (measured, peer)
    ]
    same = sum(one == other and one is not None for one, other in zip(*errors, strict=True))
    found, share = f"{same} of {len(errors[0])}; {errors[0].count(None)} failed", same / len(errors[0])
    baseline = f"the plain path, {_cell(job, peer)}"
    return Row(f"{job['judge']}, the same first error", baseline, found, f"{share:.0%}", "97%", share >= 0.97)


def _memory(job: Json, measured: Json) -> Row:
    usual, long = measured["gigabytes"], side("large", "ours", job | {"rows": job["long_rows"]})["gigabytes"]
    found, peak, most = f"{usual:.1f} GB, and {long:.1f} on long solutions", max(usual, long), _GIGABYTES[job["judge"]]
    return Row(f"{job['judge']}, peak memory", "", found, f"{peak:.1f} GB", f"{most} GB", peak <= most)


def _cascade(job: Json, small: Json, large: Json, spec: str | None) -> Row:
    work = "The cascade of the two"
    if (least := small["seconds"] / large["seconds"]) > 0.6:
        return Row(work, "", "not run", f"bundled:small alone takes {least:.0%} of the time", "60%, F1 within 2", False)
    if spec is None:
        band = fit_band(_solutions(job), _critiques(small), _critiques(large), loss=0.02)
        spec = f"cascade:{','.join(_GIGABYTES)},{band.low},{band.high}"
        work += f", with a band of {band.low} to {band.high} from these rows, which flatter it"
    both = side("large", "ours", job | {"judge": spec})
    share = both["seconds"] / large["seconds"]
    met = share <= 0.6 and _f1(job, both) >= _f1(job, large) - 0.02
    baseline = f"bundled:gsm8k alone, {_cell(job, large)}"
    return Row(work, baseline, _cell(job, both), f"{share:.0%} of the time", "60%, F1 within 2", met)


def _saved(path: Path, solutions: list[Solution]) -> str:
    write_rows(path, (solution.to_dict() for solution in solutions))
    return str(path)


def measure(options: Options) -> Iterator[Row]:
    usual = rows_of(options.run, options.rows or "Qwen/ProcessBench:gsm8k", options.count(_SOLUTIONS))
    long = rows_of(options.run, options.long_rows or "Qwen/ProcessBench:omnimath", _SOLUTIONS)
    long = sorted(long, key=lambda solution: -len(solution.text))[: options.count(_LONGEST)]
    files = {"rows": _saved(options.scratch / "rows.jsonl", usual)}
    files["long_rows"] = _saved(options.scratch / "long.jsonl", long)
    jobs = [files | {"judge": judge} for judge in ([options.judge] if options.judge else _GIGABYTES)]
    results = [side("large", "ours", job) for job in jobs]
    for beside in (_beside_the_limit, _beside_llama_cpp, _memory, _beside_the_plain_path):
        yield from map(beside, jobs, results)
    if not options.judge:
        yield _cascade(jobs[1], results[0], results[1], options.cascade)


if __name__ == "__main__":
    host.configure_process()
    serve_sides(ours, plain, convert, llama_cpp, limit)
