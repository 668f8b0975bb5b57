"""sft: train the student on the kept critiques, and put the judge in the run's `judge/`."""

import json
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path

from genprm import loop, models, progress
from genprm.backends.spec import open_client
from genprm.errors import GenprmError
from genprm.evaluation.funnel import shortfall
from genprm.formats.base import WORDS
from genprm.formats.dialogue import Dialogue
from genprm.formats.marked import Marked
from genprm.formats.stepwise import StepFormat
from genprm.formats.whole import WholeFormat
from genprm.judges.card import JudgeCard
from genprm.judges.exchange import Exchange, Failed
from genprm.records import Json, Solution
from genprm.report.model_card import MARK, model_card
from genprm.stages.checks import base_model, student_spec
from genprm.stages.rows import write_training_rows
from genprm.stages.run import Run, pairs_in
from genprm.store.folders import read_rows, replacing, write_json
from genprm.training.launch import launch
from genprm.training.rows import RowMaker, preview

_SHORT_REPLY = 256  # tokens, for a brief solution or a reason


def show_sft(run: Run) -> None:
    publish(run)
    facts = run.sft.manifest
    rewards = [reward for reward in facts.get("reward", []) if reward is not None]  # GRPO's loss says nothing
    name, values = ("reward", rewards) if rewards else ("loss", [loss for _, loss in facts["loss"]])
    trend = f"; {name} {values[0]:.3f} to {values[-1]:.3f}" if values else ""
    progress.note(
        f"\nTrained on {facts['rows']} rows for {facts['optimizer_steps']} steps{trend}. "
        f"The judge is in {run.out / 'judge'}."
    )


def make_sft(run: Run) -> None:
    settings, folder, style, base = run.recipe.sft, run.sft, run.student_format, base_model(run)
    funnel = run.filter.manifest["funnel"]
    message = shortfall(funnel, run.recipe.filter.min_kept, run.recipe.filter.allow_one_verdict)
    if message and not (run.pilot and funnel["critiques_kept"]):
        raise GenprmError(message)
    _check_room(run.out / "judge")
    encoder = models.load_encoder(base, settings.template_args)
    if run.recipe.eval.logprobs and isinstance(style, StepFormat | WholeFormat):
        encoder.verdict_ids(WORDS)
    maker = RowMaker(encoder, style, settings.max_length)
    if settings.solve_first:
        maker.own_solutions = _own_solutions(run, base)
    write_training_rows(run, maker)
    if not maker.rows:
        raise GenprmError(
            f"All {maker.too_long} training rows are longer than sft.max_length ({settings.max_length}), and rows are "
            f"never cut. The shortest has {maker.shortest} tokens: raise sft.max_length."
        )
    if maker.too_long:
        _require_enough(run, maker)
        progress.warn(f"{maker.too_long} rows are over sft.max_length ({settings.max_length}) and are left out.")
    with replacing(folder.path / "preview.txt") as file:
        file.writelines(preview(encoder, row) + "\n" for row in islice(read_rows(folder.path / "rows.jsonl"), 1))
    progress.note(
        f"\n{maker.rows} rows, {maker.tokens} tokens, {maker.trained_tokens} of them trained "
        f"(marked in {folder.path / 'preview.txt'})."
    )
    base = str(Path(base).resolve()) if Path(base).is_dir() else base
    launch(folder.path, base, run.recipe)
    responses = run.recipe.responses
    # A dialogue's own limit leaves room for a teacher's thinking, which a student does not learn.
    longest = max(_SHORT_REPLY if isinstance(style, Dialogue) else style.max_tokens, round(1.5 * maker.longest_reply))
    JudgeCard(
        base_model=base,
        kind="response" if responses.method else "discriminative" if isinstance(style, Marked) else "generative",
        responses=responses if responses.method else None,
        format=style.name,
        prompts=style.prompts,
        tool=style.tool,
        max_tokens=run.recipe.grpo.max_tokens if responses.method and settings.objective == "grpo" else longest,
        solve_first=settings.solve_first,
        template_args=settings.template_args,
        dtype="fastest" if settings.dtype in ("int8", "fastest") else "auto",
        labels_consulted=run.data.manifest["counts"]["labels_consulted"],
        labels_kept=len(maker.labelled),
        training_problems=sorted(maker.problems),
    ).write(folder.path / "judge")
    folder.finish(
        output={"adapter": models.file_hash(folder.path / "judge" / "adapter_model.safetensors")},
        rows=maker.rows,
        rows_too_long=maker.too_long,
        tokens=maker.tokens,
        trained_tokens=maker.trained_tokens,
        **json.loads((folder.path / "training.json").read_text()),
    )
    _remove_checkpoints(folder.path / "checkpoints")


def _require_enough(run: Run, maker: RowMaker) -> None:
    """The filter's minimums hold for what is trained on, too."""
    settings, left = run.recipe.filter, ""
    if maker.rows < settings.min_kept:
        left = f"fewer than filter.min_kept ({settings.min_kept})"
    elif len(maker.findings) == 1 and not settings.allow_one_verdict and not run.recipe.responses.method:
        left = f"and all of them are {'flagged' if True in maker.findings else 'passed'}"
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


def _copy_users_files(judge: Path, draft: Path) -> None:
    """Whatever else stands in a judge's folder goes with its successor."""
    for path in judge.iterdir():
        our_card = path.name == "README.md" and MARK.encode() in path.read_bytes()
        if our_card or path.name == "scorer" or (draft / path.name).exists():
            continue
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, draft / path.name, symlinks=True)
        else:
            shutil.copy2(path, draft / path.name, follow_symlinks=False)


def _own_solutions(run: Run, base: str) -> dict[str, str]:
    """The untrained student's own solution to each kept problem, as it will write one when it judges."""
    sft, settings = run.recipe.sft, run.recipe.eval
    changes = {"max_tokens": _SHORT_REPLY, "template_args": sft.template_args, "votes": 1}
    changes |= {"dtype": "fastest" if sft.dtype in ("int8", "fastest") else "auto"}
    changes |= dict.fromkeys(("temperature", "top_p", "top_k", "seed"))  # eval's sampling is not in sft's fingerprint
    settings = settings.model_copy(update=changes)
    style, client = run.student_format, open_client(student_spec(run, base), settings)
    problems = {style.solving(row)[0].text: row for row, _ in pairs_in(run.filter.path / "kept.jsonl")}

    async def solve(solution: Solution) -> str:
        try:
            return await Exchange(client, style, settings).solve(solution)
        except Failed as failed:
            raise GenprmError(
                f"sft.solve_first: {base} gave no solution to '{solution.id}' in {_SHORT_REPLY} tokens "
                f"({failed.status}). If it thinks first, turn that off in sft.template_args."
            ) from None

    try:
        with progress.track("The student's own solutions", len(problems)) as advance:
            done = loop.in_order(solve, problems.values(), client.backend.concurrency, advance)
            return dict(zip(problems, (own for _, own in done), strict=True))
    finally:
        loop.wait(client.close())


def _check_room(target: Path) -> None:
    if target.exists() and not (target / "genprm.json").is_file():
        raise GenprmError(f"{target} exists and is not a genprm judge. Move it, or use another --out.")


def publish(run: Run, metrics: Json | None = None) -> None:
    """Copy the judge to `judge/`. The one that it replaces stays in its own stage folder."""
    source, target = run.sft.path / "judge", run.out / "judge"
    _check_room(target)
    card = JudgeCard.read(source)
    weights = target / "adapter_model.safetensors"
    same = weights.is_file() and models.file_hash(weights) == run.sft.manifest["output"]["adapter"]
    if not same or JudgeCard.read(target).model_copy(update={"threshold": card.threshold}) != card:
        draft, old = run.out / ".judge.partial", run.out / ".judge.old"
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)
        shutil.copytree(source, draft)
        if target.exists():
            _copy_users_files(target, draft)
        (run.out / "metrics.json").unlink(missing_ok=True)  # it describes the judge that is leaving
        if target.exists():
            target.rename(old)
        draft.rename(target)
        shutil.rmtree(old, ignore_errors=True)
    if metrics:
        card = card.model_copy(update={"threshold": metrics["threshold"]})
        card.write(target)
        write_json(run.out / "metrics.json", metrics)
    readme = target / "README.md"
    if not readme.exists() or (metrics and MARK.encode() in readme.read_bytes()):
        with replacing(readme) as file:
            file.write(model_card(card, run.recipe, metrics))
