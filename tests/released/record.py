"""Record what a release offers and stores: `PYTHONPATH=ITS_SOURCE python -P tests/released/record.py VERSION`.

It writes surface-VERSION.json and runs-VERSION.tar.xz beside itself. They are never written again for that version.
"""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import typer

import genprm
from genprm.commands import cli
from genprm.config.recipes import bundled, load_recipe
from genprm.serving.app import Limits, make_app

HERE = Path(__file__).resolve().parent
# One adapted layer of rank 1 keeps each judge at 5 KB.
SMALL = "sft.rank=1 sft.target_modules=layers.29.self_attn.q_proj sft.dtype=float32 sft.epochs=1 eval.dtype=float32"
SMALL += " eval.max_tokens=3 eval.baselines=[] data.test_problems=1 data.label_count=8 filter.min_kept=2"
GRPO = "grpo.steps=1 grpo.prompts=1 grpo.group=2 grpo.max_tokens=3 grpo.warm_up=2"
FORKS = "smoke data.source=forks.jsonl teacher.model=labels filter.agreement=none"
RUNS = {
    "sampled": "run quickstart policy.max_tokens=12 policy.dtype=float32 filter.agreement=none "
    "filter.allow_one_verdict=true filter.balance= data.test_samples=1",
    "compact": "run smoke",
    "thinkprm": "run smoke sft.format=thinkprm",
    "discriminative": f"run {FORKS} sft.objective=discriminative",
    "prism": f"run {FORKS} sft.objective=prism prism.warm_up=0.5",
    "stepwiser": f"run {FORKS} sft.objective=grpo sft.format=direct {GRPO}",
    "rrm": f"run rrm {GRPO}",
    "rm-r1": f"run rm-r1 {GRPO}",
    "grm": f"run grm {GRPO} responses.meta_samples=2 eval.scale_votes=[2]",
    "plus": f"run plus {GRPO}",
    "policy": f"train-policy grpo {GRPO} policy.dtype=float32",
    "ablation": "ablate smoke sft.format=direct ablate.grid.data.label_fraction=[0.75,1.0]",
}


def words_of(name):
    command, recipe, *settings = RUNS[name].split()
    return [command, recipe, *SMALL.split(), *settings, "--out", name]


def _parameters(name, function):
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        position = "" if own.kind in (own.KEYWORD_ONLY, own.VAR_KEYWORD) else f" at {place}"
        default = "" if own.default is own.empty else f" = {own.default!r}"
        yield f"python {name}: {own.name}{position}{default}"


def _keys(values, prefix=""):
    for key, value in values.items():
        yield f"recipe key {prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def surface():
    """One line for each thing that a program may rely on."""
    lines = []
    for name in genprm.__all__:
        thing = getattr(genprm, name)
        lines.append(f"python {name}")
        if inspect.isfunction(thing):
            lines += _parameters(name, thing)
        if dataclasses.is_dataclass(thing):
            lines += [f"python {name}.{own.name} at {place}" for place, own in enumerate(dataclasses.fields(thing))]
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            if not member.startswith("_"):
                lines.append(f"python {name}.{member}")
                lines += _parameters(f"{name}.{member}", value) if inspect.isfunction(value) else []
    for name, command in typer.main.get_command(cli.app).commands.items():
        for own in command.params:
            lines += [f"command {name} {flag} = {own.default!r}" for flag in own.opts]
    lines += _keys(load_recipe("smoke").model_dump())
    lines += [f"bundled {path.stem}" for path in bundled("pipelines").rglob("*.toml")]
    lines += [f"bundled:{path.stem}" for path in bundled("data/problems").glob("*.jsonl")]
    api = make_app(None, Limits()).openapi()
    lines += [f"route {verb} {path}" for path, verbs in api["paths"].items() for verb in verbs]
    for name, schema in api["components"]["schemas"].items():
        lines += [f"route field {name}.{field}" for field in schema.get("properties", {})]
    makefile = bundled("Makefile").read_text()
    lines += [f"make {target}" for target in re.search(r"\.PHONY: (.*)", makefile)[1].split()]
    lines += [f"make {name}=" for name in set(re.findall(r"\$\((?:if \$\()?([A-Z]+)\)", makefile))]
    return sorted(lines)


def write_runs(folder):
    forks = [
        {"problem": f"Task {n}", "steps": ["Begin.", f"This is {word}", "End."], "label": label}
        for n in range(6)
        for word, label in (("fine", -1), ("broken", 1))
    ]
    (folder / "forks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in forks))
    environment = os.environ | {"GENPRM_CACHE": str(folder / "cache")}
    for name in RUNS:
        subprocess.run([sys.executable, "-P", "-m", "genprm", *words_of(name)], cwd=folder, env=environment, check=True)


def _packed(entry):
    if entry.name.endswith(("report.html", ".lock")):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    (HERE / f"surface-{sys.argv[1]}.json").write_text(json.dumps(surface(), indent=0) + "\n")
    with tempfile.TemporaryDirectory() as work:
        write_runs(Path(work))
        with tarfile.open(HERE / f"runs-{sys.argv[1]}.tar.xz", "w:xz") as archive:
            archive.add(work, ".", filter=_packed)
