import asyncio

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from torch.overrides import TorchFunctionMode

import genprm
from genprm.backends.base import Request, Spec
from genprm.backends.engine.backend import TransformersBackend
from genprm.backends.engine.drafts import Drafter, copied
from genprm.backends.engine.packed import PackedSlots
from genprm.backends.engine.slots import longest_shared, shared_length
from genprm.backends.spec import open_client
from genprm.config.settings import Engine
from genprm.formats.base import WORDS
from genprm.models import loading
from genprm.records import say
from genprm.runtime import loop

EXACT = Engine(dtype="float32", device="cpu", concurrency=3)


def all_at_once(target, requests):
    async def work():
        await target.start()
        return await asyncio.gather(*map(target.complete, requests))

    return loop.wait(work())


@pytest.mark.parametrize(
    ("family", "device"),
    [
        *((family, "cpu") for family in ("llama", "qwen2", "qwen3", "gemma2", "gpt_neox", "olmo2", "granite")),
        *((family, "gpu") for family in ("llama", "qwen3")),
    ],
)
def test_batched_replies_equal_plain_generate(tiny, family, device):
    """More requests than slots, shared prefixes, prompts read in pieces, and second turns."""
    backend, model = (
        TransformersBackend(Spec("hf", tiny(family)), None, EXACT),
        loading.load_model(tiny(family), "float32"),
    )
    if device == "gpu":  # its way of grouping attention calls
        loop.wait(backend.start())
        backend._slots._on_cpu, backend.start = False, lambda: asyncio.sleep(0)
    texts = ["short", "long " * 700, "long " * 300 + "tail", "short", "other " * 40]
    requests = [Request((say("user", text),), max_tokens=4 + n) for n, text in enumerate(texts)]
    for _ in range(2):
        replies = all_at_once(backend, requests)
        for request, reply in zip(requests, replies, strict=True):
            ids = torch.tensor([backend.encoder.prompt(request.messages)])
            plain = model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=request.max_tokens, do_sample=False
            )
            assert reply.text == backend.encoder.decode(plain[0, ids.shape[1] :])
        requests = [
            Request((*q.messages, say("assistant", a.text), say("user", "more")), 5)
            for q, a in zip(requests, replies, strict=True)
        ]


@given(st.lists(st.lists(st.integers(0, 1), max_size=5), min_size=1), st.lists(st.integers(0, 1), max_size=5))
def test_the_slot_that_shares_most_is_found(held, ids):
    assert longest_shared(held, ids) == max((shared_length(each, ids), slot) for slot, each in enumerate(held))


def test_sequences_wait_their_turn_when_memory_is_short(tiny):
    requests = [Request((say("user", "word " * size),), max_tokens=3) for size in (5, 6, 400, 7, 900, 8)]
    roomy, cramped = (TransformersBackend(Spec("hf", tiny()), None, EXACT) for _ in range(2))
    loop.wait(cramped.start())
    cramped._slots._budget = 600

    async def work():
        return await asyncio.gather(*map(cramped.complete, requests))

    assert loop.wait(work()) == all_at_once(roomy, requests)


def test_a_score_does_not_depend_on_the_batch(tiny, monkeypatch):
    short, long = ("p", ["1 + 1 = 2", "so 2"]), ("q " * 60, ["a long step " * 20] * 3)
    scores = []
    for batch in ([short], [long, short]):
        monkeypatch.setenv("GENPRM_CACHE", f"cache{len(batch)}")
        with genprm.load_judge(tiny(), format="direct", dtype="float32") as judge:
            scores.append([step.score for step in judge.critique_many(batch, all_steps=True)[-1].steps])
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_verdict_probabilities_are_the_models(tiny):
    backend = TransformersBackend(Spec("hf", tiny()), None, EXACT)
    request = Request((say("user", "q"), say("assistant", "Verdict:")), 1, words=WORDS)
    (reply,) = all_at_once(backend, [request])
    wanted = (
        loading.load_model(tiny(), "float32")(torch.tensor([backend.encoder.prompt(request.messages)]))
        .logits[0, -1]
        .softmax(-1)
    )
    assert reply.odds[0][1:] == pytest.approx(wanted[list(backend.encoder.verdict_ids(WORDS)[0])].tolist(), rel=1e-3)


def as_on_a_gpu(tiny, concurrency):
    """The engine on a CPU, taking the branches that it takes on a GPU."""
    backend = TransformersBackend(Spec("hf", tiny()), None, EXACT.model_copy(update={"concurrency": concurrency}))
    loop.wait(backend.start())
    backend.device, backend._slots._on_cpu, backend.start = "cuda", False, lambda: asyncio.sleep(0)
    return backend


def varied_requests(count):
    ways = [(0.8, None, None), (1.0, 0.9, 50), (None, None, None), (0.7, None, 40)]
    return [
        Request((say("user", "word " * (n % 7)),), 1 + n % 5, *ways[n % 4], seed=n, words=WORDS) for n in range(count)
    ]


def assert_same_replies(found, wanted):
    assert [reply.text for reply in found] == [reply.text for reply in wanted]
    odds = [[number for reply in replies for each in reply.odds for number in each] for replies in (found, wanted)]
    assert odds[0] and odds[0] == pytest.approx(odds[1], rel=1e-3)


class Waits(TorchFunctionMode):
    """Counts the calls that would wait for a GPU: reads, and indexing by a list or a mask."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        self.count += name in ("tolist", "item", "cpu", "numpy", "nonzero", "__int__", "__float__", "__bool__")
        if name in ("__getitem__", "__setitem__"):
            parts = arguments[1] if isinstance(arguments[1], tuple) else [arguments[1]]
            self.count += any(isinstance(part, list) or getattr(part, "dtype", None) == torch.bool for part in parts)
        return function(*arguments, **options or {})


@pytest.mark.parametrize("count", [4, 64])
def test_a_step_waits_for_the_device_once_and_a_sample_ignores_its_neighbours(tiny, count):
    backend, requests, waits = as_on_a_gpu(tiny, count), varied_requests(count), []
    step = backend._step

    def counted(waiting):
        with Waits() as seen:
            done = step(waiting)
        waits.append((seen.count, len(done) + len(backend._running)))
        return done

    backend._step = counted
    replies = all_at_once(backend, requests)
    assert {number for number, _ in waits} == {1} and max(batch for _, batch in waits) >= 0.75 * count
    alone = TransformersBackend(Spec("hf", tiny()), None, EXACT.model_copy(update={"concurrency": 1}))
    assert_same_replies(replies[-6:], all_at_once(alone, requests[-6:]))


def test_a_few_sequences_in_far_slots_do_not_read_the_idle_ones(tiny):
    backend, requests = as_on_a_gpu(tiny, 16), varied_requests(3)
    backend._free.reverse()
    replies = all_at_once(backend, requests)
    assert backend._slots._padded and not len(backend._slots._single)
    assert_same_replies(replies, all_at_once(TransformersBackend(Spec("hf", tiny()), None, EXACT), requests))


def test_when_memory_runs_out_the_batch_is_halved_and_no_request_is_lost(tiny, monkeypatch):
    monkeypatch.setattr(loading, "release_memory", lambda: None)  # a collection takes long among all the tests
    backend, requests, passes = as_on_a_gpu(tiny, 16), varied_requests(20), []
    wanted = all_at_once(backend, requests)

    def run_out(*_):
        """In the middle of a pass, and only once some replies are half written."""
        passes.append(1)
        if len(passes) > 2 and backend._slots.count > most:
            raise torch.OutOfMemoryError

    backend._slots.model.model.layers[1].register_forward_pre_hook(run_out)
    most = 4
    assert_same_replies(all_at_once(backend, requests), wanted)
    assert backend._slots.count == 4
    most = 0
    with pytest.raises(genprm.GenprmError, match="even on one sequence"):
        all_at_once(backend, requests)
    most = 16
    assert_same_replies(all_at_once(backend, requests), wanted)
    assert backend._slots.count == 16


def save_adapter(base, folder, seed):
    torch.manual_seed(seed)
    lora = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    get_peft_model(loading.load_model(base, "float32"), lora).save_pretrained(folder)


def test_an_adapter_retrained_in_place_shares_no_cached_reply(tiny, tmp_path):
    texts = []
    for seed in (1, 2):
        save_adapter(tiny(), tmp_path / "adapter", seed)
        client = open_client(Spec("hf", tiny()), EXACT, tmp_path / "adapter")
        texts += [reply.text for reply in all_at_once(client, [Request((say("user", "q"),), 8)])]
        assert client.usage.stored == 0
    assert texts[0] != texts[1]


def test_an_adapter_that_matches_nothing_is_an_error_at_start(tiny, tmp_path):
    save_adapter(tiny(), tmp_path, 1)
    weights = tmp_path / "adapter_model.safetensors"
    save_file({name.replace("layers", "blocks"): value.clone() for name, value in load_file(weights).items()}, weights)
    with pytest.raises(genprm.GenprmError, match="matches no layer"):
        loop.wait(TransformersBackend(Spec("hf", tiny()), tmp_path, EXACT).start())


@pytest.mark.parametrize("temperature", [None, 1.0])
def test_drafts_save_passes_and_change_no_reply(tiny, monkeypatch, temperature):
    """The same request again and again, so that the guesses become right."""
    request = Request((say("user", "one two three " * 5),), 12, temperature)
    with monkeypatch.context() as patch:
        patch.setattr(PackedSlots, "rewinds", False)
        wanted = all_at_once(TransformersBackend(Spec("hf", tiny()), None, EXACT), [request])[0]
    backend, passes = TransformersBackend(Spec("hf", tiny()), None, EXACT), []
    loop.wait(backend.start())
    backend._slots.model.register_forward_hook(lambda *_: passes.append(1))
    for _ in range(4):
        passes.clear()
        assert loop.wait(backend.complete(request)) == wanted
    assert len(passes) == 2


def test_a_draft_follows_the_longest_match():
    assert copied([9, 9, 9, 1, 2, 3, 4, 7, 2, 5, 6, 1, 2], 2) == [3, 4]
    assert copied([1, 2, 3, 4, 5, 6], 2) == []


def test_a_full_batch_gets_copies_only_from_a_model_that_copies(tiny):
    drafter = Drafter(encoder := loading.load_encoder(tiny()))
    asked = encoder.text("So they need 97 * 58 = 5626 pens. Check 97")
    assert drafter.guess(asked, 6, spare=0) == []
    for number in range(1000, 1400, 7):
        ids = encoder.text(f"So it is {number} + {number * 37} in all. Check 1")
        for token in encoder.text(f"{number}+{number * 37}")[1:]:
            drafter.note(ids, token)
            ids.append(token)
    assert encoder.decode(drafter.guess(asked, 6, spare=0)) == "*5"


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])
def test_a_start_that_all_share_is_read_from_one_slot_and_changes_no_logit(tiny, family):
    model, start = loading.load_model(tiny(family), "float32").eval(), list(range(3, 43))
    rows = {slot: [*start, *[slot] * slot, 7] for slot in (1, 2, 3, 4, 6, 7, 8, 9)}
    with torch.inference_mode():
        wanted = torch.stack([model(torch.tensor([ids])).logits[0, -1] for ids in rows.values()])
        slots = PackedSlots(model, 10, 10**7)
        slots.fit(64, set())
        slots.forward({0: [9, 9], **{slot: ids[:-1] for slot, ids in rows.items()}}, dict.fromkeys(range(10), 0))
        found = slots.forward({slot: [7] for slot in rows}, dict.fromkeys(rows, 1))
    assert slots._common == (1, 40)
    torch.testing.assert_close(found, wanted)


def test_where_arithmetic_is_slow_a_habit_that_often_breaks_is_not_drafted(tiny):
    quick, slow = (Drafter(loading.load_encoder(tiny()), slow) for slow in (False, True))
    for drafter in (quick, slow):
        for token in ([4] * 5 + [5]) * 300 + [4] * 3:
            drafter.note([1, 2, 3], token)
    assert [drafter.guess([1, 2, 3], 6, spare=0) for drafter in (quick, slow)] == [[4], []]
    assert slow.guess([1, 2, 3], 6, spare=1) == [4]
