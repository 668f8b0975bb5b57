"""Attention in blocks gives what transformers' own attention gives."""

import pytest
import torch

from genprm import models
from genprm.backends import blocks
from genprm.backends.slots import slots_for
from genprm.backends.trees import head_logits


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 4)
    monkeypatch.setattr(blocks, "suits", lambda model: True)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("rows", [[[*range(5, 16)], [*range(20, 30)]], [[*range(5, 16)], [*range(5, 13), 1, 2, 3]]])
@torch.no_grad()
def test_for_a_head_on_padded_rows_and_on_a_tree(tiny, family, rows):
    model = models.load_model(tiny(family), "float32", head=True)
    torch.nn.init.normal_(model.score.weight)
    wanted = [model(torch.tensor([row])).logits[0, :, 0] for row in rows]
    blocks.use_blocks(model)
    assert model.config._attn_implementation == "genprm_blocks"
    torch.testing.assert_close(head_logits(model, rows), wanted, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_for_tokens_that_follow_cached_ones(tiny):
    model, ids = models.load_model(tiny("llama"), "float32"), [*range(5, 21)]
    wanted = model(torch.tensor([ids])).logits[0]
    slots = slots_for(model, 2, 10**6)
    slots.fit(len(ids), set())
    found = [slots.forward({1: part}, {1: len(part)}) for part in (ids[:6], ids[6:])]
    torch.testing.assert_close(torch.cat(found), wanted, atol=1e-3, rtol=1e-3)
