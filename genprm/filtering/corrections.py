"""A person's verdicts, which take the place of the teacher's. The report saves them as a file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from genprm.errors import GenprmError
from genprm.records import CORRECTED, Critique, Solution, StepCritique, conclude, labels_to
from genprm.sources.cells import as_index, as_text, is_blank
from genprm.sources.files import BadRow
from genprm.sources.reader import source_rows


@dataclass(frozen=True)
class _Correction:
    place: str
    key: str  # of the solution that the person saw, if the file says
    first_error: int
    reason: str


class Corrections:
    """By id. Of two for one solution, the one in the later file, or further down, holds."""

    def __init__(self, files: list[Path]) -> None:
        self._by_id = dict(row for path in files for row in _read(path))
        self._used: set[str] = set()

    def applied(self, solution: Solution, critique: Critique) -> Critique:
        correction = self._by_id.get(solution.id)
        if correction is None or correction.key not in ("", solution.key):
            return critique
        if not -1 <= correction.first_error < len(solution.steps):
            raise GenprmError(f"{correction.place}: '{solution.id}' has {len(solution.steps)} steps, counted from 0.")
        self._used.add(solution.id)
        steps = []
        for label, taught in zip(labels_to(correction.first_error, len(solution.steps)), critique.steps, strict=True):
            if label is None:
                break
            # The teacher's reason for the opposite verdict must not be learnt.
            step = taught if taught.verdict is label else StepCritique(label, float(label), "text")
            steps.append(replace(step, rationale=correction.reason) if correction.reason and not label else step)
        return replace(conclude(solution, steps), detail=CORRECTED)

    def summary(self) -> dict[str, object]:
        unmatched = [own.place for name, own in self._by_id.items() if name not in self._used]
        return {"used": len(self._used), "unmatched": unmatched}


def _read(path: Path) -> Iterator[tuple[str, _Correction]]:
    for place, row in source_rows(str(path), ("id",)):
        try:
            if isinstance(row, BadRow):
                raise row
            first_error = as_index(row.get("first_error"), "first_error")
            if is_blank(row.get("id")) or first_error is None:
                raise BadRow("a correction needs an id and a first_error, which counts from 0 and is -1 for none")
            key, reason = (as_text(row.get(name) or "", name) for name in ("key", "reason"))
            yield as_text(row["id"], "id"), _Correction(place, key, first_error, reason)
        except BadRow as fault:
            raise GenprmError(f"{place}: {fault}.") from None
