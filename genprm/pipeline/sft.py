"""sft: train the student on the kept critiques."""

import json
import shutil
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from genprm.config.settings import Data, Recipe
from genprm.errors import GenprmError
from genprm.evaluation.funnel import shortfall
from genprm.formats.base import WORDS
from genprm.formats.dialogue import Dialogue
from genprm.formats.stepwise import StepFormat
from genprm.formats.whole import WholeFormat
from genprm.judges.card import JudgeCard
from genprm.models import loading
from genprm.models.revisions import model_commit
from genprm.records import CORRECTED, Json
from genprm.report.publishing import check_room
from genprm.runtime import progress
from genprm.sources.agents import is_of_a_run
from genprm.sources.columns import NONE
from genprm.sources.splits import labels_consulted
from genprm.store.folders import StageFolder, pairs_in, read_rows, replacing, write_rows
from genprm.training.launch import launch
from genprm.training.objective import Objective
from genprm.training.rows import RowMaker
from genprm.training.solving import SHORT_REPLY, judge_solutions

_READING = {"columns", "outcomes", "runs", "splitter", "context", "max_steps"}  # which travel with the judge


def make_sft(objective: Objective, data: StageFolder, filtered: StageFolder, folder: StageFolder) -> None:
    minimums, funnel, is_pilot = objective.recipe.filter, filtered.manifest["funnel"], data.inputs["pilot"]
    message = shortfall(funnel, minimums.min_kept, minimums.allow_one_verdict)
    if message and not (is_pilot and funnel["critiques_kept"]):
        raise GenprmError(message)
    check_room(folder.out / "judge")
    maker = _write_rows(objective, filtered, folder.path)
    if (maker.too_long or maker.without_reason) and not is_pilot:
        _require_enough(objective.recipe, maker)
    launch(folder.path, objective.student.name, objective)
    consulted = labels_consulted(data.manifest["counts"])
    reading = _reading(objective.recipe.data, filtered)
    _card(objective, maker, consulted, reading).write(folder.path / "judge")
    if objective.learns_again:
        objective.learn_again(data, filtered, folder.path, maker)
        _card(objective, maker, consulted, reading).write(folder.path / "judge")
    folder.finish(
        rows=maker.rows,
        rows_too_long=maker.too_long,
        tokens=maker.tokens,
        trained_tokens=maker.trained_tokens,
        **json.loads((folder.path / "training.json").read_text()),
    )
    _remove_checkpoints(folder.path / "checkpoints")


def show_sft(folder: StageFolder) -> None:
    facts = folder.manifest
    rewards = [reward for reward in facts.get("reward", []) if reward is not None]  # GRPO's loss says nothing
    name, values = ("reward", rewards) if rewards else ("loss", [loss for _, loss in facts["loss"]])
    trend = f"; {name} {values[0]:.3f} to {values[-1]:.3f}" if values else ""
    progress.note(
        f"\nTrained on {facts['rows']} rows for {facts['optimizer_steps']} steps{trend}. "
        f"The judge is in {folder.out / 'judge'}."
    )


def _reading(data: Data, filtered: StageFolder) -> Json:
    """A row that is yet to be judged has no outcome, so a judge of runs must know that its chats are runs."""
    runs = data.runs or any(is_of_a_run(row.steps) for row, _ in pairs_in(filtered.path / "kept.jsonl"))
    columns = {ours: theirs for ours, theirs in data.columns.items() if theirs != NONE or ours == "order"}
    settled = data.model_copy(update={"runs": runs, "columns": columns})
    return settled.model_dump(include=_READING, exclude_defaults=True)


def _card(objective: Objective, maker: RowMaker, consulted: int, reading: Json) -> JudgeCard:
    settings, format = objective.recipe.sft, maker.format
    # A dialogue's own limit leaves room for a teacher's thinking, which a student does not learn.
    usual = SHORT_REPLY if isinstance(format, Dialogue) else format.max_tokens
    card = JudgeCard(
        base_model=loading.full_name(objective.student.name),
        base_commit=model_commit(objective.student.name),
        format=format.name,
        prompts=format.prompts,
        tool=format.tool,
        max_tokens=max(usual, round(1.5 * maker.longest_reply)),
        solve_first=settings.solve_first,
        check_sums=(settings.objective, format.name, format.tool) == ("generative", "compact", "none"),
        template_args=maker.encoder.template_args,
        dtype=settings.judging_dtype,
        reading=reading,
        labels_consulted=consulted,
        labels_kept=len(maker.labelled),
        training_problems=sorted(maker.problems),
    )
    return card.model_copy(update=objective.card())


def _write_rows(objective: Objective, filtered: StageFolder, folder: Path) -> RowMaker:
    """Turn the kept critiques into token ids, here in the parent, so that a fault shows before a model loads."""
    recipe, settings, format = objective.recipe, objective.recipe.sft, objective.student_format()
    kept = partial(pairs_in, filtered.path / "kept.jsonl")
    encoder = objective.encoder(objective.student.name)
    if recipe.eval.logprobs and isinstance(format, StepFormat | WholeFormat):
        encoder.verdict_ids(WORDS)  # raises now for what would stop eval
    maker = objective.maker(encoder, format, settings.max_length)
    if settings.solve_first:
        maker.judge_solutions = judge_solutions(recipe, objective.student, maker, kept())
    for name, rows in objective.rows(kept, maker):
        write_rows(folder / f"{name}.jsonl", filter(None, rows))
    if not maker.rows:
        raise GenprmError(
            f"All {maker.too_long} training rows are longer than sft.max_length ({settings.max_length}), and rows are "
            f"never cut. The shortest has {maker.shortest} tokens: raise sft.max_length."
        )
    if maker.too_long:
        progress.warn(f"{maker.too_long} rows are over sft.max_length ({settings.max_length}) and are left out.")
    if maker.without_reason:
        progress.warn(f"{maker.without_reason} critiques lack a reason for some verdict, and are left out.")
    if "corrections" in filtered.inputs:
        corrected = {row.id for row, critique in kept() if critique.detail == CORRECTED}
        if lost := sorted(corrected - maker.labelled):
            progress.warn(f"These corrected solutions are in no training row: {', '.join(lost)}.")
    with replacing(folder / "preview.txt") as file:
        file.writelines(maker.preview(row) + "\n" for row in islice(read_rows(folder / "rows.jsonl"), 1))
    counts = f"{maker.rows} rows, {maker.tokens} tokens, {maker.trained_tokens} of them trained"
    progress.note(f"\n{counts} (marked in {folder / 'preview.txt'}).")
    return maker


def _require_enough(recipe: Recipe, maker: RowMaker) -> None:
    """The filter's minimums hold for what is trained on, too."""
    settings, left = recipe.filter, ""
    if maker.rows < settings.min_kept:
        left = f"fewer than filter.min_kept ({settings.min_kept})"
    elif len(maker.findings) == 1 and not settings.allow_one_verdict:
        left = f"and all of them are {min(maker.findings)}"
    if left and not maker.too_long:
        raise GenprmError(f"Only {maker.rows} critiques have every reason, {left}. Set sft.format=direct.")
    if left:
        raise GenprmError(
            f"Only {maker.rows} of {maker.rows + maker.too_long} training rows fit sft.max_length "
            f"({recipe.sft.max_length}), {left}. Raise sft.max_length."
        )


def _remove_checkpoints(folder: Path) -> None:
    """Loggers such as TensorBoard write beside them, and their files stay."""
    for checkpoint in list(folder.glob("*/checkpoint-*")):
        shutil.rmtree(checkpoint, ignore_errors=True)
    for place in [*folder.glob("*"), folder]:
        with suppress(OSError):  # it is not empty
            place.rmdir()
