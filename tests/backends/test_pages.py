import random

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from genprm.backends.engine.slots import slots_for


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-3), (torch.bfloat16, 0.15)])
@torch.inference_mode()
def test_a_paged_cache_gives_the_models_logits_as_slots_are_copied_cut_and_lengthened(dtype, tolerance):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = AutoConfig.for_model("olmo2", vocab_size=99, eos_token_id=2, initializer_range=0.1, **sizes)
    plain = AutoModelForCausalLM.from_config(config).to(dtype).eval()
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config.to_dict())).to(dtype).eval()
    model.load_state_dict(plain.state_dict())
    slots, chance = slots_for(model, 3, 3 * 200 * 256, large=True), random.Random(0)
    for _ in range(25):
        new = {slot: chance.choices(range(99), k=chance.choice([1, 1, 3, 5, 70])) for slot in range(3)}
        usable = slots.fit(max(map(len, slots.tokens)) + 70, set())
        new = {slot: ids for slot, ids in new.items() if slot < usable}
        found = slots.forward(new, dict.fromkeys(new, 1))
        wanted = torch.stack([plain(torch.tensor([slots.tokens[slot]])).logits[0, -1] for slot in new])
        torch.testing.assert_close(found, wanted, atol=tolerance, rtol=0)
        source = chance.randrange(usable)
        slots.reuse(chance.randrange(usable), source, chance.randint(0, len(slots.tokens[source])))
    assert slots._layers[0].dtype == torch.float16
