"""report: write report.html again."""

from genprm.commands.on_runs import Out, RecipeWords, open_run
from genprm.pipeline.report import write_report


def command(words: RecipeWords = None, out: Out = None) -> None:
    print(write_report(open_run(words, out)))
