"""Where a provider has ways of its own."""

import json

import pytest

import genprm
from genprm.backends.base import Request
from genprm.backends.faults import Faults
from genprm.config.settings import Engine
from tests.helpers import chat_reply


def critique(endpoint, **settings):
    with genprm.load_judge(endpoint.spec, format="dialogue", solve_first=False, **settings) as judge:
        return judge.critique("p", ["a"])


def test_a_403_for_log_probabilities_is_asked_again_without_them(endpoint):
    refusal = 403, {"error": {"message": "You are not allowed to request logprobs from this model"}}, {}
    endpoint.answer = lambda body: refusal if "logprobs" in body else "Correct"
    assert critique(endpoint).status == "ok" and len(endpoint.bodies) == 2


@pytest.mark.parametrize(("stated", "wait"), [("47s", 48), ("0s", 1), ("12.5s", 13.5)])
def test_the_wait_in_geminis_body_is_kept(stated, wait):
    body = [{"error": {"message": "You exceeded your current quota.", "details": [{"retryDelay": stated}]}}]
    assert Faults("m", "http://127.0.0.1:1/v1", Engine()).of(429, json.dumps(body), {}).retry_after == wait


@pytest.mark.parametrize("reason", ["content_filter: RECITATION", "content_filter: OTHER", "SAFETY", "sensitive"])
@pytest.mark.parametrize("message", [{}, {"message": {"content": "Correct"}}])
def test_a_filtered_reply_is_bought_once_and_is_a_failure(endpoint, reason, message):
    endpoint.answer = lambda body: {"choices": [{"finish_reason": reason, **message}]}
    for _ in range(2):
        found = critique(endpoint)
        assert (found.status, len(endpoint.bodies)) == ("refused", 1) and reason in found.detail


@pytest.mark.parametrize("listed", [True, False])
def test_ollama_is_told_not_to_think_in_its_own_way(endpoint, listed):
    def answer(body):
        thought = "" if body.get("reasoning_effort") == "none" else "Let me see."
        return chat_reply("Correct", reasoning=thought) | {"system_fingerprint": "fp_ollama"}

    endpoint.answer = answer
    if listed:
        endpoint.routes["GET", "/v1/models"] = lambda raw: {"data": [{"id": "teacher:latest", "owned_by": "library"}]}
    found = critique(endpoint, template_args={"enable_thinking": False})
    assert (found.status, found.reasoning, len(endpoint.bodies)) == ("ok", "", 1 if listed else 2)


def test_a_model_that_thinks_all_the_same_draws_a_message(endpoint, capfd):
    endpoint.answer = lambda body: chat_reply("Correct", reasoning="Let me see.")
    critique(endpoint, template_args={"enable_thinking": False})
    assert "no such switch" in " ".join(capfd.readouterr().err.split())
    assert "reasoning_effort" not in endpoint.bodies[0]


def test_a_reply_in_flight_is_kept_when_another_request_renames_the_token_cap(endpoint):
    def answer(body):
        judge.client.backend.after_rejection("Use max_completion_tokens.", Request(()), body)
        return "Correct"

    endpoint.answer = answer
    with genprm.load_judge(endpoint.spec, format="dialogue", max_tokens=9) as judge:
        assert judge.critique("p", ["a"]).status == "ok" and len(endpoint.bodies) == 1
