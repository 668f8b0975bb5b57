"""What StepWiser is trained on: a few critiques, then single steps with their labels, as many right as wrong."""

import random
from collections.abc import Iterator, Sequence

from genprm.errors import GenprmError
from genprm.filtering.filters import Pairs
from genprm.formats.stepwise import StepFormat
from genprm.methods.grpo.objective import WithGrpo
from genprm.methods.grpo.settings import Grpo
from genprm.methods.steps import prefixes
from genprm.records import Json, Message, Solution, digest, problem_key, say
from genprm.training.objective import Kept, RowFiles
from genprm.training.rows import RowMaker


def step_prompts(kept: Pairs, format: StepFormat) -> Iterator[tuple[Solution, list[Message], bool]]:
    """Each step as the judge meets it, after the teacher's turns on the steps before, with its label."""
    for solution, critique in kept:
        messages: list[Message] = []
        for index, (row, verdict) in enumerate(prefixes(solution, critique)):
            messages += format.ask(solution, index)
            yield row, [*messages, *[say("assistant", *format.prefill)] * bool(format.prefill)], verdict
            messages.append(say("assistant", *format.turn(critique.steps[index])))


def balanced(labels: Sequence[bool], seed: int) -> list[int]:
    """Row numbers, right and wrong in alternation, until the rarer runs out."""
    order = random.Random(seed).sample(range(len(labels)), len(labels))
    sides = ([n for n in order if labels[n] == side] for side in (True, False))
    return [n for pair in zip(*sides, strict=False) for n in pair]


class StepRewards(WithGrpo):
    def method(self) -> str:
        return "genprm.methods.stepwiser.training:StepWiser"

    def rows(self, kept: Kept, maker: RowMaker) -> RowFiles:
        problems = sorted({problem_key(row.problem) for row, _ in kept()}, key=digest)
        held = set(problems[: round(Grpo.of(self.recipe).held_out * len(problems))])
        training = [pair for pair in kept() if problem_key(pair[0].problem) not in held]
        yield "rows", maker(self.warm_up(training))
        yield "tasks", self._tasks(training, maker, counted=True)
        yield "held", self._tasks((pair for pair in kept() if problem_key(pair[0].problem) in held), maker, False)

    def _tasks(self, pairs: Pairs, maker: RowMaker, counted: bool) -> Iterator[Json]:
        assert isinstance(maker.format, StepFormat)
        steps = list(step_prompts(pairs, maker.format))
        chosen = [steps[n] for n in balanced([label for _, _, label in steps], self.recipe.seed)]
        if counted and not chosen:
            raise GenprmError("GRPO needs both right and wrong steps. Keep more critiques, or lower grpo.held_out.")
        for row, messages, label in chosen:
            ids = maker.prompt(row, messages, counted)
            if ids:
                yield {"prompt": ids, "label": label, "tool": maker.format.tool, "problem": problem_key(row.problem)}

    def facts(self, manifest: Json) -> Json:
        return {f"agreement_{name}": value for name, value in manifest.get("agreement", {}).items()}
