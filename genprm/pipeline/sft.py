"""sft: train the student on the kept critiques, and put the judge in the run's `judge/`."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from genprm.errors import GenprmError
from genprm.evaluation.funnel import shortfall
from genprm.formats.base import WORDS
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.pipeline.run import Run
from genprm.records import CORRECTED, Solution
from genprm.report.publishing import check_room, publish
from genprm.runtime import progress
from genprm.store.folders import pairs_in, read_rows, replacing, solutions_in, write_rows
from genprm.training.launch import launch
from genprm.training.own_solutions import SHORT_REPLY, own_solutions
from genprm.training.rows import RowMaker


def show_sft(run: Run) -> None:
    publish(run.sft, run.recipe)
    facts = run.sft.manifest
    rewards = [reward for reward in facts.get("reward", []) if reward is not None]  # GRPO's loss says nothing
    name, values = ("reward", rewards) if rewards else ("loss", [loss for _, loss in facts["loss"]])
    trend = f"; {name} {values[0]:.3f} to {values[-1]:.3f}" if values else ""
    progress.note(
        f"\nTrained on {facts['rows']} rows for {facts['optimizer_steps']} steps{trend}. "
        f"The judge is in {run.out / 'judge'}."
    )


def make_sft(run: Run) -> None:
    folder, objective = run.sft, run.objective
    funnel = run.filter.manifest["funnel"]
    message = shortfall(funnel, run.recipe.filter.min_kept, run.recipe.filter.allow_one_verdict)
    if message and not (run.pilot and funnel["critiques_kept"]):
        raise GenprmError(message)
    check_room(run.out / "judge")
    maker = _write_rows(run)
    launch(folder.path, run.student.name, objective)
    _write_card(run, maker)
    if objective.learns_again:
        second = objective.second_round(folder.path / "judge", _labelled(run), maker)
        if second:
            launch(folder.path, run.student.name, second)
            _write_card(run, maker)
    folder.finish(
        output={"adapter": loading.file_hash(folder.path / "judge" / "adapter_model.safetensors")},
        rows=maker.rows,
        rows_too_long=maker.too_long,
        tokens=maker.tokens,
        trained_tokens=maker.trained_tokens,
        **json.loads((folder.path / "training.json").read_text()),
    )
    _remove_checkpoints(folder.path / "checkpoints")


def _labelled(run: Run) -> Iterator[Solution]:
    """All the training solutions. A person's correction counts as the label."""
    kept = pairs_in(run.filter.path / "kept.jsonl")
    corrected = {solution.id: critique.first_error for solution, critique in kept if critique.detail == CORRECTED}
    for solution in solutions_in(run.set_file("train")):
        yield replace(solution, first_error=corrected.get(solution.id, solution.first_error))


def _write_card(run: Run, maker: RowMaker) -> None:
    settings, style = run.recipe.sft, maker.style
    # A dialogue's own limit leaves room for a teacher's thinking, which a student does not learn.
    usual = SHORT_REPLY if style.judge == "dialogue" else style.max_tokens
    card = JudgeCard(
        base_model=loading.full_name(run.student.name),
        format=style.name,
        prompts=style.prompts,
        tool=style.tool,
        max_tokens=max(usual, round(1.5 * maker.longest_reply)),
        solve_first=settings.solve_first,
        template_args=maker.encoder.template_args,
        dtype=settings.judging_dtype,
        labels_consulted=run.data.manifest["counts"]["labels_consulted"],
        labels_kept=len(maker.labelled),
        training_problems=sorted(maker.problems),
    )
    card.model_copy(update=run.objective.card()).write(run.sft.path / "judge")


def _write_rows(run: Run) -> RowMaker:
    """Turn the kept critiques into token ids, here in the parent, so that a fault shows before a model loads."""
    settings, folder, style = run.recipe.sft, run.sft.path, run.student_format
    kept = partial(pairs_in, run.filter.path / "kept.jsonl")
    encoder = run.objective.encoder(run.student.name)
    if run.recipe.eval.logprobs and style.judge in ("stepwise", "whole"):
        encoder.verdict_ids(WORDS)  # raises now for what would stop eval
    maker = run.objective.maker(encoder, style, settings.max_length)
    if settings.solve_first:
        maker.own_solutions = own_solutions(run.recipe, run.student, maker, kept())
    for name, rows in run.objective.rows(kept, maker):
        write_rows(folder / f"{name}.jsonl", filter(None, rows))
    if not maker.rows:
        raise GenprmError(
            f"All {maker.too_long} training rows are longer than sft.max_length ({settings.max_length}), and rows are "
            f"never cut. The shortest has {maker.shortest} tokens: raise sft.max_length."
        )
    if maker.too_long:
        _require_enough(run, maker)
        progress.warn(f"{maker.too_long} rows are over sft.max_length ({settings.max_length}) and are left out.")
    corrected = {row.id for row, critique in kept() if critique.detail == CORRECTED} if run.corrections else set()
    if lost := sorted(corrected - maker.labelled):
        progress.warn(f"These corrected solutions are in no training row: {', '.join(lost)}.")
    with replacing(folder / "preview.txt") as file:
        file.writelines(maker.preview(row) + "\n" for row in islice(read_rows(folder / "rows.jsonl"), 1))
    counts = f"{maker.rows} rows, {maker.tokens} tokens, {maker.trained_tokens} of them trained"
    progress.note(f"\n{counts} (marked in {folder / 'preview.txt'}).")
    return maker


def _require_enough(run: Run, maker: RowMaker) -> None:
    """The filter's minimums hold for what is trained on, too."""
    settings, left = run.recipe.filter, ""
    if maker.rows < settings.min_kept:
        left = f"fewer than filter.min_kept ({settings.min_kept})"
    elif len(maker.findings) == 1 and not settings.allow_one_verdict:
        left = f"and all of them are {min(maker.findings)}"
    if left and not run.pilot:
        raise GenprmError(
            f"Only {maker.rows} of {maker.rows + maker.too_long} training rows fit sft.max_length "
            f"({run.recipe.sft.max_length}), {left}. Raise sft.max_length."
        )


def _remove_checkpoints(folder: Path) -> None:
    """Loggers such as TensorBoard write beside them, and their files stay."""
    for checkpoint in list(folder.glob("*/checkpoint-*")):
        shutil.rmtree(checkpoint, ignore_errors=True)
    for place in [*folder.glob("*"), folder]:
        with suppress(OSError):  # it is not empty
            place.rmdir()
