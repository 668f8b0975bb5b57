"""The next token after every row of logits. Each read from a GPU waits for it, so a step reads from it once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from genprm.backends.base import Request

Draw = tuple[Request, float]  # with the request's random number for this token


def sent(values: object, device: torch.device, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """An ordinary copy to a GPU would wait for all the work that is queued there."""
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")


class Choices:
    def __init__(self, logits: torch.Tensor, draws: Sequence[Draw], watched: Sequence[int], on_cpu: bool) -> None:
        """`watched` are the tokens whose chances may be asked for. A CPU works those out only when they are."""
        self._logits, self._fetched = logits, list[dict[int, float]]()
        tokens = _tokens(logits, draws, on_cpu)
        if on_cpu or not watched:
            self.tokens: list[int] = tokens.tolist()
            return
        chances = logits.softmax(-1)[:, sent(watched, logits.device)]
        rows = torch.cat([tokens[:, None].float(), chances], 1).tolist()  # float32 holds any id below 16 million
        self.tokens = [int(row[0]) for row in rows]
        self._fetched = [dict(zip(watched, row[1:], strict=True)) for row in rows]

    def chances(self, row: int, tokens: list[int]) -> list[float]:
        if self._fetched:
            return [self._fetched[row][token] for token in tokens]
        return self._logits[row].softmax(-1)[tokens].tolist()


def _tokens(logits: torch.Tensor, draws: Sequence[Draw], on_cpu: bool) -> torch.Tensor:
    tokens = torch.from_numpy(logits.numpy().argmax(-1)) if on_cpu else logits.argmax(-1)  # NumPy's is the faster
    alike: dict[Any, list[int]] = defaultdict(list)
    for row, (request, _) in enumerate(draws):
        if request.temperature:
            alike[request.temperature, request.top_k, request.top_p].append(row)
    for settings, rows in alike.items():
        uniforms = sent([[draws[row][1]] for row in rows], logits.device, logits.dtype)
        places = sent(rows, logits.device)
        tokens[places] = _sample(logits[places], uniforms, *settings)[:, 0]
    return tokens


def _sample(
    logits: torch.Tensor, uniforms: torch.Tensor, temperature: float, top_k: int | None, top_p: float | None
) -> torch.Tensor:
    """Each row draws with the random number that it is given, so a sample does not depend on its neighbours."""
    order, width = None, logits.shape[1]
    if top_k or top_p:
        logits, order = logits.topk(min(top_k or width, width))
    mass = (logits / temperature).softmax(-1).cumsum(-1)
    total = mass[:, -1:]
    if top_p:
        total = mass.gather(1, (mass[:, :-1] < top_p).sum(-1, keepdim=True))
    places = (mass[:, :-1] < uniforms * total).sum(-1, keepdim=True)
    return places if order is None else order.gather(1, places)
