import json
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import genprm
from genprm.serving.chat_text import problem_in, response_in
from tests.helpers import HOSTILE, any_teacher, browser_page, free_port, serving, sums, sums_teacher

QUESTION = {"problem": "What is 1 plus 7?", "steps": ["We add: 1 + 7 = 9.", "The answer is 9."]}
TEMPLATES = [
    "{}",
    "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\nLet me see.",
    "<|start_header_id|>user<|end_header_id|>\n\n{}<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
    "<bos><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
    "<｜begin▁of▁sentence｜><｜User｜>{}<｜Assistant｜>",
    "<s>[INST] {} [/INST]",
]


def post(server, body, route="/v1/judge", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(server.url + route, data, {"Content-Type": "application/json"} | headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


@pytest.fixture(scope="module")
def server():
    with serving("--judge", "calculator", "--max-body", 20_000) as process:
        yield process


def test_a_critique_is_the_offline_one_and_the_url_is_a_spec(server):
    wanted = genprm.load_judge("calculator").critique(*QUESTION.values())
    assert post(server, QUESTION) == (
        200,
        wanted.to_dict() | {"steps": wanted.to_dict()["steps"], "step_texts": QUESTION["steps"]},
    )
    with genprm.load_judge(server.url) as judge:
        assert judge.critique(*QUESTION.values()) == wanted
        assert judge.critique("p", "x" * 30_000).status == "too_long"
    assert wanted.feedback == 'Step 1 is wrong: "We add: 1 + 7 = 9."\n1+7 is 8, not 9.'


def test_an_address_that_is_no_genprm_server_says_so(endpoint):
    with pytest.raises(genprm.GenprmError, match="openai:MODEL@URL"):
        genprm.load_judge(endpoint.url)
    with pytest.raises(genprm.GenprmError, match="Nothing answers"):
        genprm.load_judge(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (QUESTION | {"steps": "a\ud800"}, 200),
        (QUESTION | {"steps": []}, 422),
        (QUESTION | {"steps": ["a"] * 2001}, 422),
        ({"problem": "p", "step": "a"}, 422),
        (b'{"problem": NaN, "steps": "\\ud800", "\\ud800": 1}', 422),
        (b"{", 422),
        (b"[" * 19_000, 400),
        (QUESTION | {"problem": "x" * 20_000}, 413),
    ],
    ids=lambda value: str(value)[-24:].encode(errors="replace").decode(),
)
def test_bad_bodies(server, body, status):
    assert post(server, body)[0] == status


def test_a_page_on_another_host_cannot_use_it(server):
    assert post(server, QUESTION, Origin="http://elsewhere.invalid", Host="elsewhere.invalid")[0] == 403


@given(st.sampled_from(TEMPLATES), st.text("ab 1\n<|", min_size=1).map(lambda text: f"Q{text}?"), st.text("ab 1\n"))
def test_a_chat_template_comes_off(template, problem, response):
    prompt = template.format(problem := problem.replace("<|", "< |"))
    assert problem_in(prompt) == problem
    assert response_in(f"<s> {prompt}{response}<|im_end|><|endoftext|>", prompt) == response.strip()


@given(st.sampled_from(TEMPLATES), st.integers(0, 30), st.text("ab 1\n"))
def test_a_prompt_that_was_cut_on_the_left_comes_off(template, cut, response):
    prompt = template.format(problem := "Ann has 6 boxes of 17 pens, and gives 2 away. How many are left?")
    query = "\ufffd" + prompt[prompt.index(problem) + cut :] + response
    assert response_in(query, prompt) == response.strip()


def test_no_query_and_no_full_queue_ends_openrlhfs_training(endpoint):
    prompt, reply, release = TEMPLATES[3].format("What is 1 plus 7?"), "1 + 7 = 8\nThe answer is 8.", threading.Event()
    body = {"query": [prompt[30:] + reply, reply], "prompts": [prompt, prompt]}
    endpoint.answer = lambda sent: release.wait(30) and any_teacher(sent)
    with (
        serving("--format", "thinkprm", "--judge", endpoint.spec, "--max-queue", 2) as server,
        ThreadPoolExecutor() as pool,
    ):
        sent = [pool.submit(post, server, body, "/get_reward") for _ in range(2)]
        wait_until_queued(server, 4)
        release.set()
        for status, found in (each.result() for each in sent):
            assert (status, found["rewards"], found["extra_logs"]) == (200, [1, 0], {"judge_failed": [0, 1]})
    assert "What is 1 plus 7?" in str(endpoint.bodies[0])


def test_openrlhf_rewards_and_both_failure_policies(endpoint):
    prompts = [TEMPLATES[3].format("What is 1 plus 7?")] * 4
    replies = ["1 + 7 = 8\nThe answer is 8.", "1 + 7 = 9\nThe answer is 9.", "1 + 7 = 8", "Hm.\nThe answer is 8."]
    body = {"query": [f"{p}{r}<end_of_turn>" for p, r in zip(prompts, replies, strict=True)], "prompts": prompts}
    endpoint.answer = lambda sent: "?" if "Hm." in str(sent) else sums_teacher(sent)
    with serving("--format", "thinkprm", "--judge", endpoint.spec, "--outcome-weight", 0.25) as lenient:
        found = post(lenient, body | {"labels": [8, "9", "8", "8"]}, "/get_reward")[1]
        assert post(lenient, body, "/get_reward")[0] == 422
    assert found == {
        "rewards": [1, 0.25, 0, 0],
        "scores": [1, 0.25, 0, 0],
        "extra_logs": {"judge_failed": [0, 0, 0, 1]},
    }
    with serving("--format", "thinkprm", "--judge", endpoint.spec, "--on-failure", "error") as strict:
        assert post(strict, body, "/get_reward")[0] == 503


def test_the_key_the_queue_and_a_shutdown_that_finishes_its_work(endpoint, monkeypatch):
    release, key = threading.Event(), {"Authorization": "Bearer open-sesame"}
    endpoint.answer = lambda body: release.wait(30) and sums_teacher(body)
    with (
        serving(
            "--format", "thinkprm", "--judge", endpoint.spec, "--max-queue", 1, GENPRM_API_KEY="open-sesame"
        ) as server,
        ThreadPoolExecutor() as pool,
        genprm.load_judge(server.url) as keyless,
    ):
        with pytest.raises(genprm.GenprmError, match="GENPRM_API_KEY"):
            keyless.critique(*QUESTION.values())
        assert post(server, QUESTION, Authorization="Bearer wrong")[0] == 401
        monkeypatch.setenv("GENPRM_API_KEY", "open-sesame")
        slow = pool.submit(genprm.load_judge(server.url, retries=0).critique, *QUESTION.values())
        while not endpoint.bodies and not slow.done():
            time.sleep(0.01)
        assert post(server, QUESTION, **key)[0] == 429
        server.terminate()
        time.sleep(0.3)
        release.set()
        assert (slow.result().first_error, server.wait(30)) == (0, 0)
        assert "sesame" not in server.stderr.read()


def test_64_clients_get_the_offline_scores_from_a_real_model(tiny, tmp_path):
    rows = [(row["problem"], row["steps"]) for row in sums(64)]
    with genprm.load_judge(tiny(), format="direct", dtype="float32") as judge:
        wanted = judge.critique_many(rows, all_steps=True)
    with (
        serving("--judge", tiny(), "--format", "direct", "dtype=float32", GENPRM_CACHE=str(tmp_path / "own")) as server,
        ThreadPoolExecutor(64) as pool,
    ):
        found = list(
            pool.map(lambda row: post(server, {"problem": row[0], "steps": row[1], "all_steps": True})[1], rows)
        )
    assert [each["first_error"] for each in found] == [each.first_error for each in wanted]
    assert [each["score"] for each in found] == pytest.approx([each.score for each in wanted], abs=1e-4)


def test_schemathesis_finds_no_server_error(server):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    result = subprocess.run([*command, "--seed", "0", "--max-examples", "100"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "Tested: 3" in result.stdout


def test_the_page_asks_for_the_key_and_shows_text_as_text():
    with serving("--judge", "calculator", GENPRM_API_KEY="k") as server, browser_page() as (page, faults):
        page.goto(server.url)
        page.get_by_label("Problem").fill("What is 6 * 17?")
        page.get_by_label("Solution").fill(f"{HOSTILE}\n6 * 17 = 112\nThe answer is 112.")
        page.get_by_role("button").click()
        page.get_by_label("Key").fill("k")
        page.get_by_role("button").click()
        page.get_by_text("First error in step 2").wait_for()
        assert page.locator(".step .text").first.inner_text() == HOSTILE
        assert page.locator(".bad .why").inner_text() == "6*17 is 102, not 112."
        assert (page.evaluate("window.ran"), faults) == (None, [])


def test_a_port_in_use_is_one_message(cli, server):
    assert "Try another --port" in cli("serve", "--judge", "calculator", "--port", server.url.split(":")[2], code=2).err


def sending(server, body, whole=True):
    data = json.dumps(body).encode()
    head = (
        f"POST /v1/judge HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
    )
    connection = socket.create_connection(("127.0.0.1", int(server.url.split(":")[2])))
    connection.sendall(head.encode() + (data if whole else data[:5]))
    return connection


def wait_until_queued(server, count):
    for _ in range(3000):
        with urllib.request.urlopen(f"{server.url}/health") as reply:
            if json.load(reply)["queued"] == count:
                return
        time.sleep(0.01)
    pytest.fail(f"the queue never held {count}")


def test_nothing_is_bought_for_clients_that_hung_up(endpoint):
    release = threading.Event()
    endpoint.answer = lambda body: release.wait(30) and sums_teacher(body)
    with serving("--format", "thinkprm", "--judge", endpoint.spec, "concurrency=1") as server:
        questions = [{"problem": row["problem"], "steps": row["steps"]} for row in sums(21)]
        connections = [sending(server, question) for question in questions[:20]]
        wait_until_queued(server, 20)
        while not endpoint.bodies:
            time.sleep(0.01)
        for connection in connections:
            connection.close()
        wait_until_queued(server, 0)
        time.sleep(0.2)
        release.set()
        assert [post(server, questions[number])[0] for number in (0, 20)] == [200, 200]
    assert len(endpoint.bodies) <= 3


def test_a_silent_endpoint_and_half_a_body_do_not_keep_it_from_ending(endpoint):
    release = threading.Event()
    endpoint.answer = lambda body: release.wait(90) and None
    with (
        serving("--format", "thinkprm", "--judge", endpoint.spec) as server,
        sending(server, QUESTION),
        sending(server, QUESTION, False),
    ):
        wait_until_queued(server, 1)
        server.terminate()
        assert server.wait(40) == 0
    release.set()


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_thinking_in_control_tokens_stays_marked_in_a_query(opening, closing):
    prompt = "<|start|>user<|message|>Q<|end|><|start|>assistant"
    assert response_in(f"{prompt}{opening}so 4{closing}It is 5.<|return|>", prompt) == "<think>so 4</think>It is 5."
    assert response_in(f"{prompt}{opening}so 4", prompt) == "<think>so 4"
