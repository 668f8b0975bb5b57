from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.answers.extract import answer_key
from genprm.answers.grading import Grader
from genprm.config.settings import Reading
from genprm.errors import GenprmError
from genprm.sources.reader import Reader, graded
from tests.helpers import public_data, solution


@pytest.fixture(scope="module")
def grade():
    with Grader(seconds=3) as grader:
        yield grader


@pytest.mark.parametrize(
    ("reference", "text", "right"),
    [
        ("7", "7", True),
        ("5", r"\boxed{4} wait no, \boxed{5}", True),
        ("0.0000002", r"\boxed{0.0000004}", False),
        (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{98}}}", False),
        (r"\sqrt{7}", r"\boxed{\sqrt{7}}", True),
        (r"2\sqrt{2}", r"\boxed{\sqrt{8}}", True),
        ("5x+2y-1=0", r"\boxed{x-7y+9=0}", False),
        ("58", "4*11 = 44 ... Final Answer: **58**", True),
        ("1250", "The answer is $1,250.00.", True),
        ("12", "The answer is 12 apples, in 3 bags.", True),
        ("12", "The answer is 12 apples in 3 bags.", True),
        ("12", "The answer is 3 * 4 = 12.", True),
        ("0.75", r"\boxed{\frac{3}{4}}", True),
        ("-3", "So x = -3", True),
        ("3", "I give up.", False),
    ],
)
def test_final_answers_from_a_thread(grade, reference, text, right):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, text, reference).result() is right


def test_a_runaway_answer_is_unknown_and_harms_no_other(grade):
    assert grade(r"\boxed{8^{8^{8^{8}}}}", "1") is None
    assert [grade(rf"\boxed{{\sqrt{{{n * n}}}}}", str(n)) for n in range(20)] == [True] * 20


def test_a_cut_off_solution_is_unknown_not_wrong(grade):
    assert graded(solution(steps=["2 + 2 ="], answer="4", unfinished=True), grade).correct is None


def test_other_graders(tmp_path):
    assert Grader("choice")("A guess: the answer is (b).", "B") is True
    assert Grader("choice")("The answer is A.", "(B)") is False
    assert Grader("exact")("Think.\nThe answer is  Paris.", "paris") is True
    (tmp_path / "mine.py").write_text("def grade(text, answer):\n    print('noise')\n    return text.endswith(answer)")
    with Grader("mine:grade") as grader:
        assert (grader("a b", "b"), grader("a b", "a")) == (True, False)
    with pytest.raises(GenprmError, match="no attribute 'other'"), Grader("mine:other"):
        pass


@given(st.integers(-(10**9), 10**9))
def test_spellings_of_one_number_vote_together(number):
    texts = (f"The answer is {number:,}.", rf"\boxed{{{number}.0}}", f"#### {number}", f"It makes {number} in all.")
    assert {answer_key(text) for text in texts} == {str(number)}


@pytest.mark.parametrize(
    ("name", "least"), [("gsm8k/example_model_solutions.jsonl", 0.995), ("math/test500.jsonl", 0.99)]
)
def test_grading_agrees_with_public_labels(grade, name, least):
    rows = list(Reader([public_data(name)], Reading()))
    agreed = sum(graded(replace(row, correct=None), grade).correct == (row.correct is not False) for row in rows)
    assert agreed / len(rows) >= least
