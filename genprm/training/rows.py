"""From kept critiques to token rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from genprm.formats.base import Format
from genprm.records import Critique, Json, Solution, problem_key
from genprm.tokens import IGNORE, Encoder


@dataclass
class RowMaker:
    """A row over the limit is dropped and counted. Cutting it would cut off its verdict."""

    encoder: Encoder
    style: Format
    max_length: int
    rows: int = 0
    too_long: int = 0
    shortest: int = 10**9
    tokens: int = 0
    trained_tokens: int = 0
    longest_reply: int = 0
    problems: set[str] = field(default_factory=set)
    labelled: set[str] = field(default_factory=set)  # the solutions that the rows come from

    def __call__(self, pairs: Iterable[tuple[Solution, Critique]]) -> Iterator[Json]:
        for solution, critique in pairs:
            ids, labels = self.encoder.training_row(self.style.conversation(solution, critique))
            self.shortest = min(self.shortest, len(ids))
            if len(ids) > self.max_length:
                self.too_long += 1
                continue
            run = 0
            for label in labels:
                run = 0 if label == IGNORE else run + 1
                self.longest_reply = max(self.longest_reply, run)
            self.rows += 1
            self.tokens += len(ids)
            self.trained_tokens += len(labels) - labels.count(IGNORE)
            self.problems.add(problem_key(solution.problem))
            self.labelled.add(solution.key)
            yield {"input_ids": ids, "labels": labels}


def preview(encoder: Encoder, row: Json) -> str:
    """A row as text, with what is trained between ⟦ and ⟧."""
    runs = groupby(zip(row["input_ids"], row["labels"], strict=True), key=lambda pair: pair[1] != IGNORE)
    texts = ((trained, encoder.decode([token for token, _ in run])) for trained, run in runs)
    return "".join(f"⟦{text}⟧" if trained else text for trained, text in texts)
