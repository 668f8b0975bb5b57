import asyncio
import json
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import genprm
from genprm.backends.base import Completion
from genprm.formats import make_format
from genprm.methods.responses.judges import EachResponse, ranking
from genprm.methods.responses.metrics import MeasuredPicks
from genprm.methods.responses.pairs import comparison, comparisons
from genprm.methods.responses.tournament import elo_ratings, knockout
from genprm.methods.responses.training import verdict_reward
from genprm.records import Solution
from genprm.runtime import loop
from tests.helpers import lines_of, solution, write_jsonl

PAIR = comparison([solution("a", ["good"]), solution("b", ["bad"])], (True, False))


def numbers_in(body):
    return [int(number) for number in re.findall(r"<response \w>\D*(\d+)", body["messages"][1]["content"])]


def test_elo():
    second = 4 * (1 - 1 / (1 + 10 ** (-2 / 400)))  # the first winner, now at 1002, beats a newcomer
    assert elo_ratings(3, [(0, 1, 1.0), (2, 0, 0.0)], 4) == pytest.approx([1002 + second, 998, 1000 - second])


@given(st.integers(2, 17))
def test_a_knockout_takes_one_match_fewer_than_its_field(count):
    played = []

    async def match(first, second):
        played.append(1)
        return float(first > second)

    scores = asyncio.run(knockout(count, match, random.Random(0)))
    assert (len(played), scores.index(1), scores.count(1)) == (count - 1, count - 1, 1)


@pytest.mark.parametrize(
    ("format", "text", "reward"),
    [
        ("rrm", "\\boxed{Response B}, no: \\boxed{Response A}", 1),
        ("rrm", "\\boxed{Response B}", -1),
        ("rrm", "A is better.", -1),
        ("rm-r1", "<eval>x</eval><answer>[[A]]</answer>", 1),
        ("rm-r1", "<answer>[[A]]</answer><answer>[[B]]</answer>", -1),
        ("rm-r1", "<answer>[[A]]</answer>" + "x" * 80, -1),
        ("grm", "\\boxed{8, 3}", 1),
        ("grm", "\\boxed{8, 8}", -1),
        ("grm", "\\boxed{11, 3}", -1),
        ("grm", "\\boxed{8, 3, 1}", -1),
    ],
)
def test_rewards(format, text, reward):
    assert verdict_reward(make_format(format), PAIR, text) == reward


@given(st.sampled_from(["rrm", "rm-r1", "grm"]), st.booleans())
def test_what_a_format_writes_reads_back(name, first):
    format = make_format(name)
    scores = format.scores(format.written(ranking(PAIR, [first, not first])), 2)
    assert (scores[0] > scores[1]) is first


def test_position_bias_shows():
    rows = comparisons([PAIR], 0, both_orders=True)
    figures = MeasuredPicks(rows, [ranking(row, [1, 0]) for row in rows]).summary()
    assert [figures[key] for key in ("preference_accuracy", "first_position_rate", "order_consistency")] == [0.5, 1, 0]


def test_right_and_wrong_samples_pair_up_in_a_seeded_order():
    rows = [solution(f"{n}-{k}", 1, problem=str(n), correct=k == 0) for n in range(40) for k in range(3)]
    pairs = comparisons(rows, 0, both_orders=False)
    assert len(pairs) == 40 and all(pair.steps[pair.step_labels.index(True)].endswith("-0") for pair in pairs)
    assert 10 < sum(pair.step_labels[0] for pair in pairs) < 30


@pytest.mark.parametrize("tournament", ["knockout", "elo"])
def test_best_of_n_by_tournament_gives_no_winner_without_verdicts(endpoint, tournament):
    endpoint.answer = lambda body: f"\\boxed{{Response {'AB'[numbers_in(body)[1] > numbers_in(body)[0]]}}}"
    with genprm.load_judge(endpoint.spec, format="rrm") as judge:
        judge._method = judge._method.model_copy(update={"tournament": tournament})
        assert loop.wait(judge.contest([solution(n, [str(n)], problem="p") for n in (3, 1, 9, 4, 2)]))[0] == 2
        endpoint.answer = lambda body: "Both are nice."
        assert judge.critique("q", ["1", "2", "3"]).status == "unparsed"
        with pytest.raises(genprm.GenprmError, match="judge of steps"):
            genprm.trl_reward(judge)


def test_grm_votes_are_mapped_back_and_the_meta_model_picks_among_them(endpoint):
    class Meta:
        async def logits(self, messages):
            return [float("careful" in messages[-1].text)]

    def answer(body):  # it is careful in one order, and wrong in the other
        return "careful \\boxed{4, 7}" if numbers_in(body) == [1, 2] else "hasty \\boxed{1, 10}"

    endpoint.answer = answer
    with genprm.load_judge(endpoint.spec, format="grm", votes=4) as judge:
        assert [step.score for step in judge.critique("p", ["1", "2"]).steps] == pytest.approx([6 / 9, 3 / 9])
        judge._head = Meta()
        assert [step.score for step in judge.critique("p", ["1", "2"]).steps] == pytest.approx([3 / 9, 6 / 9])
        judge._head = None


@pytest.mark.parametrize(("name", "kept"), [("rm-r1", 12), ("grm", 6)])
def test_a_teachers_wrong_traces_are_repaired_and_the_hint_is_not_trained_on(cli, endpoint, tiny, tmp_path, name, kept):
    """The teacher is right on even problems only, until it is told."""

    def answer(body):
        given, told = numbers_in(body), "is the best" in str(body)
        first = (given[0] > given[1]) == (told or max(given) % 2 == 0)
        return f"<answer>[[{'BA'[first]}]]</answer>" if name == "rm-r1" else f"\\boxed{{{4 + 2 * first}, 5}}"

    endpoint.answer = answer
    chats = [
        {side: [{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": text}] for side, text in sides}
        for n in range(12)
        for sides in [(("chosen", f"It is {n + 10}. Sure."), ("rejected", "0"))]
    ]
    settings = [name, f"data.source={write_jsonl(tmp_path / 'pairs.jsonl', chats)}", "data.test_problems=0"]
    settings += [f"teacher.model={endpoint.spec}", "teacher.samples=3", f"sft.model={tiny()}", "--out", "run"]
    for stage in ("data", "teacher"):
        cli(stage, *settings)
    exported = Path(cli("export", *settings).out.strip()).read_text()
    assert len(lines_of(exported)) == kept and "is the best" not in exported and ". Sure.</response>" in exported


@pytest.mark.parametrize("name", ["rrm", "rm-r1", "grm", "plus"])
def test_each_recipe_runs_and_its_judge_loads(cli, trains_here, tiny, name):
    settings = [f"sft.model={tiny()}", "data.label_count=12", "data.test_problems=2", "grpo.steps=2", "grpo.prompts=2"]
    cli("run", name, *settings, "grpo.max_tokens=3", f"responses.meta_samples={4 * (name == 'grm')}", "--out", "run")
    judges = json.loads(Path("run/metrics.json").read_text())["sets"]["test"]["judges"]
    assert (judges["judge"]["n"], "order_consistency" in judges["untrained"]) == (4, True)
    assert Path("run/judge/scorer/adapter_model.safetensors").exists() == (name in ("grm", "plus"))
    rows = [{"prompt": "Q", "chosen": "1", "rejected": "2", "history": ["one", "two"]}]
    (found,) = lines_of(cli("judge", write_jsonl(Path("one.jsonl"), rows), "--judge", "run").out)
    assert len(found["steps"]) == 2 and (name != "plus" or found["status"] == "ok")


def test_a_pick_that_was_forced_says_so(tiny, monkeypatch):
    async def complete(self, request):
        return Completion("A}") if request.messages[-1].role == "assistant" else Completion("Let me see", "length")

    monkeypatch.setattr("genprm.backends.engine.backend.TransformersBackend.complete", complete)
    with genprm.load_judge(tiny(), format="rrm") as judge:
        assert judge.critique("Which?", ["one", "two"]).detail == "the pick was forced: the reply was cut off"


def test_a_judge_of_steps_is_shown_each_responses_context(endpoint):
    endpoint.answer = lambda body: "Step 1: It fits.\nVerdict: correct"
    pair = Solution("a", "Which is it?", ("One.", "Two."), context={"manual": "Count in words."})
    with genprm.load_judge(endpoint.spec, format="thinkprm") as judge:
        loop.wait(EachResponse(judge).assess(pair, False))
    assert ["Count in words." in body["messages"][0]["content"] for body in endpoint.bodies] == [True, True]
