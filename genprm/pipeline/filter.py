"""filter: put a person's corrections in, and keep each critique or name the reason for dropping it."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from genprm.config.settings import Filter
from genprm.evaluation.funnel import Funnel, shortfall, show_funnel
from genprm.filtering.corrections import Corrections
from genprm.filtering.filters import Drops, Pairs, reasons
from genprm.records import Critique, Json, Solution
from genprm.report.calls import critique_key
from genprm.runtime import progress
from genprm.sources.splits import labels_consulted
from genprm.store.folders import StageFolder, pair_row, pairs_in, replacing


@dataclass(frozen=True)
class Sieve:
    settings: Filter
    seed: int

    def __call__(self, pairs: Pairs) -> tuple[Drops, Json]:
        """Why each is dropped, if it is, and the funnel's summary."""
        funnel = Funnel()
        drops = reasons(funnel.watch(pairs), self.settings, self.seed)
        return drops, funnel.summary(drops)


def make_filter(
    sieve: Sieve, corrections: Corrections, held_out: Collection[str], teacher: StageFolder, folder: StageFolder
) -> None:
    critiques, rewritten = teacher.path / "critiques.jsonl", {}

    def corrected() -> Iterator[tuple[Solution, Critique]]:
        for number, (solution, taught) in enumerate(pairs_in(critiques)):
            critique = corrections.applied(number, solution, taught)
            if critique is not taught:
                row = pair_row(solution, critique) | {"corrects": critique_key(solution, taught)}
                rewritten[number] = json.dumps(row) + "\n"
            yield solution, critique

    drops, funnel = sieve(corrected())
    with (
        critiques.open(encoding="utf-8", newline="\n") as lines,
        replacing(folder.path / "kept.jsonl") as kept,
        replacing(folder.path / "rejected.jsonl") as rejected,
    ):
        # Copied as text: parsing them again would double the time.
        for number, (stored, drop) in enumerate(zip(lines, drops, strict=True)):
            line = rewritten.get(number, stored)
            if drop:
                rejected.write(f'{{"reason": "{drop}", {line[1:]}')
            else:
                kept.write(line)
    folder.finish(funnel=funnel, corrections=corrections.summary(drops, held_out))


def show_filter(settings: Filter, data: StageFolder, teacher: StageFolder, folder: StageFolder) -> None:
    folder.verify()
    funnel, consulted = folder.manifest["funnel"], labels_consulted(data.manifest["counts"])
    show_funnel(funnel)
    progress.note(f"Labels consulted: {consulted}. Labels kept: {funnel['labels_kept']}.")
    corrections = folder.manifest.get("corrections", {})
    if corrections.get("used"):
        progress.note(f"Corrections used in place of the teacher's verdicts: {corrections['used']}.")
    for sentence in corrections.get("unused", []):
        progress.warn(sentence)
    progress.note(f"Rejects, with their reasons: {folder.path / 'rejected.jsonl'}")
    if teacher.manifest["usage"]["requests"]:
        progress.note("`genprm show --row ID`, with the same recipe and settings, prints a row's prompts and replies.")
    message = shortfall(funnel, settings.min_kept, settings.allow_one_verdict)
    if message and not data.inputs["pilot"]:
        progress.warn(message)
