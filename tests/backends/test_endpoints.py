"""Faults, limits and money, against a scripted endpoint."""

import json
import re
import threading
import time
from itertools import count, pairwise

import pytest

from genprm.store.cache import Cache
from tests.helpers import Endpoint, chat_reply, free_port, lines_of, sums, sums_teacher, write_jsonl

PRICES = ["price_input=10", "price_output=20"]  # the scripted usage makes each request cost $0.002


@pytest.fixture
def judge(cli, endpoint, tmp_path):
    def run(rows, *settings, code=0, spec=None):
        source = write_jsonl(tmp_path / "rows.jsonl", sums(rows))
        return cli("judge", source, "--judge", spec or endpoint.spec, "--format", "thinkprm", *settings, code=code)

    return run


def test_only_what_the_user_set_is_sent_and_never_a_label(judge, endpoint):
    judge(1, "logprobs=false")
    judge(1, "logprobs=false", "temperature=0", "max_tokens=9", "extra_body.reasoning_effort=low")
    plain, tuned = endpoint.bodies
    assert set(plain) == {"model", "messages"}
    assert tuned == plain | {"temperature": 0, "max_tokens": 9, "reasoning_effort": "low"}


def test_one_new_row_is_one_new_request_and_another_endpoint_shares_nothing(judge, endpoint):
    judge(3)
    judge(4, "concurrency=2", "timeout=50")
    other = Endpoint()
    judge(4, spec=other.spec)
    other.close()
    assert (len(endpoint.bodies), len(other.bodies)) == (4, 4)


def test_a_time_out_costs_one_item_and_only_that_is_sent_again(judge, endpoint):
    endpoint.answer = lambda body: time.sleep(3) if "3 + 7" in str(body) else sums_teacher(body)
    first = lines_of(judge(8, "timeout=1", "retries=0").out)
    assert [c["status"] for c in first] == ["ok"] * 3 + ["error"] + ["ok"] * 4
    endpoint.answer = sums_teacher
    assert {c["status"] for c in lines_of(judge(8).out)} == {"ok"}
    assert len(endpoint.bodies) == 9


def test_samples_are_separate_requests_with_separate_seeds(judge, endpoint):
    judge(1, "votes=4", "seed=1", "--all-steps")
    assert len({body["seed"] for body in endpoint.bodies}) == 4
    assert not any("n" in body for body in endpoint.bodies)


def test_retry_after_is_honoured(judge, endpoint):
    endpoint.answer = lambda body: (429, {}, {"Retry-After": 2}) if len(endpoint.bodies) == 1 else sums_teacher(body)
    assert lines_of(judge(1).out)[0]["status"] == "ok"
    assert endpoint.times[1] - endpoint.times[0] >= 2


@pytest.mark.parametrize(
    ("status", "text", "message"),
    [
        (429, "insufficient_quota", "quota"),
        (402, "pay", "quota"),
        (401, "bad key: dummy-secret-key", "OPENAI_API_KEY"),
        (404, "no", "no model"),
    ],
)
def test_some_faults_stop_at_once_and_can_be_resumed(judge, endpoint, monkeypatch, tmp_path, status, text, message):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-secret-key")
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    endpoint.answer = lambda body: (
        sums_teacher(body) if len(endpoint.bodies) < 3 else (status, {"error": {"code": text}}, {})
    )
    stopped = judge(6, "concurrency=1", code=2)
    assert message in stopped.err
    assert "dummy-secret-key" not in stopped.err
    assert endpoint.headers["authorization"] == "Bearer dummy-secret-key"
    assert len(endpoint.bodies) == 3
    endpoint.answer = sums_teacher
    assert len(lines_of(judge(6).out)) == 6
    assert len(endpoint.bodies) == 7
    assert not any(b"dummy-secret-key" in file.read_bytes() for file in (tmp_path / "cache").iterdir())


def test_unsupported_parameters_are_dropped_or_renamed_and_said_once(judge, endpoint):
    def answer(body):
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}, {}
        return (
            (400, [{"error": {"message": "Logprobs is not enabled"}}], {}) if "logprobs" in body else sums_teacher(body)
        )

    endpoint.answer = answer
    result = judge(6, "max_tokens=99")
    assert {c["status"] for c in lines_of(result.out)} == {"ok"}
    assert result.err.count("does not take 'logprobs'") == 1
    assert endpoint.bodies[-1]["max_completion_tokens"] == 99


def test_the_token_cap_is_never_dropped(judge, endpoint):
    endpoint.answer = lambda body: (400, {"error": {"message": "max_tokens is not supported"}}, {})
    assert "max_tokens is not supported" in judge(4, "max_tokens=9", code=2).err


def test_a_value_out_of_range_is_not_dropped(judge, endpoint):
    endpoint.answer = lambda body: (400, {"error": {"message": "temperature must be at most 2"}}, {})
    assert "at most 2" in judge(4, "temperature=9", code=2).err


def test_rows_that_are_always_rejected_do_not_block_a_second_run(judge, endpoint):
    endpoint.answer = lambda body: (400, {}, {}) if re.search(r"is [5-9] plus", str(body)) else sums_teacher(body)
    for _ in range(2):
        assert [c["status"] for c in lines_of(judge(10, "concurrency=1").out)] == ["ok"] * 5 + ["error"] * 5


def test_concurrency_and_rate_are_bounded(judge, endpoint):
    gate, over = threading.Semaphore(3), []

    def answer(body):
        over.append(not gate.acquire(blocking=False))
        time.sleep(0.05)
        gate.release()
        return sums_teacher(body)

    endpoint.answer = answer
    judge(12, "concurrency=3")
    assert over == [False] * 12
    judge(4, "temperature=1", "requests_per_minute=120")
    assert all(later - earlier > 0.25 for earlier, later in pairwise(endpoint.times[12:]))


def test_the_spending_cap_stops_under_the_cap_and_resumes(judge, endpoint):
    assert "max_cost" in judge(20, *PRICES, "max_cost=0.021", code=2).err
    paid = len(endpoint.bodies)
    assert 5 <= paid <= 10  # about $0.01 is held back for the last prompt, by its bytes
    judge(20, *PRICES, "max_cost=0.021", code=2)
    assert len(endpoint.bodies) == paid
    assert "$0.0400" in judge(20, *PRICES, "max_cost=1").err
    assert len(endpoint.bodies) == 20


def test_hidden_reasoning_draws_a_warning(judge, endpoint):
    usage = {"prompt_tokens": 9, "completion_tokens": 99, "completion_tokens_details": {"reasoning_tokens": 80}}
    endpoint.answer = lambda body: chat_reply(sums_teacher(body), usage=usage)
    assert "reasoning that it does not return" in judge(2, "--format", "thinkprm").err


def test_a_closed_port_and_an_unlisted_model_are_named(judge, endpoint):
    assert "Nothing answers" in judge(1, spec=f"openai:m@http://127.0.0.1:{free_port()}/v1", code=2).err
    endpoint.routes["GET", "/v1/models"] = lambda raw: {"data": [{"id": "teacher2", "owned_by": "vllm"}]}
    assert "Did you mean 'teacher2'" in judge(1, code=2).err


def test_a_batch_is_picked_up_after_a_restart_and_only_its_gaps_are_sent_again(judge, endpoint, monkeypatch):
    uploads, batches, names = [], [], count()

    def upload(raw):
        uploads.append([json.loads(line) for line in raw.decode().splitlines() if line.startswith('{"custom_id"')])
        return {"id": f"in{len(uploads) - 1}"}

    def create(raw):
        number, rows = next(names), uploads[-1]
        batch = {"id": f"b{number}", "input_file_id": json.loads(raw)["input_file_id"], "status": "in_progress"}
        done, failed = ([rows[2], rows[0]], [rows[1]]) if number == 0 else (rows, [])
        for name, part, status in (("out", done, 200), ("err", failed, 500)):
            lines = [
                {
                    "custom_id": r["custom_id"],
                    "response": {"status_code": status, "body": chat_reply(sums_teacher(r["body"]))},
                }
                for r in part
            ]
            endpoint.routes["GET", f"/v1/files/{name}{number}/content"] = lambda raw, lines=lines: "\n".join(
                map(json.dumps, lines)
            ).encode()
        ended = batch | {"status": "expired", "output_file_id": f"out{number}", "error_file_id": f"err{number}"}
        polls = iter([(401, {}, {})] * (number == 0))  # the first run ends while it polls
        endpoint.routes["GET", f"/v1/batches/b{number}"] = lambda raw: next(polls, ended)
        batches.append(batch)
        return batch

    endpoint.routes |= {("POST", "/v1/files"): upload, ("POST", "/v1/batches"): create}
    endpoint.routes["GET", "/v1/batches"] = lambda raw: {"data": batches, "has_more": False}
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-openai")
    judge(4, "batch_api=true", "template_args.mood=calm", code=2)
    result = judge(4, "batch_api=true", "template_args.mood=calm", *PRICES)
    assert [c["first_error"] for c in lines_of(result.out)] == [-1, 0, -1, 0]
    assert [len(rows) for rows in uploads] == [4, 2]
    assert {row["custom_id"] for row in uploads[1]} == {uploads[0][1]["custom_id"], uploads[0][3]["custom_id"]}
    assert (len(batches), endpoint.bodies) == (2, [])
    assert Cache().get(uploads[0][0]["custom_id"])  # it waits under the whole key, template arguments included
    assert "$0.0040" in result.err and "org-for-openai" not in str(endpoint.headers)
    judge(4, "--format", "thinkprm")  # with other template arguments, none of those replies is the answer
    assert len(endpoint.bodies) == 4
