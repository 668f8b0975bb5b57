from tests.helpers import lines_of, write_jsonl


def test_a_grader_sees_the_row(cli, tmp_path):
    (tmp_path / "tests_of.py").write_text(
        "def passes(text, answer, row):\n    scope = {}\n    exec(text, scope)\n    return eval(row['test'], scope)\n"
    )
    rows = [{"id": f"r{n}", "problem": "Double.", "steps": [f"f = lambda x: x << {n} >> 0"]} for n in (1, 2)]
    source = write_jsonl(tmp_path / "a.jsonl", [row | {"test": "f(3) == 6"} for row in rows])
    graded = lines_of(cli("convert", source, "--grader", "tests_of:passes").out)
    assert [row["correct"] for row in graded] == [True, False]
    failed = cli("convert", write_jsonl(tmp_path / "a.jsonl", rows), "--grader", "tests_of:passes", code=2)
    assert "on 'r1': KeyError" in failed.err and "tests_of.py, line 4" in failed.err
