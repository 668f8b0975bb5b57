import json
import re

from genprm.config.recipes import load_recipe
from genprm.sources.splits import Plan
from tests.helpers import sums, write_jsonl


def test_every_label_that_balancing_reads_is_counted(cli, small_run, trains_here, tmp_path):
    rows = [row for number, row in enumerate(sums(80)) if number % 2 == 0 or number % 8 == 1]
    settings = [f"data.source={write_jsonl(tmp_path / 'few.jsonl', rows)}", "data.balance=true", "data.label_count=8"]
    read = 8 + Plan(load_recipe("smoke", [*small_run[1:-2], *settings])).counts["passed_over"]
    shown = "".join(cli(stage, *small_run, *settings).err for stage in ("data", "teacher", "sft"))
    (card,) = tmp_path.glob("run/sft/*/judge/genprm.json")
    assert json.loads(card.read_text())["labels_consulted"] == read > 8
    assert set(re.findall(r"Labels consulted: (\d+)", shown)) == {str(read)}
