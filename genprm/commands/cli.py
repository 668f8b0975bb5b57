"""Arguments in, exit code out. Each command imports what it needs, so that --help and a recipe error are quick."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from genprm import registry
from genprm.errors import GenprmError, explained
from genprm.runtime import host
from genprm.store.ledger import one_cap

if TYPE_CHECKING:
    from genprm.config.settings import Reading
    from genprm.pipeline.run import Run

app = typer.Typer(
    help="Distil a small judge that says which step of a solution is wrong, and why.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RecipeWords = Annotated[
    list[str] | None,
    Argument(metavar="[RECIPE] [section.key=value]...", help="A file, a bundled name or a run, then overrides."),
]
Out = Annotated[Path | None, Option(help="The run's folder. [default: data/runs/RECIPE]")]
File = Annotated[str, Argument(metavar="FILE", help="A file, folder, glob or hub name with solutions.")]
Columns = Annotated[list[str] | None, Option("--column", metavar="OURS=THEIRS", help="Map a column: problem=task.")]
GraderName = Annotated[str, Option("--grader", help="math, exact, choice or module:function.")]
Splitter = Annotated[str, Option(help="auto, paragraph, line or sentence.")]
Skip = Annotated[bool, Option("--skip-bad-rows", help="Count bad rows and go on.")]
Encoding = Annotated[str | None, Option(help="The file's, such as cp1251. [default: told from its bytes]")]
Context = Annotated[list[str] | None, Option("--context", metavar="COLUMN", help="Show the judge this column too.")]
MaxSteps = Annotated[int | None, Option(help="Join neighbouring steps until there are no more than this.")]
JudgeSpec = Annotated[str, Option("--judge", metavar="SPEC", help="A run's folder, bundled:gsm8k, openai:MODEL...")]
Settings = Annotated[list[str] | None, Argument(metavar="[key=value]...", help="Such as votes=4.")]
FormatName = Annotated[str | None, Option("--format", help="dialogue, thinkprm, genprm, compact or direct.")]

_STAGE_HELP = {
    "run": "Run data, teacher, sft and eval.",
    "data": "Choose, sample and grade the solutions.",
    "teacher": "Critique the solutions, and filter the critiques.",
    "sft": "Train the judge with LoRA.",
    "eval": "Measure the judge beside its baselines.",
}


@app.callback()
def _around_every_command(context: typer.Context) -> None:
    context.with_resource(explained())  # inside Typer, which would swallow Ctrl-C
    context.with_resource(one_cap())


def _run(words: list[str] | None, out: Path | None, default: str = "quickstart", plan: str | None = None) -> "Run":
    from genprm.store.migrate import open_recipe

    words = list(words or [])
    name = words.pop(0) if words and ("=" not in words[0] or os.path.exists(words[0])) else default
    recipe, folder = open_recipe(name, words, plan, out)
    from genprm.pipeline.run import Run

    return Run(recipe, folder)


def _reading(given: dict[str, Any]) -> "Reading":
    """From a command's arguments, whichever of them say how to read a file."""
    from genprm.config.recipes import settle
    from genprm.config.settings import Reading

    settings = {name: value for name, value in given.items() if name in Reading.model_fields and value is not None}
    return settle(Reading, settings | {"columns": dict(pair.partition("=")[::2] for pair in given["column"] or [])})


def _add_stage(name: str) -> None:
    @app.command(name, help=_STAGE_HELP[name])
    def command(
        words: RecipeWords = None,
        out: Out = None,
        dry_run: Annotated[bool, Option("--dry-run", help="Count requests, tokens and cost; send nothing.")] = False,
        pilot: Annotated[int | None, Option(min=1, metavar="N", help="Try it on N problems, and project.")] = None,
    ) -> None:
        run = _run(words, out)
        from genprm.commands import forecast
        from genprm.commands.pilot import pilot as run_pilot
        from genprm.pipeline.checks import STAGES
        from genprm.pipeline.stages import run_stages

        stages = STAGES if name == "run" else (name,)
        if dry_run:
            forecast.dry_run(run, stages)
        elif pilot:
            run_pilot(run, STAGES[: STAGES.index(stages[-1]) + 1], pilot)
        else:
            forecast.announce(run, stages)
            run_stages(run, stages)


for _name in _STAGE_HELP:
    _add_stage(_name)


@app.command()
def report(words: RecipeWords = None, out: Out = None) -> None:
    """Write report.html again from the stages that have run."""
    run = _run(words, out)
    from genprm.pipeline.report import write_report

    print(write_report(run))


@app.command()
def settings(section: Annotated[str | None, Argument(help="Such as teacher. [default: all]")] = None) -> None:
    """Print the settings of a recipe, with their defaults."""
    from genprm.commands.settings import print_settings

    print_settings(section)


@app.command()
def runs(
    folders: Annotated[list[Path] | None, Argument(help="Runs, or a folder of them. [default: data/runs]")] = None,
) -> None:
    """List runs with their teacher, labels, cost and headline figure. For two, say how their settings differ."""
    from genprm.commands.runs import list_runs

    list_runs(folders or [Path("data/runs")])


@app.command()
def show(
    row: Annotated[str, Option(metavar="ID", help="A solution's id, as in the report or in rejected.jsonl.")],
    words: RecipeWords = None,
    out: Out = None,
) -> None:
    """Print the exact prompts and raw replies of one row."""
    run = _run(words, out)
    from genprm.commands.show import show_row

    show_row(run, row)


@app.command()
def compare(
    words: RecipeWords = None,
    out: Out = None,
    tries: Annotated[
        list[str] | None,
        Option("--try", metavar="SETTINGS", help="A teacher: a SPEC, overrides, or both, in one quoted word."),
    ] = None,
    source: Annotated[
        str | None, Option("--on", metavar="FILE", help="Labelled solutions. [default: the recipe's]")
    ] = None,
    rows: Annotated[int, Option(min=1, help="How many solutions.")] = 20,
) -> None:
    """Compare teachers or prompts on a few labelled rows, with no training."""
    run = _run(words, out)
    recipes = {tried: _run([*(words or []), *_overrides_in(tried)], out).recipe for tried in tries or []}
    from genprm.commands.compare import compare_teachers

    compare_teachers(run, recipes or {run.recipe.teacher.model: run.recipe}, source, rows)


def _overrides_in(tried: str) -> list[str]:
    try:
        words = shlex.split(tried)
    except ValueError as error:
        raise GenprmError(f"--try {tried}: {error}.") from None
    return [word if "=" in word else f"teacher.model={word}" for word in words]


@app.command()
def export(
    words: RecipeWords = None,
    out: Out = None,
    what: Annotated[
        str, Option(help="chat (kept critiques), stepwise (step labels), replies (the teacher's) or merged (a model).")
    ] = "chat",
    to: Annotated[Path | None, Option(help="Where to write. [default: in the run's export/]")] = None,
) -> None:
    """Write a run's critiques, step labels or judge for other tools."""
    run = _run(words, out)
    from genprm.commands.export import export_run

    print(export_run(run, what, to))


@app.command()
def ablate(
    words: RecipeWords = None,
    out: Out = None,
    plan: Annotated[
        str | None, Option(help="Overrides with a grid: a path or a bundled name. [default: labels]")
    ] = None,
) -> None:
    """Train and score a judge for each cell of a grid."""
    run = _run(words, out, plan=plan)
    if not plan and not (run.recipe.ablate.grid or run.recipe.ablate.arms):
        run = _run(words, out, plan="labels")
    from genprm.commands.ablate import ablate as run_cells

    run_cells(run)


@app.command("train-policy")
def train_policy(words: RecipeWords = None, out: Out = None) -> None:
    """Train the policy on a judge's rewards and critiques. The default recipe is grpo."""
    run = _run(words, out, default="grpo")
    registry.guest("command", "train-policy")(run.recipe, run.out)


@app.command()
def solve(
    words: RecipeWords = None,
    out: Out = None,
    spec: Annotated[str | None, Option("--judge", metavar="SPEC", help="[default: the run's judge]")] = None,
) -> None:
    """Answer problems with the policy and a judge, beside greedy decoding and majority vote."""
    run = _run(words, out)
    from genprm.commands.solve import solve_problems

    solve_problems(run, spec)


@app.command()
def serve(
    spec: JudgeSpec,
    settings: Settings = None,
    format_name: FormatName = None,
    host: Annotated[str, Option(help="Set GENPRM_API_KEY before you open it to others.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_body: Annotated[int, Option(min=1, help="Bytes in a request; more gives 413.")] = 1 << 20,
    max_queue: Annotated[int, Option(min=1, help="Solutions in hand; more gives 429.")] = 1024,
    outcome_weight: Annotated[float, Option(help="/get_reward: the share that is for the final answer.")] = 0.0,
    on_failure: Annotated[str, Option(help="/get_reward, if the judge fails: lowest or error.")] = "lowest",
    grader: GraderName = "math",
) -> None:
    """Serve a judge: /v1/judge, /get_reward, /health, and a page."""
    from genprm.commands.serve import serve_judge

    reward = {"outcome_weight": outcome_weight, "on_failure": on_failure, "grader": grader}
    serve_judge(spec, format_name, settings or [], (host, port), {"max_body": max_body, "max_queue": max_queue}, reward)


@app.command()
def convert(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files, folders, globs or hub names.")],
    column: Columns = None,
    grader: GraderName = "math",
    splitter: Splitter = "auto",
    skip_bad_rows: Skip = False,
    encoding: Encoding = None,
    context: Context = None,
    max_steps: MaxSteps = None,
) -> None:
    """Print the records as understood, as JSON Lines."""
    from genprm.commands.on_files import convert_files

    convert_files(files, _reading(locals()))


@app.command()
def judge(
    file: File,
    spec: JudgeSpec,
    settings: Settings = None,
    format_name: FormatName = None,
    all_steps: Annotated[bool, Option("--all-steps", help="Go on after the first error.")] = False,
    column: Columns = None,
    splitter: Splitter = "auto",
    skip_bad_rows: Skip = False,
    encoding: Encoding = None,
    context: Context = None,
    max_steps: MaxSteps = None,
) -> None:
    """Print a critique for each solution: JSON Lines, or readable on a terminal."""
    from genprm.commands.on_files import judge_file

    judge_file(file, _reading(locals()), spec, format_name, settings or [], all_steps)


@app.command()
def cascade(
    file: Annotated[str, Argument(metavar="FILE", help="Labelled solutions to held-out training problems.")],
    small: Annotated[str, Option(metavar="SPEC", help="The judge that sees every solution.")],
    large: Annotated[str, Option(metavar="SPEC", help="The judge that gets its doubts.")],
    settings: Settings = None,
    format_name: FormatName = None,
    loss: Annotated[float, Option(min=0, max=1, help="How far the figure may fall below the large judge's.")] = 0.01,
    column: Columns = None,
    grader: GraderName = "math",
    splitter: Splitter = "auto",
    context: Context = None,
) -> None:
    """Print the SPEC of a small judge that hands its doubts to a large one."""
    from genprm.commands.cascade import fit_cascade

    fit_cascade(file, _reading(locals()), (small, large), format_name, settings or [], loss)


@app.command()
def score(
    file: File,
    critiques: Annotated[str, Argument(help="Any tool's predictions: id, and first_error or step_scores.")],
    versus: Annotated[str | None, Option(help="Other predictions, for the paired difference.")] = None,
    aggregate: Annotated[str, Option(help="Step scores to a solution's: min, last, mean or product.")] = "min",
    threshold: Annotated[float | None, Option(min=0, max=1, help="Decide anew from the step scores.")] = None,
    fit: Annotated[bool, Option("--fit-threshold", help="Also fit a threshold, for use on other rows.")] = False,
    column: Columns = None,
    grader: GraderName = "math",
    splitter: Splitter = "auto",
    skip_bad_rows: Skip = False,
    encoding: Encoding = None,
    context: Context = None,
    max_steps: MaxSteps = None,
) -> None:
    """Print metrics as JSON."""
    from genprm.commands.on_files import score_file

    score_file(file, _reading(locals()), critiques, versus, aggregate, threshold, fit)


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    host.own_process()
    app(prog_name="genprm")
