"""Policies that learn from a critique's words: Critique-GRPO and SDPO."""

from collections.abc import Sequence
from typing import ClassVar

import torch

from genprm.formats.templates import render
from genprm.methods.grpo.actor import Rollout
from genprm.methods.grpo.trainer import AveragedAdapter, top_k_divergence, use_adapter
from genprm.methods.policy.plain import PolicyGrpo
from genprm.methods.policy.settings import SdpoSettings
from genprm.records import Json, Solution, say


def shaped_advantages(advantage: torch.Tensor, logps: torch.Tensor, gamma: float) -> torch.Tensor:
    """Times the gradient of log p, these give the gradient of advantage * p / (p + gamma)."""
    return advantage * gamma * logps.exp() / (logps.exp() + gamma) ** 2


def directed_advantages(
    vote: float, hinted: torch.Tensor, plain: torch.Tensor, weights: Sequence[float]
) -> torch.Tensor:
    """The evaluative vote, plus how much likelier the hint makes each token. No group mean is taken."""
    return weights[0] * vote + weights[1] * (hinted - plain)


class CritiqueGrpo(PolicyGrpo):
    config: ClassVar[Json] = {"scale_rewards": "none", "loss_type": "dr_grpo"}

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        """If a whole group failed, each tries again with its critique, and the best retries take the last places."""
        groups = self.groups(super().roll(tasks))
        failed = [group for group in groups if not any(rollout.notes["success"] for rollout in group)]
        retries = self.answered([self._retry(rollout) for group in failed for rollout in group])
        for group, of_group in zip(failed, self.groups(retries), strict=True):
            best = sorted(of_group, key=lambda retry: -(retry.reward or 0))[: self.learn.refinements]
            for retry in best:  # it is learnt as an answer to the plain question
                retry.prompt, retry.notes["refined"] = group[0].prompt, True
            group[len(group) - len(best) :] = best
        self.job.facts["groups_refined"] = self.job.facts.get("groups_refined", 0) + len(failed)
        return [rollout for group in groups for rollout in group]

    def _retry(self, rollout: Rollout) -> Rollout:
        problem, notes = Solution.from_dict(rollout.row), rollout.notes
        asked = render(self.recipe.solve.revise_prompt, problem, feedback=notes["feedback"])
        turns = [*self.messages(rollout.row), say("assistant", notes["text"]), say("user", asked)]
        return Rollout(rollout.row, self.actor.encoder.prompt(turns))

    def advantages(self, rollout: Rollout, advantage: torch.Tensor, logps: torch.Tensor) -> torch.Tensor:
        if rollout.notes.get("refined"):
            return shaped_advantages(advantage, logps, self.learn.gamma)
        return super().advantages(rollout, advantage, logps)


class Sdpo(PolicyGrpo):
    """The policy, shown a sibling's success or its own critique, rates its own tokens and is drawn toward that view."""

    resumable = False

    def before(self) -> None:
        super().before()
        self._settings = self.learn.sdpo
        if not self._settings.directive:
            self.callbacks.append(AveragedAdapter(self.actor.model, update_rate=self._settings.teacher_rate))

    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        rollouts = super().roll(tasks)
        for group in self.groups(rollouts):
            solved = next((rollout.notes["text"] for rollout in group if rollout.notes["success"]), None)
            for rollout in (each for each in group if each.notes["feedback"] and not each.notes["success"]):
                advice = f"About an earlier attempt: {rollout.notes['feedback']}"
                if solved and self._settings.use_sibling and not self._settings.directive:
                    advice = f"A correct solution: {solved}"
                rollout.notes["hinted"] = self.prompt_with(rollout.row, advice)
        if self._settings.directive and (hinted := [rollout for rollout in rollouts if "hinted" in rollout.notes]):
            found = self.actor.logps([r.notes["hinted"] for r in hinted], [r.ids for r in hinted])
            for rollout, logps in zip(hinted, found, strict=True):
                rollout.notes["hinted_logps"] = logps
        return rollouts

    def learns_from(self, rollout: Rollout) -> bool:
        return self._settings.directive or "hinted" in rollout.notes

    def advantages(self, rollout: Rollout, advantage: torch.Tensor, logps: torch.Tensor) -> torch.Tensor:
        if not self._settings.directive:
            return (1 - self._settings.weight) * advantage.expand_as(logps)
        vote = 0 if rollout.reward is None else 1 if rollout.notes["success"] else -1
        return directed_advantages(
            vote, rollout.notes.get("hinted_logps", logps), logps, self._settings.directive_weights
        )

    def extra_loss(self, rollouts: Sequence[Rollout], logits: Sequence[torch.Tensor | None]) -> torch.Tensor | float:
        taught = [
            (r, rated) for r, rated in zip(rollouts, logits, strict=True) if rated is not None and "hinted" in r.notes
        ]
        if self._settings.directive or not taught:
            return 0.0
        with torch.no_grad(), use_adapter(self.actor.model, "teacher"):
            teacher = self.actor.logits([r.notes["hinted"] for r, _ in taught], [r.ids for r, _ in taught])
        student = torch.cat([rated for _, rated in taught])
        return self._settings.weight * self_distillation(student, torch.cat(teacher), self._settings)


def self_distillation(student: torch.Tensor, teacher: torch.Tensor, settings: SdpoSettings) -> torch.Tensor:
    """The mean divergence over the student's top tokens, with the rest as one more outcome."""
    options = {"distillation_topk": settings.top_k, "distillation_alpha": settings.alpha, "distillation_add_tail": True}
    return torch.as_tensor(top_k_divergence(student, teacher, **options)).mean()
