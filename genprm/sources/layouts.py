"""The table of the field's layouts. Each rewrites a row into plain rows, which have our own column names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from genprm.records import Json
from genprm.sources import agents, chats, labelled, problem_sets
from genprm.sources.columns import COLUMNS, ORIGIN, attempts_in
from genprm.sources.files import BadRow


@dataclass(frozen=True)
class Layout:
    name: str
    columns: str  # those that a row must have; "a|b" is either
    rewrite: Callable[[Json], Iterator[Json]]
    takes: dict[str, str] = field(default_factory=dict)  # for the fields that it works out, the columns that it reads
    fits: Callable[[Json], object] = bool  # what their values must be like


def _is_math_shepherd(row: Json) -> bool:
    return isinstance(row.get("label"), str) and " ки" in str(row.get("input")) and row["label"].strip()[-1:] in "+-"


def _has_thinking(row: Json) -> bool:
    if not any(isinstance(row.get(name), str) for name in problem_sets.THINKING) or "solution" in row.get(ORIGIN, ()):
        return False
    if any(name in row for name in ("first_error", *COLUMNS["step_labels"])):  # they count the reply's steps alone
        return False
    return "message_content" in row or "content" in row or bool(attempts_in(row))


_CHAT = "|".join(chats.CHAT_COLUMNS[:-1])
_ANY = ""

# The first that a row fits takes it.
_LAYOUTS = [
    Layout(
        "PRMBench",
        "modified_question modified_process error_steps",
        labelled.prmbench,
        {"id": "idx", "problem": "modified_question", "steps": "modified_process"}
        | {"answer": "ground_truth", "step_labels": "error_steps"},
    ),
    Layout(
        "PRM800K",
        "question label",
        labelled.prm800k_raw,
        {"problem": "question", "steps": "label", "answer": "question", "step_labels": "label"},
        lambda row: isinstance(row["question"], dict),
    ),
    Layout(
        "PRM800K",
        "instruction responses next_response",
        labelled.prm800k_step,
        {"problem": "instruction", "steps": "responses and next_response", "step_labels": "rating"},
    ),
    Layout(
        "Math-Shepherd",
        "input label",
        labelled.math_shepherd,
        {"problem": "input", "steps": "input", "step_labels": "label"},
        _is_math_shepherd,
    ),
    Layout(
        "TRL", "prompt completions labels", labelled.trl_stepwise, {"steps": "completions", "step_labels": "labels"}
    ),
    Layout(
        "BIG-Bench Mistake",
        "steps mistake_index",
        labelled.bigbench_mistake,
        {"answer": "target", "correct": "answer", "first_error": "mistake_index"},
    ),
    Layout("MR-GSM8K", "model_output_steps", labelled.mr_gsm8k),
    Layout(
        "MR-Ben",
        f"model_solution_steps model_solution_correctness {labelled.FROM_ONE[1]}",
        labelled.mr_ben,
        {"id": "question_uuid", "problem": "question", "steps": "model_solution_steps"}
        | {"answer": "ground_truth_answer_modified", "correct": "model_solution_correctness"}
        | {"first_error": labelled.FROM_ONE[1]},
    ),
    Layout(
        "EIC",
        "transformed_solution original_solution",
        labelled.eic,
        {"steps": "transformed_solution", "first_error": labelled.FROM_ONE[2]},
    ),
    Layout(
        "verify-then-generate",
        "student_incorrect_solution",
        labelled.verify_then_generate,
        {"answer": "reference_solution", "correct": "student_incorrect_solution"},
    ),
    Layout("Who&When", "history mistake_step", agents.who_and_when),
    Layout("SVAMP", "body question", problem_sets.svamp, {"problem": "body and question"}),
    Layout("preference", "chosen rejected", chats.chosen_rejected),
    Layout("several responses", _ANY, problem_sets.pool, fits=problem_sets.pool_column),
    Layout("thinking and reply", "|".join(problem_sets.THINKING), problem_sets.thinking_apart, fits=_has_thinking),
    Layout("GSM8K", "answer", problem_sets.gsm8k, fits=lambda row: "####" in str(row["answer"])),
    Layout(
        "GSM8K's model solutions",
        "question ground_truth 6b_finetuning",
        problem_sets.gsm8k_pool,
        {"problem": "question", "answer": "ground_truth"},
    ),
    Layout("problem set", "solution", problem_sets.catalogue, fits=problem_sets.is_catalogue),
    Layout("GenRM", "model_output verifier_output", problem_sets.genrm),
    Layout(
        "LLMBar",
        "input output_1 output_2",
        chats.llmbar,
        {"problem": "input", "solution": "output_1 and output_2", "preferred": "label"},
    ),
    Layout(
        "JudgeBench",
        "response_a response_b label",
        chats.judgebench,
        {"solution": "response_a and response_b", "preferred": "label"},
    ),
    Layout("agent run", _CHAT, agents.run, fits=agents.is_run),
    Layout("verdicts in a chat", _CHAT, chats.verdicts, fits=chats.holds_verdicts),
    Layout("chat", _CHAT, chats.last_exchange, fits=lambda row: set(chats.chat_columns(row)) - {"completion"}),
]


@lru_cache(maxsize=256)
def _with_columns(names: tuple[str, ...]) -> list[Layout]:
    def has(needed: str) -> bool:
        return any(name in names for name in needed.split("|"))

    return [layout for layout in _LAYOUTS if all(map(has, layout.columns.split()))]


def plain_rows(row: Json) -> tuple[str, list[Json]]:
    """The name of the row's layout, which is empty if it is plain already, and its plain rows."""
    if isinstance(row.get("reward_model"), dict) and "ground_truth" in row["reward_model"]:
        row = problem_sets.verl(row)
    for layout in _with_columns(tuple(row)):
        try:
            if layout.fits(row):
                rows = layout.rewrite(row)
                return layout.name, [plain | {ORIGIN: layout.takes | plain.get(ORIGIN, {})} for plain in rows]
        except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
            raise BadRow(f"it looks like a row of the layout '{layout.name}', but is not whole ({error!r})") from error
    return "", [row]
