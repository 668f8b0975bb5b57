import asyncio
import random
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModelForCausalLM

from genprm.backends.base import Request, Spec
from genprm.backends.engine import backend as engine
from genprm.backends.engine.paged import PagedSlots
from genprm.backends.engine.pages import Pages
from genprm.config.settings import Engine
from genprm.models.attention import PAGE
from genprm.records import say
from genprm.runtime import loop


def twins(family, key_heads, dtype):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": key_heads, "vocab_size": 99, "eos_token_id": 2, "initializer_range": 0.1}
    plain, model = (AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)) for _ in range(2))
    model.load_state_dict(plain.state_dict())
    return plain.to(dtype).eval(), model.to(dtype).eval()


@pytest.mark.parametrize(
    ("family", "key_heads", "dtype", "in_int8", "itemsize", "tolerance"),
    [
        ("olmo2", 4, torch.float32, False, 4, 1e-4),
        ("llama", 2, torch.float32, False, 4, 1e-4),
        ("llama", 2, torch.bfloat16, False, 2, 0.15),
        ("olmo2", 4, torch.float32, True, 1, 0.05),
        ("llama", 1, torch.float32, True, 1, 0.05),
        ("llama", 2, torch.bfloat16, True, 1, 0.15),
        ("qwen2", 2, torch.float32, True, 4, 1e-4),  # its keys have a bias
        ("qwen2", 2, torch.bfloat16, True, 4, 0.15),
    ],
)
@torch.inference_mode()
def test_pages_give_the_models_logits_as_slots_are_shared_cut_and_lengthened(
    family, key_heads, dtype, in_int8, itemsize, tolerance
):
    plain, model = twins(family, key_heads, dtype)
    slots, chance = PagedSlots(model, 3, 0, in_int8), random.Random(0)
    for _ in range(25):
        new = {slot: chance.choices(range(99), k=chance.choice([1, 1, 2, 5, 64, 110])) for slot in range(3)}
        while slots.spare({slot: len(slots.tokens[slot]) + len(ids) for slot, ids in new.items()}) < 0:
            slots.grow()
        found = slots.forward(new, dict.fromkeys(new, 1))
        wanted = torch.stack([plain(torch.tensor([slots.tokens[slot]])).logits[0, -1] for slot in new])
        torch.testing.assert_close(found, wanted, atol=tolerance, rtol=0)
        source = chance.randrange(3)
        slots.reuse(chance.randrange(3), source, chance.randint(0, len(slots.tokens[source])))
    assert slots._pages._parts[0].itemsize == itemsize


@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize(("heads", "group", "width"), [(2, 1, 128), (1, 3, 80), (3, 4, 6)])
def test_attention_is_the_same_to_the_last_bit_in_any_pieces_and_on_any_threads(heads, group, width, itemsize):
    torch.manual_seed(0)
    queries, (keys, values) = torch.randn(150, heads * group, width) / width**0.5, torch.randn(2, 150, heads, width)
    values[7] = keys[9] = 0
    threads, found = torch.get_num_threads(), []
    for piece, count in ((150, 1), (1, 1), (7, 3)):
        pages, parts = Pages(2, heads, width, itemsize), []
        pages.grow(4)
        for part in pages._parts:
            part.view("u1").fill(255)  # as a float, this is no number
        torch.set_num_threads(count)
        for start in range(0, 150, piece):
            new = range(start, min(150, start + piece))
            pages.plan([([3, 0, 2], new)], group)
            parts.append(pages.attend(1, queries[new], keys[new], values[new]))
        torch.set_num_threads(threads)
        found.append(torch.cat(parts))
    with pytest.raises(ValueError, match="do not match"):
        pages.attend(1, queries, keys, values)
    by_head = [part.transpose(0, 1) for part in (queries, keys, values)]
    exact = scaled_dot_product_attention(*by_head, is_causal=True, scale=1, enable_gqa=True).transpose(0, 1)
    torch.testing.assert_close(found[0], exact, atol={1: 0.05, 2: 2e-4, 4: 2e-5}[itemsize], rtol=0)
    assert torch.equal(found[0], found[1]) and torch.equal(found[0], found[2])


@torch.inference_mode()
def test_a_common_start_takes_its_memory_once():
    slots = PagedSlots(twins("llama", 2, torch.float32)[1], 4, 10**7, False)
    slots.forward({0: [5] * (10 * PAGE + 3)}, {0: 0})
    for slot in (1, 2, 3):
        slots.reuse(slot, 0, 10 * PAGE + 3)
    assert slots.spare({}) - slots.spare(dict.fromkeys(range(4), 11 * PAGE)) == 14 * PAGE


@pytest.fixture
def large(tiny, monkeypatch):
    """Gives an engine with a pool of so many pages, and the list of the sizes of its passes."""
    monkeypatch.setattr(engine, "_LARGE", 0)

    def started(pages):
        settings, passes = Engine(dtype="float32", device="cpu", concurrency=8), []
        backend = engine.TransformersBackend(Spec("hf", tiny()), None, settings)
        loop.wait(backend.start())
        backend._slots = PagedSlots(backend._slots.model, 8, 0, False)
        backend._slots._pages.grow(pages)
        backend._drafter.guess = lambda *_: []
        backend._slots.model.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0].numel()))
        return backend, passes

    return started


def together(jobs):
    async def work():
        return await asyncio.gather(*jobs)

    return loop.wait(work())


def converse(backend, sizes):
    async def one(number, size):
        messages = [say("user", f"{number} " + "word " * size)]
        for _ in range(3):
            reply = await backend.complete(Request(tuple(messages), 5, 1.0, seed=number))
            messages += [say("assistant", reply.text), say("user", "more " * size)]
        return messages

    return together(one(number, size) for number, size in enumerate(sizes))


@pytest.mark.parametrize(("sizes", "pages"), [([150] * 8, 30), ([20, 20, 20, 400, 20, 20, 20, 20], 50)])
def test_short_memory_changes_no_reply_and_little_is_read_twice(large, sizes, pages):
    (roomy, least), (cramped, passes) = large(1000), large(pages)
    assert converse(cramped, sizes) == converse(roomy, sizes)
    assert len(cramped._slots._pages) == pages and sum(passes) < 1.3 * sum(least)


def test_a_reply_that_loses_its_pages_goes_on_where_it_was(large, monkeypatch):
    monkeypatch.setattr(engine, "_GROWTH", 0)
    requests = [Request((say("user", f"{number} " + "word " * 10),), 70, 1.0, seed=number) for number in range(4)]
    (roomy, least), (cramped, passes) = large(1000), large(5)
    assert together(map(cramped.complete, requests)) == together(map(roomy.complete, requests))
    assert len(cramped._slots._pages) == 5 and sum(passes) > sum(least)


def test_the_pool_grows_only_for_a_sequence_that_outgrows_it(large):
    cramped, _ = large(1)
    assert converse(cramped, [5, 200, 5]) == converse(large(1000)[0], [5, 200, 5])
    size = len(cramped._slots._pages)
    cramped._ends = set(range(10**5))
    together([cramped.complete(Request((say("user", "short"),), 10**5))])
    assert 9 < size == len(cramped._slots._pages)


def test_votes_on_a_prompt_that_fills_most_of_the_pool_share_their_passes(large):
    request = Request((say("user", "word " * 900),), 20, 1.0)
    backend, passes = large(0)
    backend._slots._pages.grow(len(backend.encoder.prompt(request.messages)) // PAGE + 22)
    together(backend.complete(replace(request, seed=seed)) for seed in range(4))
    assert passes.count(4) >= 15
