import csv
import gzip
import io
import json
import os
import threading
from contextlib import suppress
from datetime import date

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.records import Solution
from genprm.sources import files
from genprm.sources.reader import Reader, read_solutions
from genprm.sources.steps import split_steps
from tests.helpers import lines_of, public_data, write_jsonl

ROWS = [
    {"id": "a", "problem": "Café costs €2; two?", "solution": "2 * 2 = 4\nThe answer is 4.", "answer": "4"},
    {"id": "b", "problem": 'Say "half", of 3', "solution": "It is 2.", "answer": "1.5"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return text.getvalue()


def read(path, data, **reading):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(read_solutions([str(path)], Reading(**reading)))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", JSONL.encode("utf-16")),
        ("a.jsonl", JSONL.encode("utf-16-le")),
        ("a.jsonl", JSONL.replace('"4"', "4.0").replace('"1.5"', "1.5")),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"data": ROWS})),
        ("a.json", "\n".join(json.dumps(row, indent=1) for row in ROWS)),
        ("a.csv", table().encode("utf-32")),
        ("a.csv", table(";").replace("1.5", "1,5")),
        ("a.csv", "My problems\r\n,,,\r\n" + table().replace("problem,solution", " Question ,RESPONSE") + ",,,\r\n"),
        ("a.tsv", table("\t").encode("utf-16")),
    ],
    ids=lambda value: value if value[:2] == "a." else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, data):
    clean = read(tmp_path / "clean.jsonl", JSONL)
    assert [(row.correct, len(row.steps)) for row in clean] == [(True, 2), (False, 1)]
    assert read(tmp_path / name, data) == clean


def test_parquet_folders_globs_and_repeated_ids(tmp_path):
    (tmp_path / "set").mkdir()
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "set/1.parquet")
    (tmp_path / "set/2.jsonl").write_text(JSONL)
    for source in ("set", "set/*"):
        assert [row.id for row in Reader([source], Reading())] == ["a", "b", "a#2", "b#2"]


def test_a_hub_name_goes_through_datasets(tmp_path, monkeypatch):
    import datasets

    (tmp_path / "hub").mkdir()
    write_jsonl(tmp_path / "hub/test.jsonl", ROWS)
    load, asked = datasets.load_dataset, []

    def from_folder(name, config, split):
        asked.append((name, config, split))
        return load(str(tmp_path / "hub"), split=split, cache_dir=tmp_path / "datasets")

    monkeypatch.setattr(datasets, "load_dataset", from_folder)
    assert [row.id for row in Reader(["owner/set:main:test"], Reading())] == ["a", "b"]
    assert asked == [("owner/set", "main", "test")]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", JSONL + '{"problem": "cut', "line 3: it is not valid JSON"),
        ("a.jsonl", JSONL + '{"task": "x"}', "line 3: none of its columns"),
        ("a.jsonl", '{"problem": "a", "problem": "b"}', "given twice"),
        ("a.jsonl", '{"problem": "p", "steps": ["a"], "label": 1}', "count from 0"),
        ("a.jsonl", '{"problem": "p", "steps": ["a"], "step_labels": [true, true]}', "one for each"),
        ("a.jsonl", '{"problem": "p", "correct": "maybe"}', "true or false"),
        ("a.jsonl", json.dumps({"problem": "p", "steps": ["a"] * 2001}), "over 2,000 steps"),
        ("a.jsonl", '{"problem": ' + "[" * 50_000 + "]" * 50_000 + "}", "nested"),
        ("a.jsonl", '{"problem": "' + "x" * 8_000_001, "over the limit"),
        ("a.json", '[\n{"problem": "a"},\n{"problem": }]', "line 3"),
        ("a.jsonl", '{"problem": "p", "solution": "a", "response": "b"}', "two columns may hold the solution"),
        ("a.csv", "problem,answer\np,(7)", "may be a negative number"),
        ("a.json", '[{"problem": "a"},', "ends too early"),
        ("a.csv", table() + "c,one, two,x,1\r\n", "line 5: it has 5 cells"),
        ("a.csv", table(";").replace("1.5", "1,500"), "decimal or thousands"),
        ("a.jsonl", '{"problem": "p", "solution": "a", "model_solution": "b"}', "'solution' and 'model_solution'"),
        ("a.jsonl", '{"problem": "p", "solution": "a", "correct": 1, "is_correct": 0}', "with columns.correct"),
        ("a.jsonl", '{"problem": "p", "solution": "a", "correct": 1, "label": false}', "with columns.correct"),
        ("a.jsonl", '{"problem": "p", "answer": "4", "ground_truth": 5}', "with columns.answer"),
        ("a.jsonl", '{"problem": "p", "steps": ["a"], "first_error": 0, "label": -1}', "with columns.first_error"),
        ("a.jsonl", '{"problem": "p", "answer": ["1", "2"]}', "lists several"),
        ("a.jsonl", '{"problem": "p", "response": ["A: 1", "A: 2", "So"]}', "steps or whole responses"),
        ("a.jsonl", '{"problem": "p", "steps": ["a"], "label": 1}', "columns.correct=label"),
        ("a.jsonl", '{"problem": "p", "steps": ["a", "b"], "labels": [0, -1]}', "both 0 and -1"),
        ("a.json", json.dumps([{"problem": "x" * 8_000_001}]), "over the limit"),
        ("a.csv", "problem,solution,answer\np,s,4\nTotal,,4", "line 3: it is a row of totals"),
        ("a.csv", "```csv\nproblem\np\n```", "Markdown code fence"),
        ("a.csv", "left,right\n1,2", "no header row"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "Cannot read"),
        ("a.jsonl", "", "no usable rows"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_place(tmp_path, name, data, message):
    with pytest.raises(GenprmError, match=message) as error:
        read(tmp_path / name, data)
    assert name in str(error.value)


def test_skipping_is_opt_in_and_counted_and_columns_can_be_mapped(cli, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"Task": "p", "work": "x", "solution": "other"}\nbroken\n')
    result = cli("convert", "a.jsonl", "--skip-bad-rows", "--column", "problem=Task", "--column", "solution=work")
    assert [(row["problem"], row["steps"]) for row in lines_of(result.out)] == [("p", ["x"])]
    assert "Skipped 1 bad rows" in result.err


def option(text, rating):
    return {"text": text, "rating": rating}


@pytest.mark.parametrize(
    "row",
    [
        {"problem": "p", "steps": ["a", "b", "c"], "label": 1},
        {
            "modified_question": "p",
            "modified_process": ["a", "b", "c"],
            "error_steps": [2, 9],
            "classification": "circular",
        },
        {"input": "p", "steps": ["a", "b", "c"], "mistake_index": 1},
        {"prompt": "p", "completions": ["a", "b", "c"], "labels": [True, False, True]},
        {"instruction": "p", "responses": ["a"], "next_response": "b", "rating": -1.0},
        {"input": "p Step 1: 1+-1 ки\nStep 2: b ки", "label": "p Step 1: 1+-1 +\nStep 2: b -", "task": "GSM8K"},
        {
            "question": {"problem": "p", "pre_generated_steps": ["a", "b", "c"]},
            "label": {
                "steps": [
                    {"completions": [option("a", 0)], "chosen_completion": 0},
                    {"completions": [option("z", 1), option("b", -1)]},
                ]
            },
        },
    ],
)
def test_every_labelled_layout_means_the_same_step(tmp_path, row):
    (record,) = read(tmp_path / "a.jsonl", json.dumps(row))
    assert (record.problem, record.first_error, record.step_labels[:2]) == ("p", 1, (True, False))


@pytest.mark.parametrize(
    ("row", "answer", "correct"),
    [
        ({"question": "p. q", "answer": "work\n#### 1,200"}, "1200", True),
        ({"problem": "p. q", "level": "Level 1", "solution": r"So $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}", True),
        ({"problem": "p. q", "level": 1, "solution": r"\boxed{4}", "target": 5}, "5", False),
        ({"problem": "p. q", "solution": "4", "label": "FALSE"}, None, False),
        ({"Body": "p", "Question": "q", "Answer": 51.0}, "51", None),
        (
            {"messages": [{"role": "user", "content": "p. q"}, {"role": "assistant", "content": "7"}], "answer": 8},
            "8",
            False,
        ),
        ({"prompt": "p. q", "response": "7", "answer": 8, "correct": "yes"}, "8", True),
    ],
)
def test_layouts_with_answers(tmp_path, row, answer, correct):
    (record,) = read(tmp_path / "a.jsonl", json.dumps(row))
    assert (record.problem, record.answer, record.correct) == ("p. q", answer, correct)


@pytest.mark.parametrize("spelling", ["-3600.0", "-3,600", "−3600", "-3.6E+03", "-３６００", "-3\u00a0600", "-3.600,0"])
def test_a_number_as_spreadsheets_show_it(tmp_path, spelling):
    assert read(tmp_path / "a.jsonl", json.dumps({"problem": "p", "answer": spelling}))[0].answer == "-3600"


def test_a_point_that_may_mark_thousands_makes_no_solution_wrong(tmp_path):
    rows = read(
        tmp_path / "a.csv", "problem,solution,answer\np,It is 3600.,3.600\np,It is 3.6.,3.600\np,It is 4.,3.600"
    )
    assert [row.correct for row in rows] == [None, True, False]


@pytest.mark.parametrize("word", ["n/a", "N/A", "NA", "#N/A", "<NA>", "NaN", "null", "None", "#DIV/0!", "-", "?"])
def test_a_placeholder_is_no_reference(tmp_path, word):
    (row,) = read(tmp_path / "a.csv", f"problem,solution,answer,correct\np,It is 4.,{word},#N/A")
    assert (row.answer, row.correct) == (None, None)


@pytest.mark.parametrize("word", ["Na", "none"])
def test_a_word_may_be_an_exact_answer(tmp_path, word):
    (row,) = read(tmp_path / "a.csv", f"problem,solution,answer\np,The answer is {word}.,{word}", grader="exact")
    assert row.correct is True


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Kolik stojí čtyři růže?", "cp1250"),
        ("Сколько яблок у Маши?", "cp1251"),
        ("What is 3 × 4 plus ½?", "cp1252"),
        ("合計は何円ですか。", "shift_jis"),
    ],
)
def test_a_code_page_is_named_and_never_guessed(cli, tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(f"problem\n{text}\n".encode(encoding))
    refusal = cli("convert", "a.csv", code=2)
    assert "--encoding (data.encoding)" in " ".join(refusal.err.split()) and not refusal.out
    assert lines_of(cli("convert", "a.csv", "--encoding", encoding).out)[0]["problem"] == text
    assert "name of an encoding" in cli("convert", "a.csv", "--encoding", "base64", code=2).err


def piped(path, pieces):
    """Returns the writer and a list that holds the size of each piece which the pipe took."""
    os.mkfifo(path)
    sizes = []

    def write():
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
            sizes.extend(map(pipe.write, pieces))

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    return writer, sizes


def test_a_pipe_is_read_as_it_comes(tmp_path):
    piped(tmp_path / "pipe", [gzip.compress(JSONL.encode())])
    assert [row.id for row in Reader(["pipe"], Reading())] == ["a", "b"]


@pytest.mark.parametrize("start", [b'{"problem": "', b'[{"problem": "', b"problem\n"])
def test_a_pipe_with_no_end_of_line_is_refused_at_the_limit(tmp_path, start):
    writer, sizes = piped(tmp_path / "pipe", [start, *[b"x" * 100_000] * 1000])
    with pytest.raises(GenprmError, match="over the limit"):
        list(Reader(["pipe"], Reading()))
    writer.join()
    assert sum(sizes) < 2 * files.MAX_ROW


@pytest.mark.parametrize("size", [150, 5000])  # the second shows in the file's footer
def test_a_parquet_row_has_the_same_limit(tmp_path, monkeypatch, size):
    monkeypatch.setattr(files, "MAX_ROW", 100)
    parquet.write_table(pyarrow.table({"problem": ["p", "x" * size]}), tmp_path / "a.parquet")
    with pytest.raises(GenprmError, match="over the limit"):
        list(Reader(["a.parquet"], Reading()))


def test_dates_and_nan_inside_extra_can_be_stored(tmp_path):
    row = {"problem": "p", "solution": "s", "extra": {"day": date(2024, 5, 1), "cost": float("nan")}}
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    assert [record.extra for record in Reader(["a.parquet"], Reading())] == [{"day": "2024-05-01", "cost": None}]


@pytest.mark.parametrize("blank", [None, ""])
def test_an_empty_column_of_thinking_gives_way_to_the_next(blank):
    row = {"problem": "p", "response": "It is 4.", "reasoning_content": blank, "thinking": "Two and two."}
    assert "Two and two." in Reader([], Reading()).one(row).text


def test_a_repeated_name_is_found_among_very_many(tmp_path):
    names = ["problem", *(f"k{number}" for number in range(100_000)), "k99999"]
    with pytest.raises(GenprmError, match="'k99999' is given twice"):
        read(tmp_path / "a.jsonl", "{" + ", ".join(f'"{name}": 1' for name in names) + "}")
    with pytest.raises(GenprmError, match="'k99999' stands twice"):
        read(tmp_path / "a.csv", ",".join(names))
    parquet.write_table(pyarrow.table([["p"], ["q"]], names=["problem"] * 2), tmp_path / "a.parquet")
    with pytest.raises(GenprmError, match="'problem' stands twice"):
        list(Reader(["a.parquet"], Reading()))


def test_unknown_labels_stay_unknown_after_saving_and_loading(tmp_path):
    (record,) = read(
        tmp_path / "a.jsonl", json.dumps({"problem": "p", "steps": list("abcde"), "label": 1, "topic": "t"})
    )
    assert record.step_labels == (True, False, None, None, None)
    assert read(tmp_path / "b.jsonl", json.dumps(record.to_dict())) == [record]
    assert Solution.from_dict(json.loads(json.dumps(record.to_dict()))) == record


def test_steps_keep_formulas_prices_and_titles_whole():
    assert split_steps("One.\n\nTwo $$a\n\n= b$$ here.\n\nThree.") == ("One.", "Two $$a\n\n= b$$ here.", "Three.")
    assert len(split_steps("Mr. Lee has $1.50. He gets $2. That is $3.50 now. The answer is 3.5.")) == 4
    assert split_steps("Intro.\nStep 1: a\n\nmore\n## Step 2: b")[1] == "## Step 2: b"


@given(st.text("aB1 .$\n\\[]`", max_size=60))
def test_splitting_loses_no_text(text):
    assert "".join("".join(split_steps(text)).split()) == "".join(text.split())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.text('ab ,;"\n\t[]{}é\\', min_size=1, max_size=20).map(lambda text: f"x{text}x"), min_size=1, max_size=5
    )
)
def test_any_text_survives_every_container(tmp_path, monkeypatch, texts):
    monkeypatch.setattr(files, "_CHUNK", 7)  # so that rows straddle reads
    rows = [{"id": str(n), "problem": text} for n, text in enumerate(texts)]
    for name, data in (
        ("a.csv", table(rows=rows)),
        ("a.tsv", table("\t", rows)),
        ("a.json", json.dumps(rows, indent=1)),
    ):
        assert [row.problem for row in read(tmp_path / name, data)] == texts


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "gsm8k/t*": 7473 + 1319,
        "gsm8k/example_model_solutions.jsonl": 4 * 1319,
        "math": 500 + 7500,
        "svamp": 1000,
        "processbench": 1400,
        "mr-gsm8k": 731,
        "prmbench": 883,
        "prm800k/*.parquet": 51835 + 5449,
        "prm800k/*example*": 12,
        "bigbench-mistake": 600,
        "teacher-critiques/genrm-*": 30778,
        "teacher-critiques/realcritic-*": 2 * 268,
        "llmbar": 2 * 100,
    }.items(),
)
def test_public_files_load_whole(name, count):
    assert sum(1 for _ in Reader([public_data(name)], Reading())) == count
