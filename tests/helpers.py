"""What several test files use: records, files, and a scripted endpoint on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from genprm.records import Solution, StepCritique, conclude, labels_to

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOSTILE = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
# A model that loops writes one piece again and again. At this length, a careless pattern takes minutes.
_PIECES = ["\n", " ", "*", "$", r"\boxed{", r"\(", r"\[", r"\begin{a}", "```python\n", "#### 1 2\n", '{"a', "1"]
LOOPS = {piece: f"So{piece * (100_000 // len(piece))}it goes" for piece in _PIECES}


def public_data(relative):
    folder = Path(os.environ.get("GENPRM_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets; set GENPRM_TEST_DATA to their folder")
    return str(folder / relative)


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def solution(name="s", steps=3, first_error=None, problem=None, **fields):
    steps = tuple(f"part {n} of {name}" for n in range(steps)) if isinstance(steps, int) else tuple(steps)
    labels = None if first_error is None else labels_to(first_error, len(steps))
    return Solution(
        str(name), problem or f"problem {name}", steps, **{"step_labels": labels, **fields}, first_error=first_error
    )


def critique(row, first_error, rationale=""):
    """None is a failed critique."""
    if first_error is None:
        return conclude(row, [], failure=("error", ""))
    verdicts = [label for label in labels_to(first_error, len(row.steps)) if label is not None]
    return conclude(row, [StepCritique(verdict, float(verdict), "text", rationale) for verdict in verdicts])


def scored(row, scores):
    return conclude(row, [StepCritique(score >= 0.5, score) for score in scores])


def sums(count):
    """Two-step solutions, every second one with a slip in its first step."""
    return [
        {
            "id": f"q{n}",
            "problem": f"What is {n} plus 7?",
            "steps": [f"We add: {n} + 7 = {n + 7 + n % 2}.", f"The answer is {n + 7 + n % 2}."],
            "answer": str(n + 7),
            "label": 0 if n % 2 else -1,
        }
        for n in range(count)
    ]


def chat_reply(content, finish="stop", logprobs=None, usage=None, **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return {
        "choices": [choice | {"logprobs": logprobs}],
        "usage": usage or {"prompt_tokens": 100, "completion_tokens": 50},
    }


def sums_teacher(body):
    """A teacher for `sums`."""
    asked = next(turn["content"] for turn in body["messages"] if re.search(r"\+ 7 = ", turn["content"]))
    first, total = map(int, re.search(r"(\d+) \+ 7 = (\d+)", asked).groups())
    if first + 7 != total:
        return f"Step 1: The sum is {first + 7}, so it slips here.\nVerdict: incorrect"
    later = range(2, asked.count("<step ") + 1)
    repeats = "".join(f"\n\nStep {number}: It repeats that.\nVerdict: correct" for number in later)
    return f"Step 1: The sum really is {total} here.\nVerdict: correct{repeats}"


def sums_policy(body, answer_to=lambda asked: int(re.search(r"What is (\d+)", asked)[1]) + 7):
    """Three lines, with a slip in the first on odd seeds, unless it was told of one. It continues a reply."""
    *_, last = messages = body["messages"]
    begun = last["content"].splitlines() if last["role"] == "assistant" else []
    asked = [message["content"] for message in messages if message["role"] == "user"][-1]
    if asked == "Count to ten.":
        return chat_reply("two", usage={"prompt_tokens": 9 + len(begun), "completion_tokens": 1})
    answer = answer_to(asked)
    total = int(begun[0].split()[-1]) if begun else answer + (body["seed"] % 2 and "is wrong" not in asked)
    lines = [f"{answer - 7} + 7 = {total}", f"So it is {total}", f"The answer is {total}."][len(begun) :]
    lines = lines[:1] if body.get("stop") else lines
    return chat_reply("\n".join(lines), usage={"prompt_tokens": 20, "completion_tokens": 5 * len(lines)})


@contextmanager
def browser_page():
    """A page in headless Chromium, and a list that gathers its script errors."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        yield page, faults


@contextmanager
def serving(*words, **environment):
    """`genprm serve` in a process of its own. Yields the process, with its `url`."""
    command = [sys.executable, "-m", "genprm", "serve", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            said = ""
            while not (found := re.search(r"Serving at (\S+)", said)):
                line = process.stderr.readline()
                assert line, said
                said += line
            process.url = found[1]
            yield process
        finally:
            process.terminate()


class Endpoint:
    """`answer(body)` returns text, a JSON body, (status, body, headers), raw bytes, or None to drop the connection."""

    def __init__(self):
        self.answer = any_teacher
        self.routes = {}  # (method, path) to a function of the raw body
        self.bodies, self.times = [], []
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                self.do_POST()

            def do_POST(self):
                length = int(self.headers.get("content-length", 0))
                if len(raw := self.rfile.read(length)) < length:
                    return
                endpoint.headers = self.headers
                if route := endpoint.routes.get((self.command, self.path.partition("?")[0])):
                    self.reply(route(raw))
                elif self.path == "/v1/chat/completions":
                    endpoint.bodies.append(body := json.loads(raw))
                    endpoint.times.append(time.monotonic())
                    self.reply(endpoint.answer(body))
                else:
                    self.reply((404, {}, {}))

            def reply(self, result):
                if result is None:
                    self.close_connection = True
                    return
                result = chat_reply(result) if isinstance(result, str) else result
                status, body, headers = result if isinstance(result, tuple) else (200, result, {})
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

            def handle_error(self, *_):  # clients are killed on purpose
                pass

        self.server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"
        self.spec = f"openai:teacher@{self.url}"

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def real_server(command, log):
    """Start an engine's own server on loopback, and yield its base URL."""
    port = free_port()
    environment = os.environ | {
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
    }
    with log.open("w") as output:
        process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=output,
            env=environment,
        )
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()[-3000:]
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait(60)


def step_teacher(body):
    """A teacher for `sums` that is asked step by step."""
    asked = body["messages"][-1]["content"]
    if asked.startswith("Solve"):
        number = int(re.search(r"What is (\d+)", asked)[1])
        return f"My sum is {number + 7}."
    if "sentences" in asked:
        return "The sum is one too large here." if "mistake" in asked else "This follows from the problem."
    found = re.search(r"(\d+) \+ 7 = (\d+)", asked)
    return "Wrong." if found and int(found[1]) + 7 != int(found[2]) else "Correct"


def any_teacher(body):
    whole = any("<step " in message["content"] for message in body["messages"])
    return sums_teacher(body) if whole else step_teacher(body)
