"""A reward manager for verl, which puts each step's reward on the step's last token. verl itself is not imported."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from genprm.config.recipes import settle
from genprm.config.section import NotNegative, Section
from genprm.errors import GenprmError
from genprm.judges.scoring import OnFailure
from genprm.rewards.completions import turn_text
from genprm.rewards.functions import judge_for_rewards
from genprm.rewards.step_scores import StepReward, step_rewards
from genprm.sources.steps import split_steps


class _Settings(Section):
    judge: str
    returns: Literal["min", "sum"] = "min"
    step_weight: NotNegative = 1.0
    on_failure: OnFailure = "lowest"
    splitter: Literal["auto", "paragraph", "line", "sentence"] = "auto"


class _Total(float):
    """verl hands one number a completion to `assemble_rm_scores`. This one knows the tokens that earned it."""

    by_token: dict[int, float]


def _placed(steps: Sequence[StepReward], returns: str) -> dict[int, float]:
    """Rewards whose sum from any token on is its step's return. For the min form, the worst step alone has one."""
    if returns == "sum":
        by_token: dict[int, float] = {}
        for step in steps:  # one token may end two steps
            by_token[step.end - 1] = by_token.get(step.end - 1, 0.0) + step.reward
        return by_token
    counted = [step for step in steps if step.min_return]
    return {counted[-1].end - 1: counted[-1].min_return} if counted else {}


class StepRewardManager:
    """The outcome, from verl's own `compute_score`, goes on the last token. Settings come from `config.genprm`."""

    def __init__(self, config: Any, tokenizer: Any, compute_score: Callable[..., Any], **_: Any) -> None:
        if not config.get("genprm"):
            raise GenprmError("Name the judge in verl's configuration: +genprm.judge=SPEC")
        self._settings = settle(_Settings, dict(config["genprm"]))
        self._judge = judge_for_rewards(self._settings.judge)
        self._tokenizer, self._compute_score = tokenizer, compute_score

    async def run_single(self, data: Any) -> dict[str, Any]:
        item = data[-1:][0]  # of a trajectory with several sequences, verl rewards the last
        response, row = item.batch["responses"], item.non_tensor_batch
        ids = response[: int(item.batch["attention_mask"][-len(response) :].sum())].tolist()
        asked = item.batch.get("prompts", None)
        prompts = None if asked is None else [self._tokenizer.decode(asked)]
        judged = asyncio.to_thread(self._steps, ids, prompts, row)
        steps, outcome = await asyncio.gather(judged, self._outcome(ids, row))
        if steps is None and self._settings.on_failure == "error":
            raise GenprmError("The judge failed on a completion.")
        placed = _placed(steps, self._settings.returns) if steps else {len(ids) - 1: self._lowest(ids)}
        by_token = {token: self._settings.step_weight * reward for token, reward in placed.items()}
        by_token[len(ids) - 1] = by_token.get(len(ids) - 1, 0.0) + outcome
        total = _Total(sum(by_token.values()))
        total.by_token = by_token
        return {"reward_score": total, "reward_extra_info": {"acc": outcome, "judge_failed": float(steps is None)}}

    @classmethod
    def assemble_rm_scores(cls, data: Any, scores: Sequence[_Total]) -> Any:
        rewards = data.batch["responses"] * 0.0  # a new tensor, of floats
        for row, total in enumerate(scores):
            for token, reward in total.by_token.items():
                rewards[row, token] = reward
        return rewards

    def _lowest(self, ids: list[int]) -> float:
        """As if every step were wrong, so that a policy gains nothing by making the judge fail."""
        if self._settings.returns == "min":
            return -1.0
        text = self._tokenizer.decode(ids, skip_special_tokens=True)
        return -float(max(1, len(split_steps(text, self._settings.splitter))))

    def _steps(self, ids: list[int], prompts: list[str] | None, row: Any) -> list[StepReward] | None:
        extra = row.get("extra_info") or {}
        problem = extra.get("problem") or extra.get("question") or turn_text(list(row.get("raw_prompt", ())), "user")
        if not problem:
            raise GenprmError("A row has no prompt that verl passes on. Put it in its extra_info, as 'problem'.")
        options: dict[str, Any] = {"contexts": [extra.get("context")], "splitter": self._settings.splitter}
        return step_rewards(self._judge, [problem], [ids], self._tokenizer, prompts=prompts, **options)[0]

    async def _outcome(self, ids: list[int], row: Any) -> float:
        result = await asyncio.to_thread(
            self._compute_score,
            data_source=row["data_source"],
            solution_str=self._tokenizer.decode(ids, skip_special_tokens=True),
            ground_truth=row["reward_model"]["ground_truth"],
            extra_info=row.get("extra_info") or {},
        )
        if inspect.isawaitable(result):
            result = await result
        return float(result["score"] if isinstance(result, dict) else result)
