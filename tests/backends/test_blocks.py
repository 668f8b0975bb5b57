"""Attention in blocks gives what transformers' own attention gives."""

import pytest
import torch

from genprm.backends.engine import blocks
from genprm.backends.engine.backend import slots_for
from genprm.methods.heads.trees import head_logits, use_blocks
from genprm.models import loading


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK", 4)
    monkeypatch.setattr(blocks, "suits", lambda model: True)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("rows", [[[*range(5, 16)], [*range(20, 30)]], [[*range(5, 16)], [*range(5, 13), 1, 2, 3]]])
@torch.no_grad()
def test_for_a_head_on_padded_rows_and_on_a_tree(small_blocks, tiny, family, rows):
    model = loading.load_model(tiny(family), "float32", head=True)
    torch.nn.init.normal_(model.score.weight)
    wanted = [model(torch.tensor([row])).logits[0, :, 0] for row in rows]
    use_blocks(model)
    assert model.config._attn_implementation == "genprm_blocks"
    torch.testing.assert_close(head_logits(model, rows), wanted, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_for_tokens_that_follow_cached_ones(small_blocks, tiny):
    model, ids = loading.load_model(tiny("llama"), "float32"), [*range(5, 21)]
    wanted = model(torch.tensor([ids])).logits[0]
    slots = slots_for(model, 2, 10**6)
    slots.fit(len(ids), set())
    found = [slots.forward({1: part}, {1: len(part)}) for part in (ids[:6], ids[6:])]
    torch.testing.assert_close(torch.cat(found), wanted, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_large_scores_keep_their_differences_in_bfloat16(tiny):
    """A large bias on a slowly rotating part of the queries and keys, as in Qwen2, adds much to every score."""
    model, ids = loading.load_model(tiny("qwen2"), "bfloat16"), [*range(5, 45)]
    model.model.rotary_emb.inv_freq[-1] = 0
    for layer in model.model.layers:
        for projection in (layer.self_attn.q_proj, layer.self_attn.k_proj):
            projection.weight[7::8], projection.bias[7::8] = 0, 64
    wanted = model(torch.tensor([ids])).logits[0]
    slots = slots_for(model, 2, 10**6)
    slots.fit(len(ids), set())
    found = [slots.forward({1: part}, {1: len(part)}) for part in (ids[:-1], ids[-1:])]
    torch.testing.assert_close(torch.cat(found), wanted, atol=0.15, rtol=0.05)
