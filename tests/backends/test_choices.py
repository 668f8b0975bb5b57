import random

import pytest
import torch

from genprm.backends.base import Request
from genprm.backends.engine.choices import Choices


def test_sampling_follows_the_distribution():
    logits = torch.tensor([0.2, 0.5, 0.3]).log().repeat(80, 1)

    def shares(**settings):
        draws = [(Request((), temperature=1.0, **settings), (n + 0.5) / 80) for n in range(80)]
        return list(map(Choices(logits, draws, [], on_cpu=True).tokens.count, range(3)))

    assert (shares(), shares(top_p=0.7), shares(top_k=1)) == ([16, 40, 24], [0, 50, 30], [0, 80, 0])


def drawn_alone(logits, request, uniform):
    """The rule by which stored samples were drawn."""
    if not request.temperature:
        return int(logits.argmax())
    order = torch.arange(len(logits))
    if request.top_k or request.top_p:
        logits, order = logits.topk(min(request.top_k or len(logits), len(logits)))
    mass = (logits / request.temperature).softmax(-1).cumsum(-1)
    if request.top_p:
        mass = mass[: int((mass < request.top_p).sum()) + 1]
    return int(order[min(int((mass < uniform * mass[-1]).sum()), len(mass) - 1)])


@pytest.mark.parametrize("on_cpu", [True, False])
def test_each_row_of_a_mixed_batch_gets_the_token_and_chances_that_it_gets_alone(on_cpu):
    chance = random.Random(0)
    logits = 3 * torch.randn(600, 999, generator=torch.Generator().manual_seed(0))
    logits[::2] = logits[::2].bfloat16().float()  # with ties
    ways = [(None, 0.0, 0.6, 1.3), (None, 0.01, 0.9, 1.0), (None, 1, 40, 5000)]
    draws = [
        (Request((), None, *map(chance.choice, ways)), chance.choice([0.0, 1 - 1e-12, *[chance.random()] * 8]))
        for _ in logits
    ]
    choices = Choices(logits, draws, [3, 7, 8], on_cpu)
    assert choices.tokens == [drawn_alone(row, *draw) for row, draw in zip(logits, draws, strict=True)]
    assert choices.chances(5, [8, 3]) == logits[5].softmax(-1)[[8, 3]].tolist()
