"""A judge as the reward of TRL's GRPOTrainer, or of verl."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from genprm.answers.grading import Grader
from genprm.api import load_judge
from genprm.config.recipes import settle
from genprm.config.settings import Engine
from genprm.errors import GenprmError
from genprm.judges.base import Judge
from genprm.judges.scoring import OnFailure, RewardSettings, Scorer, reference_in
from genprm.models.thinking import OPENING, as_written
from genprm.rewards.completions import from_trl, turn_text
from genprm.runtime import loop

JudgeOrSpec = Judge | str | os.PathLike[str]
_lock = threading.Lock()  # verl calls from several threads, and a judge is loaded once


def judge_for_rewards(judge: JudgeOrSpec) -> Judge:
    """A judge that is loaded here shares the GPU with the trainer."""
    if not isinstance(judge, Judge):
        judge = load_judge(judge, engine_args=Engine().sharing_a_gpu().engine_args)
    judge.require_steps("A reward")
    return judge


def _scorer(judge: JudgeOrSpec, **given: object) -> Scorer:
    settings = settle(RewardSettings, given)
    return Scorer(judge_for_rewards(judge), Grader(settings.grader), settings.outcome_weight, settings.splitter)


_shared_scorer: Callable[..., Scorer] = cache(_scorer)


def _reference(value: object, weight: float, name: str) -> str | None:
    if weight and value is None:
        raise GenprmError(f"outcome_weight needs each problem's reference answer, in {name}.")
    return reference_in(value) if weight else None


def trl_reward(
    judge: JudgeOrSpec, *, outcome_weight: float = 0.0, grader: str = "math", splitter: str = "auto"
) -> Callable[..., list[float | None]]:
    """A reward function for `GRPOTrainer(reward_funcs=...)`, between 0 and 1, and None where the judge failed.

    The problem is the data set's `problem` column, else the prompt's last user turn. With `outcome_weight`, that share
    of the reward is for a final answer that matches the `answer` column. A `context` column is shown to the judge.
    """
    scorer = _scorer(judge, outcome_weight=outcome_weight, grader=grader, splitter=splitter)

    def genprm_judge(prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float | None]:
        problems = columns.get("problem") or [turn_text(prompt, "user") for prompt in prompts]
        answers = columns.get("answer") or [None] * len(completions)
        references = [_reference(answer, outcome_weight, "the column 'answer'") for answer in answers]
        log = columns.get("log_metric")
        trainer = getattr(log, "__self__", None)  # a reward is given no other way to the tokenizer
        samples = zip(prompts, completions, columns.get("completion_ids") or [None] * len(prompts), strict=True)
        texts = [from_trl(*sample, trainer) for sample in samples]
        rows = list(zip(problems, texts, references, columns.get("context") or [None] * len(texts), strict=True))
        rewards = [scored.reward for scored in loop.wait(scorer.many(rows))]
        if rewards and log:
            log("genprm/judge_failed", rewards.count(None) / len(rewards))
        return rewards

    return genprm_judge


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: Mapping[str, Any] | None = None,
    *,
    judge: JudgeOrSpec | None = None,
    outcome_weight: float = 0.0,
    on_failure: OnFailure = "lowest",
    grader: str = "math",
    splitter: str = "auto",
    starts_in_thinking: bool = False,
    **_: Any,
) -> dict[str, float]:
    """verl's reward function. The keywords come from `reward_kwargs`; `judge` defaults to $GENPRM_JUDGE.

    verl passes no prompt, so `extra_info` must hold `problem` or `question`, and `starts_in_thinking` must say if the
    chat template opens the thinking. It has no missing reward either: where the judge fails, `on_failure="lowest"`
    gives 0 with `judge_failed` 1, and "error" raises.
    """
    if not (judge := judge or os.environ.get("GENPRM_JUDGE")):
        raise GenprmError("Name the judge, with judge=SPEC in reward_kwargs or with GENPRM_JUDGE.")
    extra = extra_info or {}
    if not (problem := extra.get("problem") or extra.get("question")):
        raise GenprmError("verl passes no prompt to a reward. Put it in each row's extra_info, as 'problem'.")
    with _lock:
        scorer = _shared_scorer(
            judge, outcome_weight=outcome_weight, on_failure=on_failure, grader=grader, splitter=splitter
        )
    reference = _reference(ground_truth, outcome_weight, "ground_truth")
    completion = as_written(OPENING if starts_in_thinking else "", solution_str)
    scored = loop.wait(scorer(problem, completion, reference, extra.get("context")))
    if scored.reward is None and on_failure == "error":
        reason = scored.critique.detail if scored.critique else "the grader could not settle the final answer"
        raise GenprmError(f"The judge failed: {reason}")
    return {"score": scored.reward or 0.0, "judge_failed": float(scored.reward is None)}
