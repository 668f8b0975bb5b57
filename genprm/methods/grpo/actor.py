"""The model in training, as it writes rollouts and rates them.

A group shares its prompt, and all prompts share their instructions. Each shared part goes through the model once, with
its gradient, which is most of the work when prompts are longer than replies.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache

from genprm.backends.engine.slots import shared_length
from genprm.models.tokens import Encoder
from genprm.records import Json

Ids = list[int]
_TOKENS_A_PASS = {"cpu": 128, "gpu": 8192}  # what one more pass costs, counted in padding


@dataclass(eq=False)
class Rollout:
    row: Json
    prompt: Ids
    ids: Ids = field(default_factory=list)
    chosen: list[int] = field(default_factory=list)  # 1 for a token that the model chose, 0 for one put in for it
    reward: float | None = None
    notes: Json = field(default_factory=dict)

    def add(self, ids: Sequence[int], chosen: bool) -> None:
        self.ids += ids
        self.chosen += [int(chosen)] * len(ids)


def chosen_logps(logits: torch.Tensor, ids: Sequence[int]) -> torch.Tensor:
    return logits[range(len(ids)), list(ids)] - logits.logsumexp(-1)


def of_like_length(lengths: Sequence[int], slack: int) -> list[list[int]]:
    """Row numbers in parts, each padded to its longest. A part ends where that spares the rest more than `slack`."""
    parts, order = list[list[int]](), sorted(range(len(lengths)), key=lambda row: -lengths[row])
    for place, row in enumerate(order):
        if not parts or (lengths[parts[-1][0]] - lengths[row]) * (len(order) - place) > slack:
            parts.append([])
        parts[-1].append(row)
    return parts


class Actor:
    def __init__(self, model: Any, encoder: Encoder, temperature: float, max_tokens: int, batch: int) -> None:
        self.model, self.encoder, self.temperature = model, encoder, temperature
        self.max_tokens, self.batch = max_tokens, batch
        self.tokens = 0  # written so far
        ends = model.generation_config.eos_token_id
        self.ends = {encoder.end_id, *(ends if isinstance(ends, list) else [ends])}

    def text(self, ids: Sequence[int]) -> str:
        return self.encoder.decode([token for token in ids if token not in self.ends])

    def logits(self, prompts: Sequence[Ids], replies: Sequence[Ids]) -> list[torch.Tensor]:
        """For each reply, the logits that its tokens were drawn from, at the sampling temperature."""
        cache, mask = self._read([prompt[:-1] for prompt in prompts])
        slack, found = _TOKENS_A_PASS["cpu" if mask.is_cpu else "gpu"], dict[int, torch.Tensor]()
        for part in of_like_length(list(map(len, replies)), slack):  # or one endless reply would pad all the others
            branch, rows = copy(cache), [[prompts[n][-1], *replies[n][:-1]] for n in part]
            branch.layers = list(map(copy, cache.layers))
            logits, _ = self._forward(rows, branch, self._select(branch, mask, part), keep=True)
            found.update(zip(part, (logits.float() / self.temperature).split(list(map(len, rows))), strict=True))
        return [found[n] for n in range(len(replies))]

    @torch.no_grad()
    def logps(self, prompts: Sequence[Ids], replies: Sequence[Ids]) -> list[torch.Tensor]:
        found: list[torch.Tensor] = []
        for start in range(0, len(prompts), self.batch):
            part = slice(start, start + self.batch)
            found += map(chosen_logps, self.logits(prompts[part], replies[part]), replies[part])
        return found

    def extend(
        self, rollouts: Sequence[Rollout], limit: int = 0, stop: Sequence[str] = (), greedy: bool = False
    ) -> list[str]:
        """Let the model go on with each rollout, and return what it added."""
        texts = []
        for start in range(0, len(rollouts), 4 * self.batch):  # writing keeps no activations
            part = rollouts[start : start + 4 * self.batch]
            replies = self._write([each.prompt + each.ids for each in part], limit or self.max_tokens, stop, greedy)
            for rollout, reply in zip(part, replies, strict=True):
                rollout.add(reply, chosen=True)
                texts.append(self.text(reply))
                self.tokens += len(reply)
        return texts

    @torch.no_grad()
    def _write(self, prompts: Sequence[Ids], limit: int, stop: Sequence[str], greedy: bool) -> list[Ids]:
        cache, mask = self._read([prompt[:-1] for prompt in prompts])
        replies: list[Ids] = [[] for _ in prompts]
        live = list(range(len(prompts)))
        for _ in range(limit):
            logits, mask = self._forward([(replies[n] or prompts[n])[-1:] for n in live], cache, mask, keep=True)
            if greedy:
                tokens = logits.max(-1).indices
            else:
                mass = (logits.float() / self.temperature).softmax(-1).cumsum(-1)
                draws = torch.rand_like(mass[:, :1]) * mass[:, -1:]
                tokens = torch.searchsorted(mass, draws)[:, 0].clamp(max=mass.shape[1] - 1)
            going = []
            for place, (n, token) in enumerate(zip(live, tokens.tolist(), strict=True)):
                replies[n].append(token)
                if token not in self.ends and not any(end in self.text(replies[n][-len(end) :]) for end in stop):
                    going.append(place)
            if not going:
                break
            if len(going) < len(live):
                mask, live = self._select(cache, mask, going), [live[place] for place in going]
        return replies

    def _read(self, texts: Sequence[Ids]) -> tuple[DynamicCache, torch.Tensor]:
        """A cache with a row for each text: what all share is read once, then the rest of each distinct one."""
        distinct = {text: place for place, text in enumerate(dict.fromkeys(map(tuple, texts)))}
        common = min(shared_length(texts[0], text) for text in texts)
        cache, mask = DynamicCache(), torch.ones(1, 0, dtype=torch.long, device=self.model.device)
        if common:
            mask = self._forward([texts[0][:common]], cache, mask)[1]
        mask = self._select(cache, mask, [0] * len(distinct))
        if len(distinct) > 1:
            mask = self._forward([list(text[common:]) for text in distinct], cache, mask)[1]
        return cache, self._select(cache, mask, [distinct[tuple(text)] for text in texts])

    def _select(self, cache: DynamicCache, mask: torch.Tensor, rows: list[int]) -> torch.Tensor:
        cache.batch_select_indices(torch.tensor(rows, device=mask.device))
        return mask[rows]

    def _forward(
        self, rows: Sequence[Ids], cache: DynamicCache, mask: torch.Tensor, keep: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Append rows to the cache, padding as masked holes. Returns the real tokens' logits, if kept, and the mask."""
        width = max(map(len, rows))
        ids = mask.new_tensor([row + [0] * (width - len(row)) for row in rows])
        real = torch.arange(width, device=mask.device) < mask.new_tensor([[len(row)] for row in rows])
        mask = torch.cat([mask, real.long()], dim=1)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -width:]
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, x: x[0][real & keep][None]):
            output = self.model(
                input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
            )
        return output.logits[0], mask
