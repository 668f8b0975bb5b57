import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import ModelCard
from peft import AutoPeftModelForCausalLM

import genprm


def test_a_judge_has_a_card_and_loads_with_peft_and_by_a_hub_name(cli, trains_here, small_run, tmp_path):
    settings = [*small_run, "sft.format=direct", "eval.baselines=teacher"]
    cli("run", *settings)
    card = ModelCard.load("run/judge/README.md")
    assert card.data.library_name == "peft" and str(tmp_path.parent) not in card.content
    assert all(
        fact in card.text for fact in ("Labels kept: 20", "sums.jsonl", "| Outcome accuracy |", "arithmetic only")
    )
    assert "default" in AutoPeftModelForCausalLM.from_pretrained("run/judge").peft_config

    Path("run/judge/README.md").write_text("Mine.")
    cli("run", *settings)
    assert Path("run/judge/README.md").read_text() == "Mine."

    repository = tmp_path / "hub/models--someone--judge"  # as the hub's client keeps what it has fetched
    shutil.copytree("run/judge", repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    Path("one.jsonl").write_text('{"problem": "p", "steps": ["1 + 1 = 2"]}')
    result = subprocess.run(
        [sys.executable, "-m", "genprm", "judge", "one.jsonl", "--judge", "someone/judge"],
        env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    with genprm.load_judge("run") as judge:
        assert json.loads(result.stdout or "{}").get("score") == judge.critique("p", ["1 + 1 = 2"]).score, result.stderr
