"""The records that every stage reads and writes. Unknown is None."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal, Self

from genprm import registry

Json = dict[str, Any]
Status = Literal["ok", "incomplete", "truncated", "unparsed", "refused", "too_long", "error"]
STEPS = "steps"  # the main task: to find the first wrong step
CORRECTED = "corrected by a person"  # a critique's `detail`
_STORED = ("id", "problem", "steps", "answer", "correct", "step_labels", "first_error")
# Stored inside "extra", and in this order, on which the hashes of a run's files depend.
MARKS = (
    "prmbench_category",
    "prmbench_idx",
    "original_problem",
    "rated_step",
    "unfinished",
    "not_for_training",
    "reference_solution",
    "thinking_trace",
)
FLAGS = MARKS[-4:]
_IF_SET = ("judge", "step_messages")  # fields of a critique that are written only when they hold something
OPTION_COLUMNS = ("options", "choices")  # a reader puts these under the problem
_encode = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: object) -> str:
    """A stable 128-bit hash of JSON values."""
    return hashlib.sha256(_encode(parts).encode()).hexdigest()[:32]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def problem_key(text: str) -> str:
    """The same for two spellings of a problem that differ in case, spacing, dollar signs or how accents are stored."""
    text = unicodedata.normalize("NFC", text)
    return digest("".join(text.casefold().replace("\\$", "").replace("$", "").split()))[:16]


def options_text(options: Any) -> str:
    """The options of a multiple-choice question, a line each, under the letters that its answer uses."""
    if isinstance(options, dict) and isinstance(options.get("text"), list):  # as in ARC
        options = dict(zip(options.get("label") or ascii_uppercase, options["text"], strict=False))
    if isinstance(options, list):
        if all(re.match(r"\(?[A-Za-z][).:]", str(option)) for option in options):
            return "\n".join(map(str, options))
        options = dict(zip(ascii_uppercase, options, strict=False))
    if isinstance(options, dict):
        return "\n".join(f"({letter}) {text}" for letter, text in options.items())
    return str(options).strip()


def labels_to(first_error: int, count: int) -> tuple[bool | None, ...]:
    """The step labels that a first error implies: nothing is known about the steps after it."""
    if first_error < 0:
        return (True,) * count
    return (True,) * first_error + (False,) + (None,) * (count - first_error - 1)


def first_false(labels: Sequence[bool | None]) -> int | None:
    """The first wrong step, -1 for none, or None when an unlabelled step comes first."""
    for index, label in enumerate(labels):
        if not label:
            return None if label is None else index
    return -1


@dataclass(frozen=True, slots=True)
class Solution:
    """A problem and the steps of one attempt at it. With no steps, it is a problem still to be solved."""

    id: str
    problem: str
    steps: tuple[str, ...] = ()
    answer: str | None = None
    correct: bool | None = None
    step_labels: tuple[bool | None, ...] | None = None
    first_error: int | None = None
    extra: Json = field(default_factory=dict, hash=False)  # the user's other columns
    task: str = STEPS  # or what a guest's judge is asked about it
    prmbench_category: str | None = None
    prmbench_idx: str | None = None
    original_problem: str | None = None  # before a benchmark rewrote it
    rated_step: int | None = None  # the one step that counts, in PRM800K's one-step rows
    unfinished: bool | None = None  # it was cut off, so it has no outcome
    not_for_training: bool | None = None
    reference_solution: bool | None = None  # its steps came with the problem, and an attempt is still to be sampled
    thinking_trace: bool | None = None  # its steps begin with a model's thinking, which may correct itself
    context: dict[str, str] = field(default_factory=dict, hash=False)  # named texts that the steps must follow
    step_messages: tuple[int, ...] = field(default=(), compare=False)  # as read from a chat; it is not stored

    @property
    def key(self) -> str:
        return digest(self.problem, self.steps, self.context) if self.context else digest(self.problem, self.steps)

    @property
    def text(self) -> str:
        return "\n\n".join(self.steps)

    @property
    def columns(self) -> Json:
        """`extra` as files and templates have it: with the marks that are set."""
        marks = {name: getattr(self, name) for name in MARKS if getattr(self, name) is not None}
        if self.task != STEPS:
            marks[f"genprm_{self.task}"] = True
        return self.extra | marks

    def to_dict(self) -> Json:
        row = {name: getattr(self, name) for name in _STORED}
        if self.context:
            row["context"] = self.context
        columns = self.columns
        if columns:
            row["extra"] = columns
        return row

    @classmethod
    def from_dict(cls, row: Json) -> Self:
        labels = row.get("step_labels")
        tuples: Json = {"steps": tuple(row["steps"]), "step_labels": None if labels is None else tuple(labels)}
        return cls(**(row | tuples | fields_from_columns(row.get("extra", {}))))


def fields_from_columns(columns: Json) -> Json:
    """The reverse of `Solution.columns`: a solution's marks and task, and what is left for `extra`."""
    extra = dict(columns)
    # A user's text under the name of a flag, such as a worked "reference_solution", is no mark.
    marks = [name for name in MARKS if name in extra and (name not in FLAGS or isinstance(extra[name], bool | None))]
    fields = {name: extra.pop(name) for name in marks}
    for task in registry.guest_names("conclusion") if extra else ():
        if extra.pop(f"genprm_{task}", None) is True:
            fields["task"] = task
    return fields | {"extra": extra}


@dataclass(frozen=True, slots=True)
class Check:
    """Something a judge ran. `output` is what our tool printed, never what a model claimed."""

    kind: Literal["expression", "python"]
    source: str
    output: str
    contradicted: bool = False  # the verdict was written without seeing this output, which speaks against it


@dataclass(frozen=True, slots=True)
class StepCritique:
    """One step's verdict (True for correct). A step that was not judged has None."""

    verdict: bool | None = None
    score: float | None = None
    score_source: Literal["logprobs", "text", "calculator", "votes", "head", "person"] | None = None
    rationale: str = ""
    checks: tuple[Check, ...] = ()

    def to_dict(self) -> Json:
        row = {name: getattr(self, name) for name in self.__slots__}
        return {**row, "checks": [{name: getattr(check, name) for name in check.__slots__} for check in self.checks]}


@dataclass(frozen=True, slots=True)
class Critique:
    """A judge's account of one solution. Unless `status` is "ok", `first_error` and `score` are None."""

    id: str
    status: Status
    first_error: int | None = None
    score: float | None = None
    steps: tuple[StepCritique, ...] = ()
    reasoning: str = ""
    detail: str = ""  # what went wrong; or, if it is "ok", a note such as CORRECTED
    tokens: int = 0  # generated by the judge
    feedback: str = ""  # the first wrong step and what is wrong with it, worded for its author
    judge: str = ""  # the SPEC that gave it, where several might have
    step_messages: tuple[int, ...] = ()  # for a chat: the message at which each step begins, from 0

    @property
    def verdicts(self) -> list[bool]:
        """Up to the first step that was not judged."""
        return [bool(step.verdict) for step in takewhile(lambda step: step.verdict is not None, self.steps)]

    @property
    def found_error(self) -> bool | None:
        return None if self.first_error is None else self.first_error >= 0

    def placed(self, solution: Solution) -> Self:
        """For a caller who holds the chat, and not the steps."""
        return replace(self, step_messages=solution.step_messages)

    def to_dict(self) -> Json:
        row = {name: getattr(self, name) for name in self.__slots__ if getattr(self, name) or name not in _IF_SET}
        return {**row, "steps": [step.to_dict() for step in self.steps]}

    @classmethod
    def from_dict(cls, row: Json) -> Self:
        steps = (StepCritique(**{**s, "checks": tuple(Check(**c) for c in s["checks"])}) for s in row["steps"])
        return cls(**{**row, "steps": tuple(steps), "step_messages": tuple(row.get("step_messages", ()))})


def conclude(
    solution: Solution,
    steps: Sequence[StepCritique],
    *,
    failure: tuple[Status, str] | None = None,
    reasoning: str = "",
    tokens: int = 0,
) -> Critique:
    """Turn the steps judged so far into a critique. This is the one place that grants the status "ok"."""
    padded = (*steps, *[StepCritique()] * (len(solution.steps) - len(steps)))
    verdicts = [step.verdict for step in padded]
    first_error = first_false(verdicts)
    if failure is None and all(verdict is None for verdict in verdicts):
        failure = ("unparsed", "the reply holds no verdict on any step")
    elif failure is None and first_error is None:
        failure = ("incomplete", f"step {verdicts.index(None) + 1} has no verdict")
    if failure:
        return Critique(solution.id, failure[0], None, None, padded, reasoning, failure[1], tokens)
    score = min(step.score for step in padded if step.score is not None)
    feedback = ""
    if first_error is not None and first_error >= 0:
        quoted, reason = solution.steps[first_error], padded[first_error].rationale
        feedback = f'Step {first_error + 1} is wrong: "{quoted}"\n{reason}'.strip()
    return Critique(solution.id, "ok", first_error, score, padded, reasoning, tokens=tokens, feedback=feedback)


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. In an assistant turn, `parts` alternate: the model's own text, inserted tool output, its own text..."""

    role: Literal["system", "user", "assistant"]
    parts: tuple[str, ...]

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def to_chat(self) -> dict[str, str]:
        return {"role": self.role, "content": self.text}


def say(role: Literal["system", "user", "assistant"], *parts: str) -> Message:
    return Message(role, parts)
