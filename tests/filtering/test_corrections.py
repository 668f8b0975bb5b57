import json
from dataclasses import replace
from pathlib import Path

import pytest

from genprm.config.settings import Filter, Prompts
from genprm.filtering.corrections import Corrections
from genprm.filtering.filters import reasons
from genprm.formats import make_format
from genprm.formats.verdicts import last_verdict, rationale_around
from genprm.records import CORRECTED, Check
from tests.helpers import critique, lines_of, solution, sums, write_jsonl

REASON = "Check the units: the expected answer is 10.\nMy solution has it in metres."


def corrected(pairs, corrections, **settings):
    """The kept critiques, and what is said of the corrections."""
    found = Corrections([Path(write_jsonl(Path("corrections.jsonl"), corrections))], Filter(**settings))
    pairs = [(row, found.applied(number, row, taught)) for number, (row, taught) in enumerate(pairs)]
    drops = reasons(pairs, Filter(**settings), 0)
    return [pair for pair, drop in zip(pairs, drops, strict=True) if not drop], found.summary(drops)


def correction(row, first_error=1, reason=REASON):
    return {"id": row.id, "key": row.key, "first_error": first_error, "reason": reason}


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_words": 2}, {"agreement": "consensus"}, {"agreement": "majority"}, {"max_kept": 1}, {"balance": 1}],
)
def test_no_filter_drops_a_correction(settings):
    rows = [solution(n, first_error=0, correct=False) for n in range(30)]
    kept, summary = corrected([(row, critique(row, 0)) for row in rows], [correction(rows[17])], **settings)
    assert [(row.id, each.first_error) for row, each in kept if each.detail == CORRECTED] == [("17", 1)]
    assert summary == {"used": 1, "unused": []}


def test_a_limit_below_the_number_of_corrections_names_those_that_it_cuts():
    rows = [solution(n) for n in range(2)]
    _, summary = corrected([(row, critique(row, 0)) for row in rows], map(correction, rows), max_kept=1)
    assert summary == {"used": 1, "unused": ["corrections.jsonl, line 2: this correction is dropped (over_limit)."]}


@pytest.mark.parametrize(
    "fault", [{"rationale": "It matches the answer key."}, {"checks": (Check("python", "f()", "3", True),)}]
)
def test_a_correction_lets_no_bad_words_of_the_teacher_through(fault):
    row = solution()
    taught = critique(row, -1, "It follows.")
    ((_, clean),), _ = corrected([(row, taught)], [correction(row)])
    taught = replace(taught, steps=(replace(taught.steps[0], **fault), *taught.steps[1:]))
    ((_, bare),), _ = corrected([(row, taught)], [correction(row)])
    assert (clean.steps[0].rationale, bare.steps[0].rationale, bare.steps[0].checks) == ("It follows.", "", ())


@pytest.mark.parametrize(
    ("name", "tool"),
    [("compact", "calculator"), ("compact", "none"), ("genprm", "none"), ("dialogue", "none"), ("thinkprm", "none")],
)
def test_each_format_that_gives_reasons_trains_on_the_persons(name, tool):
    row, format = solution(), make_format(name, Prompts(), tool)
    (pair,), _ = corrected([(row, critique(row, -1))], [correction(row)])
    turn = format.conversation(*pair)[-1].text
    assert REASON.replace("\n", " ") in turn.replace("\n", " ")
    if tool == "calculator":  # where a line's end, or the word "Check", hands over to the tool
        found = last_verdict(turn)
        assert "\n" not in turn and format.call_in(turn) is None
        assert found.verdict is False and "in metres" in rationale_around(turn, found)


def teach(cli, small_run, rows):
    write_jsonl(Path("sums.jsonl"), [{name: row[name] for name in ("problem", "steps", "answer")} for row in rows])
    cli("data", *small_run, "data.test_problems=0")
    said = cli("teacher", "run").err
    kept = lines_of(Path(said.split("reasons: ")[1].splitlines()[0]).with_name("kept.jsonl").read_text())
    return [row["solution"] for row in kept if row["critique"]["detail"] == CORRECTED], said


@pytest.mark.parametrize("with_key", [True, False])
def test_a_correction_follows_its_solution_when_rows_are_added(cli, small_run, with_key):
    rows = sums(12)
    teach(cli, small_run, rows[2:])
    meant = solution(4, rows[6]["steps"], problem=rows[6]["problem"])
    write_jsonl(Path("run/corrections.jsonl"), [correction(meant) | ({} if with_key else {"key": None})])
    (found,), said = teach(cli, small_run, rows)
    assert (found["id"], found["problem"]) == ("6", meant.problem) and "this correction" not in said
    found, said = teach(cli, small_run, rows[7:])
    assert not found and "line 1: this correction matches no training solution" in said


def test_an_id_that_has_named_two_solutions_is_reported(cli, small_run):
    teach(cli, small_run, sums(12)[2:])
    teach(cli, small_run, sums(12))
    Path("run/corrections.csv").write_text("id,first_error\n4,1\n11,-1\n")
    found, said = teach(cli, small_run, sums(12))
    assert [row["id"] for row in found] == ["11"] and "line 2: this correction has an id that named several" in said


def test_a_correction_that_is_too_long_to_train_on_is_named(cli, small_run, trains_here):
    teach(cli, small_run, sums(12))
    Path("run/corrections.jsonl").write_text(json.dumps({"id": "4", "first_error": 0, "reason": "Too far. " * 200}))
    settings = ["sft.format=dialogue", "sft.max_length=300", "sft.trainer.max_steps=1"]
    assert "in no training row: 4." in cli("sft", "run", *settings).err
