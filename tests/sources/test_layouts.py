"""The field's layouts, each on a row of our own."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.records import Solution
from genprm.sources.reader import Reader, read_solutions
from genprm.sources.steps import merged
from tests.helpers import public_data, write_jsonl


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


def test_a_column_that_counts_from_one_does_so_when_it_is_mapped(read):
    row = {"problem": "p", "steps": ["a", "b"], "wrong_step": 1, "at": 1}
    assert read(row, columns={"first_error": "wrong_step"})[0].first_error == 0
    for name in ("at", "wrong_step"):
        assert read(row, columns={"first_error_from_1": name})[0].first_error == 0


def test_first_errors_that_are_never_0_have_two_readings(read):
    rows = [{"problem": "p", "steps": ["a", "b", "c"], "first_error": number} for number in (1, 2, -1, None) * 10]
    with pytest.raises(
        GenprmError, match=r"columns\.first_error_from_1=first_error\..*columns\.first_error=first_error"
    ):
        read(*rows)
    for ours, errors in (("first_error", [1, 2, -1, None]), ("first_error_from_1", [0, 1, -1, None])):
        records = read(*rows, columns={ours: "first_error"})
        assert [record.first_error for record in records[:4]] == errors
        assert read(*(record.to_dict() for record in records)) == records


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
        {"generation": WRONG, "predicted_answer": "5", "expected_answer": "4"},
        {"solution": None, "model_prediction": WRONG},
        {"level": 2.0, "solution": RIGHT, "long_cot": WRONG},
        {"solution": WRONG, "generation": 3},
        {"dialogue": turns("p", WRONG)},
        {"message": {"role": "assistant", "content": WRONG}},
        {"contents": [{"role": "user", "parts": [{"text": "p"}]}, {"role": "model", "parts": [{"text": WRONG}]}]},
        {"solution": WRONG, "review": turns("Check p.", RIGHT)},
        {"prompt": turns("An example?", RIGHT, "p"), "response": WRONG, "reward": 0},
        {"response": WRONG, "history": turns("p", RIGHT)},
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


@pytest.mark.parametrize(
    "columns",
    [
        {"r1_try": "We add them up first. The answer is 5."},
        {"try": "我们先把它们加起来。答案是5。"},
        {"reasoning": "We add two and two and get five."},
        {"worked_out": "x", "plan_steps": ["Take two of them.", "Add two more."]},
        {"answer": "So.\n#### 4", "second_go": "We add them up, and get \\boxed{5}."},
    ],
)
def test_a_column_that_plainly_holds_an_attempt_is_not_passed_over(read, columns):
    row, name = {"problem": "p"} | columns, list(columns)[-1]
    with pytest.raises(GenprmError, match=f"columns.solution={name}"):
        read(row)
    assert read(row, columns={"solution": name})[0].steps and not read(row, columns={"solution": "none"})[0].steps


def test_a_servers_raw_reply_is_not_taken_for_options_or_context(read):
    with pytest.raises(GenprmError, match="'choices' may hold the solution"):
        read({"prompt": "p", "choices": [{"message": {"content": WRONG}}]})
    assert read({"prompt": "p", "response": WRONG, "done": True, "context": [9906, 11]})[0].context == {}


def test_a_problem_set_may_explain_its_answers(read):
    row = {"problem": "p", "answer": 4, "rationale": RIGHT, "output_format": "End with: The answer is N."}
    assert read(row)[0].steps == ()


@pytest.mark.parametrize(
    "row",
    [
        {"input": "p", "output": WRONG, "gts": "4", "step": 12},
        {"problem": "p", "response": WRONG, "gold_answer": "4"},
        {"problem": "p", "response": WRONG, "answer": "", "target": "4"},
        {"problem": "p", "response": WRONG, "reference": "Two and two make \\boxed{4}."},
        {"question": "p", "student_incorrect_solution": WRONG, "ground_truth": "2 + 2 = 4 in all.\n 4"},
        {"doc": {"question": "p", "answer": 0}, "target": "So.\n#### 4", "resps": [[WRONG]], "filtered_resps": ["5"]},
    ],
)
def test_the_reference_is_found_and_only_real_columns_are_named(read, row, capfd):
    (record,) = read(row)
    assert (record.problem, record.answer, record.correct, record.steps[0]) == ("p", "4", False, "2 + 2 = 5")
    taken = capfd.readouterr().err.partition(";")[0]
    assert set(re.findall(r"= (\w+)", taken)) <= {*row, "none"}


def test_responses_that_are_not_listed_by_request_are_read_whole(read):
    assert read({"problem": "p", "resps": [WRONG]}) == read({"problem": "p", "resps": [[WRONG]]})


def test_an_empty_list_of_responses_is_a_bad_row(read):
    with pytest.raises(GenprmError, match="line 1: its list of responses is empty"):
        read({"problem": "p", "resps": [[]]})


@pytest.mark.parametrize("ending", [{"finish_reason": "length"}, {"stop_reason": "max_tokens"}])
def test_a_reply_that_was_cut_off_is_not_graded(read, ending):
    assert read({"problem": "p", "response": "We start from 4 and then", "answer": 4} | ending)[0].correct is None


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "It is 5.", "thinking": "I add."},
        {"content": "It is 5.", "reasoning": "I add."},
        {"content": "It is 5.", "reasoning_content": "I add."},
        {"content": [{"type": "thinking", "thinking": "I add."}, {"type": "text", "text": "It is 5."}]},
    ],
)
def test_a_trace_inside_a_message_is_read_like_one_in_a_column(read, reply):
    chat, columns = read(
        {"messages": [*turns("p"), {"role": "assistant"} | reply]},
        {"prompt": "p", "thinking": "I add.", "response": "It is 5."},
    )
    assert chat.steps == columns.steps and "I add." in chat.text and chat.thinking_trace


def test_marks_that_are_bare_words_do_not_stay_in_the_steps(read):
    (record,) = read({"problem": "p", "response": "analysisMaybe it is 3.assistantfinalIt is 4.", "answer": 4})
    assert record.correct and record.steps[-1] == "It is 4." and "assistantfinal" not in record.text


def test_what_came_before_the_last_question_is_context(read):
    (record,) = read({"messages": [OPENAI[0], *turns("2 + 2?", "4", "Twice that?", "8")]})
    assert (record.problem, record.steps) == ("Twice that?", ("8",))
    assert record.context == {"instructions": "Be exact.", "conversation": "User: 2 + 2?\n\nAssistant: 4"}


def test_chats_that_cannot_be_told_apart_are_refused(read):
    with pytest.raises(GenprmError, match="'left' and 'right' both hold a chat"):
        read({"left": turns("p", "a"), "right": turns("p", "b")})
    with pytest.raises(GenprmError, match="the role 'critic'"):
        read({"messages": [*turns("p", "a"), {"role": "critic", "content": "b"}]})


@pytest.mark.parametrize(("reply", "count"), [("I did it. Goodbye.", 1), (WRONG, 2)])
def test_a_run_of_one_turn_keeps_its_instructions_and_outcome(read, reply, count):
    (record,) = read({"messages": [OPENAI[0], *turns("p", reply)], "reward": 0})
    assert (record.context, record.correct, len(record.steps)) == ({"instructions": "Be exact."}, False, count)


def test_a_runs_messages_may_have_any_name(read):
    assert read({"history": OPENAI})[0].steps == read({"messages": OPENAI})[0].steps


def test_a_runs_labels_may_be_keyed_by_message(read):
    (record,) = read({"messages": OPENAI, "step_labels": {"2": 0, "4": -1}, "final_label": -1})
    assert (record.step_labels, record.correct) == ((True, False), False)
    with pytest.raises(GenprmError, match="message 3, counted from 0, which is no turn of the agent"):
        read({"messages": OPENAI, "step_labels": {"3": 1}})


@pytest.mark.parametrize("labels", [[1, 0], [1] * 20, [0, 1] * 600])
def test_a_label_of_only_0_and_1_has_two_readings(read, labels):
    rows = [{"problem": "p", "steps": ["a", "b"], "label": label} for label in labels]
    with pytest.raises(GenprmError, match=r"columns.correct=label.*columns.first_error=label"):
        next(iter(Reader([write_jsonl(Path("a.jsonl"), rows)], Reading())))
    assert [row.correct for row in read(*rows, columns={"correct": "label"})] == list(map(bool, labels))
    assert [row.first_error for row in read(*rows, columns={"first_error": "label"})] == labels
    settling = [rows[0] | {"label": label} for label in (-1, 0)]
    assert [row.first_error for row in read(*settling, *rows)] == [-1, 0, *labels]
