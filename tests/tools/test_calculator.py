import json
import runpy
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.tools import calculator
from genprm.tools.claims import find_claims
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("step", "claims"),
    [
        ("She has 16 - 3 = 13 eggs.", ["16-3=13"]),
        ("A total of 4 x $1,250.50 = $5,002.", ["4*1250.50=5002"]),
        (r"So \( \frac{3}{4} \times 80 = 60 \text{ km} \).", ["(3/4)*80=60"]),
        ("9 bags * 163 cards / bag = 1508 cards", ["9*163=1508"]),
        ("20% of 50 = 10", ["20%*50=10"]),
        ("It is −5 − 3 = −8.", ["-5-3=-8"]),
        ("(2 + 3) * 4 = 5 * 4 = 20", ["(2+3)*4=5*4", "5*4=20"]),
        ("2 + 3 = 5 * 2 = 10", ["2+3=5", "5*2=10"]),
        ("1 1/2 * 4 = 6", ["(1+1/2)*4=6"]),
        ("2 miles / 1/6 hour = 12", ["2/(1/6)=12"]),
        ("- 7 + 2 = 9", ["7+2=9"]),
        ("2x + 5 = 15, so x - 3 + 1 = 3", []),
        ("1 hour = 60 minutes, and 1/4 cup = 2 ounces", []),
        ("9:30 + 45 = 10:15", []),
        ("14 * 10 cents = $1.40", []),
        (r"\sqrt{9} + 1 = 4", []),
    ],
)
def test_claims(step, claims):
    assert find_claims(step) == claims


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("0.1+0.2=0.3", "true"),
        ("10/3=3.33", "true"),
        ("10/3=3.5", "false, it is 3.3333"),
        ("1/4*100=25%", "true"),
        ("6*7=43", "false, it is 42"),
        ("2(6)-6=6", "true"),
        ("9/3/4=12", "unreadable: it has two readings"),
        ("80+25%=100", "unreadable: it has two readings"),
        ("50/8=6", "unreadable: it has two readings"),
        ("50/8=8", "false, it is 6.25"),
        ("-2^2", "-4"),
        ("1/0=1", "unreadable: division by zero"),
        ("9^9^9=1", "unreadable: the power is fractional or too large"),
        ("print(1)", "unreadable: a number is missing"),
    ],
)
def test_the_tool(source, output):
    assert calculator.run(source) == output


@given(
    st.integers(2, 10**6), st.integers(2, 999), st.sampled_from("+-*"), st.integers(0, 3), st.sampled_from(["", "$"])
)
def test_a_sum_is_passed_exactly_when_it_is_right(a, b, operator, slip, sign):
    value = {"+": a + b, "-": a - b, "*": a * b}[operator] + slip
    (claim,) = find_claims(f"Then {sign}{a:,} {operator} {b} = {sign}{value:,} in all.")
    assert (calculator.run(claim) == "true") == (slip == 0)


@given(st.text("0123456789 .,+-*/^()=%$\\{}xof\n²", max_size=40))
def test_no_text_crashes_it_and_every_claim_is_readable(text):
    assert isinstance(calculator.run(text), str)
    assert not any(calculator.run(claim).startswith("unreadable") for claim in find_claims(text))


def test_arithmetic_is_exact():
    assert calculator.evaluate("1/3+12.5%") == Fraction(11, 24)


def test_the_bundled_problems_are_what_the_generator_writes_and_share_no_template():
    generator = runpy.run_path(str(ROOT / "data/generate.py"))
    for name, rows in generator["SETS"].items():
        assert list(rows()) == [
            json.loads(line) for line in (ROOT / f"data/problems/{name}.jsonl").read_text().splitlines()
        ]
    assert all(not set(shape["train"]) & set(shape["test"]) for shape in generator["SETTINGS"]["shapes"].values())


@pytest.mark.parametrize(
    ("step", "claims"),
    [
        ("That is 250g - 75g = 185g.", ["250-75=185"]),
        ("So 1.5 L + 2 L + 1 L = 4.5 L of milk.", ["1.5+2+1=4.5"]),
        (r"$5 \text{ g} + 3 \text{ g} = 9 \text{ g}$", ["5+3=9"]),
        ("1 kg 200 g + 300 g = 1500 g", []),
        ("So 2 m + 30 s = 150 s.", []),
        ("Then 3x + 2x = 10x gives x = 0.", []),
        ("Then 5 + 3m + 4m = 12m.", []),
    ],
)
def test_a_sum_in_one_unit_of_one_letter(step, claims):
    assert find_claims(step) == claims


def alarms(step):
    return [claim for claim in find_claims(step) if calculator.run(claim) != calculator.HOLDS]


RIGHT_AS_MEANT = {
    "mixed units": [
        "3 hours - 40 minutes = 140 minutes.",
        "A 2-hour drive + 30-minute stop = 2.5 hours.",
        "So 5 pounds - 3 ounces = 77 ounces.",
        "That is 2 km + 350 meters = 2350.",
        "She has $3 + 45 cents = $3.45.",
        "4 quarters + 3 dimes = 130 cents",
        "So 1 hour 20 minutes + 50 minutes = 2 hours 10 minutes.",
        "3 cartons + 5 eggs = 41 eggs",
        "So 1 hour 10 minutes + 25 minutes = 95 minutes.",
        "2 dozen + 3 = 27",
        "45 minutes * 4 miles per hour = 3 miles",
        "3 weeks * 2 pills per day = 42 pills",
        "It is 4 * 5 miles = 32.2 km.",
        "So 3 * 25 minutes = 1 hour and 15 minutes.",
        "That is 2 * 3 crates = 48 bottles.",
        "They cost 30 * 15 = $4.50.",
    ],
    "a gloss or a name": [
        "The tax is $60 * 0.05 (5%) = $3.",
        "The tax is $60 * 0.05\u00a0(5%) = $3.",
        "Shop 1 (14) + Shop 2 (6) = 20 bikes.",
        "It is 70 * 0.1(10%) = 7.",
        "Pupils in 2021-2022 = 310",
        "Room 4 (11) + 3 = 14",
        "He keeps 3/5 of 40 (40 * 3/5) = 24.",
        "She read twice as much: pages on day 1 * 2 = 36.",
        "Subtract to get Weeks 1-2 = 31.",
        "Price (3 pens + 2 pads) = $11",
    ],
    "a rate or a fraction": [
        "60 km / 5 km/10 minutes = 12 legs.",
        "12 / 3(1 + 1) = 2",
        "It fills 6/3/4 = 8 cups.",
        "3/5 = 3 * 2 / 5 * 2 = 6/10",
    ],
    "half an expression": [
        "Half of 50 - 8 = 21.",
        "Twice 4 + 3 = 14.",
        "He won 4 sets of 3 * $5 = $60.",
        "So 10% of 20 + 30 = 50 guests is 5.",
        "It is 2 * $6 = $12 + 3 * $5 = $15, or $27 in all.",
        "So 5*4*3*2*1 = 5!",
        "Then 40 - 4 = 3(n - 1).",
        "So 2ab + 2bc = 10.",
        "And 12, 600 / 90 = 140.",
        "Eggs at $3 per box - 4 * $3 = $12",
        "Then 90 - 10 = 4 times her age.",
        "Tea: $20 * 25% off = $15",
        "floor(9/2) + 2 = 6",
        "10 + 20 +\n30 + 40 = 100",
        "A gain of 1 litre for a net change of -(3 - 1) = -2.",
    ],
    "rounded": ["So 200 / 7 = 28 days.", "(5/23) * 100 = 22%", "0.143 * 49 = 7", "So 1.200 + 300 = 1.500."],
    "not asserted": ["Is 3 * 7 = 22? No.", "Then 2 + 3 = 7, a contradiction.", "In binary, 1 + 1 = 10."],
}


@pytest.mark.parametrize("kind", RIGHT_AS_MEANT)
def test_no_alarm_where_there_are_two_readings(kind):
    assert [step for step in RIGHT_AS_MEANT[kind] if alarms(step)] == []


@pytest.mark.parametrize(
    "step",
    [
        "3 hours + 4 hours = 8 hours.",
        "5 hours * 60 minutes/hour = 310 minutes",
        "40 hours/week * 52 weeks = 2000 hours",
        "3 apples + 4 pears = 8 fruits",
        "Her 3 boxes hold a total of 3 * 14 = 44 pens.",
        "In 4 years he will write 182 * 4 = 738 comics.",
        "So 3(4 + 1) = 16.",
        "20% of 50 = 12",
        "84 / 4 = 22",
        r"\( \frac{3}{4} + \frac{1}{4} = 2 \)",
        "It is 7 * 8 = 54 > 50.",
    ],
)
def test_a_slip_with_one_reading_is_still_found(step):
    assert len(alarms(step)) == 1


@given(st.integers(1, 9), st.integers(1, 59), st.sampled_from("+-"), st.sampled_from([" hours", "-hour trip", " hr"]))
def test_hours_and_minutes_never_raise_an_alarm(hours, minutes, sign, unit):
    total = 60 * hours + int(f"{sign}{minutes}")
    for result in (f"{total} minutes", f"{total / 60:.2f} hours", f"{total // 60} hours {total % 60} minutes", total):
        assert not alarms(f"So {hours}{unit} {sign} {minutes} minutes = {result}.")
