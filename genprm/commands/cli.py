"""The list of commands. Each is the function `command` in the file of its name, in stages.py, or a guest's."""

import os
import sys
from pkgutil import resolve_name

import typer

from genprm import registry
from genprm.errors import explained
from genprm.runtime import host
from genprm.store.ledger import one_cap

_STAGES = {
    "run": "Run data, teacher, sft and eval.",
    "data": "Choose, sample and grade the solutions.",
    "teacher": "Critique the solutions, and filter the critiques.",
    "sft": "Train the judge with LoRA.",
    "eval": "Measure the judge beside its baselines.",
}
_COMMANDS = _STAGES | {
    "update": "Teach a run's judge from new logs, and replace it only if the new one is not worse.",
    "report": "Write report.html again from the stages that have run.",
    "settings": "Print the settings of a recipe, with their defaults.",
    "runs": "List runs with their teacher, labels, cost and headline figure. For two, say how their settings differ.",
    "show": "Print the exact prompts and raw replies of one row.",
    "compare": "Compare teachers or prompts on a few labelled rows, with no training.",
    "export": "Write a run's critiques, step labels or judge for other tools.",
    "ablate": "Train and score a judge for each cell of a grid.",
    "train-policy": "Train the policy on a judge's rewards and critiques. The default recipe is grpo.",
    "solve": "Answer problems with the policy and a judge, beside greedy decoding and majority vote.",
    "serve": "Serve a judge: /v1/judge, /get_reward, /health, and a page.",
    "convert": "Print the records as understood, as JSON Lines.",
    "judge": "Print a critique for each solution: JSON Lines, or readable on a terminal.",
    "cascade": "Print the SPEC of a small judge that hands its doubts to a large one.",
    "score": "Print metrics as JSON.",
}


def _around_every_command(context: typer.Context) -> None:
    context.with_resource(explained())  # inside Typer, which would swallow Ctrl-C
    context.with_resource(one_cap())


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    host.configure_process()
    app = typer.Typer(
        help="Distil a small judge that says which step of a solution is wrong, and why.",
        callback=_around_every_command,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    chosen = next((word for word in sys.argv[1:] if word in _COMMANDS), None)
    for name, summary in _COMMANDS.items():  # only the chosen one is imported, so that --help is quick
        file = "stages" if name in _STAGES else name
        function = registry.GUESTS.get(("command", name), f"genprm.commands.{file}:command")
        app.command(name, help=summary)(resolve_name(function) if name == chosen else lambda: None)
    app(prog_name="genprm")
