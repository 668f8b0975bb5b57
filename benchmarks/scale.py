"""Read, grade, critique with the calculator, filter, and resume: a million solutions beside a tenth of that."""

import resource
import time
from pathlib import Path

from benchmarks.harness import Json, Options, Row, serve_sides, side
from benchmarks.teacher import made_up
from genprm.pipeline import run_stages
from genprm.recipes import load_recipe
from genprm.stages.run import Run
from genprm.store.folders import writing_rows


def stages(job: Json) -> Json:
    recipe = load_recipe("smoke", [f"data.source={job['rows']}", "data.label_count=", "filter.balance=1"])
    began = time.perf_counter()
    for _ in range(2):  # the second finds its work done
        run_stages(Run(recipe, Path(job["rows"]).with_suffix("")), ["data", "teacher"])
    seconds, status = time.perf_counter() - began, Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would also count the parent's peak
        return {"seconds": seconds, "megabytes": int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e3}
    return {"seconds": seconds, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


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
            "12x, 1.5x, under 1 GB",
            slower <= 12 and larger <= 1.5 and large["megabytes"] < 1000,
        )
    ]


if __name__ == "__main__":
    serve_sides(stages)
