"""A log's row gets one critique from the server, from Python and from `genprm judge`."""

import gzip
import json
import re
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import uvicorn

import genprm
from genprm.answers.grading import Grader
from genprm.judges.scoring import Scorer
from genprm.records import digest
from genprm.serving.app import Limits, make_app
from tests.helpers import lines_of, public_data, write_jsonl
from tests.serving.test_server import post


@contextmanager
def served(judge):
    """In a thread, since a process would take ten seconds to import torch."""
    with judge, Grader("exact") as grader, socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(make_app(Scorer(judge, grader, 0, "auto"), Limits()), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()


def chat(number):
    said = [f"Refund order {number}.", "Is it opened?", "Yes.", "Are you sure?", "Yes.", "Then I will ask my manager."]
    said += ["Thanks.", "I have refunded it." if number % 2 else "I cannot refund it."]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]
    return {"session_id": f"s{number}", "messages": messages, "house_rules": "Refund only unopened items."}


def test_a_trained_judge_reads_a_row_as_its_run_did(cli, tiny, endpoint, trains_here):
    endpoint.answer = lambda body: "Wrong" if re.search("have refunded", body["messages"][-1]["content"]) else "Correct"
    write_jsonl(Path("runs.jsonl"), [chat(n) | {"status": ("solved", "escalated")[n % 2]} for n in range(12)])
    data = ["data.context=house_rules", "data.max_steps=3", "data.columns.correct=status", "data.test_problems=2"]
    data += ["data.outcomes.solved=true", "data.outcomes.escalated=false", "data.runs=false", "sft.format=direct"]
    for stage in ("data", "teacher", "sft"):
        cli(stage, "agents", *data, f"teacher.model={endpoint.spec}", f"sft.model={tiny()}", "--out", "run")
    (path,) = Path("run").glob("data/*/train.jsonl")
    learnt = lines_of(path.read_text())[0]
    row = chat(int(learnt["id"][1:]))  # as it is logged before its outcome is known
    write_jsonl(Path("new.jsonl"), [row])
    (wanted,) = lines_of(cli("judge", "new.jsonl", "--judge", "run", "--all-steps").out)
    assert (wanted["id"], wanted["status"], len(wanted["steps"])) == (learnt["id"], "ok", 3)
    for place, step in zip(wanted["step_messages"], learnt["steps"], strict=True):
        assert step.startswith(row["messages"][place]["content"])
    judge = genprm.load_judge("run")
    with served(judge) as server, genprm.load_judge(server.url) as remote:
        assert post(server, row | {"all_steps": True}) == (200, wanted | {"step_texts": learnt["steps"]})
        assert lines_of(cli("judge", "new.jsonl", "--judge", server.url, "--all-steps").out) == [wanted]
        for critique in (judge.critique(row, all_steps=True), *remote.critique_many([row], all_steps=True)):
            assert critique == genprm.Critique.from_dict(wanted)
        turns = [each | {"session_id": "s", "house_rules": row["house_rules"]} for each in row["messages"]]
        assert post(server, turns)[1]["step_texts"] == learnt["steps"]
        status, refusal = post(server, {"messages": row["messages"]})
        assert status == 422 and "no column 'house_rules'" in refusal["detail"][0]["msg"]
    (longer,) = lines_of(cli("judge", "new.jsonl", "--judge", "run", "--max-steps", 9).out)
    assert longer["step_messages"] == [1, 3, 5, 7]


def test_rows_of_tau_bench(cli, endpoint):
    rows = json.loads(gzip.decompress(Path(public_data("tau-bench/gpt-4o-airline.json.gz")).read_bytes()))[::40]
    endpoint.answer = lambda body: (
        "Wrong" if digest(body["messages"]) < "2" else "Correct"
    )  # any change of a prompt shows
    words = ["--judge", endpoint.spec, "--format", "dialogue", "solve_first=false"]
    wanted = lines_of(cli("judge", write_jsonl(Path("tau.jsonl"), rows), *words).out)
    asked = len(endpoint.bodies)
    with served(genprm.load_judge(endpoint.spec, format="dialogue", solve_first=False)) as server:
        for row, critique in zip(rows, wanted, strict=True):
            status, found = post(server, row)
            assert (status, found) == (200, critique | {"status": "ok", "step_texts": found["step_texts"]})
            assert found["step_messages"] == [n for n, turn in enumerate(row["traj"]) if turn["role"] == "assistant"]
    assert len(endpoint.bodies) == asked  # the prompts were the same, so the cache had every reply


@pytest.fixture(scope="module")
def calculator():
    with served(genprm.load_judge("calculator")) as server:
        yield server


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, "is a problem"),
        ([], "none of its turns has any text"),
        ([1], "expected an object"),
        ({"messages": [{"role": "user", "content": "Hello?"}]}, "nothing to judge"),
        ({"messages": [{"role": "\ud800", "content": "Hello?"}]}, "has the role"),
        ({"messages": [{"role": "tool", "content": "4"}]}, "no tool call before it"),
        ({"prompt": "p", "chosen": "a", "rejected": "b"}, "holds 2 solutions"),
        ({"problem": "p", "solution": "s", "x": json.loads("[" * 40 + "]" * 40)}, "nested more than 32"),
        ([{"session_id": name, "role": "user", "content": "p"} for name in "ab"], "of 2 conversations"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_that_cannot_be_read_is_refused_with_the_cause(calculator, body, cause):
    status, refusal = post(calculator, body)
    assert status == 422 and cause in refusal["detail"][0]["msg"]


@pytest.mark.parametrize("columns", [{"id": 7}, {"context": "Work in tens."}])
def test_steps_with_an_id_or_a_context_as_a_file_has_them(calculator, columns):
    status, found = post(calculator, {"problem": "Add.", "steps": ["1 + 7 = 9"]} | columns)
    assert (status, found["id"], found["first_error"]) == (200, str(columns.get("id", 0)), 0)
