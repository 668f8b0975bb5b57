import pytest
import torch

import genprm
from genprm.backends.spec import open_client, parse_spec
from genprm.config.settings import Engine
from genprm.models import int8, loading, torch_hooks

needs_int8 = pytest.mark.skipif(loading.placement("cpu", "fastest")[1] != "int8", reason="needs AVX2")


@needs_int8
@pytest.mark.parametrize("width", [256, 96, 7])
def test_products_are_close_and_do_not_depend_on_the_batch(width):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(width, 1500), torch.randn(2, 9, width)
    inputs[0, 0] *= 1000
    inputs[1, 1] = 0
    exact = layer(inputs)
    int8.quantize(layer)
    rounded = layer(inputs)
    assert ((rounded - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.02
    assert torch.allclose(layer(inputs[1, 2:3]), rounded[1, 2:3], atol=1e-5)


@needs_int8
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (1500, 96), (64, 1000)])
def test_both_kernels_give_the_exact_product_for_any_number_of_rows(shape, monkeypatch):
    torch.manual_seed(0)
    weights, scales = torch.randint(-64, 65, shape, dtype=torch.int8), torch.rand(shape[0])
    weights[0] = 64  # with a row of 255, the nearest that a sum comes to overflowing
    for wide in (False, True):
        monkeypatch.setattr(torch_hooks, "has_avx512", lambda wide=wide: wide)
        product = torch_hooks.int8_product(weights, scales, 128)
        for rows in (1, 2, 13, 200):
            inputs = torch.randint(256, (rows, shape[1]), dtype=torch.uint8)
            inputs[0] = 255
            exact = (inputs.float() - 128) @ weights.float().T * scales
            torch.testing.assert_close(product(inputs, torch.float32), exact, atol=1, rtol=1e-5)


@needs_int8
@pytest.mark.skipif(loading.floating("int8") != "bfloat16", reason="the processor has no bfloat16")
def test_in_bfloat16_the_largest_value_never_wraps_round():
    layer = torch.nn.Linear(1, 4, bias=False).bfloat16()
    inputs = torch.arange(128, 256).mul(torch.tensor([[1], [-1]])).view(-1, 1).bfloat16()  # every significand
    exact = layer(inputs).float()
    int8.quantize(layer)
    assert torch.allclose(layer(inputs).float(), exact, rtol=0.03)


@needs_int8
def test_rounding_spares_weights_that_are_shared_or_lie_next_door():
    words, head, inner = torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500), torch.nn.Linear(64, 500)
    head.weight, block = words.weight, torch.randn(3, 500, 64)
    inner.weight = torch.nn.Parameter(block[1])
    table, neighbours = words.weight.detach().clone(), block[[0, 2]].clone()
    int8.quantize(torch.nn.ModuleList([words, head, inner]))
    assert torch.equal(words.weight, table)
    assert torch.equal(block[[0, 2]], neighbours)


@needs_int8
def test_one_huge_channel_leaves_the_others_their_resolution():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(256, 64, bias=False), torch.randn(8, 256)
    inputs[:, 3] = 200
    layer.weight.data[:, 3] = 0
    exact = layer(inputs)
    int8.quantize(layer)
    assert (layer(inputs) - exact).norm() / exact.norm() < 0.25  # rounded as they stand, they lose over 0.4


@needs_int8
def test_a_judge_scores_alike_and_has_its_own_cache_key(tiny):
    scores, keys = [], set()
    for dtype in ("float32", "int8"):
        with genprm.load_judge(tiny(), format="direct", dtype=dtype) as judge:
            scores.append([step.score for step in judge.critique("2 + 2?", ["4", "So 4."], all_steps=True).steps])
        keys.add(open_client(parse_spec(tiny()), Engine(dtype=dtype))._identity)
    assert scores[0] != scores[1] and scores[1] == pytest.approx(scores[0], abs=0.1)
    assert len(keys) == 2


def test_it_is_refused_where_it_cannot_run(tiny, endpoint, monkeypatch):
    for spec, settings in ((endpoint.spec, {}), (f"vllm:{tiny()}", {}), (tiny(), {"device": "cuda"})):
        with pytest.raises(genprm.GenprmError, match="Set dtype=auto"):
            genprm.load_judge(spec, dtype="int8", **settings)
    monkeypatch.setattr(torch.cpu, "_is_avx2_supported", lambda: False)
    with pytest.raises(genprm.GenprmError, match=r"AVX2.*Set dtype=auto"):
        genprm.load_judge(tiny(), dtype="int8")
    assert loading.placement("cpu", "fastest") == loading.placement("cpu", "auto")
    assert not endpoint.bodies


@needs_int8
def test_gradients_are_close_however_small():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(128, 192), torch.randn(2, 9, 128, requires_grad=True)
    given = torch.randn(2, 9, 192) * torch.logspace(0, -12, 9)[:, None]
    (exact,) = torch.autograd.grad(layer(inputs), inputs, given)
    int8.quantize(layer, gradients=True)
    (rounded,) = torch.autograd.grad(layer(inputs), inputs, given)
    assert ((rounded - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.03
