import json
from pathlib import Path

from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from genprm.commands.export import merge_judge
from genprm.judges.card import JudgeCard
from tests.helpers import ROOT, SMOL


def test_a_merged_model_that_takes_images_keeps_its_processor():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text, vision = sizes | {"num_key_value_heads": 2, "vocab_size": 8}, sizes | {"image_size": 28, "patch_size": 14}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained("base")
    AutoTokenizer.from_pretrained(SMOL).save_pretrained("base")
    files = {name: json.dumps({"processor_class": "Gemma3Processor"}) for name in ("processor", "preprocessor")}
    for name, content in files.items():
        Path(f"base/{name}_config.json").write_text(content)
    get_peft_model(model, LoraConfig(target_modules=["q_proj"])).save_pretrained("judge")
    card = JudgeCard.read(ROOT / "data/judges/gsm8k")
    card.model_copy(update={"base_model": str(Path("base").resolve())}).write(Path("judge"))
    merge_judge(Path("judge"), Path("merged"))
    assert {name: Path(f"merged/{name}_config.json").read_text() for name in files} == files
