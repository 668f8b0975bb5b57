"""The published way to judge: one solution at a time, every step, `generate` on the whole conversation each turn."""

from typing import Any

import torch

from genprm.backends.base import Backend, Completion, Request
from genprm.backends.local import completion_of, verdict_pair
from genprm.models import loading
from genprm.records import Json


class PlainGenerate(Backend):
    concurrency = 1

    def __init__(self, name: str) -> None:
        self.name = name

    def identity(self) -> Json:
        return {"engine": "plain generate"}

    async def start(self) -> None:
        device, dtype = loading.placement()
        self.encoder, self.model = loading.load_encoder(self.name), loading.load_model(self.name, dtype, None, device)

    async def complete(self, request: Request) -> Completion:
        prompt, pairs = self.encoder.prompt(request.messages), self.encoder.verdict_ids(request.words)

        def stopped(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            text = self.encoder.decode(ids[0, len(prompt) :].tolist())
            return torch.tensor([any(stop in text for stop in request.stop)], device=ids.device)

        inputs = torch.tensor([prompt], device=self.model.device)
        output = self.model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=request.max_tokens,
            do_sample=False,
            stopping_criteria=[stopped],
            eos_token_id=self.encoder.end_id,
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = output.sequences[0, len(prompt) :].tolist()
        odds = {
            place: tuple(output.logits[place][0].float().softmax(-1)[list(pair)].tolist())
            for place, token in enumerate(ids)
            if (pair := verdict_pair(request, pairs, token))
        }
        return completion_of(self.encoder, request, len(prompt), ids, ids[-1] == self.encoder.end_id, odds)

    async def close(self) -> None:
        del self.model
