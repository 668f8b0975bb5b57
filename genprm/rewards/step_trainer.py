"""TRL's GRPO, with a judge's step scores added to each token's advantage."""

from typing import Any, Literal

import torch
from trl import GRPOTrainer

from genprm.errors import GenprmError
from genprm.rewards.completions import turn_text
from genprm.rewards.functions import JudgeOrSpec, judge_for_rewards
from genprm.rewards.step_scores import step_rewards


class StepGRPOTrainer(GRPOTrainer):
    """`reward_funcs` give each completion its usual advantage. Keep an outcome among them: steps are easy to game.

    To that, each token adds `step_weight` times its step's return, less the mean return in the completion's group.
    A completion with no step, such as one that only thinks, counts as one wrong step. One on which the judge fails
    keeps its usual advantage.
    """

    def __init__(
        self,
        *arguments: Any,
        judge: JudgeOrSpec,
        returns: Literal["min", "sum"] = "min",
        step_weight: float = 1.0,
        splitter: str = "auto",
        **keywords: Any,
    ) -> None:
        if returns not in ("min", "sum"):
            raise GenprmError(f"returns must be 'min' or 'sum', not {returns!r}.")
        super().__init__(*arguments, **keywords)
        self._judge, self._splitter = judge_for_rewards(judge), splitter
        self._returns, self._step_weight = f"{returns}_return", step_weight

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        batch = super()._generate_and_score_completions(inputs)
        mask = batch["completion_mask"].bool()
        found = step_rewards(
            self._judge,
            [row.get("problem") or turn_text(row["prompt"], "user") for row in inputs],
            [ids[written].tolist() for ids, written in zip(batch["completion_ids"], mask, strict=True)],
            self.processing_class,
            prompts=self.processing_class.batch_decode(batch["prompt_ids"]),  # padded on the left
            contexts=[row.get("context") for row in inputs],
            splitter=self._splitter,
        )
        returns = torch.full(mask.shape, torch.nan, device=mask.device)
        for row, steps in enumerate(found):
            if steps == []:
                returns[row, mask[row]] = -1.0
            for step in steps or []:
                returns[row, step.start : step.end] = getattr(step, self._returns)
        credit = (returns - self._group_means(returns.nanmean(1))[:, None]).nan_to_num()
        batch["advantages"] = batch["advantages"][:, None] + self._step_weight * credit
        return batch

    def _group_means(self, means: torch.Tensor) -> torch.Tensor:
        """A prompt's completions may be spread over several processes."""
        size = self.num_generations if self.model.training else self.num_generations_eval
        groups = self.accelerator.gather(means).view(-1, size).nanmean(1).repeat_interleave(size)
        start = self.accelerator.process_index * len(means)
        here: torch.Tensor = groups[start : start + len(means)]
        return here
