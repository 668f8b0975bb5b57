"""TRL's DPOTrainer on whole conversations, whose own tokens alternate with the user's and the tool's."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from peft import load_peft_weights, set_peft_model_state_dict
from trl import DPOConfig, DPOTrainer

from genprm.methods.dpo.settings import Dpo
from genprm.models import loading
from genprm.models.tokens import IGNORE
from genprm.records import Json
from genprm.training.job import Job
from genprm.training.trainer import collate


def collate_pairs(pairs: Sequence[Json]) -> dict[str, torch.Tensor]:
    """TRL wants the chosen rows and then the rejected ones. Its own collator allows one stretch of loss in a row."""
    rows = [pair[side] for side in ("chosen", "rejected") for pair in pairs]
    batch = collate(rows)
    lengths = torch.tensor([[len(row["input_ids"])] for row in rows])
    real = torch.arange(batch["input_ids"].shape[1]) < lengths
    trained = batch["labels"] != IGNORE
    return {"input_ids": batch["input_ids"], "attention_mask": real.long(), "completion_mask": trained.long()}


class _Trainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        """The rows are token ids already."""
        return dataset


def fit_dpo(job: Job) -> Any:
    """It goes on from the adapter in the job's folder, a copy of which TRL keeps as the reference."""
    settings, pairs = Dpo.of(job.recipe), job.rows("pairs")
    job.facts = json.loads((job.folder / "training.json").read_text()) | {"dpo_pairs": len(pairs)}
    model = job.new_model()
    set_peft_model_state_dict(model, load_peft_weights(str(job.folder / job.place), "cpu"))
    changes = {
        "learning_rate": settings.learning_rate,
        "num_train_epochs": settings.epochs,
        "beta": settings.beta,
        "gradient_checkpointing": False,  # `new_model` has settled that
    }
    trainer = _Trainer(
        model,
        args=job.arguments("dpo", changes, DPOConfig),
        data_collator=collate_pairs,
        train_dataset=Dataset.from_list(pairs),
        processing_class=loading.load_encoder(job.base, job.settings.template_args).tokenizer,
    )
    first = list(job.facts["loss"])
    job.fit(trainer, "DPO")
    job.facts |= {"loss": first, "dpo_loss": job.facts["loss"][len(first) :]}  # the two are of different kinds
    return model
