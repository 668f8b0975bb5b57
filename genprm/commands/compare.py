"""compare: several teachers, or ways of asking one, on the same few labelled rows. Nothing is trained."""

import json
import shlex
from typing import Annotated

from typer import Option

from genprm.commands.on_files import with_steps
from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.errors import GenprmError
from genprm.evaluation.funnel import show_precision
from genprm.evaluation.tables import percent
from genprm.formats import check_prompts
from genprm.judges.exchange import FOLLOWED_UP
from genprm.judges.resolve import check_judge
from genprm.judges.teachers import way_of
from genprm.pipeline.checks import with_its_keys
from genprm.pipeline.run import Run, run_of
from genprm.pipeline.stages import make_stage
from genprm.records import Critique, Json, Solution
from genprm.report.calls import calls_row
from genprm.runtime import progress
from genprm.sources.reader import read_solutions
from genprm.sources.splits import drawn
from genprm.store.folders import RUN_VERSION, exclusive, solutions_in, writing_rows

_FIGURES = ("outcome_accuracy", "f1", "error_accuracy", "clean_accuracy", "blind_f1")
Tries = Annotated[list[str] | None, Option("--try", metavar="SETTINGS", help="A SPEC, overrides, or both, in quotes.")]


def command(
    words: RecipeWords = None,
    out: Out = None,
    tries: Tries = None,
    source: Annotated[str | None, Option("--on", metavar="FILE", help="Labelled rows. [default: the recipe's]")] = None,
    rows: Annotated[int, Option(min=1, help="How many solutions.")] = 20,
) -> None:
    run = open_run(words, out)
    recipes = {tried: open_run([*(words or []), *_overrides_in(tried)], out).recipe for tried in tries or []}
    recipes, folder = recipes or {run.recipe.teacher.model: run.recipe}, run.out / "compare"
    trials = {name: run_of(with_its_keys(each, list(recipes.values())), folder) for name, each in recipes.items()}
    for trial in trials.values():  # so that a fault in the last is found before the first is paid
        check_judge(trial.recipe.teacher.model, trial.teacher_setup.settings, trial.teacher_setup.settings.tool)
    with exclusive(folder):
        solutions = _rows(run, source, rows)
        for trial in trials.values():
            check_prompts(solutions[0], {"teacher.prompts": trial.teacher_setup.format})
            trial.teacher_setup.count_stored(solutions)
        for stale in folder.glob("calls-*.jsonl"):
            stale.unlink()
        results: list[Json] = []
        for number, (name, trial) in enumerate(trials.items(), 1):
            results.append({"teacher": name} | _measure(trial, number, solutions))
    _show(results, len(solutions))
    progress.note(f"\nFor the prompts and replies of a row: genprm show --out {run.out} --row {solutions[0].id}")
    print(json.dumps({"version": RUN_VERSION, "rows": len(solutions), "teachers": results}))


def _overrides_in(tried: str) -> list[str]:
    try:
        words = shlex.split(tried)
    except ValueError as error:
        raise GenprmError(f"--try {tried}: {error}.") from None
    return [word if "=" in word else f"teacher.model={word}" for word in words]


def _rows(run: Run, source: str | None, count: int) -> list[Solution]:
    """A file's rows are those that eval.max_rows would draw, and a recipe's are training rows. So none is wasted."""
    if source:
        reading = run.recipe.data
        solutions = drawn(with_steps(source, read_solutions([source], reading)), count)
    else:
        small = run_of(run.recipe, run.out / "compare", pilot=count)
        make_stage(small, "data")
        solutions = drawn(list(solutions_in(small.data.path / "train.jsonl")), count)
    if all(solution.correct is None and solution.first_error is None for solution in solutions):
        raise GenprmError("These rows have no answers, outcomes or step labels, so a teacher cannot be scored on them.")
    return solutions


def _measure(trial: Run, number: int, solutions: list[Solution]) -> Json:
    settings = trial.teacher_setup.settings
    pairs: list[tuple[Solution, Critique]] = []
    with (
        trial.teacher_setup.open(teaching=True) as teacher,
        progress.track(f"Teacher {number}", len(solutions) * settings.samples, teacher.bill) as advance,
        writing_rows(trial.out / f"calls-{number}.jsonl") as write,
    ):
        for solution, critique, calls in teacher.stream(solutions, settings.all_steps, advance, settings.samples):
            pairs.append((solution, critique))
            write(calls_row(solution, critique, calls))
    summary = trial.sieve(pairs)[1]
    judged, critiques = zip(*pairs, strict=True)
    figures = trial.measure(judged, critiques).summary()
    usage, kept = teacher.usage, summary["critiques_kept"]
    return {
        "model": settings.model,
        "way": way_of(settings) if trial.teacher_setup.takes_turns else None,
        "read": summary["statuses"].get("ok", 0) / len(pairs),
        "followed_up": sum(critique.detail == FOLLOWED_UP for critique in critiques),
        "kept": kept / len(pairs),
        **{key: figures.get(key) for name in _FIGURES for key in (name, f"{name}_interval")},
        "tokens_per_kept": (usage.prompt_tokens + usage.completion_tokens) / kept if kept else None,
        "cost": usage.cost,
        "cost_per_kept": usage.cost / kept if kept and usage.cost is not None else None,
        "statuses": summary["statuses"],
        "precision": summary["precision"],
    }


def _show(results: list[Json], rows: int) -> None:
    for number, result in enumerate(results, 1):
        show_precision(result["precision"], f"Teacher {number}")
    lines = [
        [
            number,
            f"{100 * result['read']:.0f}",
            f"{100 * result['kept']:.0f}",
            percent(result, "outcome_accuracy"),
            percent(result, "f1"),
            "–" if result["tokens_per_kept"] is None else f"{result['tokens_per_kept']:.0f}",
            progress.money(result["cost_per_kept"]),
        ]
        for number, result in enumerate(results, 1)
    ]
    header = ["", "read", "kept", "outcome agrees", "first-error F1", "tokens\na kept one", "cost\na kept one"]
    progress.table(f"Teachers on {rows} solutions (percent, 95% intervals)", header, lines)
    for number, result in enumerate(results, 1):
        progress.note(f"{number}: {result['teacher']}" + (f" ({result['way']})" if result["way"] else ""))
    if results[0]["blind_f1"] is not None:
        progress.note(f"A blind guess gets an F1 of {100 * results[0]['blind_f1']:.1f}.")
