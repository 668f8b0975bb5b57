import asyncio
import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from genprm.backends.base import Request, Spec
from genprm.backends.engine import backend as engine
from genprm.backends.engine.paged import PagedSlots
from genprm.backends.engine.pages import PAGE
from genprm.config.settings import Engine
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
    ("family", "key_heads", "dtype", "in_int8", "stored", "tolerance"),
    [
        ("olmo2", 4, torch.float32, False, torch.float32, 1e-4),
        ("llama", 2, torch.float32, False, torch.float32, 1e-4),
        ("llama", 2, torch.bfloat16, False, torch.float16, 0.15),
        ("olmo2", 4, torch.float32, True, torch.uint8, 0.05),
        ("llama", 1, torch.float32, True, torch.uint8, 0.05),
        ("llama", 2, torch.bfloat16, True, torch.uint8, 0.15),
        ("qwen2", 2, torch.float32, True, torch.float32, 1e-4),  # its keys have a bias
        ("qwen2", 2, torch.bfloat16, True, torch.float32, 0.15),
    ],
)
@torch.inference_mode()
def test_pages_give_the_models_logits_as_slots_are_shared_cut_and_lengthened(
    family, key_heads, dtype, in_int8, stored, tolerance
):
    plain, model = twins(family, key_heads, dtype)
    slots, chance = PagedSlots(model, 3, 0, in_int8), random.Random(0)
    for _ in range(25):
        new = {slot: chance.choices(range(99), k=chance.choice([1, 1, 2, 5, 64, 110])) for slot in range(3)}
        while slots.spare({slot: len(slots.tokens[slot]) + len(ids) for slot, ids in new.items()}) < 0:
            slots.fit(slots.spare({}), set())  # one more page
        found = slots.forward(new, dict.fromkeys(new, 1))
        wanted = torch.stack([plain(torch.tensor([slots.tokens[slot]])).logits[0, -1] for slot in new])
        torch.testing.assert_close(found, wanted, atol=tolerance, rtol=0)
        source = chance.randrange(3)
        slots.reuse(chance.randrange(3), source, chance.randint(0, len(slots.tokens[source])))
    assert slots._pages.tables(0)[0].dtype == stored


@torch.inference_mode()
def test_a_common_start_takes_its_memory_once():
    slots = PagedSlots(twins("llama", 2, torch.float32)[1], 4, 10**7, False)
    slots.forward({0: [5] * (10 * PAGE + 3)}, {0: 0})
    for slot in (1, 2, 3):
        slots.reuse(slot, 0, 10 * PAGE + 3)
    assert slots.spare({}) - slots.spare(dict.fromkeys(range(4), 11 * PAGE)) == 14 * PAGE


def converse(tiny, monkeypatch, sizes, pages):
    """Three turns each, on a model that counts as large. Gives the replies, the tokens passed and the pool's size."""
    monkeypatch.setattr(engine, "_LARGE", 0)
    backend = engine.TransformersBackend(Spec("hf", tiny()), None, Engine(dtype="float32", device="cpu", concurrency=8))
    loop.wait(backend.start())
    slots = backend._slots = PagedSlots(backend._slots.model, 8, 0, False)
    passed = []
    slots._pages.grow(pages)
    backend._drafter.guess = lambda *_: []
    slots.model.register_forward_pre_hook(lambda _, inputs: passed.append(inputs[0].numel()))

    async def one(number, size):
        messages = [say("user", f"{number} " + "word " * size)]
        for _ in range(3):
            reply = await backend.complete(Request(tuple(messages), 5, 1.0, seed=number))
            messages += [say("assistant", reply.text), say("user", "more " * size)]
        return messages

    async def work():
        return await asyncio.gather(*(one(number, size) for number, size in enumerate(sizes)))

    return loop.wait(work()), sum(passed), len(slots._pages)


@pytest.mark.parametrize(("sizes", "pages"), [([150] * 8, 30), ([20, 20, 20, 400, 20, 20, 20, 20], 50)])
def test_short_memory_changes_no_reply_and_little_is_read_twice(tiny, monkeypatch, sizes, pages):
    wanted, least, _ = converse(tiny, monkeypatch, sizes, 1000)
    found, passed, size = converse(tiny, monkeypatch, sizes, pages)
    assert found == wanted and size == pages
    assert passed < 1.3 * least


def test_one_sequence_may_outgrow_the_budget(tiny, monkeypatch):
    found, _, size = converse(tiny, monkeypatch, [5, 200, 5], 1)
    assert size > 9 and found == converse(tiny, monkeypatch, [5, 200, 5], 1000)[0]
