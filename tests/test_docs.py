"""Every `sh` and `python` block of the manual runs as it is written, with small models in place of the recipes' own.

A `make` line is expanded by make, and its genprm commands are run. What installs, tests or benchmarks is only expanded,
and a line that needs a GPU is run with --dry-run. The calculator stands in for the bundled judge.
"""

import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from genprm.config import recipes
from tests.helpers import ROOT, SMOL, any_teacher, serving, sums, sums_policy, write_jsonl

BLOCKS = {
    page.stem: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (blocks := re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.fixture
def shrunk(monkeypatch, tiny, endpoint, trains_here):
    """The bundled recipes on a few sums, and files with the names that the manual uses."""
    rows = [{"problem": row["problem"], "answer": row["answer"]} for row in sums(16)]
    for name in ("problems.jsonl", "one.jsonl", "solutions.jsonl", "genrm-all.jsonl"):
        write_jsonl(Path(name), rows if name == "problems.jsonl" else sums(24))
    for name in ("mr-gsm8k/half.json", "processbench/gsm8k.json"):
        Path(name).parent.mkdir()
        write_jsonl(Path(name), sums(34)[-4:])
    write_jsonl(Path("predictions.jsonl"), [{"id": row["id"], "first_error": 0} for row in sums(24)])
    runs = [
        {
            "traj": [{"role": "user", "content": row["problem"]}, {"role": "assistant", "content": row["steps"][0]}],
            "reward": -row["label"],
        }
        for row in sums(30)
    ]
    write_jsonl(Path("runs.jsonl"), runs)
    write_jsonl(Path("pairs.jsonl"), [{"prompt": "Q", "chosen": "1", "rejected": "2"}])
    endpoint.answer = lambda body: (sums_policy if body["model"] == "policy" else any_teacher)(body)
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    load = recipes.load_recipe

    def load_small(name, overrides=(), plan=None):
        small = [f"sft.model={tiny()}", "sft.format=direct", "data.test_problems=2", "eval.max_tokens=2"]
        small += ["grpo.steps=1", "grpo.prompts=2", "grpo.max_tokens=2", "filter.min_kept=1", "data.test_source="]
        if name in ("quickstart", "gsm8k"):
            small += ["data.source=problems.jsonl", "policy.model=openai:policy", "policy.seed=0"]
        else:
            small += [f"policy.model={tiny()}", f"data.label_count={'' if 'data.label_count=' in overrides else 12}"]
        if name in ("distil", "self-taught"):
            small += [f"teacher.model={endpoint.spec}", "sft.solve_first=false", "sft.top_layers=1"]
            small += ["data.source=solutions.jsonl", "eval.benchmarks=", "data.validation_source="]
            small += ["data.validation_problems=2"]
        if name.endswith(".json"):  # a run's own settings, which are small already
            small = []
        small += ["data.validation_problems=4"] * any("validation_problems" in each for each in overrides)
        small += ["data.label_count=24"] * any("active.candidates" in each for each in overrides)
        sources = [each for each in overrides if each.startswith("data.source")]
        return load(name, [*overrides, *small, *sources], plan)

    monkeypatch.setattr(recipes, "load_recipe", load_small)


def commands_of(words):
    if words[0] != "make":
        return [words]
    expanded = subprocess.run([*words, "--dry-run"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert expanded.strip()
    found = [shlex.split(line.removesuffix(">&2")) for line in expanded.splitlines() if "/bin/genprm " in line]
    return [command + ["--dry-run"] * ("EXTRAS=vllm" in words) for command in found]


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
                        assert Path(command[0]).name == "genprm"
                        command = [word.replace("bundled:gsm8k", "calculator") for word in command]
                        cli(*command[1 : command.index(">") if ">" in command else None])
