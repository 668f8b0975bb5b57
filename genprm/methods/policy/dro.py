"""DRO: rubrics accept or reject a group. Inside it, a trace ranks by how likely it makes the reference."""

import math
from collections.abc import Sequence

import torch

from genprm.answers.extract import answer_start
from genprm.formats.base import WORDS
from genprm.methods.grpo.actor import Rollout
from genprm.methods.grpo.trainer import use_adapter
from genprm.methods.policy.plain import PolicyGrpo
from genprm.methods.policy.settings import DroSettings
from genprm.records import Json, say


def reflection_rewards(chances: torch.Tensor, settings: DroSettings) -> list[float] | None:
    """From (traces, reference tokens) probabilities. Tokens on which the traces differ weigh most; None if none do."""
    spread = chances.std(0, correction=0)
    if spread.topk(math.ceil(len(spread) / 10)).values.mean() < settings.min_spread:
        return None
    return (chances.clamp(settings.floor, settings.ceiling) @ (settings.omega * spread).softmax(0)).tolist()


def passes_gates(rewards: Sequence[float], met: Sequence[Sequence[bool]], settings: DroSettings) -> bool:
    """`met` is (rollouts, rubrics). Every rubric must be met somewhere, and the top rollouts must meet most of them."""
    covered = all(sum(column) >= settings.coverage for column in zip(*met, strict=True))
    top = sorted(range(len(rewards)), key=lambda n: -rewards[n])[: math.ceil(settings.top_share * len(rewards))]
    return covered and all(sum(met[n]) >= settings.consistency * len(met[n]) - 1e-9 for n in top)


class Dro(PolicyGrpo):
    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        rollouts, settings, encoder = super().roll(tasks), self.learn.dro, self.actor.encoder
        traces = [r.prompt + encoder.text(r.notes["text"][: answer_start(r.notes["text"])].rstrip()) for r in rollouts]
        references = [settings.reference.replace("{answer}", str(r.row["answer"])) for r in rollouts]
        logps = dict(zip(rollouts, self.actor.logps(traces, list(map(encoder.text, references))), strict=True))
        for group, reference in zip(self.groups(rollouts), references[:: self.grpo.group], strict=True):
            rewards = reflection_rewards(torch.stack([logps[rollout] for rollout in group]).exp(), settings)
            # A failed critique says nothing of the rubric, so its rollout sits out, and the others are gated alone.
            known = [place for place, rollout in enumerate(group) if not self._unjudged(rollout)]
            accepted = False
            if rewards is not None and known:
                met = self._met([group[place] for place in known], reference)
                accepted = passes_gates([rewards[place] for place in known], met, settings)
            for place, rollout in enumerate(group):
                rollout.reward = rewards[place] if rewards and accepted and place in known else None
            self.job.facts["groups_rejected"] = self.job.facts.get("groups_rejected", 0) + (not accepted)
        return rollouts

    def _unjudged(self, rollout: Rollout) -> bool:
        return "judge" in self.learn.dro.rubrics and rollout.notes["scored"].reward is None

    def _met(self, group: Sequence[Rollout], reference: str) -> list[tuple[bool, ...]]:
        of_row, columns = group[0].row.get("extra", {}).get("rubrics") or [], []
        scores = [rollout.notes["scored"] for rollout in group]
        for rubric in [*self.learn.dro.rubrics, *([of_row] if isinstance(of_row, str) else of_row)]:
            if rubric == "answered":
                columns.append([scored.answered for scored in scores])
            elif rubric == "judge":
                columns.append([bool(scored.critique) and scored.critique.found_error is False for scored in scores])
            else:
                usable, *answers = self._ask(group[0].row, rubric, [reference, *(r.notes["text"] for r in group)])
                columns += [answers] * usable  # a rubric that the reference fails is dropped
        return list(zip(*columns, strict=True)) or [()] * len(group)

    def _ask(self, task: Json, rubric: str, texts: Sequence[str]) -> list[bool]:
        """Whether the policy as it was before training says Yes of each text."""
        encoder = self.actor.encoder
        questions = (f"{task['problem']}\n\nReply: {text.strip()}\n\n{rubric} Say Yes or No." for text in texts)
        prompts = [encoder.prompt([say("user", question), say("assistant", "Verdict:")]) for question in questions]
        yes, no = encoder.verdict_ids(WORDS[1:])[0]
        with torch.no_grad(), use_adapter(self.actor.model, None):
            return [bool(row[0, yes] > row[0, no]) for row in self.actor.logits(prompts, [[yes]] * len(prompts))]
