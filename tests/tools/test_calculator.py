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
