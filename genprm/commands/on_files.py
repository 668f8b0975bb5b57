"""What the commands share that work on files or with a judge, outside a run."""

from collections.abc import Iterable, Sequence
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


def reading_of(arguments: dict[str, Any]) -> Reading:
    """From a command's arguments, whichever of them say how to read a file."""
    given = {name: value for name, value in arguments.items() if name in Reading.model_fields and value is not None}
    return settle(Reading, given | {"columns": dict(pair.partition("=")[::2] for pair in arguments["column"] or [])})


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
