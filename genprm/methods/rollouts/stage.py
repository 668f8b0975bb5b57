"""The data stage's pass that labels the training solutions' steps."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from genprm.answers.grading import Grader
from genprm.backends.base import Request
from genprm.backends.spec import checked_client
from genprm.config.settings import Recipe
from genprm.errors import GenprmError
from genprm.methods.passes import Pass, rewrite_set
from genprm.methods.rollouts.labels import Labeller
from genprm.methods.rollouts.settings import Labels
from genprm.records import Json, Solution, say
from genprm.runtime import loop
from genprm.sampling.policy import policy_request
from genprm.store.folders import solutions_in

_ROLLOUT_TOKENS = 150  # a guess: half a solution


class Rollouts(Pass):
    name = "rollouts"

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.model, self.engine = recipe.policy.model, recipe.policy

    def requests(self, set_name: str, solution: Solution) -> Iterator[tuple[Request, int, int]]:
        """At most: from the start, and after every step but the last. A search stops at the first bad step."""
        if set_name == "train" and solution.step_labels is None:
            request = policy_request(self.recipe.policy, solution, 0, False)
            half = say("assistant", solution.text[: len(solution.text) // 2])
            count = Labels.of(self.recipe).rollouts * len(solution.steps)
            yield replace(request, messages=(*request.messages, half)), _ROLLOUT_TOKENS, count

    def rewrite(self, folder: Path, facts: Json) -> None:
        recipe = self.recipe
        with checked_client(self.model, self.engine) as client, Grader(recipe.data.grader) as grader:
            if not loop.wait(client.can_prefill()):
                raise GenprmError("Rollouts need a policy that continues a reply: a local one, or vLLM's server.")
            rehearsal, labeller = (Labeller(client, grader, recipe.policy, Labels.of(recipe)) for _ in range(2))
            client.count_stored(rehearsal, solutions_in(folder / facts["sets"]["train"]["file"]))
            rewrite_set(folder, facts["sets"]["train"], "Step labels", client, labeller)
        facts["passes"]["labels"] = dict(labeller.counts, usage=asdict(client.usage))
        facts["notes"] += _notes(labeller.counts, facts["counts"]["labels_consulted"])


def _notes(counts: Counter[str], total: int) -> Iterator[str]:
    spent = [f"{counts[key]} {key.replace('_', ' by ')} search" for key in sorted(counts) if "rollouts" in key]
    yield f"Step labels for {counts['labelled']} of {total} solutions: {', '.join(spent) or 'none'}."
    if counts["searched"]:
        agree = f"{counts['searches_agree']} of {counts['searched']}"
        yield f"The searches agree on {agree}; the full one's labels are used."
