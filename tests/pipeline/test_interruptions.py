"""Real processes that are killed, interrupted, or left without disk space."""

import json
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.helpers import sums, sums_teacher, write_jsonl


@pytest.fixture
def teach(cli, small_run, endpoint, tmp_path):
    def prepare(count):
        source = write_jsonl(tmp_path / "many.jsonl", sums(count))
        words = [*small_run, f"data.source={source}", "data.test_problems=0", f"teacher.model={endpoint.spec}"]
        words += ["teacher.timeout=2", "teacher.concurrency=64", "teacher.retries=12"]
        words += ["teacher.ask=whole", "teacher.min_read=0"]  # one request a row, and all sent at once
        cli("data", *words)
        return words

    return prepare


def start(words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "genprm", "teacher", *words], stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def stored():
    with sqlite3.connect("cache/requests.sqlite") as db:
        return [json.loads(reply) for (reply,) in db.execute("SELECT reply FROM replies")]


def critiques(out="run"):
    return next(Path(out).glob("teacher/*/critiques.jsonl")).read_bytes()


def test_2000_requests_with_faults_and_five_kills_end_like_a_clean_run(teach, cli, endpoint, monkeypatch):
    words, rng, lock = teach(2000), random.Random(0), threading.Lock()
    faults = [(429, {}, {}), (500, {}, {}), "hang", None, b'{"choices": [{"mess']
    met, safe, resent = Counter(), set(), []

    def clean(body):  # the reasoning names the request, so that the cache shows which ones it holds
        return f"<think>{body['messages'][0]['content'].split('What is ')[1].split()[0]}</think>{sums_teacher(body)}"

    def faulty(body):
        with lock:
            resent.extend({clean(body)} & safe)
            kind = rng.randrange(25)
            met[kind] += 1
        if kind >= len(faults):
            return clean(body)
        return time.sleep(3) if faults[kind] == "hang" else faults[kind]

    endpoint.answer = faulty
    for moment in sorted(rng.sample(range(50, 1950), 5)):
        process = start(words)
        wait_for(lambda moment=moment: len(endpoint.bodies) > moment, process)
        process.kill()
        process.communicate()
        time.sleep(0.2)  # the server reads what the dead process had sent
        safe |= {reply["text"] for reply in stored()}
    cli("teacher", *words)
    assert all(met[kind] for kind in range(len(faults)))
    assert len(safe) > 200
    assert resent == []

    endpoint.answer = clean
    monkeypatch.setenv("GENPRM_CACHE", "fresh")
    for stage in ("data", "teacher"):
        cli(stage, *words, "--out", "clean")
    assert critiques() == critiques("clean")
    assert critiques().count(b'"status": "ok"') == 2000


def test_ctrl_c_stores_the_replies_in_flight(teach, cli, endpoint):
    words, interrupted = [*teach(200), "teacher.timeout=60"], threading.Event()
    endpoint.answer = lambda body: interrupted.wait(60) and sums_teacher(body)
    process = start(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: len(endpoint.bodies) == 64, process)
    process.send_signal(signal.SIGINT)
    assert "teacher.timeout was" in process.stderr.readline()
    assert "Waiting for 64 replies" in process.stderr.readline()
    interrupted.set()
    error = process.communicate()[1]
    assert (process.returncode, error.strip()) == (
        130,
        "Interrupted. All that was finished is stored; the same command resumes.",
    )
    assert len(stored()) == 64
    cli("teacher", *words)
    assert len(endpoint.bodies) == 200


@pytest.mark.parametrize("teacher", [[], ["teacher.model=calculator"]], ids=["cache", "run folder"])
def test_a_full_disk_ends_in_a_message_and_the_run_resumes(teach, cli, teacher):
    words = teach(400) + teacher
    process = start(words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    error = process.communicate()[1]
    assert (process.returncode, "Traceback" in error, "same command" in error) == (2, False, True), error
    cli("teacher", *words)
    assert critiques().count(b"\n") == 400
