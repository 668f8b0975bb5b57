"""transformers' Trainer, with little padding, and with logits computed only for the tokens that are trained."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from datasets import Dataset
from peft.helpers import disable_input_dtype_casting
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import Trainer

from genprm.formats.base import WORDS
from genprm.formats.dialogue import SPELLINGS
from genprm.models import loading, torch_hooks
from genprm.models.attention import has_plain_attention
from genprm.models.tokens import IGNORE
from genprm.records import Json
from genprm.training import packing
from genprm.training.job import Job
from genprm.training.lower_layers import LowerLayers
from genprm.training.student import layers_of

_WIDTH_STEP = 16  # in bfloat16 a CPU builds kernels for each new shape, and those that it keeps break up the heap


def collate(rows: Sequence[Json]) -> dict[str, torch.Tensor]:
    """Padding goes on the right, where causal attention never looks, so no mask is needed and any id will do."""
    return {
        name: pad_sequence([torch.tensor(row[name]) for row in rows], batch_first=True, padding_value=padding)
        for name, padding in packing.PADDING.items()
    }


class SummingTrainer(Trainer):
    """The loss is a mean over a step's labels, however the step is split into passes and processes."""

    def __init__(self, tokens_a_pass: int | None, **arguments: Any) -> None:
        """With `tokens_a_pass`, as on a GPU, a batch is cut into passes of that size, and each is one call."""
        super().__init__(data_collator=collate, **arguments)
        self.model_accepts_loss_kwargs, self._tokens_a_pass = True, tokens_a_pass
        self._alone = self.accelerator.num_processes == 1 and self.args.use_cpu  # else each pass must be one call
        plain = has_plain_attention(self.model.config)
        self._packs = plain and (bool(tokens_a_pass) or self._alone)
        adapted = self.model.peft_config["default"].layers_to_transform if plain and self._alone else None
        self._lower = None
        if adapted and min(adapted) and self.args.num_train_epochs > 1 and not self.args.neftune_noise_alpha:
            self._lower = LowerLayers(layers_of(self.model)[1], min(adapted))

    def train(self, *arguments: Any, **options: Any) -> Any:
        attend = packing.attend_at_once if self._tokens_a_pass else packing.attend
        packs = torch_hooks.attending(self.model, "genprm_packed", attend) if self._packs else nullcontext()
        # Autocast runs the float32 LoRA weights in bfloat16; peft would first copy each input to float32 for nothing.
        with packs, disable_input_dtype_casting(self.model, active=self.args.bf16 and self.args.device.type != "mps"):
            return super().train(*arguments, **options)

    def training_step(self, model: Any, inputs: Json, num_items_in_batch: Any = None) -> torch.Tensor:
        if not self._tokens_a_pass:
            return super().training_step(model, inputs, num_items_in_batch)
        sizes, losses = packing.lengths(inputs), []
        count = torch.tensor([len(packing.within(sizes, self._tokens_a_pass))], device=self.args.device)
        most = int(self.accelerator.gather(count).max())  # processes meet in every pass, so all make as many
        for rows in packing.within(sizes, self._tokens_a_pass, most):
            part = {name: inputs[name][rows, : sizes[rows[0]]] for name in packing.PADDING}
            losses.append(super().training_step(model, part, num_items_in_batch))
        return torch.stack(losses).sum()

    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        if self.args.fsdp and self.args.use_cpu:
            torch_hooks.shard_on_cpus(self)

    def summed_loss(self, model: Any, part: packing.Pass) -> torch.Tensor:
        raise NotImplementedError

    def logits(self, model: Any, part: packing.Pass) -> torch.Tensor:
        output = self._lower.call(model, part) if self._lower else model(**part.arguments, use_cache=False)
        return output.logits.flatten(0, 1)

    def compute_loss(
        self, model: Any, inputs: Json, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        loss = torch.stack([self.summed_loss(model, part) for part in self._passes(inputs)]).sum() / num_items_in_batch
        # The count covers all processes, whose gradients are then averaged.
        return loss * self.accelerator.num_processes if self.args.average_tokens_across_devices else loss

    def _passes(self, batch: Json) -> Iterable[packing.Pass]:
        if self._packs:
            return [packing.packed(batch)]
        if self._alone:
            return packing.by_length(batch, _WIDTH_STEP if self.args.bf16 else 1)
        return [packing.whole(batch)]


class JudgeTrainer(SummingTrainer):
    """A judge writes about a fifth of a row. The output layer and its softmax are skipped for the rest."""

    verdict_weight = 1.0
    verdicts: Sequence[int] = ()  # the ids of the verdict words
    end_id = IGNORE

    def summed_loss(self, model: Any, part: packing.Pass) -> torch.Tensor:
        targets = part.rows["labels"][:, 1:]
        trained = targets != IGNORE
        places, lines = part.places[:, :-1][trained].unique(return_inverse=True)  # packed rows share some places
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0].flatten(0, 1)[places][None]):
            losses = -self.logits(model, part).float().log_softmax(-1)[lines, targets[trained]]
        # A verdict word that ends a turn is the verdict; anywhere else it is part of a reason.
        ends_turn = pad(targets[:, 1:] == self.end_id, (0, 1))
        is_verdict = torch.isin(targets, targets.new_tensor(self.verdicts)) & ends_turn
        return (torch.where(is_verdict[trained], self.verdict_weight, 1.0) * losses).sum()


def fit_rows(job: Job, model: Any, rows: list[Json]) -> None:
    order = {}
    if job.settings.solve_first:  # a problem and its solution are a third of a row, and a pack holds them once
        rows, order = packing.in_groups(rows, job.plan[1], job.recipe.seed), {"train_sampling_strategy": "sequential"}
    arguments = job.arguments("rows", order | job.whole_steps | job.settings.trainer)
    trainer = JudgeTrainer(job.tokens_a_pass, model=model, args=arguments, train_dataset=Dataset.from_list(rows))
    if job.settings.verdict_weight != 1:
        encoder = loading.load_encoder(job.base, job.settings.template_args)
        trainer.verdicts = [token for pair in encoder.verdict_ids(WORDS + SPELLINGS) for token in pair]
        trainer.verdict_weight, trainer.end_id = job.settings.verdict_weight, encoder.end_id
    job.fit(trainer)
