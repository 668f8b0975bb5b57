import json
from pathlib import Path

from genprm.commands.on_runs import open_run
from genprm.config.settings import Filter
from genprm.filtering.filters import Drop, reasons
from genprm.methods.replay.placing import parse_unnumbered
from genprm.records import Critique
from tests.helpers import lines_of, solution, sums, write_jsonl


def test_rows_are_matched_by_id_or_by_text_and_a_missing_one_fails(cli, tmp_path):
    rows = sums(3)
    replayed = [
        {"id": "q0", "critique": "1. Correct.\n2. Correct."},
        {"question": rows[1]["problem"].upper(), "steps": rows[1]["steps"], "critique": "**Step 1**: Incorrect."},
    ]
    spec = "replay:" + write_jsonl(tmp_path / "old.jsonl", replayed)
    found = lines_of(cli("judge", write_jsonl(tmp_path / "rows.jsonl", rows), "--judge", spec).out)
    assert [(c["status"], c["first_error"]) for c in found] == [("ok", -1), ("ok", 0), ("error", None)]


def test_a_critique_of_a_problem_is_not_spread_over_its_solutions(cli, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", [{"problem": "p", "solution": text} for text in "ab"])
    spec = "replay:" + write_jsonl(tmp_path / "old.jsonl", [{"problem": "p", "critique": "Step 1: Correct."}])
    assert "shares its problem" in cli("judge", source, "--judge", spec, code=2).err


def test_a_verdict_written_on_invented_output_is_dropped(cli, tmp_path):
    text = "Step 1: Test.\n```python\nprint(6 * 7)\n```\n[Code Output]\n\n```\n{}\n```\nVerdict: correct"
    rows = [{"id": n, "problem": f"p{n}", "steps": ["6 * 7"], "critique": text.format(n)} for n in (41, 42)]
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    found = [
        Critique.from_dict(json.loads(line))
        for line in cli("judge", source, "--judge", f"replay:{source}", "tool=python").out.splitlines()
    ]
    assert [c.steps[0].checks[0].output for c in found] == ["42", "42"]
    assert list(reasons([(solution(c.id, 1, correct=True), c) for c in found], Filter(), 0)) == [
        Drop.CONTRADICTED_BY_CODE,
        None,
    ]


CRATES = (
    "A van holds 12 crates. Each crate has 9 melons, so it holds 12 * 9 = 108 melons. "
    "A third are ripe, which is 108 / 3 = 32 melons. The others number 108 - 32 = 76. The answer is 76."
)
CRITIC = """### Critique of Step 1
The student takes a van of 12 crates, each of which has 9 melons, and gets 12 * 9 = 108 melons.
Expected Answer: It holds 108, of which 72 are unripe.
### Critique of Step 2
The student says that a third are ripe, which is 108 / 3 = 32 melons. The quotient is 36.
## Conclusion
The solution is Incorrect.
The first error step number: 2
## Correction of the solution
Step 2: A third of them makes 36."""


def taught_by_replay(cli, **columns):
    rows = [
        {"problem": "How many melons are unripe?", "solution": CRATES, "correct": False, "critic": CRITIC} | columns
    ]
    source = write_jsonl(Path("rows.jsonl"), rows)
    for stage in ("data", "teacher"):
        cli(stage, f"data.source={source}", f"teacher.model=replay:{source}", "data.test_problems=0", "--out", "run")
    return lines_of(next(Path("run/teacher").glob("*/critiques.jsonl")).read_text())[0]


def test_in_teaching_the_critics_sections_become_the_steps(cli):
    row = taught_by_replay(cli)
    steps, reasons = row["solution"]["steps"], [step["rationale"] for step in row["critique"]["steps"]]
    assert " ".join(steps).split() == CRATES.split() and steps[0].endswith("= 108 melons.")
    assert steps[row["critique"]["first_error"]] == "A third are ripe, which is 108 / 3 = 32 melons."
    assert "unripe" not in reasons[0] and reasons[1].endswith("The quotient is 36.")


def test_steps_that_have_labels_are_not_cut_anew(cli):
    row = taught_by_replay(cli, first_error=2)
    assert (len(row["solution"]["steps"]), row["critique"]["first_error"]) == (5, 2)


def test_an_error_in_something_that_the_solution_does_not_say_gets_no_step(cli):
    critic = "1. Each crate has 9 melons: 12 * 9 = 108. (Correct)\n2. Rotten ones are forgotten. (Incorrect)"
    assert taught_by_replay(cli, critic=critic)["critique"]["status"] == "unparsed"


def test_a_critic_with_its_own_steps_is_matched_by_quotes_or_not_at_all():
    steps = ["Ann has two.", "Bo has one.", "So they have four."]
    quoted = "1. Ann has two. Bo has one. (Correct)\n2. So they have four. (Incorrect)"
    assert [section.verdict for section in parse_unnumbered(quoted, steps).steps] == [True, True, False]
    assert parse_unnumbered("1. Counting. (Correct)\n2. Adding. (Incorrect)", steps).unclear
    assert parse_unnumbered("1. Ann has two. Bo has one. (Incorrect)", steps).unclear


def test_a_correction_by_id_counts_the_steps_as_they_were_cut(cli):
    cut = taught_by_replay(cli)["solution"]
    write_jsonl(Path("run/corrections.jsonl"), [{"id": cut["id"], "first_error": 0}])
    cli("teacher", "run")
    (kept,) = lines_of(open_run(["run"], None).filter.path.joinpath("kept.jsonl").read_text())
    assert (kept["solution"], kept["critique"]["first_error"]) == (cut, 0)
    assert not Path(cli("export", "run").out.strip()).read_text()  # a chat cannot mask the reason that it lacks
