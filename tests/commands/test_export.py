import json
from pathlib import Path

import datasets
import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from genprm.commands.export import merge_judge
from genprm.commands.on_runs import open_run
from genprm.judges.card import JudgeCard
from genprm.store.folders import pairs_in
from genprm.training.rows import RowMaker
from tests.helpers import ROOT, SMOL, lines_of, sums, write_jsonl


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


def teach(cli, *words):
    for stage in ("data", "teacher"):
        cli(stage, *words)


def training_rows(folder, format):
    run = open_run([folder, f"sft.format={format}"], None)
    objective = run.objective
    maker = RowMaker(objective.encoder(SMOL), objective.student_format(), 4096)
    return list(maker(pairs_in(run.filter.path / "kept.jsonl")))


@pytest.mark.parametrize("by_a_model", [True, False])
def test_a_data_set_gives_the_same_training_rows_and_splits_with_no_teacher(cli, endpoint, tmp_path, by_a_model):
    rows = [row | {"context": "Work in tens.", "token": "hunter2"} for row in sums(30)]
    source = write_jsonl(tmp_path / "sums.jsonl", rows)
    words = ["smoke", f"data.source={source}", "data.label_count=20", "data.test_problems=4"]
    words += ["data.validation_problems=2", f"teacher.model={endpoint.spec if by_a_model else 'calculator'}"]
    teach(cli, *words, "--out", "first")
    kept = next(pairs_in(open_run(["first"], None).filter.path / "kept.jsonl"))[0]
    write_jsonl(Path("first/corrections.jsonl"), [{"id": kept.id, "first_error": 1, "reason": "No unit."}])
    cli("teacher", "first")
    assert "Name a new folder" in cli("export", "first", "--what", "dataset", "--to", ".", code=2).err
    cli("export", "first", "--what", "dataset", "--to", "shared")
    asked = len(endpoint.bodies)
    teach(cli, "smoke", "data.source=shared", "--out", "second")

    assert len(endpoint.bodies) == asked
    for format in ("compact", "thinkprm"):
        assert len(found := training_rows("second", format)) == 20 and found == training_rows("first", format)
    for split in ("test", "validation"):
        held = [lines_of(open_run([run], None).data.set_file(split).read_text()) for run in ("first", "second")]
        assert [(row["id"], row["steps"], row["correct"]) for row in held[0]] == [
            (row["id"], row["steps"], row["correct"]) for row in held[1]
        ]
    loaded = datasets.load_dataset("shared", cache_dir="datasets")
    assert loaded.num_rows == {"train": 20, "validation": 2, "test": 4}
    assert [row["reasons"][1] for row in loaded["train"] if row["corrected"]] == ["No unit."]
    everything = Path("shared/README.md").read_text() + str([split.to_list() for split in loaded.values()])
    assert not any(private in everything for private in (str(tmp_path), "127.0.0.1", "hunter2"))


def test_the_other_exports_are_read_back_rightly_or_refused(cli, endpoint, tmp_path):
    words = ["smoke", f"data.source={write_jsonl(tmp_path / 'sums.jsonl', sums(8))}", "data.test_problems=0"]
    teach(cli, *words, f"teacher.model={endpoint.spec}", "--out", "run")
    for format in ("compact", "genprm", "direct", "dialogue", "thinkprm"):
        chats = cli("export", "run", f"sft.format={format}").out.strip()
        assert "export --what dataset" in cli("convert", chats, code=2).err
    assert "is a problem" in cli("convert", cli("export", "run", "--what", "replies").out.strip(), code=2).err
    read = lines_of(cli("convert", cli("export", "run", "--what", "stepwise").out.strip()).out)
    assert sorted(row["first_error"] for row in read) == [-1] * 4 + [0] * 4
