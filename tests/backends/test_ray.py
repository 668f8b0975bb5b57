import os
import signal

import pytest

import genprm
from genprm.records import Solution


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_two_workers_give_one_processes_verdicts_also_when_one_is_killed(tiny, monkeypatch):
    ray = pytest.importorskip("ray")
    rows = [
        Solution(str(n), f"What is {n} + 1?", tuple(f"step {k} gives {n * k}" for k in range(4))) for n in range(60)
    ]
    settings = {"format": "direct", "dtype": "float32", "device": "cpu", "concurrency": 2}
    with genprm.load_judge(f"hf:{tiny()}", **settings) as judge:
        alone = [critique for _, critique, _ in judge.stream(rows, True)]
    monkeypatch.setenv("GENPRM_CACHE", "another")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # at Ray's own 15, they starve beside other tests
    spread = []
    with genprm.load_judge(f"hf:{tiny()}", workers=2, **settings) as judge:
        workers = judge.client.backend.workers
        before = ray.get([worker.__ray_call__.remote(lambda _: os.getpid()) for worker in workers])
        finished = iter(range(len(rows)))
        for _, critique, _ in judge.stream(
            rows, True, lambda: next(finished) == 20 and os.kill(before[0], signal.SIGKILL)
        ):
            spread.append(critique)
        after = ray.get([worker.__ray_call__.remote(lambda _: os.getpid()) for worker in workers])
    assert after[0] != before[0]
    assert after[1] == before[1]
    assert [[step.verdict for step in c.steps] for c in spread] == [[step.verdict for step in c.steps] for c in alone]
    assert [c.score for c in spread] == pytest.approx([c.score for c in alone], abs=1e-4)
