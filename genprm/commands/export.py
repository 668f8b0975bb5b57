"""export: a run's work in the layouts that other tools read."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.errors import GenprmError, suggest
from genprm.formats import make_format
from genprm.formats.templates import render, variables_of
from genprm.judges.card import JudgeCard, judge_folder
from genprm.models import loading
from genprm.pipeline.eval import labelled
from genprm.pipeline.run import Run
from genprm.records import Json
from genprm.report.calls import replies_in
from genprm.runtime import progress
from genprm.store.folders import pairs_in, write_rows

_FOLDERS = ("dataset", "merged")
_KINDS = ("chat", "stepwise", "replies", *_FOLDERS)


def command(
    words: RecipeWords = None,
    out: Out = None,
    what: Annotated[str, Option(help="chat (critiques), dataset, stepwise (labels), replies or merged.")] = "chat",
    target: Annotated[Path | None, Option("--to", help="Where to write. [default: in the run's export/]")] = None,
) -> None:
    run = open_run(words, out)
    if what not in _KINDS:
        raise GenprmError(f"There is nothing called '{what}' to export. {suggest(what, _KINDS)}")
    if target and target.resolve() == Path.cwd():
        raise GenprmError("An export takes the place of its folder, so it cannot go to this one. Name a new folder.")
    if target and target.exists() and not (what in _FOLDERS and target.is_dir() and not any(target.iterdir())):
        raise GenprmError(f"{target} exists. Remove it, or name another place with --to.")
    target = target or run.out / "export" / (what if what in _FOLDERS else f"{what}.jsonl")
    if what == "merged":
        if (folder := judge_folder(str(run.out))) is None:
            raise GenprmError(f"{run.out} holds no trained judge. Run `sft` first.")
        merge_judge(folder, target)
    else:
        if not run.filter.exists:
            raise GenprmError(f"No critiques are kept in {run.out} with these settings. Run `teacher` first.")
        if what in ("stepwise", "dataset") and run.recipe.data.pairs:
            raise GenprmError("This run compares whole responses, so it has no step labels. Use --what chat.")
        run.filter.verify()
        if what == "dataset":
            _write_data_set(run, target)
        else:
            write_rows(target, _rows(run, what))
    print(target)


@contextmanager
def _drafting(target: Path) -> Iterator[Path]:
    """A folder that takes the target's place once it is whole."""
    draft = target.with_name(f".{target.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    shutil.rmtree(target, ignore_errors=True)  # empty, or the run's own earlier export
    draft.rename(target)


def _write_data_set(run: Run, target: Path) -> None:
    from genprm.report.data_set import Rows, write_data_set

    splits: dict[str, Rows] = {"train": pairs_in(run.filter.path / "kept.jsonl")}
    for name in ("validation", "test"):
        if name in run.data.manifest["sets"]:
            splits[name] = [(solution, None) for solution in labelled(run.data.set_file(name), run.checked)]
    prompts = run.objective.student_format().prompts
    shown = {name for _, template in prompts for name in variables_of(template or "")}
    with _drafting(target) as draft:
        write_data_set(draft, run.recipe, splits, shown)


def _rows(run: Run, what: str) -> Iterator[Json]:
    if what == "replies":
        calls = run.teacher.path / "calls.jsonl"
        if not calls.is_file() or not calls.stat().st_size:
            raise GenprmError(f"{run.teacher.path} holds no replies of a model. The request cache has any that exist.")
        yield from replies_in(calls)
        return
    format = run.objective.student_format()
    for solution, critique in pairs_in(run.filter.path / "kept.jsonl"):
        if what == "stepwise":  # TRL has no unknown label, so a row ends with its last judged step
            labels, prompt = critique.verdicts, render("{{ problem }}", solution)  # with its context
            yield {"prompt": prompt, "completions": solution.steps[: len(labels)], "labels": labels}
        elif not format.lacks_a_reason(critique):
            yield {"messages": [message.to_chat() for message in format.conversation(solution, critique)]}
        else:
            progress.warn(f"Critiques that lack a reason are left out, since a '{format.name}' student writes one.")


def _copy_processor(base: str, target: Path) -> None:
    """vLLM loads a model that also takes images or sound only with its processor's files."""
    from huggingface_hub import snapshot_download

    folder = loading.config_file(base).parent
    if not Path(base).is_dir():
        snapshot_download(base, revision=folder.name, allow_patterns="*processor_config.json")
    for file in folder.glob("*processor_config.json"):
        shutil.copyfile(file, target / file.name)


def merge_judge(folder: Path, target: Path) -> None:
    card = JudgeCard.read(folder)
    if (folder / "scorer").is_dir():
        raise GenprmError("This judge has two adapters, so it cannot become one model.")
    has_head = make_format(card.format).has_head
    model = loading.load_model(card.base, loading.placement()[1], folder, head=has_head)
    with _drafting(target) as draft:
        loading.save_model(model, draft)
        if model.config.get_text_config() is not model.config:
            _copy_processor(card.base, draft)
        loading.load_encoder(card.base).tokenizer.save_pretrained(draft)
        card.model_copy(update={"merged": True}).write(draft)
