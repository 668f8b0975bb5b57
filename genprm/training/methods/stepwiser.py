"""StepWiser: a judge is rewarded when its verdict on one step agrees with that step's label."""

from collections.abc import Sequence
from statistics import fmean

from genprm import progress
from genprm.formats import make_format
from genprm.formats.stepwise import StepFormat
from genprm.formats.verdicts import last_verdict
from genprm.records import Json
from genprm.tools import calculator
from genprm.training.actor import Rollout
from genprm.training.grpo import Method


class StepWiser(Method):
    iterations = 2

    def roll(self, tasks: Sequence[Json], greedy: bool = False) -> list[Rollout]:
        style = make_format(self.recipe.sft.format, self.recipe.sft.prompts, tasks[0]["tool"])
        assert isinstance(style, StepFormat)
        rollouts = writing = [Rollout(task, task["prompt"], reward=0.0) for task in tasks]
        limit, stop = style.max_tokens if style.prefill else 0, style.stop if style.tool != "none" else ()
        for _ in range(style.max_calls + 1):
            texts, calling = self.actor.extend(writing, limit, stop, greedy), []
            for rollout, text in zip(writing, texts, strict=True):
                ended = next((text.partition(end)[0] for end in stop if end in text), None)
                if ended is not None and (call := style.call_in(ended)):
                    rollout.add(self.actor.encoder.text(style.result(calculator.run(call[1]))), own=False)
                    calling.append(rollout)
                elif found := last_verdict("".join(style.prefill) + text):
                    rollout.reward = float(found.verdict == rollout.row["label"])
            if not (writing := calling):
                break
        return rollouts

    def before(self) -> None:
        self._measure("before")

    def after(self) -> None:
        self._measure("after")

    def _measure(self, when: str) -> None:
        if held := self.job.rows("held"):
            agreement = fmean(rollout.reward or 0 for rollout in self.roll(held, greedy=True))
            self.job.facts.setdefault("agreement", {"steps": len(held)})[when] = agreement
            progress.note(f"Agreement on {len(held)} held-out steps, half of them wrong, {when} GRPO: {agreement:.1%}.")
