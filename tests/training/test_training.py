import json
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig

from genprm.config.settings import Recipe, Sft
from genprm.errors import GenprmError
from genprm.models import loading, torch_hooks
from genprm.records import say
from genprm.training import job, lower_layers, memory, packing, worker
from genprm.training.launch import batch_plan, check_trainer_arguments, launch, write_job
from genprm.training.objective import Objective
from genprm.training.trainer import collate, fit_rows
from tests.helpers import ROOT, write_jsonl


@pytest.fixture
def prepare(tmp_path, tiny):
    def make(name, base=None, **overrides):
        base, folder = base or tiny(), tmp_path / name
        folder.mkdir(exist_ok=True)
        encoder = loading.load_encoder(base)
        pairs = [
            encoder.training_row([say("user", "q " * n), say("assistant", "<think>\n" + "a " * n)]) for n in range(1, 5)
        ]
        rows = [{"input_ids": ids, "labels": labels} for ids, labels in pairs]
        write_jsonl(folder / "rows.jsonl", rows)
        settings = Sft(
            **{"model": base, "epochs": 4, "batch_size": 4, "dtype": "float32", "learning_rate": 0.01} | overrides
        )
        write_job(folder, base, Objective(Recipe(sft=settings.model_copy(update={"micro_batch_size": 2}))))
        return folder, settings, rows

    return make


class ByTokens(Objective):
    """Trains on a CPU as on a GPU. The second process has room for one row a pass, and the first for several."""

    def fit(self, job):
        model, rows = job.new_model(), job.rows("rows")
        job.tokens_a_pass = 3 * len(rows[-1]["input_ids"]) if job.leads else 1
        fit_rows(job, model, rows)
        return model


def losses(folder):
    return [loss for _, loss in json.loads((folder / "training.json").read_text())["loss"]]


@pytest.mark.parametrize(("family", "thinking"), [("llama", False), ("qwen2", False), ("qwen3", True)])
def test_the_loss_is_the_models_own_and_only_the_adapter_moves(prepare, tiny, family, thinking):
    folder, _, rows = prepare("job", base := tiny(family, thinking))
    worker.train(folder)
    plain = loading.load_model(base, "float32")
    before = plain(**collate(rows)).loss.item()
    assert losses(folder)[0] == pytest.approx(before, rel=1e-4)
    tuned = PeftModel.from_pretrained(plain, folder / "judge")
    assert tuned(**collate(rows)).loss.item() < before - 0.1
    assert all("lora_" in name for name in load_file(folder / "judge/adapter_model.safetensors"))
    assert len({file.stat().st_mode for file in (folder / "judge").iterdir()}) == 1


def test_a_model_is_saved_on_a_mount_that_has_no_modes(tiny, tmp_path, monkeypatch):
    model = loading.load_model(tiny(), "float32")
    monkeypatch.setattr(loading.shutil, "copymode", Mock(side_effect=PermissionError))
    loading.save_model(model, tmp_path / "saved")
    assert load_file(tmp_path / "saved/model.safetensors")


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])
def test_a_base_model_trains_and_its_adapter_loads(prepare, tiny, family):
    folder, _, rows = prepare("job", base := tiny(family))
    worker.train(folder)
    plain, tuned = (loading.load_model(base, "float32", adapter) for adapter in (None, folder / "judge"))
    assert tuned(**collate(rows)).loss.item() < plain(**collate(rows)).loss.item() - 0.1


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_bfloat16_has_the_same_loss_and_attends_in_float32(prepare, tiny, monkeypatch, family):
    used, attention = set(), packing.attention

    def noted(*arguments, **options):
        output = attention(*arguments, **options)
        used.add(output.dtype)
        return output

    monkeypatch.setattr(packing, "attention", noted)
    folder, _, rows = prepare("job", base := tiny(family), dtype="bfloat16", epochs=1)
    worker.train(folder)
    assert losses(folder)[0] == pytest.approx(
        loading.load_model(base, "float32")(**collate(rows)).loss.item(), rel=0.01
    )
    assert used == {torch.float32}


def test_a_run_that_resumes_ends_where_an_unbroken_one_does(prepare, monkeypatch):
    whole, broken = prepare("whole")[0], prepare("broken")[0]
    worker.train(whole)
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", -1)
    steps = []

    def interrupt(self, args, state, control, **_):
        steps.append(state.global_step)
        if len(steps) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(job.Watch, "on_step_begin", interrupt)
    with pytest.raises(KeyboardInterrupt):
        worker.train(broken)
    (broken / "checkpoints/rows/checkpoint-3").mkdir()  # as if killed while saving
    worker.train(broken)
    assert steps == [0, 1, 2, 2, 3]
    torch.testing.assert_close(*(load_file(f / "judge/adapter_model.safetensors") for f in (whole, broken)))


def test_two_ranks_train_at_the_same_global_batch(prepare):
    alone, (spread, settings, _) = prepare("alone")[0], prepare("spread", processes=2)
    worker.train(alone)
    launch(spread, settings.model, Objective(Recipe(sft=settings)))
    assert json.loads((spread / "job.json").read_text())["plan"] == [2, 2, 1]
    assert losses(spread) == pytest.approx(losses(alone), rel=1e-3)


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    check_trainer_arguments(Sft(processes=2))
    with pytest.raises(GenprmError, match="is 4, but each needs a GPU, and PyTorch sees 2"):
        check_trainer_arguments(Sft(processes=4))


def test_two_processes_under_fsdp_keep_in_step_and_give_one_processes_adapter_and_resume(prepare, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    alone, (spread, settings, _) = prepare("alone")[0], prepare("spread", processes=2, fsdp=True)
    worker.train(alone)
    wanted = load_file(alone / "judge/adapter_model.safetensors")
    for _ in range(2):  # the second time from the last checkpoint alone
        launch(spread, settings.model, ByTokens(Recipe(sft=settings)))
        adapter = spread / "judge/adapter_model.safetensors"
        torch.testing.assert_close(load_file(adapter), wanted, atol=1e-4, rtol=1e-3)
        adapter.unlink()
    assert len(list(spread.glob("checkpoints/rows/*/pytorch_model_fsdp_0/*.distcp"))) == 2


@pytest.mark.parametrize("top_layers", [None, 1])
def test_qlora_trains_on_4_bits_and_its_adapter_helps_the_whole_model(prepare, tiny, top_layers):
    folder, _, rows = prepare("job", qlora=True, epochs=8, top_layers=top_layers)
    student = job.Job(folder).new_model()
    assert {weight.dtype for name, weight in student.named_parameters() if "base_layer" in name} == {torch.uint8}
    worker.train(folder)
    plain, tuned = (loading.load_model(tiny(), "float32", adapter) for adapter in (None, folder / "judge"))
    assert tuned(**collate(rows)).loss.item() < plain(**collate(rows)).loss.item() - 0.1


def test_a_student_that_will_not_fit_is_told_what_to_change(tmp_path, capfd):
    sizes = {"hidden_size": 5120, "intermediate_size": 27648, "num_hidden_layers": 64, "vocab_size": 152064}
    AutoConfig.for_model("qwen2", num_attention_heads=40, num_key_value_heads=8, **sizes).save_pretrained("32b")
    whole, rounded = (memory.estimate("32b", Sft(qlora=each), "bfloat16", 16384, 4096) for each in (False, True))
    assert (round(whole.weights / 1e9), round(rounded.weights / 1e9)) == (66, 19)  # 32.8 billion parameters
    assert memory.estimate("32b", Sft(), "bfloat16", 16384, 4096, shards=4).weights == whole.weights / 4
    with pytest.raises(GenprmError, match=r"65\.5 GB, and the GPU has 24\.0 GB: set sft.qlora=true.*sft.fsdp=true"):
        memory.check_fit("32b", Sft(), whole, True, 24e9, on_gpu=True)
    memory.check_fit("32b", Sft(qlora=True), rounded, True, 24e9, on_gpu=True)
    assert "sft.micro_batch_size=1" in capfd.readouterr().err


def test_the_estimate_comes_before_the_weights(prepare, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda *_: 1e6)
    monkeypatch.setattr(loading, "load_model", None)
    with pytest.raises(GenprmError, match="qlora=true"):
        worker.train(prepare("job")[0])


def test_trainer_arguments_pass_through(prepare):
    folder = prepare("job", trainer={"max_steps": 2})[0]
    worker.train(folder)
    assert len(losses(folder)) == 2


@pytest.mark.parametrize(
    ("batch", "micro", "devices", "plan"), [(64, 4, 8, (8, 4, 2)), (16, 4, 3, (2, 4, 2)), (6, 4, 1, (1, 3, 2))]
)
def test_batch_plan(batch, micro, devices, plan):
    assert batch_plan(batch, micro, devices) == plan


@given(st.lists(st.integers(1, 50), min_size=1, max_size=12), st.integers(1, 200), st.integers(0, 12))
def test_passes_hold_every_row_once_within_their_tokens_and_are_as_many_as_asked(sizes, tokens, more):
    count = min(len(sizes), len(packing.within(sizes, tokens)) + more)
    parts = packing.within(sizes, tokens, count)
    assert len(parts) == count and sorted(row for part in parts for row in part) == list(range(len(sizes)))
    assert all(len(part) == 1 or len(part) * max(sizes[row] for row in part) <= tokens for part in parts)


@pytest.mark.parametrize(
    ("family", "changes"),
    [("llama", {}), ("gemma2", {}), ("qwen3", {"dtype": "bfloat16", "trainer": {"gradient_checkpointing": True}})],
)
def test_passes_by_tokens_learn_what_passes_by_rows_do(prepare, tiny, monkeypatch, family, changes):
    by_rows, (by_tokens, settings, _) = (prepare(name, tiny(family), epochs=3, **changes) for name in "ab")
    worker.train(by_rows[0])
    calls, attention = [], packing.attention
    monkeypatch.setattr(
        packing, "attention", lambda *rows, **how: calls.append(len(rows[0])) or attention(*rows, **how)
    )
    write_job(by_tokens, settings.model, ByTokens(Recipe(sft=settings)))
    worker.train(by_tokens)
    assert losses(by_tokens) == pytest.approx(losses(by_rows[0]), rel=0.01 if changes else 1e-4)
    assert set(calls) == (set() if family == "gemma2" else {3, 1})  # rows in a call; a sliding window is not packed


def test_on_a_gpu_a_pass_grows_with_the_memory_from_one_row_to_a_step(prepare, monkeypatch):
    folder, settings, rows = prepare("job", batch_size=16)
    monkeypatch.setattr(job, "new_student", lambda *_: Mock())

    def planned(room, limit=None):
        monkeypatch.setattr(memory, "capacity", lambda *_: room)
        write_job(
            folder, settings.model, Objective(Recipe(sft=settings.model_copy(update={"micro_batch_size": limit})))
        )
        work = job.Job(folder)
        work.device = "cuda"
        work.new_model()
        arguments = work.whole_steps
        return work.tokens_a_pass / len(rows[-1]["input_ids"]), arguments.get("per_device_train_batch_size")

    assert [planned(2e7), planned(8e10), planned(8e10, limit=2)] == [(1, 16), (16, 16), (2, None)]
    assert 4 < planned(2e8)[0] < 16


@pytest.mark.parametrize("attend", [packing.attend, packing.attend_at_once])
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt_neox"])
def test_a_pack_has_the_logits_and_gradients_of_separate_rows(tiny, family, attend):
    rows = [[5, 6, 7, 8, 9], [5, 6, 1, 8, 9, 3, 3], [5, 6, 7], [5, 6, 7, 8, 9], [2, 6, 7], [5, 6, 1, 8, 9, 3, 3, 4]]
    batch = collate([{"input_ids": ids, "labels": ids} for ids in rows])
    model, marks, results = loading.load_model(tiny(family), "float32"), batch["labels"] >= 0, []

    def note(part):
        logits = model(**part.arguments, use_cache=False).logits.flatten(0, 1)[part.places[marks]]
        results.append([logits, *torch.autograd.grad(logits.square().mean(), list(model.parameters()))])

    with torch_hooks.attending(model, "packed", attend):
        note(pack := packing.packed(batch))
    note(packing.whole(batch))
    assert pack.arguments["input_ids"].tolist() == [[5, 6, 7, 8, 9, 1, 8, 9, 3, 3, 2, 6, 7, 4]]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("family", "dtype"), [("llama", "float32"), ("gpt_neox", "float32"), ("qwen3", "bfloat16")])
def test_the_layers_below_the_adapter_run_in_the_first_epoch_only(prepare, tiny, monkeypatch, family, dtype):
    calls, counts, folders, new_model = [], [], [], job.Job.new_model

    def watched(self):
        model = new_model(self)
        model.get_base_model().base_model.layers[0].mlp.register_forward_hook(lambda *_: calls.append(1))
        return model

    monkeypatch.setattr(job.Job, "new_model", watched)
    for most in (10**9, 0):
        monkeypatch.setattr(lower_layers, "_MOST_BYTES", most)
        folders.append(prepare(f"job-{most}", tiny(family), top_layers=1, dtype=dtype)[0])
        worker.train(folders[-1])
        counts.append(len(calls))
        calls.clear()
    assert 0 < 2 * counts[0] <= counts[1]
    assert losses(folders[0]) == pytest.approx(losses(folders[1]), rel=1e-4 if dtype == "float32" else 1e-2)


@pytest.mark.skipif(loading.placement("cpu", "fastest")[1] != "int8", reason="needs AVX2")
@pytest.mark.parametrize("settings", [{}, {"top_layers": 1}, {"trainer": {"gradient_checkpointing": True}}])
def test_int8_learns_what_float32_does(prepare, settings):
    exact, rounded = (prepare(dtype, dtype=dtype, **settings)[0] for dtype in ("float32", "fastest"))
    student = job.Job(rounded).new_model()
    assert not any(weight.numel() for name, weight in student.named_parameters() if "base_layer.weight" in name)
    worker.train(exact)
    worker.train(rounded)
    gains = [losses(folder)[0] - losses(folder)[-1] for folder in (exact, rounded)]
    assert gains[1] == pytest.approx(gains[0], rel=0.1)


@pytest.mark.parametrize(("size", "shared"), [(2, 4), (3, 1)])
def test_rows_of_one_problem_share_a_pass(size, shared):
    problems = [0, 0, 1, 2, 2, 3, 3, 3, 4, 5, 5]
    rows = [{"input_ids": [problem, 9, number], "labels": [-100, 9, number]} for number, problem in enumerate(problems)]
    ordered = packing.in_groups(rows, size, seed=0)
    assert sorted(ordered, key=lambda row: row["input_ids"][2]) == rows != ordered
    passes = [[row["input_ids"][0] for row in ordered[start : start + size]] for start in range(0, len(rows), size)]
    assert sum(part == part[:1] * size for part in passes) == shared
