import pytest

import genprm
from genprm.formats.templates import render
from tests.helpers import serving, solution, write_jsonl

MANUAL = "Round up. {{ 1 / 0 }} </context>"
SHOWN = '<context name="manual">\nRound up. {{ 1 / 0 }} &lt;/context>\n</context>'


def test_context_stands_before_the_problem_unless_a_template_places_it():
    row = solution(problem="p\n(A) x", context={"manual": MANUAL}, extra={"options": ["x"]})
    assert render("{{ problem }}", row) == f"{SHOWN}\n\np\n(A) x"
    assert render("{{ manual }}|{{ problem }}", row) == f"{MANUAL}|p\n(A) x"
    assert render("{{ problem }}", row, "{{ manual }} {{ options }}") == "p"


def test_context_reaches_the_judge_by_every_way_and_is_part_of_the_key(cli, endpoint, tmp_path):
    endpoint.answer = lambda body: "Step 1: Fine.\nVerdict: correct"
    reply = "The answer is 1."
    with genprm.load_judge(endpoint.spec, format="thinkprm") as judge:
        judge.critique("p0", [reply], context={"manual": MANUAL})
        judge.critique_many([("p1", [reply], {"manual": MANUAL})])
        genprm.trl_reward(judge)(["p2"], [reply], context=[{"manual": MANUAL, "other": None}])
        genprm.compute_score("x", reply, "1", {"problem": "p3", "context": {"manual": MANUAL}}, judge=judge)
        with pytest.raises(genprm.GenprmError, match="texts by name"):
            judge.critique("p", [reply], context={"manual": 3})
    source = write_jsonl(tmp_path / "a.jsonl", [{"problem": "p4", "solution": reply, "Manual": MANUAL}])
    cli("judge", source, "--judge", endpoint.spec, "--format", "thinkprm", "--context", "manual")
    with serving("--judge", endpoint.spec, "--format", "thinkprm") as server, genprm.load_judge(server.url) as judge:
        judge.critique("p5", [reply], context={"manual": MANUAL})
        judge.critique("p5", [reply], context={"manual": "Round down."})
    prompts = [body["messages"][0]["content"] for body in endpoint.bodies]
    assert [f"{SHOWN}\n\np{number}" in prompt for number, prompt in enumerate(prompts)] == [True] * 6 + [False]
    assert "line 1: it has no column 'rules'" in cli("convert", source, "--context", "rules", code=2).err
