"""Every `sh` and `python` block of the manual runs as it is written, with small models in place of the recipes' own.

A `make` line is expanded by make, and its genprm commands are run. What installs, tests or benchmarks is only expanded,
and a line that needs a GPU is run with --dry-run. A bundled judge keeps its card, on a tiny base and adapter.
"""

import json
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from genprm.backends import spec
from genprm.commands import on_runs
from genprm.store.migrate import open_recipe
from tests.helpers import ROOT, SMOL, any_teacher, lines_of, serving, sums, sums_policy, write_jsonl

BLOCKS = {
    page.stem: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.stem != "own-logs"  # which pipeline/test_update.py follows
    and (blocks := re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.fixture(scope="session")
def small_judges(tiny, lender, tmp_path_factory):
    """A copy of data/judges with other weights. The base is silent; with its adapter, its every reply is `wrong`."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    root = tmp_path_factory.mktemp("bundled")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny()), AutoTokenizer.from_pretrained(tiny())
    (wrong,) = tokenizer.encode("wrong")
    # Channel 0 stands for any other token, 1 for `wrong`, and 2 is written by the adapter alone.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_(any(part in name for part in ("norm", "gate_proj", "up_proj")))
        model.model.embed_tokens.weight[:, 0] = 1
        model.model.embed_tokens.weight[wrong, :2] = torch.tensor([0, 1])
        model.lm_head.weight[tokenizer.eos_token_id, :2] = torch.tensor([10, 40])
        model.lm_head.weight[wrong, 2] = 20
        model.save_pretrained(root / "base")
        tokenizer.save_pretrained(root / "base")
        lora = LoraConfig(r=1, lora_alpha=1, target_modules=["down_proj"], layers_to_transform=[1])
        adapted, layer = get_peft_model(model, lora), model.model.layers[1].mlp.down_proj
        layer.lora_A.default.weight.fill_(1 / 64)
        layer.lora_B.default.weight[2] = 1 / 32
    lender.idle[str(root / "base")] = []
    for card in ROOT.glob("data/judges/*/genprm.json"):
        copy = root / card.relative_to(ROOT)
        adapted.save_pretrained(copy.parent)
        moved = {"base_model": str(root / "base"), "base_commit": None}
        copy.write_text(json.dumps(json.loads(card.read_text()) | moved))
    return root


@pytest.fixture
def shrunk(monkeypatch, tiny, endpoint, trains_here, small_judges):
    """The bundled recipes on a few sums, and files with the names that the manual uses."""
    rows = [{"problem": row["problem"], "answer": row["answer"]} for row in sums(16)]
    for name in ("problems.jsonl", "one.jsonl", "solutions.jsonl", "genrm-all.jsonl"):
        write_jsonl(Path(name), rows if name == "problems.jsonl" else sums(24))
    for name in ("mr-gsm8k/half.json", "processbench/gsm8k.json"):
        Path(name).parent.mkdir()
        write_jsonl(Path(name), sums(34)[-4:])
    write_jsonl(Path("predictions.jsonl"), [{"id": row["id"], "first_error": 0} for row in sums(24)])
    write_jsonl(Path("pairs.jsonl"), [{"prompt": "Q", "chosen": "1", "rejected": "2"}])
    endpoint.answer = lambda body: (sums_policy if body["model"] == "policy" else any_teacher)(body)
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)

    def open_small(name, overrides, plan, out):
        small = [f"sft.model={tiny()}", "sft.format=direct", "data.test_problems=2", "eval.max_tokens=2"]
        small += ["grpo.steps=1", "grpo.prompts=2", "grpo.max_tokens=2", "filter.min_kept=1", "data.test_source="]
        if name in ("quickstart", "gsm8k"):
            small += ["data.source=problems.jsonl", "policy.model=openai:policy", "policy.seed=0"]
        else:
            small += [f"policy.model={tiny()}", f"data.label_count={'' if 'data.label_count=' in overrides else 12}"]
        if name in ("distil", "distil-3b", "self-taught"):
            small += [f"teacher.model={endpoint.spec}", "sft.solve_first=false", "sft.top_layers=1"]
            small += ["data.source=solutions.jsonl", "eval.benchmarks=", "data.validation_source="]
            small += ["data.validation_problems=2", "data.texts="]
        if name.startswith("data/runs/"):  # a run's own settings, which are small already
            small = []
        small += ["data.validation_problems=4"] * any("validation_problems" in each for each in overrides)
        small += ["data.label_count=24"] * any("active.candidates" in each for each in overrides)
        sources = [each for each in overrides if each.startswith("data.source")]
        return open_recipe(name, [*overrides, *small, *sources], plan, out)

    monkeypatch.setattr(on_runs, "open_recipe", open_small)
    monkeypatch.setattr(spec, "shipped", lambda name, _: small_judges / "data/judges" / name.partition(":")[2])


def commands_of(words):
    if words[0] != "make":
        return [words]
    expanded = subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert expanded.strip()
    found = [shlex.split(line.removesuffix(">&2")) for line in expanded.splitlines() if "/bin/genprm " in line]
    return [command + ["--dry-run"] * ("EXTRAS=vllm" in words) for command in found]


def run_command(cli, command):
    assert Path(command[0]).name == "genprm"
    waits = any("=files:" in word for word in command)
    printed = cli(*command[1 : command.index(">") if ">" in command else None], code=3 if waits else 0).out
    if "bundled:gsm8k" in command:
        found = {(row["status"], row["first_error"], row["steps"][0]["rationale"]) for row in lines_of(printed)}
        assert found == {("ok", 0, "wrong")}


@pytest.mark.parametrize("page", BLOCKS)
def test_the_examples_run(cli, shrunk, tiny, endpoint, page):
    if page != "README" and any(re.search("runs/quickstart|solve quickstart", text) for _, text in BLOCKS[page]):
        cli("run", "eval.baselines=[]")
    with ExitStack() as servers:
        renamed = {SMOL: tiny(), "http://127.0.0.1:11434/v1": endpoint.url}
        for kind, text in BLOCKS[page]:
            for line in [text] if kind == "python" else text.splitlines():
                for written, actual in renamed.items():
                    line = line.replace(written, actual)
                if kind == "python":
                    exec(line, {})
                elif setting := re.fullmatch(r'(\w+)="(.*)"', line):
                    renamed[f"${setting[1]}"] = setting[2]
                elif (words := shlex.split(line, comments=True))[-1] == "&":
                    renamed["127.0.0.1:8000"] = servers.enter_context(serving(*words[2:-1])).url.removeprefix("http://")
                elif words[0] in ("echo", "curl"):
                    subprocess.run(line, shell=True, check=True, capture_output=True)
                else:
                    for command in commands_of(words):
                        run_command(cli, command)
