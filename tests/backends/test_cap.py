"""`max_cost` against an endpoint that keeps its own books, and ends a reply at the limit that it is sent."""

import re
import threading

import pytest

import genprm
from genprm.backends.cap import ROOM
from tests.helpers import any_teacher, chat_reply, lines_of, sums, sums_policy, write_jsonl

PRICES = ["price_input=1", "price_output=10"]


class Provider:
    def __init__(self, endpoint, lengths, answer=any_teacher):
        """`lengths` gives the tokens that the nth reply would take."""
        self.billed, self._count, self._lengths, self._answer, self._lock = 0.0, 0, lengths, answer, threading.Lock()
        endpoint.answer = self

    def __call__(self, body):
        with self._lock:
            self._count += 1
            wanted = self._lengths(self._count)
            written = min(wanted, body.get("max_tokens", wanted))
            prompt = sum(len(turn["content"].encode()) for turn in body["messages"])  # the worst of tokenizers
            self.billed += (prompt + 10 * written) / 1e6
        usage = {"prompt_tokens": prompt, "completion_tokens": written}
        return chat_reply(self._answer(body), "stop" if written == wanted else "length", usage=usage)


@pytest.fixture
def judge(cli, endpoint, tmp_path):
    def run(rows, *settings, code=0, spec=None, form="dialogue"):
        source = write_jsonl(tmp_path / "rows.jsonl", sums(rows) if isinstance(rows, int) else rows)
        return cli("judge", source, "--judge", spec or endpoint.spec, "--format", form, *PRICES, *settings, code=code)

    return run


@pytest.mark.parametrize("cap", [0.01, 0.1, 0.9])
def test_a_short_first_reply_does_not_let_long_ones_pass_the_cap(judge, endpoint, cap):
    provider = Provider(endpoint, lambda number: 3 if number == 1 else 7000)
    for _ in range(2):
        assert "max_cost" in judge(50, f"max_cost={cap}", code=2).err
        assert cap - 0.08 < provider.billed <= cap


def test_a_prompt_of_many_tokens_a_character_is_held_in_full(judge, endpoint):
    provider = Provider(endpoint, lambda number: 1)
    rows = [row | {"problem": row["problem"] + "数" * 3000} for row in sums(40)]
    judge(rows, "max_cost=0.05", "max_tokens=1", code=2)
    assert 0.03 < provider.billed <= 0.05


def test_a_reply_that_the_cap_cut_short_is_bought_again_whole(judge, endpoint):
    provider = Provider(endpoint, lambda number: 3 * ROOM)
    judge(1, "max_cost=0.05", code=2, form="thinkprm")
    result = judge(1, "max_cost=5", form="thinkprm")
    assert lines_of(result.out)[0]["status"] == "ok" and f"${provider.billed:.4f}" in result.err
    sent = len(endpoint.bodies)
    assert lines_of(judge(1, form="thinkprm").out)[0]["status"] == "ok" and len(endpoint.bodies) == sent


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 16384. This model supports at most 4096 completion tokens.",
        "This model's maximum context length is 8192 tokens. However, you requested 16500 tokens.",
        "`inputs` tokens + `max_new_tokens` must be <= 8193",
    ],
)
def test_a_model_that_cannot_write_so_much_needs_no_limit_of_ours(judge, endpoint, message):
    endpoint.answer = lambda body: (400, {"error": message}, {}) if "max_tokens" in body else any_teacher(body)
    assert {row["status"] for row in lines_of(judge(3, "max_cost=9").out)} == {"ok"}


def test_an_endpoint_that_takes_no_limit_is_not_asked_without_one(judge, endpoint):
    endpoint.answer = lambda body: (400, {"error": "max_tokens is not supported"}, {})
    judge(4, "max_cost=9", code=2)
    assert all("max_tokens" in body for body in endpoint.bodies)


@pytest.mark.parametrize("fault", ["time-out", None, (504, {}, {}), b"<html>", {"error": "upstream broke"}], ids=str)
def test_a_request_with_no_answer_counts_in_full_and_is_shown_as_such(judge, endpoint, fault):
    provider, release = Provider(endpoint, lambda number: 9000), threading.Event()

    def answer(body):
        provider(body)
        return release.wait(30) and None if fault == "time-out" else fault

    endpoint.answer = answer
    for _ in range(2):
        stopped = judge(4, "max_cost=0.03", "timeout=0.5", code=2)
        shown = float(re.search(r"\$([\d.]+) may have been billed", stopped.err)[1])
        assert 0 < provider.billed <= 0.03 and shown == 0.03
    release.set()


def test_a_refusal_costs_nothing_and_a_time_out_shows_without_a_cap(judge, endpoint):
    endpoint.answer = lambda body: (503, {}, {})
    assert "$0.0000\n" in judge(1, "retries=0").err
    endpoint.answer = lambda body: None
    assert "may have been billed" in judge(1, "retries=0").err


def test_the_clients_of_one_command_share_the_cap(cli, small_run, endpoint, tmp_path):
    """The policy writes the solutions, and then is opened again for their rollouts."""
    billed = []

    def answer(body):
        reply = sums_policy(body)
        billed.append(reply["usage"]["completion_tokens"])
        return reply

    endpoint.answer = answer
    problems = write_jsonl(tmp_path / "bare.jsonl", [{"problem": r["problem"], "answer": r["answer"]} for r in sums(4)])
    policy = [f"model={endpoint.spec}", "seed=0", "samples=2", "price_input=0", "price_output=1000000", "max_cost=200"]
    words = [f"data.source={problems}", "data.test_problems=0", "labels.rule=abs_q", "policy.max_tokens=15"]
    assert "max_cost" in cli("data", *small_run, *words, *(f"policy.{each}" for each in policy), code=2).err
    assert 8 * 15 < sum(billed) <= 200


def test_a_cascade_in_a_program_has_one_cap(endpoint):
    provider = Provider(endpoint, lambda number: 2000)
    spec = f"cascade:{endpoint.spec},openai:large@{endpoint.url},0,1"
    judge = genprm.load_judge(spec, price_input=1, price_output=10, max_cost=0.5)
    with judge, pytest.raises(genprm.GenprmError, match="max_cost"):
        judge.critique_many([(row["problem"], row["steps"]) for row in sums(20)])
    assert 0.45 < provider.billed <= 0.5
