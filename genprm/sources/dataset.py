"""genprm's own data set: a Parquet file a split, with a row for each solution and, in `train`, its critique."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from genprm.records import CORRECTED, Check, Critique, Json, Solution, StepCritique, conclude
from genprm.sources.cells import as_flag
from genprm.sources.chats import text_of, turns_of
from genprm.sources.columns import ORIGIN, listed, without
from genprm.sources.files import BadRow

_CHECK = {"kind": "string", "source": "string", "output": "string", "contradicted": "bool"}
# Each column's type and meaning.
OF_THE_SOLUTION: dict[str, tuple[object, str]] = {
    "id": ("string", "unique in its split"),
    "problem": ("string", "the task"),
    "context": ("string", "named texts that the steps must follow, as a JSON object"),
    "steps": (["string"], "the solution"),
    "answer": ("string", "the reference, which no judge is shown"),
    "correct": ("bool", "the outcome"),
    "step_labels": (["bool"], "labels that came with the solution, or a person's check of a held-out one"),
    "first_error": ("int64", "by those labels; from 0, and -1 for none"),
    "extra": ("string", "other fields that prompts or metrics use, as a JSON object"),
}
OF_THE_CRITIQUE: dict[str, tuple[object, str]] = {
    "verdicts": (["bool"], "for each step: true if it is right, and null if it was not judged"),
    "reasons": (["string"], "for each step"),
    "scores": (["float64"], "for each step, the probability that it is right"),
    "score_sources": (["string"], "for each step, such as `logprobs`, `text` or `person`"),
    "checks": ([[_CHECK]], "for each step, what was run, with its real output"),
    "teacher_thinking": ("string", "what the teacher thought before it replied"),
    "teacher": ("string", "who wrote the critique"),
    "corrected": ("bool", "whether a person corrected it"),
}
LAYOUT = "steps context extra verdicts reasons teacher"  # the columns by which its rows are known
_OBJECTS = ("context", "extra")
_VERDICT = re.compile(r"(?:Verdict: (?:in)?correct|Is the solution correct\? (?:Yes|No))\Z")
_PICK = re.compile(r"\\boxed\{|<answer>\s*\[\[")


def row_of(solution: Solution, critique: Critique | None) -> Json:
    row = {name: getattr(solution, name) for name in OF_THE_SOLUTION} | {"extra": solution.columns}
    row |= {name: json.dumps(row[name], ensure_ascii=False) for name in _OBJECTS}
    if critique is None:
        return row
    return row | {
        "verdicts": [step.verdict for step in critique.steps],
        "reasons": [step.rationale for step in critique.steps],
        "scores": [step.score for step in critique.steps],
        "score_sources": [step.score_source for step in critique.steps],
        "checks": [step.to_dict()["checks"] for step in critique.steps],
        "teacher_thinking": critique.reasoning,
        "teacher": critique.judge,
        "corrected": critique.detail == CORRECTED,
    }


def plain_row(row: Json) -> Iterator[Json]:
    """The critique stays out of the record, so that no template can show it to a judge."""
    objects = {name: json.loads(row[name]) for name in _OBJECTS if isinstance(row[name], str) and row[name].strip()}
    origin = {"critique": " ".join(OF_THE_CRITIQUE)} | row.get(ORIGIN, {})
    yield without(row, *OF_THE_CRITIQUE) | objects | {"steps": listed(row, "steps"), "indented": True, ORIGIN: origin}


def _step(verdict: Any, score: Any, source: Any, reason: Any, checks: Any) -> StepCritique:
    verdict = as_flag(verdict, "verdicts")
    score = None if verdict is None else float(score)
    if score is not None and not 0 <= score <= 1:
        raise ValueError(score)
    return StepCritique(verdict, score, source, str(reason or ""), tuple(Check(**check) for check in checks))


def critique_in(row: Json, solution: Solution) -> Critique:
    """Of a row of `train`, whose record is `solution`."""
    try:
        lists = [listed(row, name) for name in ("verdicts", "scores", "score_sources", "reasons", "checks")]
        steps = [_step(*cells) for _, *cells in zip(solution.steps, *lists, strict=True)]
        critique = conclude(solution, steps, reasoning=row["teacher_thinking"] or "")
        detail = CORRECTED if as_flag(row["corrected"], "corrected") else critique.detail
    except (KeyError, TypeError, ValueError) as error:
        raise BadRow("its critique needs every column, and a verdict and a score from 0 to 1 a step") from error
    return replace(critique, judge=row["teacher"] or "", detail=detail)


def is_chat_export(row: Json) -> bool:
    """Whether the row is a judge's own conversation, in any of our formats."""
    turns = turns_of(row)
    replies = [text_of(turn) for turn in turns if turn["role"] == "assistant"]
    asked = "".join(text_of(turn) for turn in turns if turn["role"] == "user")
    if not replies:
        return False
    in_one_word = replies[0] in ("correct", "wrong") and "Step 1:" in asked
    compares = "</response>" in asked and _PICK.search(replies[-1]) is not None
    return in_one_word or compares or all(map(_VERDICT.search, replies))


def refuse_chat_export(row: Json) -> Iterator[Json]:
    raise BadRow(
        "it is a judge's conversation, as `export --what chat` writes it, and lacks the steps after an error. "
        "genprm reads back `export --what dataset`"
    )
