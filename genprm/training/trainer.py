"""transformers' Trainer, with logits computed only for the tokens that are trained."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer

from genprm.records import Json
from genprm.tokens import IGNORE

_EAGER_BYTES = 1_500_000_000


def collate(rows: Sequence[Json]) -> dict[str, torch.Tensor]:
    """Padding goes on the right, where causal attention never looks, so no mask is needed and any id will do."""
    return {
        name: pad_sequence([torch.tensor(row[name]) for row in rows], batch_first=True, padding_value=padding)
        for name, padding in (("input_ids", 0), ("labels", IGNORE))
    }


class JudgeTrainer(Trainer):
    """A judge writes about a fifth of a row. The output layer and its softmax are skipped for the rest."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(data_collator=collate, **arguments)
        self.model_accepts_loss_kwargs = True  # so the loss is a mean over a step's tokens, however it is split

    def compute_loss(
        self, model: Any, inputs: Json, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        targets = inputs["labels"][:, 1:]
        trained = targets != IGNORE
        self._choose_attention(*inputs["input_ids"].shape)
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][:, :-1][trained][None]):
            logits = model(input_ids=inputs["input_ids"], use_cache=False).logits[0]
        loss = cross_entropy(logits.float(), targets[trained], reduction="sum") / num_items_in_batch
        # The count covers all processes, whose gradients are then averaged.
        return loss * self.accelerator.num_processes if self.args.average_tokens_across_devices else loss

    def _choose_attention(self, rows: int, length: int) -> None:
        """On a CPU, plain attention trains twice as fast as the fused kernel, but keeps 6 bytes for each score."""
        config = self.model.config
        if (
            self.args.use_cpu
            and self.args.bf16
            and self.model._supports_sdpa
            and hasattr(config, "num_attention_heads")
        ):
            kept = 6 * rows * length**2 * config.num_attention_heads * config.num_hidden_layers
            self.model.set_attn_implementation("eager" if kept < _EAGER_BYTES else "sdpa")
