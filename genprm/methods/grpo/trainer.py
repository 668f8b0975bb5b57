"""TRL's GRPOTrainer under a `Method`. Every private or experimental part of TRL that genprm uses is named here."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

os.environ.setdefault("TRL_EXPERIMENTAL_SILENCE", "1")

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer
from trl.experimental.sdpo.loss_utils import compute_topk_self_distillation_loss as top_k_divergence
from trl.experimental.sdpo.teacher_sync import PEFTAdapterEMACallback as AveragedAdapter
from trl.trainer.utils import use_adapter

from genprm.methods.grpo.actor import Actor, Rollout, chosen_logps
from genprm.methods.grpo.settings import Grpo
from genprm.models.tokens import Encoder
from genprm.records import Json
from genprm.training.job import Job
from genprm.training.launch import batch_plan

__all__ = ["AveragedAdapter", "Method", "fit_grpo", "top_k_divergence", "use_adapter"]


class Method(ABC):
    """What a way of learning adds to GRPO: how rollouts are made and rewarded, and any change to the loss."""

    config: ClassVar[Json] = {}  # for GRPOConfig
    iterations = 1  # optimiser steps on each batch of rollouts; the clips act from the second on
    resumable = True  # unless it has state that a checkpoint does not hold

    def __init__(self, job: Job, actor: Actor) -> None:
        self.job, self.recipe, self.actor = job, job.recipe, actor
        self.grpo = Grpo.of(job.recipe)
        self.tasks = job.rows("tasks")
        self.callbacks: list[Any] = []

    @abstractmethod
    def roll(self, tasks: Sequence[Json]) -> list[Rollout]:
        """A rewarded rollout for each task. A group's tasks are adjacent. A reward of None gives no gradient."""

    def groups(self, rollouts: list[Rollout]) -> list[list[Rollout]]:
        size = self.grpo.group
        return [rollouts[start : start + size] for start in range(0, len(rollouts), size)]

    def learns_from(self, rollout: Rollout) -> bool:
        """Whether it adds to the loss even when its advantage is 0."""
        return False

    def advantages(self, rollout: Rollout, advantage: torch.Tensor, logps: torch.Tensor) -> torch.Tensor:
        """One for each token."""
        return advantage.expand_as(logps)

    def extra_loss(self, rollouts: Sequence[Rollout], logits: Sequence[torch.Tensor | None]) -> torch.Tensor | float:
        """A mean over these rollouts."""
        return 0.0

    def before(self) -> None:  # noqa: B027
        pass

    def after(self) -> None:  # noqa: B027
        pass


class _Trainer(GRPOTrainer):
    def __init__(self, method: Method, arguments: GRPOConfig) -> None:
        self._method, self._rollouts = method, list[Rollout]()
        self._logps: torch.Tensor | None = None

        def reward(**_: Any) -> list[float | None]:
            return [rollout.reward for rollout in self._rollouts]

        def roll(prompts: list[str], _: Any) -> Json:
            self._rollouts = rollouts = method.roll([method.tasks[int(number)] for number in prompts])
            fields = {"prompt_ids": "prompt", "completion_ids": "ids", "env_mask": "chosen"}
            return {"logprobs": None} | {key: [getattr(r, name) for r in rollouts] for key, name in fields.items()}

        numbers = list(range(len(method.tasks))) * -(-method.grpo.prompts // len(method.tasks))
        super().__init__(
            method.actor.model,
            reward,
            arguments,
            Dataset.from_dict({"prompt": list(map(str, numbers))}),
            processing_class=method.actor.encoder.tokenizer,
            callbacks=method.callbacks,
            rollout_func=roll,
        )

    def _generate_and_score_completions(self, inputs: Any) -> Json:
        batch = super()._generate_and_score_completions(inputs)
        return dict(batch, rollout=torch.arange(len(self._rollouts)))

    def _compute_loss(self, model: Any, inputs: Json) -> torch.Tensor:
        """TRL's loss, on log-probabilities that are computed only for the rollouts that teach something."""
        method, rollouts = self._method, [self._rollouts[number] for number in inputs["rollout"].tolist()]
        given = dict(zip(rollouts, inputs["advantages"], strict=True))
        useful = [r for r in rollouts if self.beta or abs(given[r]) > 1e-6 or method.learns_from(r)] or rollouts[:1]
        found = method.actor.logits([r.prompt for r in useful], [r.ids for r in useful])
        logits = dict(zip(useful, found, strict=True))
        old = inputs.get("old_per_token_logps", found[0].new_zeros(inputs["completion_ids"].shape))
        logps = [
            chosen_logps(logits[r], r.ids) if r in logits else earlier[: len(r.ids)]
            for r, earlier in zip(rollouts, old, strict=True)
        ]
        advantages = [
            method.advantages(r, given[r], current.detach()) for r, current in zip(rollouts, logps, strict=True)
        ]
        self._logps = pad_sequence(logps, batch_first=True)
        loss = super()._compute_loss(model, inputs | {"advantages": pad_sequence(advantages, batch_first=True)})
        self._logps = None
        return loss + method.extra_loss(rollouts, list(map(logits.get, rollouts))) / self.args.steps_per_generation

    def _get_per_token_logps_and_entropies(self, *arguments: Any, **options: Any) -> Any:
        if (logps := self._logps) is None:  # of the whole batch, before its first step or under the reference model
            found = self._method.actor.logps([r.prompt for r in self._rollouts], [r.ids for r in self._rollouts])
            logps = pad_sequence(found, batch_first=True)
        return logps, torch.zeros_like(logps), None


def fit_grpo(job: Job, model: Any, kind: type[Method], encoder: Encoder) -> None:
    settings = Grpo.of(job.recipe)
    _, rows, passes = batch_plan(settings.prompts * settings.group, settings.micro_batch_size, 1)
    if model.is_gradient_checkpointing:
        model.gradient_checkpointing_disable()  # it would turn off the cache that rollouts share
    actor = Actor(model, encoder, settings.temperature, settings.max_tokens, rows)
    method = kind(job, actor)
    arguments = {
        "learning_rate": settings.learning_rate,
        "max_steps": settings.steps,
        "per_device_train_batch_size": rows,
        "gradient_accumulation_steps": passes,
        "num_generations": settings.group,
        "max_completion_length": settings.max_tokens,
        "temperature": settings.temperature,
        "epsilon": settings.clip,
        "epsilon_high": settings.clip_high,
        "num_iterations": settings.iterations or method.iterations,
        "pad_to_multiple_of": None,
        "beta": settings.beta,
        "gradient_checkpointing": False,
        "disable_dropout": True,
    }
    method.before()
    log = job.fit(
        _Trainer(method, job.arguments("grpo", arguments | method.config, GRPOConfig)), "GRPO", method.resumable
    )
    job.facts |= {"reward": [entry["reward"] for entry in log if "reward" in entry], "rollout_tokens": actor.tokens}
    method.after()
