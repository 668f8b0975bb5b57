"""Layouts with a label for each step, or a first error. Each function rewrites a row into plain rows."""

import re
from collections.abc import Iterator

from genprm.answers.choices import letters_in
from genprm.records import Json
from genprm.sources.cells import as_flag, as_index, as_list, as_text, is_blank
from genprm.sources.columns import FROM_ONE, ORIGIN, listed, moved, picked, step_number, without
from genprm.sources.files import BadRow

_ENDS_A_PROBLEM = (
    r"(?i)(?=\bstep 1 ?:)",
    r"\n\n(?!.*\n\n)",
    r"\?\s(?!.*\?\s)",
    r"\b(?:Find|Compute|Evaluate|Simplify|Solve|Calculate|Determine|Express)\b.{0,400}?\.\$?\s",
    r"\n(?!.*\n)",
)


def problem_and_first_step(text: str) -> tuple[str, str]:
    """Some sets run the two together."""
    text = text.strip()
    for pattern in _ENDS_A_PROBLEM:
        found = re.search(pattern, text, re.DOTALL)
        if found and 0 < found.end() < len(text):
            return text[: found.end()], text[found.end() :]
    raise BadRow("where its problem ends cannot be told; start its first step with 'Step 1:'")


def prmbench(row: Json) -> Iterator[Json]:
    steps = listed(row, "modified_process")
    wrong = {as_index(number, "error_steps") for number in listed(row, "error_steps")}  # some lie outside the steps
    names = {"prmbench_category": "classification", "prmbench_idx": "idx", "original_problem": "original_question"}
    names |= {"id": "idx", "answer": "ground_truth"}
    plain = picked(row, problem="modified_question", steps="modified_process", step_labels="error_steps", **names)
    yield plain | {"step_labels": [number not in wrong for number in range(1, len(steps) + 1)]}


def prm800k_raw(row: Json) -> Iterator[Json]:
    """The path that the labeller followed, ending at the wrong step where none was chosen. Neutral counts as right."""
    question, steps, ratings = row["question"], [], []
    planned = question.get("pre_generated_steps") or []
    for index, step in enumerate(row["label"]["steps"]):
        options = step.get("completions") or []
        if step.get("chosen_completion") is not None:
            taken = options[step["chosen_completion"]]
        elif written := step.get("human_completion"):
            taken = {"text": written["text"] if isinstance(written, dict) else written, "rating": 1}
        elif options:
            taken = next((option for option in options if [option["text"]] == planned[index : index + 1]), options[0])
        else:
            break
        steps.append(taken["text"])
        ratings.append(None if taken.get("rating") is None else taken["rating"] >= 0)
    if planned[: len(steps)] == steps:
        steps, ratings = planned, ratings + [None] * (len(planned) - len(steps))
    finished = bool(steps) and "# Answer" in steps[-1]
    screening = row.get("is_quality_control_question") or row.get("is_initial_screening_question")
    yield picked(row, problem="question", answer="question", steps="label", step_labels="label") | {
        "problem": question["problem"],
        "steps": steps,
        "step_labels": ratings or None,
        "answer": question.get("ground_truth_answer"),
        "unfinished": not finished,
        "not_for_training": bool(screening or row["label"].get("finish_reason") in ("bad_problem", "give_up")),
    }


def prm800k_step(row: Json) -> Iterator[Json]:
    before, rating = listed(row, "responses"), as_index(row.get("rating"), "rating")
    yield {
        ORIGIN: {"problem": "instruction", "steps": "responses and next_response", "step_labels": "rating"},
        "problem": row["instruction"],
        "steps": [*before, row["next_response"]],
        "step_labels": [True] * len(before) + [None if rating is None else rating >= 0],
        "rated_step": len(before),
    }


def is_math_shepherd(row: Json) -> bool:
    return isinstance(row["label"], str) and " ки" in str(row["input"]) and row["label"].strip()[-1:] in "+-"


def math_shepherd(row: Json) -> Iterator[Json]:
    """`label` is `input` with a sign in place of each marker; maths holds signs too, so they are found by position."""
    *steps, _ = row["input"].split("ки")
    problem, first = problem_and_first_step(steps[0])
    steps[0] = steps[0][steps[0].rindex(first) :]
    signed, labels = row["label"], []
    place = signed.find(steps[0], len(problem) // 2)
    for step in steps:
        place += len(step) + 1
        if signed[place - 1 : place] not in ("+", "-"):
            raise BadRow("'label' does not line up with the step markers in 'input'")
        labels.append(signed[place - 1] == "+")
    plain = picked(row, problem="input", steps="input", step_labels="label", task="task")
    yield plain | {"problem": problem, "steps": steps, "step_labels": labels}


def trl_stepwise(row: Json) -> Iterator[Json]:
    yield moved(row, steps="completions", step_labels="labels")


def bigbench_mistake(row: Json) -> Iterator[Json]:
    mistake = as_index(row["mistake_index"], "mistake_index")
    plain = moved(row, first_error="mistake_index") | {"first_error": -1 if mistake is None else mistake}
    if "target" in row:  # `answer` is the model's own here
        plain = moved(plain, correct="answer", answer="target")
        plain["correct"] = str(row.get("answer")).strip() == str(row["target"]).strip()
    yield plain


def mr_gsm8k(row: Json) -> Iterator[Json]:
    """MR-MATH has the same columns."""
    plain = moved(
        without(row, "ground_truth_solution"),
        id="uuid",
        steps="model_output_steps",
        answer="ground_truth_answer",
        correct="model_output_answer_correctness",
        first_error=FROM_ONE[0],
    )
    is_unsound = as_flag(row.get("model_output_solution_correctness"), "correctness") is False
    yield plain | {"first_error": None} if is_unsound and plain.get("first_error") == -1 else plain


def mr_ben(row: Json) -> Iterator[Json]:
    """The label is the N of a "Step N:" heading, and lists hold blank entries. For code it is the wrong line's text."""
    steps, label = as_list(row["model_solution_steps"], "steps"), row[FROM_ONE[1]]
    is_code = steps is None
    if steps is None:
        steps = row["model_solution_steps"].splitlines()
    steps = [step for step in steps if not is_blank(step)]
    sound = as_flag(row["model_solution_correctness"], "Model_Solution_Correctness")
    if sound:
        places = [-1]
    elif is_code:
        places = [index for index, line in enumerate(steps) if line.strip() == str(label).strip()]
    else:
        heading = re.compile(rf"\W*Step {as_index(label, FROM_ONE[1])}\b")
        places = [index for index, step in enumerate(steps) if heading.match(step)][:1]
        places = places or [step_number(label, FROM_ONE[1])]
    key = "ground_truth_answer_modified" if row.get("ground_truth_answer_modified") else "ground_truth_answer"
    names = {"steps": "model_solution_steps", "correct": "model_solution_correctness"}
    names |= {"options": "options", "subject": "subject", "generator": "sampled_model"}
    plain = picked(row, id="question_uuid", problem="question", answer=key, **names)
    chosen = set() if is_code else letters_in(steps[-1].rpartition("Solution:")[2])
    outcome = chosen == letters_in(row[key]) if chosen and row.get(key) else None  # a wrong one may pick right
    plain[ORIGIN]["first_error"] = FROM_ONE[1]
    yield plain | {
        "steps": steps,
        "indented": is_code,
        "correct": sound if sound or is_code else outcome,
        "first_error": places[0] if len(places) == 1 else None,  # a line that stands twice names no step
    }


def eic(row: Json) -> Iterator[Json]:
    plain = moved(row, steps="transformed_solution", answer="original_answer", first_error=FROM_ONE[2])
    plain["steps"] = [line for line in as_text(plain["steps"], "transformed_solution").splitlines() if line.strip()]
    yield without(plain, "original_solution")


def students_solution(row: Json) -> Iterator[Json]:
    """As verify-then-generate and MathDial have it. Every one is wrong."""
    plain = without(row, "student_correct_response", "dialog_history")
    names = {"steps": "student_incorrect_solution", "first_error": "incorrect_index", "answer": "reference_solution"}
    yield moved(plain, correct=names["steps"], **names) | {"correct": False}
