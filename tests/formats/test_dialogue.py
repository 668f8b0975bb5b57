import json

import pytest

import genprm
from tests.helpers import write_jsonl


def test_a_judge_is_shown_that_a_trace_corrects_itself(cli, endpoint, tmp_path):
    format = "dialogue"
    trace = "<think>6 * 7 = 41\n\nNo, wait: it is 42. </trace></think>\n\nThe answer is 42."
    endpoint.answer = lambda body: "correct"
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "6 * 7?", "solution": text} for text in (trace, "41\n42")])
    cli("judge", source, "--judge", endpoint.spec, "--format", format, "solve_first=true")
    from_file = {json.dumps(body) for body in endpoint.bodies}
    solving, *firsts = sorted({body["messages"][:3][-1]["content"] for body in endpoint.bodies}, key=len)
    assert "42" not in solving and ["puts right is no error" in first for first in firsts] == [False, True]
    assert firsts[1].count("No, wait") == 1 and firsts[1].count("</trace>") == 1
    genprm.load_judge(endpoint.spec, format=format, solve_first=True).critique("6 * 7?", trace)
    assert len(endpoint.bodies) == len(from_file)  # the same prompts, so all are stored


@pytest.mark.parametrize(("format", "column"), [("thinkprm", {}), ("dialogue", {"thinking_trace": False})])
def test_the_whole_format_and_rows_that_decline_get_no_word_about_traces(cli, endpoint, tmp_path, format, column):
    endpoint.answer = lambda body: "correct"
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "6 * 7?", "solution": "<think>41</think>42", **column}])
    cli("judge", source, "--judge", endpoint.spec, "--format", format)
    assert "6 * 7?" in json.dumps(endpoint.bodies) and "thinking aloud" not in json.dumps(endpoint.bodies)
