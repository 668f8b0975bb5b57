"""Every billed reply counts toward the cap, once, and no reply is bought twice. Each reply here costs a dollar."""

import json
import random
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.helpers import chat_reply, lines_of, sums, sums_teacher, write_jsonl

PRICES = ["price_input=0", "price_output=20000"]


@pytest.fixture
def judge(cli, endpoint, tmp_path):
    def run(rows, *settings, code=0):
        source = write_jsonl(tmp_path / "rows.jsonl", sums(rows))
        return cli("judge", source, "--format", "thinkprm", "--judge", endpoint.spec, *PRICES, *settings, code=code)

    return run


@pytest.fixture
def taught(small_run, endpoint):
    teacher = [f"teacher.{each}" for each in (f"model={endpoint.spec}", "ask=whole", "retries=0", *PRICES)]
    return [*small_run, "data.test_problems=0", *teacher]


def usage():
    return json.loads(next(Path("run").glob("teacher/*/manifest.json")).read_text())["usage"]


@pytest.mark.parametrize(("finish", "used"), [("eos", True), ("end_turn", True), (None, False), ("aborted", False)])
def test_however_a_reply_ends_it_counts(judge, endpoint, finish, used):
    endpoint.answer = lambda body: chat_reply(sums_teacher(body), finish)
    stopped = judge(12, "max_cost=4", "retries=1", code=2)
    assert "max_cost" in stopped.err and len(endpoint.bodies) == 4
    assert any(row["status"] == "ok" for row in lines_of(stopped.out)) == used


def test_thinking_that_only_the_total_shows_is_output(judge, endpoint):
    usage = {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 150}
    endpoint.answer = lambda body: chat_reply(sums_teacher(body), usage=usage)
    judge(12, "max_cost=4", code=2)
    assert len(endpoint.bodies) == 4


def test_an_empty_reply_is_billed_and_not_stored(judge, endpoint):
    endpoint.answer = lambda body: ""
    first = judge(1, "retries=0")
    assert lines_of(first.out)[0]["status"] == "error" and "$1.0" in first.err
    endpoint.answer = sums_teacher
    assert lines_of(judge(1).out)[0]["status"] == "ok"


def test_an_ablation_has_one_cap(cli, taught, endpoint, trains_here):
    grid = ["data.label_count=6", "ablate.grid.teacher.temperature=[0.1,0.2,0.3]", "teacher.max_cost=8"]
    cli("ablate", *taught, *grid, "filter.min_kept=99", code=2)
    assert len(endpoint.bodies) == 8
    cli("ablate", *taught, *grid, "filter.min_kept=99", code=2)  # the first cell is done, and still counts
    assert len(endpoint.bodies) == 8


@pytest.mark.parametrize("payer", ["policy", "teacher"])
def test_a_restarted_ablation_counts_what_its_policy_and_its_evaluation_cost(cli, taught, endpoint, trains_here, payer):
    grid = [f"ablate.grid.{payer}.temperature=[0.1,0.2]", "data.label_count=2", f"{payer}.max_cost=5"]
    grid += ["filter.min_kept=1", "filter.agreement=none", "filter.allow_one_verdict=true", "eval.baselines=teacher"]
    grid += ["data.test_problems=1", "data.test_samples=1", "sft.trainer.max_steps=1"]
    if payer == "policy":
        grid += [f"policy.{each}" for each in (f"model={endpoint.spec}", "samples=1", *PRICES)]
        grid += ["data.resample=true", "teacher.model=calculator", "teacher.ask=", "filter.min_kept=99"]
        endpoint.answer = lambda body: "The answer is 1."
    for _ in range(2):  # a cell costs $3
        cli("ablate", *taught, *grid, code=2 if payer == "policy" else 0)
        assert len(endpoint.bodies) == 5


@pytest.mark.parametrize("command", ["judge", "teacher"])
def test_rows_that_failed_are_not_bought_before_the_stored_ones_behind_them_count(
    cli, judge, taught, endpoint, command
):
    def run(*settings, code=0):
        if command == "judge":
            return judge(24, "retries=0", "concurrency=1", *settings, code=code)
        cli("data", *taught)
        return cli("teacher", *taught, "teacher.concurrency=1", *(f"teacher.{each}" for each in settings), code=code)

    def first_rows_fail(body):
        return (500, {}, {}) if re.search(r"is [1-6] plus", str(body)) else sums_teacher(body)

    endpoint.answer = first_rows_fail
    run()
    assert len(endpoint.bodies) == 24  # of which 18 were billed
    endpoint.answer = sums_teacher
    assert "Stopped at $20.0" in run("max_cost=20", code=2).err
    assert len(endpoint.bodies) == 26


def test_a_policys_stored_samples_count_whichever_split_they_are_in(cli, small_run, endpoint):
    problems = write_jsonl(Path("bare.jsonl"), [{"problem": row["problem"], "answer": "1"} for row in sums(4)])
    policy = [f"model={endpoint.spec}", "samples=2", "retries=0", "concurrency=1", *PRICES]
    words = ["data", *small_run, f"data.source={problems}", "data.test_problems=1", "data.test_samples=4"]
    words += [f"policy.{each}" for each in policy]
    endpoint.answer = lambda body: (500, {}, {}) if len(endpoint.bodies) <= 4 else "The answer is 1."
    cli(*words)
    assert len(endpoint.bodies) == 10  # of which 6 were billed
    assert "max_cost" in cli(*words, "policy.max_cost=7", code=2).err
    assert len(endpoint.bodies) == 11


def test_twins_cost_the_same_in_a_resumed_run_as_in_a_clean_one(cli, taught, endpoint, tmp_path):
    twins = write_jsonl(tmp_path / "twins.jsonl", [row | {"id": row["id"] + end} for row in sums(6) for end in "ab"])
    endpoint.answer = lambda body: (500, {}, {}) if "is 3 plus" in str(body) else sums_teacher(body)
    for stage in ("data", "teacher"):
        cli(stage, *taught, f"data.source={twins}")
    endpoint.answer = sums_teacher
    cli("teacher", *taught, f"data.source={twins}")
    assert usage()["cost"] == 6


def test_a_row_that_was_too_long_for_the_server_is_sent_again(cli, taught, endpoint):
    refusal = 400, {"error": {"message": "maximum context length is 10"}}, {}
    endpoint.answer = lambda body: refusal if "is 3 plus" in str(body) else sums_teacher(body)
    for stage in ("data", "teacher"):
        cli(stage, *taught)
    endpoint.answer = sums_teacher
    cli("teacher", *taught)
    assert (len(endpoint.bodies), usage()["cost"]) == (25, 24)


@pytest.mark.parametrize("killed", [False, True])
def test_of_two_commands_one_pays_and_a_killed_one_blocks_nobody(judge, endpoint, tmp_path, killed):
    release = threading.Event()
    endpoint.answer = lambda body: release.wait(60) and sums_teacher(body)
    source = write_jsonl(tmp_path / "first.jsonl", sums(6))
    command = [sys.executable, "-m", "genprm", "judge", source, "--format", "thinkprm", "--judge", endpoint.spec]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        while len(endpoint.bodies) < 6 and first.poll() is None:
            time.sleep(0.01)

        def let_go():
            while len(endpoint.bodies) < 7:  # the second command's own row
                time.sleep(0.01)
            if killed:
                first.kill()
            release.set()

        threading.Thread(target=let_go, daemon=True).start()
        assert [row["status"] for row in lines_of(judge(7).out)] == ["ok"] * 7
    assert len(endpoint.bodies) == 7 or (killed and len(endpoint.bodies) <= 13)


@pytest.mark.parametrize(
    ("reply", "code", "message"),
    [
        ({"error": {"message": "The model is warming up; key sk-abcdef"}}, 0, "warming up; key [key]"),
        ({"error": {"code": 402, "message": "pay"}}, 2, "quota"),
        ((403, {"error": "region not supported"}, {}), 2, "forbids access"),
        ((403, {"error": "flagged by moderation"}, {}), 0, '"refused"'),
    ],
)
def test_the_providers_reason_is_passed_on(judge, endpoint, reply, code, message):
    endpoint.answer = lambda body: reply
    result = judge(1, "retries=0", code=code)
    assert message in result.out + result.err and "API key" not in result.err


def test_only_the_chat_route_says_that_a_key_is_bad(judge, endpoint):
    endpoint.routes["GET", "/v1/models"] = lambda raw: (401, {}, {})
    assert lines_of(judge(1).out)[0]["status"] == "ok"


@pytest.mark.parametrize("cap", [None, 150])
def test_under_random_faults_and_kills_the_manifest_is_the_bill(cli, taught, endpoint, tmp_path, cap):
    """Each kill comes while requests wait for their replies. This endpoint bills when it answers."""
    dice, lock, state = (
        random.Random(0),
        threading.Lock(),
        SimpleNamespace(billed=0, lost=0, limit=0, waiting=0, round=0),
    )

    def answer(body):
        with lock:
            own_round, roll, is_held = state.round, dice.random(), state.billed >= state.limit
            state.waiting += is_held
            state.lost += is_held or roll < 0.05
            state.billed += not is_held and roll >= 0.1
        while is_held and state.round == own_round:
            time.sleep(0.01)
        if is_held or roll < 0.05:
            return None
        if roll < 0.1:
            return 503, {}, {"retry-after": "0"}
        broken = [chat_reply(""), chat_reply("Step 1:", None), {"usage": {"completion_tokens": 50}}]
        return broken[int(roll * 1000) % 3] if roll < 0.25 else sums_teacher(body)

    endpoint.answer = answer
    source = write_jsonl(tmp_path / "many.jsonl", sums(200))
    words = [*taught, f"data.source={source}", "teacher.retries=20", "teacher.concurrency=4", "teacher.min_read=0"]
    words += ["teacher.max_tokens=50", f"teacher.max_cost={cap or ''}"]
    cli("data", *words)
    for limit in (40, 90):
        state.limit, state.waiting = limit, 0
        with subprocess.Popen([sys.executable, "-m", "genprm", "teacher", *words], stderr=subprocess.DEVNULL) as child:
            while state.waiting < 4:
                assert child.poll() is None
                time.sleep(0.01)
            child.kill()
        state.round += 1
    state.limit = 10**6
    if cap:
        assert "max_cost" in cli("teacher", *words, code=2).err
        assert cap - 4 <= state.billed + state.lost <= cap
    cli("teacher", *words, "teacher.max_cost=")
    assert usage()["unconfirmed_cost"] == pytest.approx(state.lost)
    assert usage()["cost"] == pytest.approx(state.billed + state.lost) and state.billed > 220
