"""Layouts of problems with worked solutions, and of models' attempts at them. Each function gives plain rows."""

import re
from collections.abc import Iterator

from genprm.answers.extract import last_box, stated_answer
from genprm.models.thinking import with_thinking
from genprm.records import OPTION_COLUMNS, Json
from genprm.sources.cells import as_list, as_text, is_blank
from genprm.sources.chats import chat_columns, replying
from genprm.sources.columns import COLUMNS, ORIGIN, REFERENCE, attempts_in, has_any, listed, moved, without
from genprm.sources.files import BadRow

# Collections of problems say where each is from. Two such columns, and no sign of a model, mean worked solutions.
_CATALOGUE = frozenset({"domain", "difficulty", "url", "year", "contest", "competition", "subfield", "problem_type"})
_OF_A_MODEL = frozenset({"model", "generator", "model_name", "label", "first_error", *COLUMNS["step_labels"]})
_OF_THE_PROBLEM = (*COLUMNS["answer"], *COLUMNS["problem"], *OPTION_COLUMNS, "context", "tools")
THINKING = ("message_thinking", "reasoning_content", "thinking")
_OUTCOMES = (*COLUMNS["correct"], "score", "scores", "correctness_math_verify", "rewards", "labels")


def svamp(row: Json) -> Iterator[Json]:
    body = as_text(row["body"], "Body")
    problem = f"{body}{'' if body.endswith(('.', '?', '!', ',')) else '.'} {as_text(row['question'], 'Question')}"
    origin = row.get(ORIGIN, {}) | {"problem": "body and question"}
    yield without(row, "body", "question") | {"problem": problem, ORIGIN: origin}


def gsm8k(row: Json) -> Iterator[Json]:
    plain, attempts = moved(row, answer="answer"), attempts_in(row)
    if "solution" in row or has_any(row, "steps"):
        yield plain
    elif attempts:
        yield moved(plain, solution=attempts[0])
    else:
        yield plain | {"solution": row["answer"], REFERENCE: True}


def gsm8k_pool(row: Json) -> Iterator[Json]:
    answer = row["ground_truth"].rpartition("A:")[2].strip()
    models = [name for name in row if isinstance(row[name], dict) and name != ORIGIN]
    origin = {"answer": "ground_truth", "solution": ", ".join(models)}
    for model in models:
        yield {"question": row["question"], "answer": answer, "generator": model, ORIGIN: origin} | row[model]


def genrm(row: Json) -> Iterator[Json]:
    yield without(row, "verifier_prompt", "question_id", "model_output_id", "extracted_answer")


def is_catalogue(row: Json) -> bool:
    """Whether its "solution" is the problem's own worked one."""
    if "solution" not in row or "solution" in row.get(ORIGIN, ()):
        return False
    if "gt_cot" in row or ("level" in row and re.fullmatch(r"Level .|\d(\.0)?", str(row["level"]))):
        return True
    of_a_contest = "artofproblemsolving" in str(row.get("url")) or re.fullmatch(r"\d{4}-I+-\d+", str(row.get("id")))
    return bool(of_a_contest or len(_CATALOGUE & row.keys()) > 1) and _OF_A_MODEL.isdisjoint(row)


def catalogue(row: Json) -> Iterator[Json]:
    worked = row["solution"]
    worked = worked[0] if isinstance(worked, list) and worked else worked  # OlympiadBench lists several
    given = [name for name in (*COLUMNS["answer"], "gt") if not is_blank(row.get(name))]
    answer = row[given[0]] if given else last_box(as_text(worked, "solution"))
    origin = {"answer": given[0] if given else "the box in solution"} | row.get(ORIGIN, {})
    plain = without(row, "message", "gt", "gt_cot") | {"solution": worked, "answer": answer, ORIGIN: origin}
    attempts = attempts_in(row) or [name for name in ("reasoning",) if name in row]
    if attempts:
        yield moved(plain, solution=attempts[0])
    else:
        yield plain | {REFERENCE: not has_any(row, "correct", "steps")}


def lifted(row: Json) -> Json:
    """With what stands one level down: verl's reference answer, or the one object that holds the problem."""
    nested = {name: value for name, value in row.items() if isinstance(value, dict) and name != ORIGIN}
    holders = [name for name, value in nested.items() if has_any(value, "problem")]
    if "ground_truth" in nested.get("reward_model", ()):
        name, inner = "reward_model", {"answer": nested["reward_model"]["ground_truth"]}
        origin = {"answer": "reward_model.ground_truth"}
    elif len(holders) == 1 and not has_any(row, "problem") and not chat_columns(row):
        name, inner = holders[0], nested[holders[0]]
        inner = without(inner, *COLUMNS["answer"]) if has_any(row, "answer") else inner
        origin = {column: f"{name}.{column}" for column in inner if column not in (*row, "solution")}
    else:
        return row
    return inner | without(row, name) | {ORIGIN: origin | row.get(ORIGIN, {})}


def has_thinking(row: Json) -> bool:
    if not any(isinstance(row.get(name), str) for name in THINKING) or "solution" in row.get(ORIGIN, ()):
        return False
    if has_any(row, "first_error", "step_labels"):  # they count the reply's steps alone
        return False
    return "message_content" in row or "content" in row or bool(attempts_in(row))


def thinking_apart(row: Json) -> Iterator[Json]:
    """A reasoning model's trace and its reply, in a column each."""
    traces = [name for name in THINKING if name in row]
    trace = next((name for name in traces if not is_blank(row[name])), traces[0])
    reply = next(name for name in ("message_content", "content", *attempts_in(row)) if name in row)
    plain = moved(without(row, trace), solution=reply)
    if "solution" in row and not has_any(plain, "answer"):
        plain["answer"] = last_box(str(row["solution"]))
    plain["solution"] = with_thinking(as_text(row[trace] or "", trace), as_text(row[reply] or "", reply))
    plain[ORIGIN]["solution"] = f"{trace} and {reply}"
    yield plain


def pool_column(row: Json) -> str | None:
    """The column that lists several whole responses, if there is one."""
    if "steps" in row or "solution" in row.get(ORIGIN, ()):
        return None
    if "code" in row and "pred" in row and as_list(row["code"], "code"):  # Qwen2.5-Math's evaluation
        return "code"
    for name in COLUMNS["responses"]:
        items = as_list(row.get(name), name) or []
        if items and ("solution" not in row or any(" " in str(item) for item in items)):  # else bare answers
            return name
    for name in attempts_in(row) or ["solution"]:
        items = as_list(row.get(name), name) or []
        if len(items) < 2 or (name == "solution" and is_catalogue(row)):
            continue
        ends = [stated_answer(item) if isinstance(item, str) else None for item in items]
        if all(ends):
            return name
        if len({end for end in ends if end}) > 1 or (ends[0] and any(ends[1:])):
            raise BadRow(f"'{name}' may list steps or whole responses; set columns.steps or columns.responses")
    return None


def pool(row: Json) -> Iterator[Json]:
    """A record for each response. Other lists of the same length hold a value for each."""
    column = pool_column(row) or ""
    responses = listed(row, column)
    if column == "resps" and isinstance(responses[0], list):  # lm-evaluation-harness has a list for each request
        responses = responses[0]
    shared = without(row, column, "solution", "gt_cot")
    if chat_columns(row):
        shared = without(replying(shared, ""), "solution")
    apart = {}
    for name, value in shared.items():
        items = as_list(value, name) if name not in _OF_THE_PROBLEM else None
        if items is not None and len(items) == len(responses):
            apart[name] = items
    outcomes = [name for name in _OUTCOMES if name in apart and all(item in (0, 1, None) for item in apart[name])]
    for index, response in enumerate(responses):
        plain = shared | {name: items[index] for name, items in apart.items()} | {column: response}
        yield moved(plain, solution=column, correct=next(iter(outcomes), ""))
