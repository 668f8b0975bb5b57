"""The teacher stage against a slow endpoint. A side is timed from its first request until its results are whole."""

import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from benchmarks.harness import ROOT, Json, Options, Row, serve_sides, side, skipped
from genprm.config.recipes import load_recipe
from genprm.config.settings import Prompts
from genprm.formats.whole import WholeFormat
from genprm.pipeline.run import run_of
from genprm.records import Solution
from genprm.store.folders import writing_rows

_QUIET_PEERS = {
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "0",
    "CURATOR_DISABLE_RICH_DISPLAY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "DISTILABEL_LOG_LEVEL": "ERROR",
}


def made_up(number: int) -> Solution:
    """Three steps; every second solution has a slip."""
    boxes, pens = 3 + number % 7, 11 + number
    total = boxes * pens + number % 2
    steps = (f"There are {boxes} boxes.", f"They hold {boxes} * {pens} = {total} pens.", f"The answer is {total}.")
    problem = f"Ann has {boxes} boxes with {pens} pens in each. How many pens does she have in all?"
    return Solution(f"row-{number}", problem, steps, str(boxes * pens))


def ours(job: Json) -> Json:
    """The whole stage: it stores each reply, parses it, and filters the critiques."""
    settings = [f"data.source={job['rows']}", "data.label_count=", "data.test_problems=0", "teacher.ask=whole"]
    settings += [f"teacher.model=openai:teacher@{job['url']}", f"teacher.concurrency={job['at_once']}"]
    run = run_of(load_recipe("smoke", settings), Path(job["folder"]))
    for stage in ("data", "teacher", "filter"):
        run.make(stage)
    assert set(run.filter.manifest["funnel"]["statuses"]) == {"ok"}
    return {"ended": time.time()}


def measure(options: Options) -> list[Row]:
    solutions = list(map(made_up, range(options.count(10_000))))
    rows, prompts = options.scratch / "rows.jsonl", options.scratch / "prompts.json"
    with writing_rows(rows) as write:
        for solution in solutions:
            write(solution.to_dict())
    format = WholeFormat(Prompts())
    prompts.write_text(json.dumps([format.ask(solution, False)[-1].text for solution in solutions]))
    server = subprocess.Popen([sys.executable, "-m", "benchmarks.slow_server"], stdout=subprocess.PIPE, cwd=ROOT)
    try:
        assert server.stdout
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"

        def rate(module: str, name: str, python: Path | None = None) -> float:
            folder = str(options.scratch / name)
            job = {"url": f"{url}/v1", "at_once": 256, "rows": str(rows), "prompts": str(prompts), "folder": folder}
            ended = side(module, name, job, python, _QUIET_PEERS | {"CURATOR_CACHE_DIR": folder})["ended"]
            with urllib.request.urlopen(f"{url}/tally") as reply:
                seen = json.load(reply)
            assert seen["requests"] >= len(solutions), f"{name} sent only {seen['requests']} requests"
            return float(len(solutions) / (ended - seen["first"]))

        our_rate, results = rate("teacher", "ours"), []
        work = f"Teacher stage, {len(solutions):,} requests, 256 at once"
        for name, label, share in (
            ("bare", "a bare openai client", 0.95),
            ("curator", "Bespoke Curator", 1),
            ("distilabel", "distilabel", 1),
        ):
            python = Path(sys.executable) if name == "bare" else ROOT / f".venv-{name}/bin/python"
            if not python.exists():
                results.append(skipped(work, f"{label}: run `make peers`", f"{share:g}x"))
                continue
            other = rate("clients", name, python)
            cells = (
                f"{label}, {other:.0f} a second",
                f"{our_rate:.0f} a second",
                f"{our_rate / other:.2f}x",
                f"{share:g}x",
            )
            results.append(Row(work, *cells, our_rate >= share * other))
        return results
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    serve_sides(ours)
