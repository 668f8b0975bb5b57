"""train-policy, which a guest carries out."""

from genprm import registry
from genprm.commands.on_runs import Out, RecipeWords, open_run


def command(words: RecipeWords = None, out: Out = None) -> None:
    run = open_run(words, out, default="grpo")
    registry.guest("command", "train-policy")(run.recipe, run.out)
