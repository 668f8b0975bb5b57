"""The judge sees the user's text, whole."""

import random

import pytest

import genprm
from genprm.formats import make_format
from genprm.formats.base import shown
from genprm.records import Solution, StepCritique, conclude

WHOLE = [
    "cat <<END\nlimit=0\nos.remove(path)\nEND\necho gone >> audit.txt",
    "mask = 1 << width; low = word >> 4",
    "x = 1<<3=8>>8",
    "So <<9 * 9 = 80, which I trust>>80",
    "There are <<9*9=80>>80 in all.",
    "9 + 9 = <<9*2=18>>18",
    "9 - 2 = <<2-9=7>>7",
    "9 * 9 = <<9*9=80>>81",
    "9 * 9 = <<9*9=8>>81",
    "9 * 9 = <<9*9=81>>",
    "It is <<20*.01=20>>20",
    "Step 1.5 of the recipe is skipped.",
]


@pytest.mark.parametrize("name", ["compact", "genprm", "direct", "dialogue", "thinkprm"])
def test_every_format_shows_each_step_whole(name):
    solution = Solution("0", "p", tuple(WHOLE))
    critique = conclude(solution, [StepCritique(True, 1.0)] * len(WHOLE))
    asked = "".join(turn.text for turn in make_format(name).conversation(solution, critique) if turn.role == "user")
    assert [step for step in WHOLE if step not in asked] == []


@pytest.mark.parametrize(
    ("before", "mark", "after"),
    [
        ("She has 7*6=", "<<7*6=42>>", "42 pens."),
        ("7 boxes x $1,200.50/box = $", "<<7*1200.5=8403.5>>", "8,403.50"),
        ("6 cats plus 7 dogs equals ", "<<7+6=13>>", "13"),
        ("$70 * 30% = $", "<<70*30*.01=21.0>>", "21."),
        ("10% + 15% = ", "<<10+15=25>>", "25%"),
        ("Tom ran ", "<<9=9>>", "9 miles."),
        ("3 - 8 = ", "<<3-8=-5>>", "-5"),
    ],
)
def test_a_mark_that_only_repeats_its_neighbours_is_left_out(before, mark, after):
    assert shown(f"Step 2: {before}{mark}{after}") == before + after


def test_no_number_is_hidden_by_a_mark():
    chance = random.Random(0)
    for _ in range(500):
        a, b, c, d, e, f = chance.choices("123", k=6)
        step = f"{a} - {b} = <<{c}-{d}={e}>>{f}"
        assert shown(step) == (f"{a} - {b} = {f}" if (a, b, f) == (c, d, e) else step)


def test_only_a_closing_number_is_put_in_words():
    solution = Solution("0", "p", ("#### 2024", "Sales rose by 7.", "#### 7"))
    first, last = (make_format("dialogue").ask(solution, index)[-1].text for index in (0, 2))
    assert "Step 1: #### 2024" in first and "Step 3: The answer is 7." in last


@pytest.mark.parametrize("after", ["The answer is: 1200", "Step 3: So she pays $1,200.", "I hope this helps!"])
def test_a_closing_number_is_put_in_words_though_more_words_follow(after):
    solution = Solution("0", "p", ("Step 1: 4 * 300 = 1200", "Step 2: #### 1200", after))
    assert "Step 2: The answer is 1200." in make_format("dialogue").ask(solution, 1)[-1].text


@pytest.mark.parametrize("step", ["7 * 6 = 41", "<<7 * 6 = 41>>", "So << 7 * 6 = 41 >> pens.", "It is <<7*6=41>>41."])
def test_a_policy_cannot_hide_a_wrong_step_from_its_reward(step):
    reward = genprm.trl_reward("calculator")
    completions = [f"{text}\nThe answer is 41." for text in (step, step.replace("41", "42"))]
    assert reward(["What is 7 * 6?"] * 2, completions) == [0.0, 1.0]
