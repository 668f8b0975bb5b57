"""run, data, teacher, sft and eval."""

from typing import Annotated

from typer import Context, Option

from genprm.commands.on_runs import DryRun, Out, RecipeWords, open_run


def command(
    context: Context,
    words: RecipeWords = None,
    out: Out = None,
    dry_run: DryRun = False,
    pilot: Annotated[int | None, Option(min=1, metavar="N", help="Try it on N problems, and project.")] = None,
) -> None:
    run = open_run(words, out)
    from genprm.commands import forecast
    from genprm.commands.pilot import pilot as run_pilot
    from genprm.pipeline.checks import STAGES
    from genprm.pipeline.stages import run_stages

    stages = STAGES if context.info_name == "run" else (str(context.info_name),)
    if dry_run:
        forecast.dry_run(run, stages)
    elif pilot:
        run_pilot(run, STAGES[: STAGES.index(stages[-1]) + 1], pilot)
    else:
        forecast.announce(run, stages)
        run_stages(run, stages)
