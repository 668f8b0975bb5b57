"""Read, grade, critique with the calculator, filter, and resume: a million solutions beside a tenth of that."""

import time
from pathlib import Path

from benchmarks.harness import Json, Options, Row, peak_gigabytes, serve_sides, side
from benchmarks.teacher import made_up
from genprm.config.recipes import load_recipe
from genprm.pipeline.run import Run
from genprm.pipeline.stages import run_stages
from genprm.store.folders import writing_rows


def stages(job: Json) -> Json:
    recipe = load_recipe("smoke", [f"data.source={job['rows']}", "data.label_count=", "filter.balance=1"])
    began = time.perf_counter()
    for _ in range(2):  # the second finds its work done
        run_stages(Run(recipe, Path(job["rows"]).with_suffix("")), ["data", "teacher"])
    return {"seconds": time.perf_counter() - began, "megabytes": 1000 * peak_gigabytes()}


def measure(options: Options) -> list[Row]:
    sizes, results = (options.count(100_000), options.count(1_000_000)), []
    for size in sizes:
        with writing_rows(path := options.scratch / f"{size}.jsonl") as write:
            for row in map(made_up, range(size)):
                write({"id": row.id, "problem": row.problem, "steps": row.steps, "answer": row.answer})
        results.append(side("scale", "stages", {"rows": str(path)}, env={"CUDA_VISIBLE_DEVICES": ""}))
    small, large = results
    slower, larger = (large[name] / small[name] for name in ("seconds", "megabytes"))
    return [
        Row(
            f"Reading, filtering and resuming {sizes[1]:,} solutions",
            f"{sizes[0]:,}: {small['seconds']:.0f} s, {small['megabytes']:.0f} MB",
            f"{large['seconds']:.0f} s, {large['megabytes']:.0f} MB",
            f"{slower:.1f}x the time, {larger:.2f}x the memory",
            "11x, 1x",
            slower <= 11 and larger < 1.05,  # the allocator moves it by a few percent
        )
    ]


if __name__ == "__main__":
    serve_sides(stages)
