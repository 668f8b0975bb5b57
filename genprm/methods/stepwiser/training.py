"""StepWiser: a judge is rewarded when its verdict on one step agrees with that step's label."""

from collections.abc import Sequence
from statistics import fmean

from genprm.formats import make_format
from genprm.formats.stepwise import StepFormat
from genprm.formats.verdicts import last_verdict
from genprm.methods.grpo.actor import Rollout
from genprm.methods.grpo.trainer import Method
from genprm.metrics.bootstrap import Problems, difference, estimate
from genprm.records import Json, Solution
from genprm.runtime import progress
from genprm.tools import calculator


class StepWiser(Method):
    iterations = 2

    def roll(self, tasks: Sequence[Json], greedy: bool = False) -> list[Rollout]:
        sft = self.recipe.sft
        format = make_format(sft.format, self.recipe.prompts_for(sft.format, sft.prompts), tasks[0]["tool"])
        assert isinstance(format, StepFormat)
        rollouts = writing = [Rollout(task, task["prompt"], reward=0.0) for task in tasks]
        limit, stop = format.max_tokens if format.prefill else 0, format.stop if format.tool != "none" else ()
        for _ in range(format.max_calls + 1):
            texts, calling = self.actor.extend(writing, limit, stop, greedy), []
            for rollout, text in zip(writing, texts, strict=True):
                ended = next((text.partition(end)[0] for end in stop if end in text), None)
                if ended is not None and (call := format.call_in(ended)):
                    rollout.add(self.actor.encoder.text(format.result(calculator.run(call[1]))), chosen=False)
                    calling.append(rollout)
                elif found := last_verdict("".join(format.prefill) + text):
                    rollout.notes["verdict"] = found.verdict
                    rollout.reward = float(found.verdict == rollout.row["label"])
            if not (writing := calling):
                break
        return rollouts

    def before(self) -> None:
        self._before = self._agrees("before")

    def after(self) -> None:
        if after := self._agrees("after"):
            problems = Problems([Solution("", row["problem"], ()) for row in self.job.rows("held")])
            shares = (problems.share(hits, [True] * len(after)) for hits in (after, self._before))
            found = estimate({"gain": difference(*shares)}, problems.count)
            low, high = found["gain_interval"]
            self.job.facts["agreement"] |= {"gain": found["gain"], "gain_low": low, "gain_high": high}

    def _agrees(self, when: str) -> list[bool]:
        """On each held-out step, with greedy decoding."""
        if not (held := self.job.rows("held")):
            return []
        rollouts = self.roll(held, greedy=True)
        hits = [bool(rollout.reward) for rollout in rollouts]
        facts = self.job.facts.setdefault("agreement", {"steps": len(held)})
        facts |= {when: fmean(hits), f"no_verdict_{when}": fmean("verdict" not in each.notes for each in rollouts)}
        progress.note(f"Agreement on {len(held)} held-out steps, half of them wrong, {when} GRPO: {fmean(hits):.1%}.")
        return hits
