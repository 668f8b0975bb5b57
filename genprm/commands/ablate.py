"""ablate: run every cell of a grid in one run folder. Cells with the same inputs to a stage share its folder."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from genprm.backends.base import GIVEN
from genprm.errors import GenprmError, first_line, suggest
from genprm.evaluation.ablation import Outcome, cell_rows, curves, headline_metric, write_csv
from genprm.evaluation.findings import ablation_tables
from genprm.evaluation.funnel import kept_precision
from genprm.evaluation.grid import Cell, cells_of, changed
from genprm.evaluation.summary import Measured, check_metric
from genprm.evaluation.tables import AT_HALF
from genprm.filtering.filters import LABEL_FREE
from genprm.models import loading
from genprm.pipeline.checks import STAGES, check_ahead
from genprm.pipeline.jobs import Jobs
from genprm.pipeline.report import write_report
from genprm.pipeline.run import Run
from genprm.pipeline.stages import MAKE, make_stages
from genprm.records import Json
from genprm.runtime import progress
from genprm.sampling.refining import show_passes
from genprm.store.folders import RUN_VERSION, exclusive, pairs_in, read_versioned, replacing, write_json

_BY_THRESHOLD = ("f1", "prmscore", "step_macro_f1", "outcome_accuracy")
Task = Callable[[], tuple[Json, Run]]  # gives a cell's tuned settings and its finished run


def ablate(run: Run) -> None:
    settings, cells = run.recipe.ablate, cells_of(run.recipe)
    names = {name for cell in cells for name in (cell.arm, cell.line) if name}
    if settings.reference and settings.reference not in names:
        raise GenprmError(f"ablate.reference names no arm. {suggest(settings.reference, names)}")
    for lever, arms in settings.levers.items():
        _check_lever(lever, arms, cells)
    if any(tried and not recipe.data.validation_problems for cell in cells for tried, recipe in cell.candidates):
        raise GenprmError("ablate.tune chooses on validation data: set data.validation_problems above 0.")
    for cell in cells:
        if cell.candidates[0][1].active.candidates and (settings.equal_kept or len(cell.candidates) > 1):
            raise GenprmError(
                f"The cell '{cell.name}' chooses its labels, and would choose and pay again for each trial of "
                "ablate.tune or ablate.equal_kept. Leave those out for it."
            )
    check_metric("ablate.metric", settings.metric)
    check_metric("ablate.tune_metric", settings.tune_metric)
    if settings.jobs > 1:
        _check_sharing(cells)
    outcomes, shown = list[Outcome](), None
    sources = set[str]()
    with exclusive(run.out), ExitStack() as stack:
        cells = _of_equal_size(run, cells) if settings.equal_kept else cells
        tasks = _side_by_side(run, cells, stack) if settings.jobs > 1 else _in_turn(run, cells)
        for number, (cell, task) in enumerate(zip(cells, tasks, strict=True), 1):
            progress.note(f"\nCell {number} of {len(cells)}: {cell.name}", "bold")
            try:
                tuned, chosen = task()
                outcomes.append(_outcome(cell, tuned, chosen))
                sources.add(chosen.sources)
                shown = chosen
            except Exception as error:  # whatever ends one cell, the others go on
                if os.environ.get("GENPRM_DEBUG"):
                    raise
                progress.note(f"The cell failed: {first_line(error)}", "red")
                outcomes.append(Outcome(cell, first_line(error)))
            with replacing(run.out / "ablation.csv") as file:
                write_csv(file, cell_rows(outcomes))
        found = curves(outcomes, settings)
        summary = {"version": RUN_VERSION, "sources": sorted(sources), "cells": cell_rows(outcomes), "curves": found}
        write_json(run.out / "ablation.json", summary)
        if shown is None:
            raise GenprmError(f"Every cell failed. The first: {outcomes[0].error}")
        report = write_report(shown)
    show_passes(shown.data.manifest.get("passes", {}), shown.data.manifest["counts"]["labels_consulted"])
    for table in ablation_tables(found):
        progress.table(table["title"], table["header"], table["rows"])
        progress.note("\n".join(table["notes"]))
    if failed := [outcome.cell.name for outcome in outcomes if outcome.error]:
        progress.warn(f"Failed cells: {'; '.join(failed)}. The same command tries only those again.")
    progress.note(f"Report: {report}")
    print(run.out / "ablation.csv")


def _check_lever(lever: str, arms: list[str], cells: list[Cell]) -> None:
    known = {cell.arm for cell in cells}
    for arm in arms:
        if arm not in known:
            raise GenprmError(f"The lever '{lever}' names '{arm}', which is no arm of any grid. {suggest(arm, known)}")
    own, other = ([cell.point for cell in cells if cell.arm == arm] for arm in arms)
    if not any(point in other for point in own):
        raise GenprmError(f"The lever '{lever}' compares two arms that share no point of a grid.")


def _of_equal_size(run: Run, cells: list[Cell]) -> list[Cell]:
    """Cut every cell to the fewest critiques that any of them keeps."""
    sizes = []
    for cell in cells:
        try:
            make_stages(own := Run(cell.candidates[0][1], run.out), STAGES[:2])
        except GenprmError:
            continue  # it fails again, and is reported, in its turn
        sizes.append(own.filter.manifest["funnel"]["critiques_kept"])
    cap = {"filter.max_kept": min(filter(None, sizes), default=None)}
    return [replace(cell, candidates=[(tried, changed(r, cap)) for tried, r in cell.candidates]) for cell in cells]


def _metrics(run: Run) -> Json:
    return read_versioned(run.eval.path / "metrics.json", RUN_VERSION)


def _in_turn(run: Run, cells: list[Cell]) -> list[Task]:
    return [partial(_best, run, cell, lambda own: partial(make_stages, own, STAGES)) for cell in cells]


def _check_sharing(cells: list[Cell]) -> None:
    for _, recipe in (candidate for cell in cells for candidate in cell.candidates):
        own = recipe.eval
        vllm = own.backend == "vllm" or (own.backend == "auto" and loading.has_nvidia_gpu() and find_spec("vllm"))
        if vllm and "gpu_memory_utilization" not in own.engine_args:
            raise GenprmError(
                "With ablate.jobs above 1, each vLLM would take the whole GPU. "
                "Set eval.backend=hf, or eval.engine_args.gpu_memory_utilization."
            )


def _side_by_side(run: Run, cells: list[Cell], stack: ExitStack) -> list[Task]:
    """Policies and teachers still work in turn, so that cells share their replies and keep to one rate limit."""

    def key(own: Run) -> str:
        return own.recipe.model_dump_json(exclude={"eval": {"sets", "baselines"}})  # the same for its trial

    runs = [Run(recipe, run.out) for cell in cells for _, recipe in cell.candidates]
    faults: dict[str, Exception] = {}
    for own in runs:
        try:
            make_stages(own, STAGES[:2])
            check_ahead(own, "sft", STAGES[2:])
        except Exception as error:
            faults[key(own)] = error
    count = run.recipe.ablate.jobs
    progress.note(f"\n{count} jobs at a time. Each writes log.txt in its folder under {run.out}.")
    jobs, threads = Jobs(count), stack.enter_context(ThreadPoolExecutor(len(cells) + len(runs)))
    stack.callback(setattr, jobs, "stopping", True)  # after Ctrl-C, no waiting job starts

    def finish(own: Run) -> None:
        if fault := faults.get(key(own)):
            raise fault
        for stage in STAGES[2:]:
            jobs.make(MAKE[stage], own, getattr(own, stage))

    return [threads.submit(_best, run, cell, lambda own: threads.submit(finish, own).result).result for cell in cells]


def _best(run: Run, cell: Cell, begin: Callable[[Run], Callable[[], None]]) -> tuple[Json, Run]:
    """Finish the candidate that does best on the validation split. No other set is judged until it is chosen."""
    scores, fault, only = {}, None, {"eval.sets": ["validation"], "eval.baselines": []}
    trials = [Run(changed(recipe, only), run.out) for _, recipe in cell.candidates if len(cell.candidates) > 1]
    for number, (trial, finish) in enumerate([(trial, begin(trial)) for trial in trials]):
        try:
            finish()
        except GenprmError as error:  # such as a learning rate at which the loss is not finite
            progress.note(f"{cell.name} with {cell.candidates[number][0]}: {(fault := error)}", "red")
            continue
        summary = _metrics(trial)["sets"]["validation"]["judges"]["judge"]
        scores[number] = summary[headline_metric(summary, run.recipe.ablate.tune_metric)]
    if fault and not scores:
        raise fault
    tried, recipe = cell.candidates[max(scores, key=scores.__getitem__, default=0)]
    begin(chosen := Run(recipe, run.out))()
    return tried | ({"failed_trials": len(trials) - len(scores)} if trials else {}), chosen


def _outcome(cell: Cell, tuned: Json, run: Run) -> Outcome:
    metrics, usage = _metrics(run), run.teacher.manifest["usage"]
    facts = tuned | {name: metrics[name] for name in ("labels_consulted", "labels_kept", "threshold")}
    facts["optimizer_steps"] = run.sft.manifest["optimizer_steps"]
    facts["teacher_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    data = run.data.manifest
    facts["validation_labels"] = data["sets"].get("validation", {}).get("solutions", 0)
    facts["validation_labels"] += data["counts"].get("validation_passed_over", 0)
    facts["labels"] = facts["labels_consulted"] + data["counts"].get("passed_over", 0) if _reads_labels(run) else 0
    if tuned or metrics.get("threshold_fit"):
        facts["labels"] += facts["validation_labels"]
    if run.task.has_steps and run.recipe.teacher.model not in GIVEN:
        facts |= kept_precision(run.filter.manifest["funnel"])
    facts |= {name: count for name, count in data.get("passes", {}).get("labels", {}).items() if name != "usage"}
    facts |= run.objective.facts(run.sft.manifest)
    outcome = Outcome(cell, facts=facts)
    for name, result in metrics["sets"].items():
        solutions, critiques = zip(*pairs_in(run.eval.path / "judge" / run.set_file(name).name), strict=True)
        outcome.sets[name] = Measured(solutions, critiques, run.recipe.eval.aggregate)
        outcome.summaries[name] = summary = result["judges"]["judge"]
        at_half = result["judges"].get(AT_HALF, {})
        summary |= {f"{key}_at_half": at_half[key] for key in _BY_THRESHOLD if at_half.get(key) is not None}
    return outcome


def _reads_labels(run: Run) -> bool:
    """Whether anything looks at the training solutions' labels."""
    recipe = run.recipe
    if recipe.teacher.model in GIVEN or recipe.data.balance or recipe.data.mixed_only or run.objective.learns_again:
        return True
    return recipe.filter.agreement not in LABEL_FREE or not run.task.has_steps
