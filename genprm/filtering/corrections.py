"""A person's verdicts, which replace the teacher's, or label a held-out solution. The report saves them as a file."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from genprm.config.settings import Filter
from genprm.errors import GenprmError
from genprm.filtering.filters import Drops, code_agreement, no_reference
from genprm.records import CORRECTED, Critique, Json, Solution, StepCritique, conclude, labels_to
from genprm.sources.cells import as_index, as_text, is_blank
from genprm.sources.files import BadRow, at
from genprm.sources.reader import sound_rows
from genprm.store.folders import pairs_in, solutions_in
from genprm.store.history import finished


@dataclass(frozen=True)
class Correction:
    place: str
    id: str
    key: str  # of the solution's content, if the file gives it
    first_error: int
    reason: str


class Corrections:
    """By the solution's content, since an id may be a row's place. Of two, the later file or line holds."""

    def __init__(self, files: Sequence[Path], settings: Filter) -> None:
        self._settings = settings
        self._by_key: dict[str, Correction] = {}
        self._numbers: dict[str, list[int]] = defaultdict(list)  # of the critiques that each has replaced
        self._unused: list[str] = []
        for path in files:
            corrections = list(_read(path))
            named = _keys_by_id(path, {correction.id for correction in corrections if not correction.key})
            for correction in corrections:
                keys = {correction.key} if correction.key else named[correction.id]
                if len(keys) == 1:
                    self._by_key[min(keys)] = correction
                elif keys:
                    why = "has an id that named several solutions in this run. Make it in the report"
                    self._unused.append(f"{correction.place}: this correction {why}.")
                else:
                    self._unused.append(_unmatched(correction))

    def of(self, solution: Solution) -> Correction | None:
        correction = self._by_key.get(solution.key) if self._by_key else None
        if correction and not -1 <= correction.first_error < len(solution.steps):
            raise GenprmError(f"{correction.place}: '{solution.id}' has {len(solution.steps)} steps, counted from 0.")
        return correction

    def applied(self, number: int, solution: Solution, critique: Critique) -> Critique:
        correction = self.of(solution)
        if correction is None:
            return critique
        self._numbers[solution.key].append(number)
        # No filter will see this critique. So the teacher's words stay only if they would pass, and fit the verdict.
        usable = not any(test(solution, critique, self._settings) for test in (code_agreement, no_reference))
        steps = []
        for label, taught in zip(labels_to(correction.first_error, len(solution.steps)), critique.steps, strict=True):
            if label is None:
                break
            step = taught if usable and taught.verdict is label else StepCritique(label, float(label), "person")
            if correction.reason and not label:
                step = replace(step, score=0.0, score_source="person", rationale=correction.reason)
            steps.append(step)
        return replace(conclude(solution, steps), detail=CORRECTED)

    def summary(self, drops: Drops, held_out: Collection[str] = ()) -> Json:
        """How many reach the student, and a sentence on each that reaches neither it nor a held-out solution."""
        lost, for_training = [], {key: each for key, each in self._by_key.items() if key not in held_out}
        for key, correction in for_training.items():
            fates = [drops[number] for number in self._numbers[key]]
            if not fates:
                lost.append(_unmatched(correction))
            elif all(fates):
                lost.append(f"{correction.place}: this correction is dropped ({fates[0]}).")
        return {"used": len(for_training) - len(lost), "unused": self._unused + lost}


def _unmatched(correction: Correction) -> str:
    return f"{correction.place}: this correction matches no training solution, nor a held-out one, and is not used."


def _keys_by_id(path: Path, ids: set[str]) -> dict[str, set[str]]:
    """The solutions that a file's author can have meant: those that the run had when the file was written.

    Another file may number the test rows from 0 too, so training rows come first.
    """
    manifests = list(path.parent.glob("data/*/manifest.json")) if ids else []
    earlier = [manifest for manifest in manifests if manifest.stat().st_mtime_ns <= path.stat().st_mtime_ns]
    keys: dict[str, set[str]] = defaultdict(set)
    for name in ("train.jsonl", "test.jsonl", "validation.jsonl"):
        wanted = ids - keys.keys()
        for file in (manifest.with_name(name) for manifest in earlier or manifests):
            for solution in solutions_in(file) if wanted and file.is_file() else ():
                if solution.id in wanted:
                    keys[solution.id].add(solution.key)
    for folder in finished(path.parent, "teacher") if ids else ():
        if (folder / "manifest.json").stat().st_mtime_ns <= path.stat().st_mtime_ns:
            for solution, _ in pairs_in(folder / "critiques.jsonl"):  # as it was shown, for replay may cut it anew
                if len(keys.get(solution.id, ())) == 1:
                    keys[solution.id] = {solution.key}
            break
    return keys


def _read(path: Path) -> Iterator[Correction]:
    for place, row in sound_rows(str(path), ("id",)):
        with at(place):
            first_error = as_index(row.get("first_error"), "first_error")
            if is_blank(row.get("id")) or first_error is None:
                raise BadRow("a correction needs an id and a first_error, which counts from 0 and is -1 for none")
            key, reason = (as_text(row.get(name) or "", name) for name in ("key", "reason"))
            yield Correction(place, as_text(row["id"], "id"), key, first_error, reason)
