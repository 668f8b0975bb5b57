"""`genprm serve` under 64 clients, each sending one solution at a time, beside the same judge offline."""

import asyncio
import re
import subprocess
import sys
import time
from pathlib import Path

import aiohttp

import genprm
from benchmarks.harness import Json, Options, Row, serve_sides, side
from benchmarks.judging import rows_of
from genprm.store.folders import read_rows, writing_rows

_WARM_UP = {"problem": "To warm up.", "steps": ["2 * 3 = 6"]}


def _verdicts(critique: Json) -> list[object]:
    return [critique["status"], *(step["verdict"] for step in critique["steps"])]


def offline(job: Json) -> Json:
    rows = [(row["problem"], row["steps"]) for row in read_rows(Path(job["rows"]))]
    with genprm.load_judge(job["judge"]) as judge:
        judge.critique(*_WARM_UP.values())  # type: ignore[arg-type]
        began = time.perf_counter()
        critiques = judge.critique_many(rows)
        return {"seconds": time.perf_counter() - began, "verdicts": [_verdicts(each.to_dict()) for each in critiques]}


async def _load(url: str, rows: list[Json]) -> Json:
    gate = asyncio.Semaphore(64)
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def ask(row: Json) -> list[object]:
            async with gate, session.post(f"{url}/v1/judge", json=row) as reply:
                return _verdicts(await reply.json())

        await ask(_WARM_UP)
        began = time.perf_counter()
        verdicts = await asyncio.gather(*map(ask, rows))
        return {"seconds": time.perf_counter() - began, "verdicts": verdicts}


def served(job: Json) -> Json:
    command = [sys.executable, "-m", "genprm", "serve", "--judge", job["judge"], "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[1] for line in server.stderr or () if (found := re.search(r"Serving at (\S+)", line)))
            return asyncio.run(_load(url, list(read_rows(Path(job["rows"])))))
        finally:
            server.terminate()


def measure(options: Options) -> list[Row]:
    solutions = rows_of(options.run, None, options.count(192))
    with writing_rows(path := options.scratch / "rows.jsonl") as write:
        for solution in solutions:
            write({"problem": solution.problem, "steps": solution.steps})
    job = {"judge": str(options.run), "rows": str(path)}
    alone, loaded = (side("serving", name, job) for name in ("offline", "served"))
    same = sum(a == b for a, b in zip(alone["verdicts"], loaded["verdicts"], strict=True))
    share, count = alone["seconds"] / loaded["seconds"], len(solutions)
    return [
        Row(
            f"Serving {count} held-out solutions to 64 clients",
            f"offline, {count / alone['seconds']:.2f} a second",
            f"{count / loaded['seconds']:.2f} a second, the same verdicts on {same}",
            f"{share:.0%}",
            "80%, all the same",
            share >= 0.8 and same == count,
        )
    ]


if __name__ == "__main__":
    serve_sides(offline, served)
