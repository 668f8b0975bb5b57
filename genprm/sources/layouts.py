"""The table of the field's layouts. Each rewrites a row into plain rows, which have our own column names."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from genprm.records import Json
from genprm.sources import agents, chats, dataset, labelled, problem_sets
from genprm.sources.files import BadRow
from genprm.sources.messages import with_one_chat


class Layout(NamedTuple):
    name: str
    columns: str  # those that a row must have
    rewrite: Callable[[Json], Iterator[Json]]
    fits: Callable[[Json], object] = bool  # what else must hold


_ANY_RUN = Layout("agent run", "", agents.run, agents.could_be_run)  # only with data.runs
# The first that a row fits takes it.
_LAYOUTS = [
    Layout("genprm's data set", dataset.LAYOUT, dataset.plain_row),
    Layout("PRMBench", "modified_question modified_process error_steps", labelled.prmbench),
    Layout("PRM800K", "question label", labelled.prm800k_raw, lambda row: isinstance(row["question"], dict)),
    Layout("PRM800K", "instruction responses next_response", labelled.prm800k_step),
    Layout("Math-Shepherd", "input label", labelled.math_shepherd, labelled.is_math_shepherd),
    Layout("TRL", "prompt completions labels", labelled.trl_stepwise),
    Layout("BIG-Bench Mistake", "steps mistake_index", labelled.bigbench_mistake),
    Layout("MR-GSM8K", "model_output_steps", labelled.mr_gsm8k),
    Layout("MR-Ben", f"model_solution_steps model_solution_correctness {labelled.FROM_ONE[1]}", labelled.mr_ben),
    Layout("EIC", "transformed_solution original_solution", labelled.eic),
    Layout("student's solution", "student_incorrect_solution", labelled.students_solution),
    Layout("Who&When", "history mistake_step", agents.who_and_when),
    Layout("SVAMP", "body question", problem_sets.svamp),
    Layout("preference", "chosen rejected", chats.chosen_rejected),
    Layout("several responses", "", problem_sets.pool, problem_sets.pool_column),
    Layout("thinking and reply", "", problem_sets.thinking_apart, problem_sets.has_thinking),
    Layout("GSM8K", "answer", problem_sets.gsm8k, lambda row: "####" in str(row["answer"])),
    Layout("GSM8K's model solutions", "question ground_truth 6b_finetuning", problem_sets.gsm8k_pool),
    Layout("problem set", "solution", problem_sets.catalogue, problem_sets.is_catalogue),
    Layout("GenRM", "model_output verifier_output", problem_sets.genrm),
    Layout("LLMBar", "input output_1 output_2", chats.llmbar),
    Layout("JudgeBench", "response_a response_b label", chats.judgebench),
    Layout("agent run", "", agents.run, agents.is_run),
    Layout("verdicts in a chat", "", chats.verdicts, chats.holds_verdicts),
    Layout("genprm's chat export", "messages", dataset.refuse_chat_export, dataset.is_chat_export),
    _ANY_RUN,
    Layout("chat", "", chats.last_exchange, chats.chat_columns),
]


@lru_cache(maxsize=256)
def _with_columns(names: frozenset[str], runs: bool) -> list[Layout]:
    layouts = [layout for layout in _LAYOUTS if runs or layout is not _ANY_RUN]
    return [layout for layout in layouts if names.issuperset(layout.columns.split())]


def plain_rows(row: Json, runs: bool = False) -> tuple[str, list[Json]]:
    """The name of the row's layout, which is empty if it is plain already, and its plain rows."""
    name = "chat"
    try:
        row = problem_sets.lifted(with_one_chat(row))
        for layout in _with_columns(frozenset(row), runs):
            name = layout.name
            if layout.fits(row):
                return name, list(layout.rewrite(row))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise BadRow(f"it looks like a row of the layout '{name}', but is not whole ({error!r})") from error
    return "", [row]
