"""From kept critiques to token rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from genprm.formats.base import Format
from genprm.formats.dialogue import Dialogue
from genprm.formats.stepwise import StepFormat
from genprm.models.tokens import IGNORE, Encoder, Row
from genprm.records import CORRECTED, Critique, Json, Message, Solution, problem_key


@dataclass
class RowMaker:
    """A row over the limit is dropped and counted. Cutting it would cut off its verdict."""

    encoder: Encoder
    format: Format
    max_length: int
    rows: int = 0
    too_long: int = 0
    without_reason: int = 0
    shortest: int = 10**9
    tokens: int = 0
    trained_tokens: int = 0
    longest_reply: int = 0
    problems: set[str] = field(default_factory=set)
    labelled: set[str] = field(default_factory=set)  # the solutions that the rows come from
    findings: set[str] = field(default_factory=set)  # their critiques' verdicts, such as "flagged"
    # By the prompt that asks for one. They are trained on too, so that judging does not wear the solving away.
    judge_solutions: dict[str, str] = field(default_factory=dict)

    def __call__(self, pairs: Iterable[tuple[Solution, Critique]]) -> Iterator[Json]:
        for solution, critique in pairs:
            if self.format.lacks_a_reason(critique) and critique.detail != CORRECTED:  # its verdicts still teach
                self.without_reason += 1
                continue
            rows = self._rows(solution, critique)
            if not self._fits(len(rows[-1][0]), solution):  # the last is the longest
                continue
            self.tokens += sum(len(ids) for ids, _ in rows[:-1])
            self.findings.add(self._finding(critique))
            for ids, labels in rows:
                runs = [len(list(run)) for used, run in groupby(labels, lambda label: label != IGNORE) if used]
                self.longest_reply = max(self.longest_reply, *runs)
                self.trained_tokens += sum(runs)
                yield {"input_ids": ids, "labels": labels}

    def _rows(self, solution: Solution, critique: Critique) -> list[Row]:
        solved = self.judge_solutions[self.format.solving(solution)[0].text] if self.judge_solutions else None
        return self.encoder.training_rows(self.conversation(solution, critique, solved))

    def conversation(self, solution: Solution, critique: Critique, solved: str | None) -> list[Message]:
        """`solved` is the judge's solution, if it solves the problem first."""
        if solved and isinstance(self.format, Dialogue | StepFormat):
            return self.format.conversation(solution, critique, solved)
        return self.format.conversation(solution, critique)

    def _finding(self, critique: Critique) -> str:
        return "flagged" if critique.found_error else "passed"

    def preview(self, row: Json) -> str:
        """A row as text, with what is trained between ⟦ and ⟧."""
        runs = groupby(zip(row["input_ids"], row["labels"], strict=True), key=lambda pair: pair[1] != IGNORE)
        texts = ((trained, self.encoder.decode([token for token, _ in run])) for trained, run in runs)
        return "".join(f"⟦{text}⟧" if trained else text for trained, text in texts)

    def prompt(self, solution: Solution, messages: Sequence[Message], counted: bool = True) -> list[int] | None:
        ids = self.encoder.prompt(messages)
        return ids if (self._fits(len(ids), solution) if counted else len(ids) <= self.max_length) else None

    def _fits(self, length: int, *sources: Solution) -> bool:
        self.shortest = min(self.shortest, length)
        if length > self.max_length:
            self.too_long += 1
            return False
        self.rows += 1
        self.tokens += length
        self.learns_from(*sources)
        return True

    def learns_from(self, *sources: Solution) -> None:
        self.problems.update(problem_key(solution.problem) for solution in sources)
        self.labelled.update(solution.id for solution in sources)
