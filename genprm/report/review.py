"""The queue for review: the run's rows, with those first on which judge, teacher and outcome disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from genprm.metrics.passes import is_sound
from genprm.records import Json, Solution
from genprm.report.cards import Group
from genprm.report.terminal import conclusion


@dataclass
class _Row:
    place: tuple[int, int]  # of its first card: which group, and where in it
    solution: Solution
    held_out: bool
    opinions: list[str] = field(default_factory=list)
    first_errors: list[int] = field(default_factory=list)  # a failure names none, and so disagrees with nobody

    @property
    def disputed(self) -> bool:
        """Whether it is sound at all."""
        return len({is_sound(self.solution), *(step < 0 for step in self.first_errors)} - {None}) > 1

    @property
    def blamed(self) -> list[int]:
        steps = [self.solution.first_error, *self.first_errors]
        return list(dict.fromkeys(step for step in steps if step is not None and step >= 0))

    def to_dict(self) -> Json:
        return {
            "place": self.place,
            "opinions": [*sorted(set(self.opinions)), _given(self.solution)],
            "blamed": self.blamed,
            "marks": ["disputed"] * (self.disputed or len(self.blamed) > 1) + ["held_out"] * self.held_out,
        }


def _given(solution: Solution) -> str:
    if solution.first_error is None:
        return f"Outcome: { {True: 'good', False: 'bad', None: 'unknown'}[solution.correct] }"
    return "Label: no error" if solution.first_error < 0 else f"Label: first error in step {solution.first_error + 1}"


def review_queue(groups: Sequence[Group]) -> list[Json]:
    """Each unchecked solution once. A dispute over the step comes second, and held-out rows lead within each rank."""
    rows: dict[str, _Row] = {}
    for number, group in enumerate(groups):
        for index, entry in enumerate(group.entries if group.correctable else ()):
            if entry.correction:
                continue
            row = rows.setdefault(entry.solution.key, _Row((number, index), entry.solution, group.held_out))
            if group.speaker:
                row.opinions.append(f"{group.speaker.capitalize()}: {conclusion(entry.solution, entry.critique)}")
            if entry.critique.first_error is not None:
                row.first_errors.append(entry.critique.first_error)
    ranked = sorted(rows.values(), key=lambda row: (not row.disputed, len(row.blamed) < 2, not row.held_out))
    return [row.to_dict() for row in ranked]
