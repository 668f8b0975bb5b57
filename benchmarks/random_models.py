"""Models with random weights and a tokenizer of their own, so that a check needs no download."""

import json
from pathlib import Path

from benchmarks.harness import ROOT, Json
from genprm.models import loading

# In turn: layers, hidden width, the MLP's width, query heads, key heads, vocabulary.
OLMO_2_1B = "olmo2", (16, 2048, 8192, 16, 16, 100352)
SMOLLM2_135M = "llama", (30, 576, 1536, 9, 3, 49152)
TINY = (2, 128, 128, 2, 1, 2048)  # vLLM takes no narrow heads
_SIZES = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_VERDICTS = ["correct incorrect Correct Incorrect wrong Wrong", " correct incorrect Correct Incorrect wrong Wrong"]


def bundled_texts() -> list[str]:
    rows = map(json.loads, (ROOT / "data/problems/solved.jsonl").read_text(encoding="utf-8").splitlines())
    return [f"{row['problem']}\n{row['solution']}" for row in rows]


def _save_tokenizer(folder: Path, size: int) -> None:
    """It learns the bundled problems' words. Fillers make up its size, so that every id has a text."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    learner = ByteLevelBPETokenizer()
    special = ["<|start|>", "<|end|>"]
    learner.train_from_iterator(bundled_texts() + 9 * _VERDICTS, 2000, special_tokens=special, show_progress=False)
    state = json.loads(learner.to_str())
    vocabulary = state["model"]["vocab"]
    vocabulary |= {f"_{token}_": token for token in range(len(vocabulary), size)}
    tokenizer = Tokenizer.from_str(json.dumps(state))
    roles = {"eos_token": "<|end|>", "pad_token": "<|end|>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=_TEMPLATE, **roles).save_pretrained(folder)


def save_model(folder: Path, family: str, sizes: tuple[int, ...]) -> Json:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = dict(zip(_SIZES.split(), sizes, strict=True))
    _save_tokenizer(folder, shape["vocab_size"])
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    config = AutoConfig.for_model(family, max_position_embeddings=4096, **tokens, **shape)
    torch.manual_seed(0)
    with torch.device(loading.placement()[0]):  # a CPU would take half a minute to draw a billion numbers
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    return {"family": family, "parameters": model.num_parameters()}
