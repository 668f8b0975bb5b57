import json
from dataclasses import replace
from pathlib import Path

import pytest

from genprm.commands.on_runs import open_run
from genprm.formats import make_format
from genprm.models import loading
from genprm.records import CORRECTED, StepCritique, conclude
from genprm.store.folders import pairs_in
from genprm.training.rows import RowMaker
from tests.helpers import SMOL, critique, solution, write_jsonl

REASONS = {
    "pears": "Half of 10 is 5, and the step has 6.",
    "plums": "This step is marked as wrong, so the sum must be off.",
    "figs": "There is no mistake here.",
    "limes": "I said wrong because the half is off.",
}


def labelled(cli, teacher, *settings):
    rows = [{"problem": f"Halve 10 {fruit}.", "steps": ["Take 10.", "Half is 6.", "So 6."]} for fruit in REASONS]
    rows = [row | {"first_error": 1} for row in rows] + [{"problem": "Halve 4.", "steps": ["It is 2."]}]
    words = ["smoke", f"data.source={write_jsonl(Path('rows.jsonl'), rows)}", "data.test_problems=0"]
    words += [f"teacher.model={teacher}", *settings, "--out", "run"]
    cli("data", *words)
    return words


def test_a_teacher_explains_labels_and_a_reason_that_cites_or_disputes_one_is_dropped(cli, endpoint):
    def answer(body):
        fruit = next(fruit for fruit in REASONS if fruit in body["messages"][0]["content"])
        return REASONS[fruit] if "mistake" in body["messages"][-1]["content"] else "The problem gives 10."

    endpoint.answer = answer
    words = labelled(cli, endpoint.spec, "teacher.ask=labels", "teacher.solve_first=false")
    planned = json.loads(cli("teacher", *words, "--dry-run").out)["teacher"]["requests"]
    cli("teacher", *words)
    run = open_run(["run"], None)
    ((_, kept),) = pairs_in(run.filter.path / "kept.jsonl")
    assert [(step.verdict, step.rationale) for step in kept.steps] == [
        (True, "The problem gives 10."),
        (False, REASONS["pears"]),
        (None, ""),
    ]
    assert len(endpoint.bodies) == planned == 8
    endpoint.answer = lambda body: "correct"
    with run.teacher_setup.open(teaching=False) as measured:  # in evaluation it sees no label
        assert next(measured.stream([solution(first_error=1)], False))[1].first_error == -1


def test_bare_labels_do_not_train_a_student_that_writes_reasons(cli, tiny):
    minimums = ["filter.agreement=none", "filter.min_kept=1", "filter.allow_one_verdict=true"]
    words = labelled(cli, "labels", *minimums, f"sft.model={tiny()}")
    cli("teacher", *words)
    assert "teacher.ask=labels" in cli("sft", *words, code=2).err


@pytest.mark.parametrize("format", ["compact", "genprm", "thinkprm"])
def test_a_missing_reason_is_never_trained(format):
    row, maker = solution(steps=2), RowMaker(loading.load_encoder(SMOL), make_format(format), 4096)
    corrected = replace(
        conclude(row, [StepCritique(True, 1.0, "text"), StepCritique(False, 0.0, "person")]), detail=CORRECTED
    )
    (trained,) = maker([(row, critique(row, 0)), (row, corrected)])
    assert maker.without_reason == 1
    assert all(f"Verdict:⟦ {word}" in maker.preview(trained) for word in ("correct", "incorrect"))


def test_the_critiques_that_have_reasons_must_hold_both_verdicts(cli, tiny):
    rows = [{"problem": f"Halve {n}.", "steps": ["It is 2."], "correct": n == 4} for n in (4, 6, 8)]
    for row in rows:
        row["critique"] = "Step 1: " + ("\nVerdict: correct" if row["correct"] else "It is more.\nVerdict: incorrect")
    source = write_jsonl(Path("rows.jsonl"), rows)
    words = [f"data.source={source}", f"teacher.model=replay:{source}", "data.test_problems=0", "filter.min_kept=1"]
    for stage in ("data", "teacher"):
        cli(stage, "smoke", *words, "filter.allow_one_verdict=false", f"sft.model={tiny()}", "--out", "run")
    assert "all of them are flagged" in " ".join(cli("sft", "run", code=2).err.split())
