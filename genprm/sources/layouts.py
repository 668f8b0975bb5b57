"""Recognise the field's layouts, and rewrite a row of each into plain rows with our own column names."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from genprm.answers.extract import last_box
from genprm.records import Json
from genprm.sources.cells import as_index, as_list, as_text, is_blank
from genprm.sources.files import BadRow

# Our name for a column, and the names that it goes by, the preferred first.
COLUMNS = {
    "id": ("id", "idx", "uid", "unique_id"),
    "problem": ("problem", "question", "prompt", "instruction", "query", "input"),
    "steps": ("steps", "prefix_steps"),
    "solution": ("solution", "response", "model_output", "completion", "output"),
    "answer": ("answer", "final_answer", "target", "ground_truth", "reference", "gold", "expected_answer"),
    "correct": ("correct", "is_correct", "final_answer_correct", "correctness", "previous_score"),
    "step_labels": ("step_labels", "labels", "gt_step_labels"),
    "first_error": ("first_error",),
}
REFERENCE = "reference_solution"  # marks steps that came with the problem: there is still a solution to be sampled


def _without(row: Json, *names: str) -> Json:
    return {name: value for name, value in row.items() if name not in names}


def _list(row: Json, name: str) -> list[Any]:
    if (items := as_list(row[name], name)) is None:
        raise BadRow(f"'{name}' must be a list")
    return items


def _prmbench(row: Json) -> Iterator[Json]:
    steps = _list(row, "modified_process")
    wrong = {as_index(number, "error_steps") for number in _list(row, "error_steps")}  # some lie outside the steps
    yield {
        "id": row.get("idx"),
        "problem": row["modified_question"],
        "steps": steps,
        "answer": row.get("ground_truth"),
        "step_labels": [number not in wrong for number in range(1, len(steps) + 1)],
        "prmbench_category": row.get("classification"),
        "prmbench_idx": row.get("idx"),
        "original_problem": row.get("original_question"),
    }


def _prm800k_raw(row: Json) -> Iterator[Json]:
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
    yield {
        "problem": question["problem"],
        "steps": steps,
        "step_labels": ratings or None,
        "answer": question.get("ground_truth_answer"),
        "unfinished": not finished,
        "not_for_training": bool(screening or row["label"].get("finish_reason") in ("bad_problem", "give_up")),
    }


def _prm800k_step(row: Json) -> Iterator[Json]:
    before, rating = _list(row, "responses"), as_index(row.get("rating"), "rating")
    yield {
        "problem": row["instruction"],
        "steps": [*before, row["next_response"]],
        "step_labels": [True] * len(before) + [None if rating is None else rating >= 0],
        "rated_step": len(before),
    }


def _math_shepherd(row: Json) -> Iterator[Json]:
    """`label` is `input` with a sign in place of each marker; maths holds signs too, so they are found by position."""
    text, signed = row["input"], row["label"]
    if (start := text.find("Step 1:")) < 0:
        raise BadRow("a Math-Shepherd row needs 'Step 1:' after its problem")
    *steps, _ = text[start:].split("ки")
    place, labels = signed.find("Step 1:"), []
    for step in steps:
        place += len(step) + 1
        if signed[place - 1 : place] not in ("+", "-"):
            raise BadRow("'label' does not line up with the step markers in 'input'")
        labels.append(signed[place - 1] == "+")
    yield {"problem": text[:start], "steps": steps, "step_labels": labels, "task": row.get("task")}


def _trl_stepwise(row: Json) -> Iterator[Json]:
    yield _without(row, "completions", "labels") | {"steps": _list(row, "completions"), "step_labels": row["labels"]}


def _bigbench_mistake(row: Json) -> Iterator[Json]:
    mistake = as_index(row["mistake_index"], "mistake_index")
    plain = _without(row, "mistake_index", "target") | {"first_error": -1 if mistake is None else mistake}
    if "target" in row:  # `answer` is the model's own here
        plain |= {"answer": row["target"], "correct": str(row.get("answer")).strip() == str(row["target"]).strip()}
    yield plain


def _svamp(row: Json) -> Iterator[Json]:
    body = as_text(row["body"], "Body")
    problem = f"{body}{'' if body.endswith(('.', '?', '!', ',')) else '.'} {as_text(row['question'], 'Question')}"
    yield _without(row, "body", "question") | {"problem": problem}


def _gsm8k(row: Json) -> Iterator[Json]:
    worked = as_text(row["answer"], "answer")
    plain = row | {"answer": re.sub(r"(?<=\d),(?=\d{3})", "", worked.rpartition("####")[2].strip())}
    has_own = any(name in row for name in (*COLUMNS["solution"], *COLUMNS["steps"]))
    yield plain if has_own else plain | {"solution": worked, REFERENCE: True}


def _gsm8k_pool(row: Json) -> Iterator[Json]:
    answer = row["ground_truth"].rpartition("A:")[2].strip()
    for model, attempt in row.items():
        if isinstance(attempt, dict):
            yield {"problem": row["question"], "answer": answer, "generator": model} | attempt


def _math(row: Json) -> Iterator[Json]:
    given = (row[name] for name in COLUMNS["answer"] if not is_blank(row.get(name)))
    answer = next(given, last_box(as_text(row["solution"], "solution")))
    plain = _without(row, "message", "gt", "gt_cot") | {"answer": answer}
    attempts = [name for name in (*COLUMNS["solution"][1:], "reasoning") if name in row]
    if attempts:
        yield _without(plain, attempts[0]) | {"solution": row[attempts[0]]}
    else:
        yield plain | {REFERENCE: not any(name in row for name in (*COLUMNS["correct"], *COLUMNS["steps"]))}


def _genrm(row: Json) -> Iterator[Json]:
    yield _without(row, "verifier_prompt", "question_id", "model_output_id", "extracted_answer")


def _preference_pair(row: Json) -> Iterator[Json]:
    if as_index(row.get("label"), "label") not in (1, 2):
        raise BadRow("'label' must be 1 or 2, for the better output")
    for side in (1, 2):
        preferred = as_index(row.get("label"), "label") == side
        yield {"problem": row["input"], "solution": row[f"output_{side}"], "preferred": preferred}


def _chosen_rejected(row: Json) -> Iterator[Json]:
    rest = _without(row, "chosen", "rejected")
    for side in ("chosen", "rejected"):
        own = rest | ({"completion": row[side]} if _is_chat(row[side]) else {"solution": row[side]})
        chats = _is_chat(row[side]) or _is_chat(rest.get("prompt"))
        plain = next(_chat(_without(own, "messages"))) if chats else own
        yield plain | {"preferred": side == "chosen"}


def _chat(row: Json) -> Iterator[Json]:
    """The last exchange: its user turn is the problem, and the reply, if there is one, the solution."""
    names = [name for name in ("messages", "conversations", "prompt", "completion") if _is_chat(row.get(name))]
    plain = _without(row, *names)
    for turn in (turn for name in names for turn in _list(row, name)):
        role, content = turn.get("role") or turn["from"], turn.get("content", turn.get("value"))
        if isinstance(content, list):
            content = "".join(part.get("text", "") for part in content)
        if role in ("user", "human"):
            plain = _without(plain, "solution") | {"problem": content}
        elif role in ("assistant", "gpt"):
            plain["solution"] = content
    yield plain


def _is_chat(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.match(r"\[\s*\{\s*[\"'](role|content|from)[\"']", value))
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has(*names: str) -> Callable[[Json], bool]:
    needed = frozenset(names)
    return lambda row: row.keys() >= needed


_LAYOUTS: list[tuple[str, Callable[[Json], object], Callable[[Json], Iterator[Json]]]] = [
    ("PRMBench", _has("modified_question", "modified_process", "error_steps"), _prmbench),
    ("PRM800K", lambda row: isinstance(row.get("question"), dict) and "label" in row, _prm800k_raw),
    ("PRM800K", _has("instruction", "responses", "next_response"), _prm800k_step),
    (
        "Math-Shepherd",
        lambda row: "label" in row and "ки" in str(row.get("input", "")) and "Step" in str(row["label"]),
        _math_shepherd,
    ),
    ("TRL stepwise", _has("prompt", "completions", "labels"), _trl_stepwise),
    ("BIG-Bench Mistake", _has("steps", "mistake_index"), _bigbench_mistake),
    ("SVAMP", _has("body", "question"), _svamp),
    ("GSM8K", lambda row: isinstance(row.get("answer"), str) and "####" in row["answer"], _gsm8k),
    ("GSM8K", _has("question", "ground_truth", "6b_finetuning"), _gsm8k_pool),
    ("MATH", lambda row: "solution" in row and re.fullmatch(r"Level .|\d", str(row.get("level"))), _math),
    ("GenRM", _has("model_output", "verifier_output"), _genrm),
    ("LLMBar", _has("input", "output_1", "output_2"), _preference_pair),
    ("preference", _has("chosen", "rejected"), _chosen_rejected),
    ("chat", lambda row: any(_is_chat(row.get(name)) for name in ("messages", "conversations", "prompt")), _chat),
]


def plain_rows(row: Json) -> list[Json]:
    for name, recognises, rewrite in _LAYOUTS:
        if recognises(row):
            try:
                return list(rewrite(row))
            except (KeyError, IndexError, TypeError, AttributeError) as error:
                raise BadRow(f"it looks like a {name} row, but is not whole ({error!r})") from error
    return [row]
