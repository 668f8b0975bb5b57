"""Train a scalar head: by cross-entropy on labelled marks, or on pairs of a right and a wrong step, as PRISM does."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid
from transformers import Trainer

from genprm.methods.heads.marked import marked_row
from genprm.methods.heads.settings import Prism
from genprm.methods.heads.trees import head_logits
from genprm.models.tokens import IGNORE
from genprm.records import Json
from genprm.runtime import progress
from genprm.training.job import Job
from genprm.training.packing import Pass
from genprm.training.trainer import SummingTrainer


def pair_loss(right: torch.Tensor, wrong: torch.Tensor, reward: str = "logit") -> torch.Tensor:
    """-log sigmoid(r_right - r_wrong) for each pair, from the head's logits."""
    return -logsigmoid(right.sigmoid() - wrong.sigmoid() if reward == "probability" else right - wrong)


def labelled_loss(right: torch.Tensor, wrong: torch.Tensor) -> torch.Tensor:
    """The mean cross-entropy of each pair's two steps."""
    return -(logsigmoid(right) + logsigmoid(-wrong)) / 2


def last_logits(model: Any, rows: Sequence[list[int]]) -> torch.Tensor:
    return torch.stack([logits[-1] for logits in head_logits(model, rows)])


def curriculum(margins: Sequence[float], shares: Sequence[float], seed: int) -> list[int]:
    """Row numbers from easy bins to hard ones, shuffled inside each. A pair that is ranked the wrong way is dropped."""
    order = sorted((n for n, margin in enumerate(margins) if margin >= 0), key=lambda n: -margins[n])
    edges = [0, *(round(len(order) * edge / sum(shares)) for edge in accumulate(shares))]
    rng = random.Random(seed)
    return [n for start, stop in pairwise(edges) for n in rng.sample(order[start:stop], stop - start)]


class HeadTrainer(SummingTrainer):
    def summed_loss(self, model: Any, part: Pass) -> torch.Tensor:
        labels = part.rows["labels"]
        marks = labels != IGNORE
        logits = self.logits(model, part)[part.places[marks], 0]
        return binary_cross_entropy_with_logits(logits.float(), labels[marks].float(), reduction="sum")


class PairTrainer(Trainer):
    def __init__(self, loss: Callable[..., torch.Tensor], **arguments: Any) -> None:
        super().__init__(data_collator=lambda rows: {"rows": rows}, **arguments)
        self._loss, self.model_accepts_loss_kwargs = loss, False

    def compute_loss(self, model: Any, inputs: Json, *_: Any, **__: Any) -> torch.Tensor:
        logits = last_logits(model, [row[side] for side in ("right", "wrong") for row in inputs["rows"]])
        return self._loss(*logits.chunk(2)).mean()


def fit_head(job: Job, model: Any, rows: list[Json], phase: str = "head", title: str = "Training") -> Any:
    """By cross-entropy, on labelled rows or on pairs."""
    paired = "right" in rows[0]
    kind = partial(PairTrainer, labelled_loss) if paired else partial(HeadTrainer, job.tokens_a_pass)
    arguments = job.arguments(phase, ({} if paired else job.whole_steps) | job.settings.trainer)
    job.fit(kind(model=model, args=arguments, train_dataset=Dataset.from_list(rows)), title)
    return model


def fit_prism(job: Job, model: Any, pairs: list[Json]) -> Any:
    """PRISM tunes a trained judge, and ranks pairs by that judge's margin. So some pairs first train one."""
    settings, real = Prism.of(job.recipe), [pair for pair in pairs if not pair["lookahead"]]
    first = real[: round(settings.warm_up * len(real))]
    if first:
        fit_head(job, model, first, title="Training (cross-entropy)")
    pairs = real[len(first) :] + [pair for pair in pairs if pair["lookahead"]]
    order = random.Random(job.recipe.seed).sample(range(len(pairs)), len(pairs))
    if settings.bins:
        margins = [0.0] * len(pairs)
        with torch.no_grad(), progress.track("Ranking pairs", len(pairs)) as advance:
            by_text = sorted(range(len(pairs)), key=lambda n: pairs[n]["right"])  # neighbours share their start
            for start in range(0, len(pairs), job.plan[1]):
                part = by_text[start : start + job.plan[1]]
                logits = last_logits(model.eval(), [pairs[n][side] for side in ("right", "wrong") for n in part])
                for n, margin in zip(part, torch.sub(*logits.chunk(2)).tolist(), strict=True):
                    margins[n] = margin
                    advance()
        order = curriculum(margins, settings.bins, job.recipe.seed)
    job.facts["pairs"] = {"cross_entropy": len(first), "contrastive": len(order), "dropped": len(pairs) - len(order)}
    if order:
        arguments = job.arguments("pairs", {"train_sampling_strategy": "sequential"} | job.settings.trainer)
        rows = Dataset.from_list([pairs[n] for n in order])
        loss = partial(pair_loss, reward=settings.reward)
        job.fit(PairTrainer(loss, model=model, args=arguments, train_dataset=rows), "Training (pairs)")
    return model


def fit_rater(job: Job, examples: Sequence[tuple[list[int], bool]]) -> Any:
    """A new head that says of a whole text whether it is right."""
    rows = [marked_row(ids, [len(ids) - 1], [label]) for ids, label in examples]
    facts, job.facts = job.facts, {"optimizer_steps": 0, "loss": []}
    model = fit_head(job, job.new_model(head=True), rows, "rater", "Training the meta reward model")
    job.facts = facts | {"rater": job.facts | {"rows": len(rows), "right": sum(label for _, label in examples)}}
    return model
