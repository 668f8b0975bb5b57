"""Judges of whole responses: RRM and RM-R1, DeepSeek-GRM with its meta reward model, and PLUS."""

from collections.abc import Sequence

import torch

from genprm.methods.grpo.actor import Rollout
from genprm.methods.grpo.trainer import Method
from genprm.methods.heads.training import fit_rater, last_logits, pair_loss
from genprm.methods.responses.formats import Comparing, Summary, method_format
from genprm.methods.responses.judges import CUE_TOKENS, is_right, meta_input, profile_input, ranking
from genprm.methods.responses.settings import Responses
from genprm.records import Json, Solution


def verdict_reward(format: Comparing, row: Solution, text: str) -> float:
    """+1 if the best response stands strictly above the others, else -1: also for a tie, or for no verdict."""
    scores = format.scores(text, len(row.steps))
    return 1.0 if scores and is_right(row, ranking(row, scores)) else -1.0


class Preferring(Method):
    @property
    def format(self) -> Comparing:
        format = method_format(self.recipe, self.recipe.sft.prompts)
        assert isinstance(format, Comparing)
        return format

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        actor, format, rows = self.actor, self.format, list(map(Solution.from_dict, tasks))
        rollouts = [Rollout(row.to_dict(), actor.encoder.prompt(format.ask(row))) for row in rows]
        verdicts = dict(zip(rollouts, actor.extend(rollouts), strict=True))
        silent = [
            r for r in rollouts if r.ids[-1] not in actor.ends or not format.scores(verdicts[r], len(r.row["steps"]))
        ]
        for rollout in silent:  # as in use, the cue is written for a judge that gave no verdict
            if rollout.ids[-1] in actor.ends:
                del rollout.ids[-1], rollout.chosen[-1]
            rollout.add(actor.encoder.text(format.cue), chosen=False)
        verdicts |= {
            r: format.cue + text for r, text in zip(silent, actor.extend(silent, CUE_TOKENS, ["\n"]), strict=True)
        }
        for rollout, row in zip(rollouts, rows, strict=True):
            rollout.reward = verdict_reward(format, row, verdicts[rollout])
        return rollouts


class Grm(Preferring):
    def after(self) -> None:
        """The meta reward model learns which of the trained judge's own critiques are right."""
        count = Responses.of(self.recipe).meta_samples
        if not count:
            return
        rollouts = self.roll([self.tasks[-1 - number // 2 % len(self.tasks)] for number in range(count)])
        inputs = (meta_input(self.format, Solution.from_dict(r.row), self.actor.text(r.ids)) for r in rollouts)
        examples = [
            (self.actor.encoder.marked(text)[0], r.reward == 1) for text, r in zip(inputs, rollouts, strict=True)
        ]
        self.job.save(fit_rater(self.job, examples), "judge/scorer")


class Plus(Method):
    """The summariser's reward is log sigmoid of the reward model's margin; that model learns from the same rows."""

    resumable = False

    def before(self) -> None:
        self._rater = self.job.new_model(head=True).train()
        weights = [weight for weight in self._rater.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(weights, self.recipe.sft.learning_rate, weight_decay=0)

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        format, encoder = Summary(self.recipe.sft.prompts), self.actor.encoder
        rows = list(map(Solution.from_dict, tasks))
        rollouts = [Rollout(row.to_dict(), encoder.prompt(format.ask(row))) for row in rows]
        work = list(zip(rollouts, rows, self.actor.extend(rollouts), strict=True))
        size = self.recipe.sft.rows_a_pass
        for start in range(0, len(work), size):
            part = work[start : start + size]
            texts = [
                encoder.marked(profile_input(row, summary, row.steps[(row.step_labels or ()).index(label)]))[0]
                for label in (True, False)
                for _, row, summary in part
            ]
            with torch.enable_grad():
                losses = pair_loss(*last_logits(self._rater, texts).chunk(2))  # type: ignore[arg-type]
                (losses.sum() / len(work)).backward()
            for (rollout, _, _), loss in zip(part, losses.tolist(), strict=True):
                rollout.reward = -loss
        torch.nn.utils.clip_grad_norm_(self._rater.parameters(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return rollouts

    def after(self) -> None:
        self.job.save(self._rater, "judge/scorer")
