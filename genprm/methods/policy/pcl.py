"""Post-Completion Learning: after its answer has ended, the policy assesses it. Use never reaches that turn."""

import re
from collections.abc import Sequence
from statistics import fmean

import torch

from genprm.methods.grpo.actor import Ids, Rollout, chosen_logps
from genprm.methods.policy.plain import PolicyGrpo
from genprm.records import Json, say

_ASKED = "Assess your reply. End with [right, answered], each 0 or 1."
_GUESS = re.compile(r"\[\s*(\d(?:\.\d+)?)\s*,\s*(\d(?:\.\d+)?)\s*\]")


def consistency(truth: Sequence[float], assessment: str) -> float:
    """1 - mean |true - guessed|, so that admitting a wrong answer pays in full. Unreadable text gets 0."""
    guesses = [float(number) for number in (_GUESS.findall(assessment) or [()])[-1]]
    if not guesses or max(guesses) > 1:
        return 0.0
    return 1 - fmean(abs(true - guess) for true, guess in zip(truth, guesses, strict=True))


class PostCompletion(PolicyGrpo):
    def before(self) -> None:
        super().before()
        self._worked = {row["problem"]: row["text"] for row in self.job.rows("worked") if row["text"]}

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        rollouts, encoder = super().roll(tasks), self.actor.encoder
        ended = [rollout for rollout in rollouts if rollout.ids[-1] in self.actor.ends and rollout.reward is not None]
        opening = [say("user", "?"), say("assistant", "")]
        bridge = encoder.prompt([*opening, say("user", _ASKED)])[len(encoder.training_row(opening)[0]) :]
        for rollout in ended:
            rollout.add(bridge, chosen=False)
            rollout.notes["asked"] = rollout.prompt + rollout.ids
        assessments = self.actor.extend(ended, self.learn.pcl.max_tokens)
        for rollout, assessment in zip(ended, assessments, strict=True):
            truth = [int(rollout.notes["success"]), int(rollout.notes["scored"].answered)]
            rollout.reward = (rollout.reward or 0) + truth[1] + consistency(truth, assessment)
            rollout.notes["taught"] = (
                f"{rollout.notes['feedback'].splitlines()[-1] if not truth[0] else 'It holds.'} {truth}"
            )
        for group in self.groups(rollouts):  # one supervised example of each kind a group
            group[0].notes["supervises"] = True
        return rollouts

    def extra_loss(self, rollouts: Sequence[Rollout], logits: Sequence[torch.Tensor | None]) -> torch.Tensor | float:
        chosen, settings = [r for r in rollouts if r.notes.get("supervises")], self.learn.pcl
        worked = [(r.prompt, self._worked[r.row["problem"]]) for r in chosen if r.row["problem"] in self._worked]
        assessed = [(r.notes["asked"], r.notes["taught"]) for r in chosen if "taught" in r.notes]
        total = settings.reasoning_weight * self._losses(worked) + settings.assessment_weight * self._losses(assessed)
        return total * self.grpo.group / len(rollouts)

    def _losses(self, examples: Sequence[tuple[Ids, str]]) -> torch.Tensor | float:
        """The sum of each example's mean cross-entropy."""
        replies = [[*self.actor.encoder.text(text), self.actor.encoder.end_id] for _, text in examples]
        logits = self.actor.logits([prompt for prompt, _ in examples], replies) if examples else []
        return sum(-chosen_logps(rated, reply).mean() for rated, reply in zip(logits, replies, strict=True))
