import json
import random
import shutil
from pathlib import Path

import pytest

import genprm
from genprm.errors import Waiting
from tests.helpers import any_teacher, chat_reply, lines_of, sums, write_jsonl

REQUESTS = Path("box/requests.jsonl")


def answered(request, **changes):
    body = chat_reply(any_teacher(request["body"]), **changes)
    return {"id": "r", "custom_id": request["custom_id"], "response": {"status_code": 200, "body": body}, "error": None}


def waiting():
    return lines_of(REQUESTS.read_text())


@pytest.fixture
def asked(cli, small_run):
    """The words of a teacher stage that has written its 20 requests."""
    words = [*small_run, "teacher.model=files:box"]
    cli("data", *words)
    said = cli("teacher", *words, code=3).err
    assert "20 requests wait in box/requests.jsonl" in said and "vllm run-batch" in said
    return ["teacher", *words]


def kept():
    return lines_of(next(Path("run").glob("filter/*/kept.jsonl")).read_text())


def test_one_round_of_replies_in_any_order_and_encoding_is_enough(cli, asked):
    requests = waiting()
    assert {(row["method"], row["url"]) for row in requests} == {("POST", "/v1/chat/completions")}
    assert not list(Path("run").glob("teacher/*/manifest.json"))
    random.Random(0).shuffle(requests)
    write_jsonl(Path("box/b.jsonl"), map(answered, requests[:7]))
    written = REQUESTS.read_text()
    ahead = json.loads(cli(*asked, "--dry-run").out)["teacher"]
    assert (ahead["stored"], ahead["requests"], REQUESTS.read_text()) == (7, 13, written)
    saved_on_windows = "".join(json.dumps(answered(row)) + "\r\n" for row in requests[7:])
    Path("box/a.jsonl").write_text(saved_on_windows, encoding="utf-8-sig", newline="")
    cli(*asked)
    assert len(kept()) == 20 and not waiting()

    for folder in ("box", "run/teacher", "run/filter"):  # the replies are stored like any other
        shutil.rmtree(folder)
    cli(*asked)
    assert len(kept()) == 20


def test_an_ablation_waits_for_the_replies(cli, small_run):
    said = cli("ablate", *small_run, "teacher.model=files:box", "ablate.grid.data.label_count=[16,8]", code=3).err
    assert "16 requests wait" in said and len(waiting()) == 16


def test_bad_lines_are_named_and_only_what_failed_is_asked_again(cli, asked):
    first, cut, failed, refused, long, half, *others = waiting()
    secret = "sk-abcdefgh12345678"
    rows = [
        answered(first),
        answered(first) | {"response": {"status_code": 200, "body": chat_reply("Another reply.")}},
        answered(cut, finish="length"),
        {"custom_id": failed["custom_id"], "response": None, "error": {"message": f"bad key {secret}"}},
        {"custom_id": refused["custom_id"], "response": {"status_code": 500, "body": {"error": "busy"}}},
        {"custom_id": long["custom_id"], "response": {"status_code": 400, "body": {"error": "context length is 9"}}},
        answered(first) | {"custom_id": "of-another-run"},
        *map(answered, others),
    ]
    Path("box/one.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + json.dumps(answered(half))[:60])
    said = " ".join(cli(*asked, code=3).err.split())
    for fault, line in [("second reply", 2), ("cut off", 3), ("an error", 4), ("no request", 7), ("not a whole", 22)]:
        assert f"one.jsonl, line {line}" in said.partition(fault)[2].partition("box:")[0]
    assert secret not in said
    assert waiting() == [failed, refused, half]

    write_jsonl(Path("box/two.jsonl"), map(answered, waiting()))
    assert "line 1 " not in cli(*asked).err  # an earlier round's reply is no stranger
    rejected = lines_of(next(Path("run").glob("filter/*/rejected.jsonl")).read_text())
    assert sorted((row["critique"]["status"], row["critique"]["score"]) for row in rejected) == [
        ("too_long", None),
        ("truncated", None),
    ]
    assert len(kept()) == 18


@pytest.mark.parametrize("missing", [0, 1])
def test_a_repeat_of_a_stored_reply_is_named(cli, missing):
    words = ["judge", write_jsonl(Path("rows.jsonl"), sums(3)), "--judge", "files:box"]
    cli(*words, code=3)
    requests = waiting()
    write_jsonl(Path("box/a.jsonl"), map(answered, requests[missing:]))
    assert "second reply" not in cli(*words, code=3 * missing).err
    write_jsonl(Path("box/b.jsonl"), map(answered, [requests[2], *requests[:missing]]))
    said = cli(*words).err
    assert f"second reply to one request, on 1 of the lines: b.jsonl, line 1 ({requests[2]['custom_id']})" in said


@pytest.mark.parametrize("command", ["judge", "compare"])
def test_such_a_model_can_be_measured(cli, command):
    rows = write_jsonl(Path("rows.jsonl"), sums(4))
    words = [rows, "--judge", "files:box"] if command == "judge" else ["--on", rows, "--try", "files:box"]
    cli(command, *words, code=3)
    write_jsonl(Path("box/replies.jsonl"), map(answered, waiting()))
    found = lines_of(cli(command, *words).out)
    if command == "judge":
        assert [row["first_error"] for row in found] == [-1, 0, -1, 0]
    else:
        assert found[0]["teachers"][0]["f1"] == 1


def test_settings_reach_the_requests_and_a_cap_is_refused(cli):
    words = ["judge", write_jsonl(Path("rows.jsonl"), sums(1)), "--judge", "files:box"]
    cli(*words, "extra_body.model=big", "max_tokens=99", code=3)
    assert {"model": "big", "max_tokens": 99}.items() <= waiting()[0]["body"].items()
    assert "max_cost" in cli(*words, "max_cost=1", "price_input=1", "price_output=1", code=2).err


def test_replies_in_utf16_are_read_and_a_servers_fault_is_no_refusal(cli):
    words = ["judge", write_jsonl(Path("rows.jsonl"), sums(3)), "--judge", "files:box"]
    cli(*words, code=3)
    failed, *others = waiting()
    busy = {"status_code": 503, "body": {"error": "The moderation service is down."}}
    rows = [{"custom_id": failed["custom_id"], "response": busy}, *map(answered, others)]
    Path("box/a.jsonl").write_text("".join(json.dumps(row) + "\r\n" for row in rows), encoding="utf-16", newline="")
    cli(*words, code=3)
    assert waiting() == [failed]


def test_a_part_of_the_requests_is_not_announced_after_ctrl_c():
    with pytest.raises(KeyboardInterrupt), genprm.load_judge("files:box") as judge:
        assert judge.critique("p", ["a"]).score is None
        raise KeyboardInterrupt


def test_a_folder_that_waits_keeps_no_other_judge_of_a_cascade_open():
    judge = genprm.load_judge("cascade:files:small,files:box,0,1")
    judge.critique("p", ["a"])
    with pytest.raises(Waiting):
        judge.close()
    assert len(waiting()) == 1
