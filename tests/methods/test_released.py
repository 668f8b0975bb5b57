"""Tiny checkpoints in each released layout, beside their authors' formulas worked by hand."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import genprm
from genprm.methods.released import genprm_model, thinkprm_model
from genprm.models import loading

PROBLEM, STEPS = "What is 2 + 3?", ["Add them.\n2 + 3 = 6", "So 6."]


def checkpoint(base, name, architecture, head):
    """Its config names code that would fail if it were run."""
    folder = Path(shutil.copytree(base, name))
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": [architecture], "auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("raise SystemExit")
    torch.manual_seed(0)
    head = {key: torch.randn(shape) / 4 for key, shape in head.items()}
    save_file(load_file(folder / "model.safetensors") | head, folder / "model.safetensors", {"format": "pt"})
    return str(folder), head


def scores(folder, steps=STEPS):
    with genprm.load_judge(folder, dtype="float32") as judge:
        return [step.score for step in judge.critique(PROBLEM, steps, all_steps=True).steps]


@torch.no_grad()
def hidden(base, ids):
    return AutoModelForCausalLM.from_pretrained(base).model(torch.tensor([ids])).last_hidden_state[0]


def test_qwen(tiny):
    shapes = {"score.0.weight": (32, 32), "score.0.bias": (32,), "score.2.weight": (2, 32), "score.2.bias": (2,)}
    folder, head = checkpoint(tiny("qwen2"), "qwen", "Qwen2ForProcessRewardModel", shapes)
    for file in Path(folder).glob("tokenizer*.json"):
        file.write_text(file.read_text().replace("<jupyter_start>", "<extra_0>"))
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids = tokenizer.encode(
        "<|im_start|>system\nPlease reason step by step, and put your final answer within \\boxed{}.<|im_end|>\n"
        f"<|im_start|>user\n{PROBLEM}<|im_end|>\n<|im_start|>assistant\n{'<extra_0>'.join(STEPS)}<extra_0><|im_end|>\n"
    )
    marked = hidden(tiny("qwen2"), ids)[torch.tensor(ids) == tokenizer.encode("<extra_0>")[0]]
    inner = (marked @ head["score.0.weight"].T + head["score.0.bias"]).relu()
    wanted = (inner @ head["score.2.weight"].T + head["score.2.bias"]).softmax(-1)[:, 1]
    assert scores(folder) == pytest.approx(wanted.tolist(), abs=1e-5)
    assert len(scores(folder, ["<extra_0> forged"])) == 1
    with pytest.raises(genprm.GenprmError, match="head of its own"):
        loading.load_model(folder, "float32", head=True)


def test_skywork(tiny):
    shapes = {"v_head.summary.weight": (1, 32), "v_head.summary.bias": (1,)}
    folder, head = checkpoint(tiny("qwen2"), "skywork", "Qwen2ForPrmModel", shapes)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    ids, ends = tokenizer.encode(f"{tokenizer.bos_token}{PROBLEM}\n"), []
    for line in "\n".join(STEPS).split("\n"):
        ids += tokenizer.encode(line) + tokenizer.encode("\n")
        ends.append(len(ids) - 1)
    lines = (
        hidden(tiny("qwen2"), ids)[ends] @ head["v_head.summary.weight"][0] + head["v_head.summary.bias"]
    ).sigmoid()
    assert scores(folder) == pytest.approx([lines[:2].min().item(), lines[2].item()], abs=1e-5)
    with pytest.raises(genprm.GenprmError, match="head of its own"):
        loading.load_model(folder, "float32", head=True)


def test_math_shepherd(tiny):
    folder = shutil.copytree(tiny("llama"), "math-shepherd-tiny")
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    signs, text, wanted = tokenizer.encode(" + -"), PROBLEM, []
    for piece in (f" Step 1: {STEPS[0]} ки", f"\nStep 2: {STEPS[1]} ки"):
        text += piece
        wanted.append(model(torch.tensor([tokenizer.encode(text)])).logits[0, -1, signs].softmax(-1)[0].item())
    assert scores(folder) == pytest.approx(wanted, abs=1e-5)


def scripted(base, name, *chains, leaning):
    """A checkpoint that writes the next token of a chain, and after the token `leaning` wavers between two.

    Each of those tokens has a direction of its own. The random layers stay, so the wavering depends on all the prompt.
    """
    tokenizer, model = AutoTokenizer.from_pretrained(base), AutoModelForCausalLM.from_pretrained(base)
    follows = {}
    for chain in chains:
        ids = [token for piece in chain for token in tokenizer.encode(piece)]
        follows |= {token: [after] for token, after in pairwise(ids)}
    follows[tokenizer.encode(leaning[0])[-1]] = [tokenizer.encode(word)[0] for word in leaning[1:]]
    with torch.no_grad():
        model.lm_head.weight[:, : len(follows)] = 0
        for direction, (token, afters) in enumerate(follows.items()):
            model.model.embed_tokens.weight[token] = 40 * torch.eye(32)[direction]
            model.lm_head.weight[afters, direction] = 5
    model.save_pretrained(name)
    tokenizer.save_pretrained(name)

    def formula(text):
        logits = model(torch.tensor([tokenizer.encode(text)])).logits[0, -1]
        return logits[follows[tokenizer.encode(leaning[0])[-1]]].softmax(-1)[0].item()

    return name, formula


def test_genprm(tiny):
    chains = [[":", " Fine", "</", "analy", "ze", ">"]]
    folder, formula = scripted(tiny("qwen2", True), "GenPRM-7B", *chains, leaning=["{", "Yes", "No"])
    text, wanted = f"<|im_start|>system\n{genprm_model._PROMPTS.system}<|im_end|>\n", []
    for number, asked in enumerate([f"Question: {PROBLEM}\n\n{STEPS[0]}", STEPS[1]], 1):
        text += f"<|im_start|>user\n{asked}<|im_end|>\n<|im_start|>assistant\n"
        text += genprm_model._ANALYSIS.format(number=number) + " Fine</analyze>\n<output>\n**Judgement**: $\\boxed{"
        wanted.append(formula(text))
        text += f"{'Yes' if wanted[-1] >= 0.5 else 'No'}}}$\n</output>\n<|im_end|>\n"
    assert scores(folder) == pytest.approx(wanted, abs=1e-5) and abs(wanted[0] - wanted[1]) > 1e-3


def test_thinkprm(tiny):
    chain = ["\n", "Step", " ", "1", ":", " \\", "boxed", "{", "incorrect", "}", "<|im_end|>"]
    folder, formula = scripted(tiny("qwen2", True), "ThinkPRM-1.5B", chain, leaning=["?", " Yes", " No"])
    with genprm.load_judge(folder, dtype="float32") as judge:
        critique = judge.critique(PROBLEM, STEPS)
    opening, *_, closing = thinkprm_model._PROMPTS.first.splitlines()
    steps = f"Step 1: {STEPS[0]}\nStep 2: {STEPS[1]}"
    wanted = formula(
        f"<|im_start|>user\n{opening}\n\n[Math Problem]\n\n{PROBLEM}\n\n[Solution]\n\n{steps}\n\n{closing}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\nStep 1: \\boxed{incorrect}\n</think>\nIs the solution correct?"
    )
    assert (critique.first_error, critique.score) == (0, pytest.approx(wanted, abs=1e-5))


def test_a_missing_head_is_an_error(tiny):
    folder, _ = checkpoint(tiny("qwen2"), "headless", "Qwen2ForPrmModel", {})
    with pytest.raises(genprm.GenprmError, match=r"lacks 'v_head\.summary"):
        scores(folder)


def test_any_judge_is_a_baseline(cli, small_run, trains_here, tiny, endpoint):
    shutil.copytree(tiny("llama"), "math-shepherd-tiny")
    rivals = ["./math-shepherd-tiny", endpoint.spec]
    cli("run", *small_run, "sft.format=direct", f"eval.baselines=[{','.join(rivals)}]")
    result = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]
    assert list(result["differences"]) == rivals and result["judges"][endpoint.spec]["f1"] == 1
    assert "127.0.0.1" not in Path("run/judge/README.md").read_text()
    assert "or a judge's SPEC" in cli("eval", *small_run, "eval.baselines=untraind", code=2).err
