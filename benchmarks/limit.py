"""Our judging beside the least time that its tokens could take on this machine."""

import time
from pathlib import Path

from benchmarks.harness import Json, Options, Row, serve_sides, side
from benchmarks.judging import prepare
from genprm.models import loading
from genprm.store.folders import read_rows


def distinct_tokens(calls: list[Json]) -> int:
    """Of the prompts, with each prefix counted once."""
    from genprm.backends.engine.slots import shared_length

    read, before = 0, Json(prompt=[], written=0)
    for call in sorted(calls, key=lambda call: call["prompt"]):  # so its longest known prefix is in the one before it
        known = shared_length(before["prompt"], call["prompt"])
        if known == len(before["prompt"]):  # it goes on from that reply, whose tokens count as written
            known += before["written"]
        read, before = read + max(0, len(call["prompt"]) - known), call
    return read


def limit(job: Json) -> Json:
    """Each distinct prefix read once and each token written once, at the best rates of any batch, on short contexts."""
    import torch

    from genprm.backends.engine.backend import slots_for
    from genprm.backends.engine.products import speed_up

    calls = list(read_rows(Path(job["rows"]).with_name("ours.jsonl")))
    read = distinct_tokens(calls)
    device, dtype = loading.placement()
    model = loading.load_model(job["model"], dtype, None, device).eval()
    speed_up(model, dtype)
    slots = slots_for(model, 256, 2_000_000_000)
    usable = slots.fit(128, set())

    def rate(batch: int, length: int) -> float:
        best, batch = 0.0, min(batch, usable)
        for _ in range(4):
            for slot in range(batch):
                slots.reuse(slot, slot, 0)
            began = time.perf_counter()
            with torch.inference_mode():
                slots.forward({n: [n] * length for n in range(batch)}, dict.fromkeys(range(batch), 1)).sum().item()
            best = max(best, batch * length / (time.perf_counter() - began))
        return best

    reading = max(rate(batch, 128) for batch in (2, 4, 8, 16))
    writing = max(rate(batch, 1) for batch in (32, 64, 128, 256))
    seconds = read / reading + sum(call["written"] for call in calls) / writing
    return {"seconds": seconds, "read": read, "reading": reading, "writing": writing}


def measure(options: Options) -> list[Row]:
    solutions, job = prepare(options)
    measured, floor = side("judging", "ours", job), side("limit", "limit", job)
    share = floor["seconds"] / measured["seconds"]
    baseline = (
        f"the limit, {floor['seconds']:.0f} s: {floor['read']:,} tokens read at {floor['reading']:.0f} a second, "
        f"and {measured['written']:,} written at {floor['writing']:.0f}"
    )
    work = f"Judging {len(solutions)} solutions"
    return [Row(work, baseline, f"{measured['seconds']:.0f} s", f"{share:.0%}", "60%", share >= 0.6)]


if __name__ == "__main__":
    serve_sides(limit)
