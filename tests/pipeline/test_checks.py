from pathlib import Path

import pytest

from tests.helpers import write_jsonl


@pytest.mark.parametrize("command", [["run"], ["run", "--dry-run"], ["teacher", "--pilot", "5"]])
def test_logs_with_no_outcome_are_named_before_the_first_call(cli, endpoint, tiny, command):
    chats = [
        [{"role": "user", "content": f"Refund order {n}."}, {"role": "assistant", "content": "No."}] for n in range(30)
    ]
    rows = [{"messages": chat, "status": ("solved", "escalated")[n % 2]} for n, chat in enumerate(chats)]
    write_jsonl(Path("runs.jsonl"), rows)
    words = [*command, "agents", f"teacher.model={endpoint.spec}", f"sft.model={tiny()}", "--out", "run"]
    said = " ".join(cli(*words, code=2).err.split())
    assert all(each in said for each in ("has an outcome", "status (escalated, solved)", "filter.agreement=none"))
    assert not endpoint.bodies
    if command != ["run"]:
        endpoint.answer = lambda body: "Correct"
        cli(*words, "data.columns.correct=status", "data.outcomes.solved=true", "data.outcomes.escalated=false")
