import json

from genprm.config.settings import Filter
from genprm.filtering.filters import Drop, reasons
from genprm.records import Critique
from tests.helpers import lines_of, solution, sums, write_jsonl


def test_rows_are_matched_by_id_or_by_text_and_a_missing_one_fails(cli, tmp_path):
    rows = sums(3)
    replayed = [
        {"id": "q0", "critique": "1. Correct.\n2. Correct."},
        {"question": rows[1]["problem"].upper(), "steps": rows[1]["steps"], "critique": "**Step 1**: Incorrect."},
    ]
    spec = "replay:" + write_jsonl(tmp_path / "old.jsonl", replayed)
    found = lines_of(cli("judge", write_jsonl(tmp_path / "rows.jsonl", rows), "--judge", spec).out)
    assert [(c["status"], c["first_error"]) for c in found] == [("ok", -1), ("ok", 0), ("error", None)]


def test_a_critique_of_a_problem_is_not_spread_over_its_solutions(cli, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", [{"problem": "p", "solution": text} for text in "ab"])
    spec = "replay:" + write_jsonl(tmp_path / "old.jsonl", [{"problem": "p", "critique": "Step 1: Correct."}])
    assert "shares its problem" in cli("judge", source, "--judge", spec, code=2).err


def test_a_verdict_written_on_invented_output_is_dropped(cli, tmp_path):
    text = "Step 1: Test.\n```python\nprint(6 * 7)\n```\n[Code Output]\n\n```\n{}\n```\nVerdict: correct"
    rows = [{"id": n, "problem": f"p{n}", "steps": ["6 * 7"], "critique": text.format(n)} for n in (41, 42)]
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    found = [
        Critique.from_dict(json.loads(line))
        for line in cli("judge", source, "--judge", f"replay:{source}", "tool=python").out.splitlines()
    ]
    assert [c.steps[0].checks[0].output for c in found] == ["42", "42"]
    assert list(reasons([(solution(c.id, 1, correct=True), c) for c in found], Filter(), 0)) == [
        Drop.CONTRADICTED_BY_CODE,
        None,
    ]
