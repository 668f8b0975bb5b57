"""Store small runs of a release: `python -m tests.released.record NAME ITS_SOURCE_FOLDER` writes NAME.tar.xz here.

An archive is written once, with the code of its release, and never again.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.helpers import Endpoint, sums, write_jsonl

HERE = Path(__file__).resolve().parent
# One adapted layer of rank 1 keeps each judge at 5 KB.
SMALL = "sft.rank=1 sft.target_modules=layers.29.self_attn.q_proj sft.dtype=float32 sft.epochs=1 eval.dtype=float32"
SMALL += " eval.max_tokens=3 eval.baselines=[] data.test_problems=1 data.label_count=8 filter.min_kept=2"
GRPO = "grpo.steps=1 grpo.prompts=1 grpo.group=2 grpo.max_tokens=3 grpo.warm_up=2"
FORKS = "smoke data.source=forks.jsonl teacher.model=labels filter.agreement=none"
TAUGHT = "smoke data.source=sums.jsonl teacher.model={teacher}"
BASELINES = "eval.baselines=[untrained,untrained_direct,teacher]"
ARCHIVES = {
    "runs-1": {  # by 51d32e4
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
    },
    "runs-1-taught": {"taught": f"run {TAUGHT} eval.baselines=teacher"},  # by 51d32e4
    "runs-2": {  # by 804be77
        "steps": f"run {TAUGHT} sft.format=dialogue {BASELINES}",
        "whole": f"run {TAUGHT} teacher.ask=whole {BASELINES}",
        "active": f"run {TAUGHT} sft.format=direct active.candidates=12",
    },
}
ARCHIVE_OF = {name: archive for archive, runs in ARCHIVES.items() for name in runs}


def words_of(name):
    """In the folder that holds the run. Its teacher's address is part of the keys of its replies."""
    teacher = Path("teacher.txt").read_text() if Path("teacher.txt").exists() else None
    command, recipe, *settings = ARCHIVES[ARCHIVE_OF[name]][name].format(teacher=teacher).split()
    return [command, recipe, *SMALL.split(), *settings, "--out", name]


def _write_runs(archive, source):
    forks = [
        {"problem": f"Task {n}", "steps": ["Begin.", f"This is {word}", "End."], "label": label}
        for n in range(6)
        for word, label in (("fine", -1), ("broken", 1))
    ]
    write_jsonl(Path("forks.jsonl"), forks)
    write_jsonl(Path("sums.jsonl"), sums(14))
    endpoint = Endpoint()
    Path("teacher.txt").write_text(endpoint.spec)
    environment = os.environ | {"GENPRM_CACHE": str(Path("cache").resolve()), "PYTHONPATH": source}
    for name in ARCHIVES[archive]:
        subprocess.run([sys.executable, "-P", "-m", "genprm", *words_of(name)], env=environment, check=True)


def _packed(entry):
    if entry.name.endswith(("report.html", ".lock", ".claims")):
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    name, source = sys.argv[1], os.path.abspath(sys.argv[2])
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        _write_runs(name, source)
        with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as file:
            file.add(work, ".", filter=_packed)
