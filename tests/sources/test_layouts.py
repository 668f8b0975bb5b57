"""The field's layouts, each on a row of our own."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.records import Solution
from genprm.sources.reader import Reader, read_solutions
from genprm.sources.steps import merged
from tests.helpers import lines_of, public_data, write_jsonl


@pytest.fixture
def read(tmp_path):
    return lambda *rows, **reading: list(read_solutions([write_jsonl(tmp_path / "a.jsonl", rows)], Reading(**reading)))


def turns(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


BEN = {"Question": "p?", "Model_Solution_Correctness": "incorrect", "Ground_Truth_Answer": "A"}


@pytest.mark.parametrize(
    "row",
    [
        {"question": "p?", "model_output_steps": ["a", "b", "c"], "model_output_solution_first_error_step": "2"},
        {"question": "p?", "original_solution": "x", "transformed_solution": "a\nb\nc", "wrong_step": 2},
        {"problem": "p?", "student_incorrect_solution": ["a", "b", "c"], "incorrect_index": 1},
        BEN | {"Model_Solution_Steps": ["Step 1: a", "", "Step 2: b"], "Model_Solution_First_Error_Step": "2"},
        BEN | {"Model_Solution_Steps": "def f():\n\n  b\n  c", "Model_Solution_First_Error_Step": "b"},
        {"conversations": turns("p? a", "+", "b", "-")},
        {"messages": turns("Question: p?\n\na", r"**Judgement**: $\boxed{Yes}$", "b", r"Judgement: \boxed{No}")},
        {"input": "p? STEP 1: a ки\nb ки", "label": "p? STEP 1: a +\nb -"},
        {"problem": "p?", "steps": [["a", "a"], ["b"]], "first_error": 1},
        {
            "question": "p?",
            "history": [{"role": role, "content": "x"} for role in ("human", "Planner", "Computer_terminal", "Coder")],
            "mistake_step": "3",
        },
    ],
)
def test_the_second_step_is_the_first_error(read, row):
    (record,) = read(row)
    assert (record.problem, record.first_error, record.step_labels[:2]) == ("p?", 1, (True, False))


def test_a_column_that_counts_from_one_does_so_when_it_is_mapped(read, capfd):
    row = {"problem": "p", "steps": ["a", "b"], "wrong_step": 1, "at": 1}
    assert read(row, columns={"first_error": "wrong_step"})[0].first_error == 0
    read(*[row] * 20, columns={"first_error": "at"})
    assert "Does it count from 1?" in capfd.readouterr().err


RIGHT, WRONG = "2 + 2 = 4\nThe answer is 4.", "2 + 2 = 5\nThe answer is 5."


@pytest.mark.parametrize(
    "columns",
    [
        {"answer": 4, "responses": [RIGHT, WRONG]},
        {"answer": 4, "output": [RIGHT, WRONG]},
        {"answer": "So.\n#### 4", "solution": "worked", "generations": json.dumps([RIGHT, WRONG])},
        {"answer": 4, "solution": [RIGHT, WRONG]},
        {"answer": "So.\n#### 4", "chosen": RIGHT, "rejected": WRONG},
        {"answer": 4, "prompt": turns("p"), "responses": [RIGHT, WRONG]},
        {"gt": "4", "code": [RIGHT, WRONG], "pred": ["4", "5"]},
        {"completions": [RIGHT, WRONG], "correctness_math_verify": [True, False]},
        {"answer": 4, "response_A": RIGHT, "response_B": WRONG, "label": "A>B"},
    ],
)
def test_a_pool_gives_a_record_for_each_response(read, columns):
    records = read({"problem": "p"} | columns)
    assert [(row.steps[0], row.correct) for row in records] == [("2 + 2 = 4", True), ("2 + 2 = 5", False)]


@pytest.mark.parametrize(
    "columns",
    [
        {"gt_cot": RIGHT, "solution": RIGHT, "reasoning": WRONG},
        {"url": "u", "year": 2001, "solution": RIGHT, "model_response": WRONG},
        {"generated_solution": WRONG, "attempt": 2},
        {"answer": "So.\n#### 4", "model_answer": WRONG},
        {"reasoning_content": "It may be \\boxed{4}.", "content": WRONG},
    ],
)
def test_the_models_attempt_is_what_is_judged(read, columns):
    (record,) = read({"problem": "p", "answer": "4"} | columns)
    assert (record.steps[-1], record.correct, record.reference_solution) == ("The answer is 5.", False, None)


def test_a_worked_solution_is_a_reference_unless_the_user_says_otherwise(read):
    row = {"problem": "p", "solution": RIGHT, "answer": 4, "contest": "c", "year": 1999}
    assert read(row)[0].reference_solution and not read(row, columns={"solution": "solution"})[0].reference_solution


@pytest.mark.parametrize(
    "options", [["x", "y"], "(A) x\n(B) y", {"A": "x", "B": "y"}, {"label": ["A", "B"], "text": ["x", "y"]}]
)
def test_options_stand_under_the_problem_once(read, options):
    (record,) = read({"question": "p", "choices": options})
    assert record.problem == "p\n(A) x\n(B) y" and read(record.to_dict()) == [record]


def test_a_users_column_under_the_name_of_a_mark_is_the_users(read):
    (record,) = read({"problem": "p", "response": RIGHT, "answer": 4, "unfinished": "No", "reference_solution": "So."})
    assert record.correct and not record.reference_solution and record.extra == {"reference_solution": "So."}
    assert Solution.from_dict(record.to_dict()) == record


def test_one_line_says_what_was_taken(cli, tmp_path):
    row = {"Question": "p", "work": "It is \\boxed{4", "gold": 4, "is_correct": None, "notes": "n"}
    result = cli("convert", write_jsonl(tmp_path / "a.jsonl", [row, row]), "--column", "solution=work")
    assert (
        result.err.count("problem = question, solution = work, answer = gold, label = is_correct; unused: notes") == 1
    )
    assert "2 solutions could not be graded" in result.err


@pytest.mark.parametrize(
    ("text", "encoding"), [("Сколько яблок у Маши?", "cp1251"), ("What is 3 × 4 ÷ 2 plus ½ of a pie?", "cp1252")]
)
def test_another_encoding_is_named_and_can_be_overruled(cli, tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(f"problem\n{text}\n".encode(encoding))
    result = cli("convert", "a.csv")
    assert lines_of(result.out)[0]["problem"] == text and encoding in result.err
    assert lines_of(cli("convert", "a.csv", "--encoding", "cp866").out)[0]["problem"] != text
    assert "--encoding" in cli("convert", "a.csv", "--encoding", "utf-8", code=2).err
    assert "name of an encoding" in cli("convert", "a.csv", "--encoding", "base64", code=2).err


CALL = {"id": "1", "type": "function", "function": {"name": "price", "arguments": '{"item": "lamp"}'}}
OPENAI = [
    {"role": "system", "content": "Be exact."},
    {"role": "user", "content": "Lamps?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "17"},
    {"role": "assistant", "content": "They cost 17."},
    {"role": "user", "content": "Thanks."},
]
ANTHROPIC = [
    OPENAI[1],
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "price", "input": {"item": "lamp"}}]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "17"}]}],
    },
    *OPENAI[4:],
]


@pytest.mark.parametrize(
    "row", [{"messages": OPENAI}, {"traj": OPENAI}, {"system": "Be exact.", "messages": ANTHROPIC}]
)
def test_an_agents_run_has_a_step_for_each_action(read, row):
    (record,) = read(row | {"reward": 0.0, "info": {"expected": "SECRET"}})
    assert (record.problem, record.context, record.correct) == ("Lamps?", {"instructions": "Be exact."}, False)
    assert [step.splitlines()[::3] for step in record.steps] == [
        ['Calls price({"item": "lamp"})', "Tool price: 17"],
        ["They cost 17.", "User: Thanks."],
    ]
    assert "SECRET" not in json.dumps(record.to_dict()) and read(record.to_dict()) == [record]


def test_a_result_without_a_call_is_refused(read):
    with pytest.raises(GenprmError, match=r"a.jsonl, line 1: its message 3 is a tool's result"):
        read({"messages": [*OPENAI[:2], *OPENAI[3:]]})


def test_long_thinking_is_merged_with_no_text_lost(read):
    thinking = "\n\n".join(f"Thought {number}." for number in range(300))
    row = {"problem": "p", "response": f"<think>{thinking}</think>Step 1: a\nStep 2: b"}
    for most, count in ((None, 40), (7, 7), (1000, 302)):
        (record,) = read(row, max_steps=most)
        assert len(record.steps) == count and "".join(record.text.split()) == "".join(row["response"].split())


@given(st.lists(st.text("ab", max_size=30), min_size=2, max_size=30), st.data())
def test_a_merged_step_keeps_the_error_of_its_part(steps, data):
    most, wrong = data.draw(st.integers(1, len(steps) - 1)), data.draw(st.integers(0, len(steps) - 1))
    steps[wrong] += "!"
    joined, labels = merged(steps, ["!" not in step for step in steps], most)
    assert len(joined) == most and "\n\n".join(joined) == "\n\n".join(steps)
    assert list(labels) == ["!" not in step for step in joined]


@pytest.mark.parametrize(
    ("name", "count", "right", "errors"),
    [("tau-bench", 100, 49, 0), ("who-and-when", 26, 0, 26), ("mr-ben", 404, 199, 218), ("long-reasoning", 10, 0, 0)],
)
def test_public_runs_load_whole(name, count, right, errors):
    rows = list(Reader([public_data(name)], Reading()))
    assert (len(rows), sum(row.correct is True for row in rows)) == (count, right)
    assert sum(row.first_error not in (None, -1) for row in rows) == errors


def test_what_belongs_to_the_problem_is_not_dealt_out_to_its_responses(read):
    records = read({"problem": "p", "choices": ["x", "y"], "context": ["c", "d"], "responses": [RIGHT, WRONG]})
    assert [(row.problem, row.context) for row in records] == [("p\n(A) x\n(B) y", {"context": "c\n\nd"})] * 2


def test_a_dialogue_may_open_with_the_agent_and_end_with_a_stop_word(read):
    (record,) = read({"messages": turns("", "Hello.", "Cancel 55.", "Done.", "###STOP###")[1:]})
    assert record.problem.endswith("Hello.\n\nCancel 55.") and record.steps[0].startswith("Done.")
