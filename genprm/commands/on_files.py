"""What the commands share that work on files or with a judge, outside a run."""

from collections.abc import Callable, Iterable, Sequence
from inspect import Signature, signature
from typing import Annotated, Any

from typer import Argument, Option

from genprm.backends.spec import parse_spec
from genprm.config.recipes import settle
from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.judges.card import JudgeCard
from genprm.judges.resolve import trained_folder
from genprm.records import Solution
from genprm.runtime import progress
from genprm.sources.splits import keys_of

File = Annotated[str, Argument(metavar="FILE", help="A file, folder, glob or hub name with solutions.")]
GraderName = Annotated[str, Option("--grader", help="math, exact, choice or module:function.")]
JudgeSpec = Annotated[str, Option("--judge", metavar="SPEC", help="A run's folder, bundled:gsm8k, openai:MODEL...")]
Settings = Annotated[list[str] | None, Argument(metavar="[key=value]...", help="Such as votes=4.")]
FormatName = Annotated[str | None, Option("--format", help="dialogue, thinkprm, genprm, compact or direct.")]


def _reading(
    column: Annotated[list[str] | None, Option(metavar="OURS=THEIRS", help="Map a column: problem=task.")] = None,
    outcome: Annotated[list[str] | None, Option(metavar="WORD=true", help="Or false, or unknown.")] = None,
    grader: GraderName = "math",
    splitter: Annotated[str | None, Option(help="auto, paragraph, line or sentence.")] = None,
    runs: Annotated[bool | None, Option("--runs/--no-runs", help="Read every chat as an agent's run.")] = None,
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Count bad rows and go on.")] = False,
    encoding: Annotated[str | None, Option(help="For a file that is not Unicode, such as cp1251.")] = None,
    context: Annotated[list[str] | None, Option(metavar="COLUMN", help="Show the judge this column too.")] = None,
    max_steps: Annotated[int | None, Option(help="Join neighbouring steps down to this many.")] = None,
) -> Reading:
    """Only what was given is set, so that a judge's own way of reading can fill in the rest."""
    values = {"grader": grader, "splitter": splitter, "runs": runs, "skip_bad_rows": skip_bad_rows}
    given = values | {"encoding": encoding, "context": context or None, "max_steps": max_steps}
    pairs = {"columns": _by_name(column), "outcomes": _by_name(outcome)}
    return settle(Reading, {name: value for name, value in (given | pairs).items() if value is not None})


def _by_name(pairs: list[str] | None) -> dict[str, str] | None:
    return dict(pair.partition("=")[::2] for pair in pairs) if pairs else None


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options of `_reading` to a command, which gets their result as its first argument."""
    options = signature(_reading).parameters

    def with_options(**given: Any) -> None:
        command(_reading(**{name: given.pop(name) for name in options}), **given)

    _, *arguments = signature(command).parameters.values()
    vars(with_options)["__signature__"] = Signature([*arguments, *options.values()])  # which Typer reads
    return with_options


def with_steps(source: str, solutions: Iterable[Solution]) -> list[Solution]:
    rows = list(solutions)
    if unsolved := next((row for row in rows if not row.steps), None):
        raise GenprmError(
            f"{source}: '{unsolved.id}' has no solution. If its column has another name, pass --column solution=NAME."
        )
    return rows


def warn_of_overlap(spec: str, solutions: Sequence[Solution]) -> None:
    if folder := trained_folder(parse_spec(spec)):
        trained = set(JudgeCard.read(folder).training_problems)
        if overlap := sum(not trained.isdisjoint(keys_of(solution)) for solution in solutions):
            progress.warn(f"{overlap} of {len(solutions)} solutions are to problems that this judge was trained on.")
