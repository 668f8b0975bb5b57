"""Run every cell in one run folder. Cells with the same inputs to a stage share its folder."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec

from genprm.ablation.grid import Cell, changed
from genprm.ablation.jobs import Jobs
from genprm.ablation.outcomes import Outcome, outcome_of
from genprm.errors import GenprmError, Waiting, first_line
from genprm.evaluation.figures import direction, headline_metric
from genprm.models import loading
from genprm.pipeline.checks import STAGES, check_ahead
from genprm.pipeline.eval import metrics_in
from genprm.pipeline.run import Run, run_of
from genprm.pipeline.stages import make_stages
from genprm.records import Json
from genprm.runtime import progress

Task = Callable[[], tuple[Json, Run]]  # gives a cell's tuned settings and its finished run


def run_cells(run: Run, cells: list[Cell]) -> Generator[tuple[Outcome, Run | None]]:
    """Each cell's outcome, with its run unless it failed."""
    _count_stored(run, cells)
    cells = _of_equal_size(run, cells) if run.recipe.ablate.equal_kept else cells
    with ExitStack() as stack:
        if run.recipe.ablate.jobs > 1:
            tasks = _side_by_side(run, cells, stack)
        else:
            tasks = [partial(_best, run, cell, lambda each: partial(make_stages, each, STAGES)) for cell in cells]
        for number, (cell, task) in enumerate(zip(cells, tasks, strict=True), 1):
            progress.note(f"\nCell {number} of {len(cells)}: {cell.name}", "bold")
            try:
                tuned, chosen = task()
                yield outcome_of(cell, tuned, chosen), chosen
            except Exception as error:  # whatever ends one cell, the others go on
                if isinstance(error, Waiting) or os.environ.get("GENPRM_DEBUG"):  # the next would replace its requests
                    raise
                progress.note(f"The cell failed: {first_line(error)}", "red")
                yield Outcome(cell, first_line(error)), None


def _count_stored(run: Run, cells: list[Cell]) -> None:
    """The grid has one `max_cost` a section, so cells that an earlier command has paid for count too."""
    for each in (run_of(recipe, run.out) for cell in cells for _, recipe in cell.candidates):
        with suppress(GenprmError):  # it fails again, and is reported, in its turn
            each.count_stored()


def _of_equal_size(run: Run, cells: list[Cell]) -> list[Cell]:
    """Cut every cell to the fewest critiques that any of them keeps."""
    sizes = []
    for cell in cells:
        try:
            make_stages(each := run_of(cell.candidates[0][1], run.out), STAGES[:2])
        except GenprmError:
            continue  # it fails again, and is reported, in its turn
        sizes.append(each.filter.manifest["funnel"]["critiques_kept"])
    cap = {"filter.max_kept": min(filter(None, sizes), default=None)}
    return [cell.with_recipes(partial(changed, changes=cap)) for cell in cells]


def check_sharing(cells: list[Cell]) -> None:
    for _, recipe in (candidate for cell in cells for candidate in cell.candidates):
        settings = recipe.eval
        vllm = settings.backend == "vllm" or (
            settings.backend == "auto" and loading.has_nvidia_gpu() and find_spec("vllm")
        )
        if vllm and "gpu_memory_utilization" not in settings.engine_args:
            raise GenprmError(
                "With ablate.jobs above 1, each vLLM would take the whole GPU. "
                "Set eval.backend=hf, or eval.engine_args.gpu_memory_utilization."
            )


def _side_by_side(run: Run, cells: list[Cell], stack: ExitStack) -> list[Task]:
    """Policies and teachers still work in turn, so that cells share their replies and keep to one rate limit."""

    def key(each: Run) -> str:
        return each.recipe.model_dump_json(exclude={"eval": {"sets", "baselines"}})  # the same for its trial

    runs = [run_of(recipe, run.out) for cell in cells for _, recipe in cell.candidates]
    faults: dict[str, Exception] = {}
    for each in runs:
        try:
            make_stages(each, STAGES[:2])
            check_ahead(each, "sft", STAGES[2:])
        except Exception as error:
            faults[key(each)] = error
    count = run.recipe.ablate.jobs
    progress.note(f"\n{count} jobs at a time. Each writes log.txt in its folder under {run.out}.")
    jobs, threads = Jobs(count), stack.enter_context(ThreadPoolExecutor(len(cells) + len(runs)))
    stack.callback(setattr, jobs, "stopping", True)  # after Ctrl-C, no waiting job starts

    def finish(each: Run) -> None:
        if fault := faults.get(key(each)):
            raise fault
        for stage in STAGES[2:]:
            jobs.make(each, stage)

    return [threads.submit(_best, run, cell, lambda each: threads.submit(finish, each).result).result for cell in cells]


def _best(run: Run, cell: Cell, begin: Callable[[Run], Callable[[], None]]) -> tuple[Json, Run]:
    """Finish the candidate that does best on the validation split. No other set is judged until it is chosen."""
    scores, fault, only = {}, None, {"eval.sets": ["validation"], "eval.baselines": []}
    trials = [run_of(changed(recipe, only), run.out) for _, recipe in cell.candidates if len(cell.candidates) > 1]
    for number, (trial, finish) in enumerate([(trial, begin(trial)) for trial in trials]):
        try:
            finish()
        except GenprmError as error:  # such as a learning rate at which the loss is not finite
            progress.note(f"{cell.name} with {cell.candidates[number][0]}: {(fault := error)}", "red")
            continue
        summary = metrics_in(trial.eval)["sets"]["validation"]["judges"]["judge"]
        metric = headline_metric(summary, run.recipe.ablate.tune_metric)
        scores[number] = direction(metric) * summary[metric]
    if fault and not scores:
        raise fault
    tried, recipe = cell.candidates[max(scores, key=scores.__getitem__, default=0)]
    begin(chosen := run_of(recipe, run.out))()
    return tried | ({"failed_trials": len(trials) - len(scores)} if trials else {}), chosen
