"""Final answers as models write them. Each row is a reference, a solution's text, and its grade."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.answers.choices import chosen_letters
from genprm.answers.extract import answer_key
from genprm.answers.grading import Grader
from tests.helpers import solution


@pytest.fixture(scope="module")
def grade():
    with Grader(seconds=20) as grader:
        yield grader


MATHS = [
    ("7s", r"\boxed{7}", False),
    ("7", r"\boxed{7c}", False),
    ("3a+2d", r"\boxed{2d + 3a}", True),
    ("y+5", r"\boxed{y + 5 t}", False),
    ("5ab", r"\boxed{5}", False),
    ("5", r"\boxed{5 \text{ m}}", True),
    ("5", r"\boxed{5 cm}", True),
    ("5", r"\boxed{5m}", None),
    ("6n-1", "The answer is 6n - 1 for all n.", True),
    ("x+2", "The answer is x + 2 after cancelling.", True),
    ("6", "The answer is 6n once it is expanded.", False),
    ("20", "The answer is a 20% rise.", True),
    ("5", "The answer is a 5-year plan.", True),
    ("12", "The answer is 3 bags * 4 apples = 12 apples.", True),
    ("12", "The answer is $12 for 2 and $6 for one.", True),
    (r"\frac{\pi}{3}", r"The answer is \(\frac{\pi}{3}\) radians, as shown.", True),
    ("81", "The answer is $3^4$ ways.", True),
    ("8", r"<think>\boxed{7}? No.</think> It makes 8.", True),
    ("7", r"[THINK]\boxed{7}? No.[/THINK] The answer is 8.", False),
    ("7", r"<think>So \boxed{7}, unless", None),
    ("7", r"\boxed{7}. No: \boxed{\frac{7}{", None),
    ("7", "<answer>7", None),
    ("3.5", "So she needs 3 1/2 cups.", True),
    ("-1.25", r"\boxed{-1\frac{1}{4}}", True),
    ("-4", "x is −4", True),
    ("4", "The answer is −4 metres.", False),
    (r"\sqrt{12}", "The answer is 2√3 cm.", True),
    ("2", "So the side is 2√3 cm.", False),
    ("4", "The volume is 4π cm³.", False),
    (r"4\pi", "The volume is 4π cm³.", True),
    ("1.25", "The answer is 1¼ miles.", True),
    ("1/3", "That leaves ⅓.", True),
    ("8", "<answer>\nShe has 8 left.\n</answer> in 2 steps", True),
    ("x^2", "<answer>x^2</answer>", True),
    ("3/8", "The final answer is\n$$\n\\frac{3}{8}\n$$", True),
    ("8", r"So we get $\dfrac{3}{8}$.", False),
    ("27", "It holds 27 m^3.", True),
    ("27", r"It holds $27 \text{ in}^3$.", True),
    ("1, 4", r"$x = \boxed{4}$ and $x = \boxed{1}$", True),
    ("1", r"It is \boxed{4} or \boxed{1}.", False),
    ("3", "The answer is either 3 or 4.", False),
    ("4", "The answer is either 3 or 4.", False),
    ("3", "The answer is 3 pens or 4 pens.", False),
    ("3", "The answer is 3, or maybe 4.", False),
    ("3", "The answer is between 3 and 4.", False),
    ("3", r"\boxed{3 \text{ or } 4}", False),
    ("4", r"\boxed{3 \text{ or } 4}", False),
    ("4", "It is either 3 or 4.", False),
    ("0.5", "The answer is 1/2 or 0.5.", True),
    ("90", "The answer is 90 minutes or 1.5 hours.", True),
    ("3000000", "The answer is 3 million.", True),
    ("3", "The answer is 3 million people.", False),
    ("2500000", r"\boxed{2.5 \text{ million}}", True),
    ("2500000000", "It costs $2.5 billion.", True),
    ("1011_2", r"\boxed{1011_{2}}", True),
    ("1011_2", r"\boxed{1011_3}", False),
    ("1011", r"\boxed{1011_2}", None),
    ("11", "The answer is 1011₂.", None),
    ("1200", r"\boxed{1\,200}", True),
    ("200", r"So it is $1\,200$.", False),
    ("1200", "The answer is 1 200.", True),
    ("42", "The answer is 42</s>", True),
    ("x+1", "The answer is x+1<|im_end|>", True),
    ("2,5", "The answer is 2.5.", True),
    ("0,125", "The answer is 125.", False),
    ("2,5", r"\boxed{5, 2}", True),
    ("2xy+3", "The final answer is $2xy + 3$. I hope it is correct.", True),
    ("6", "The answer is $6ab$.", False),
    ("2, -3", "The answer is x = 2 or x = -3.", True),
    ("-3", "The answer is x = 2 or x = -3.", False),
    ("9", "The answer is $9$ when $x = 2$.", True),
    ("7", "The answer is 7 because 7 * 6 = 42.", True),
    ("45", "The answer is €45 in total.", True),
    ("45", "The answer is *45* apples.", True),
    ("45", "The answer is 45° since the angles are equal.", True),
    ("18", "<answer>After 3 days she has 18 dollars.</answer>", True),
    ("9.8", "The acceleration is 9.8 m/s².", True),
    ("36", r"So the area is $36 \text{ m}^2$.", True),
    ("20", "The answer is 20 m/s.", True),
    ("6-5i", r"\boxed{-5i+6}", True),
    (r"\pi r^2 h", r"\boxed{\pi r^2}", False),
    ("-3", r"\[ \boxed{2} \quad \text{and} \quad \boxed{-3} \]", False),
    ("1", "The answer is 1, 2 or 3.", False),
    ("42", '{"answer": 42, "reasoning": "6 times 7, in 2 steps"}', True),
    ("2", '{"answer": 42, "reasoning": "6 times 7, in 2 steps"}', False),
    ("1/2", '```json\n{\n  "final_answer": "\\\\frac{1}{2}",\n  "steps": 3\n}\n```', True),
    ("1/2", r'{"answer": "\frac{1}{2}", "confidence": 0.9}', True),
    ("1200", "{'answer': '1,200 eggs', 'tries': 2}", True),
    ("8", '{"reasoning": "It makes 8", "confidence": 0.9}', True),
    ("8", 'The tool gave {"answer": 7}, which misses one. That makes 8.', True),
    ("8", r"<seed:think>\boxed{7}? No.</seed:think>It makes 8.", True),
    ("8", r"<|begin_of_thought|>\boxed{7}? No.<|end_of_thought|><|begin_of_solution|>8<|end_of_solution|>", True),
    ("8", "She has <|begin_of_box|>8<|end_of_box|> after 2 days.", True),
    ("x+1", "<answer>It is <|begin_of_box|>x + 1<|end_of_box|>.</answer>", True),
    ("8", "She has <|begin_of_box|>8", None),
    ("42", "6乘以7，所以答案是42。", True),
    ("42", "答案为：４２个苹果，共用了3步。", True),
    ("42", "所以一共有42个。", True),
    ("7", "6乘以7，所以答案是42。", False),
    ("3", "答案是3或4。", False),
    ("30000", "答案是3万元。", True),
    ("42", "答案是四十二。", None),
    ("42", "答えは42個です。", True),
    ("42", "La respuesta es 42 manzanas en 6 cajas.", True),
    ("42", "Ответ: 42 яблока в 6 ящиках.", True),
    ("12", "The answer is twelve.", None),
    ("42", "So it makes 42.\n\n**Confidence:** 90%", True),
    ("90", "So it makes 42.\nConfidence: 90%", False),
    ("42", "It is 42.\nProbability: 0.9", None),
    ("42", "It is 42.\n\n**Likelihood of being right:** 95%\n", None),
    ("41", "It is 42.\nProbability: 0.9", False),
    ("0.9", "Of 10 draws, 9 are red.\nProbability: 0.9", True),
    ("x+1", "Exact Answer: x + 1\nConfidence: 90%", True),
    ("42", "It makes 42 (confidence 0.8). I am 95% sure.", True),
    ("6", "2 * 3 = 6\n#### 6\n\nQuestion: And 4 * 5?\nAnswer: 4 * 5 = 20\n#### 20", True),
    ("20", "The answer is 6.\n\nQ: And 4 * 5?\nA: The answer is 20.", False),
    ("20", "Question: What is 4 * 5?\nThe answer is 20.", True),
    ("12", "The answer is <<3*4=12>>12.", True),
    ("about 4", "The answer is 4.", None),
    ("4", "The\u00a0answer\u00a0is 4 after 2 days.", True),
    ("42", 'Here it is:\n{"answer": "42", "tries": 3}\nI hope that helps.', True),
    ("42", '{"output": 42, "tries": 3}', None),
    ("42", "It makes 42.\nMy confidence is high (0.95).", True),
    ("4.2", "The mean is 3.\nConfidence interval: up to 4.2", True),
    ("6", "The answer is 6.\n\nUser: And 4 * 5?\nAssistant: The answer is 20.", True),
    ("n/a", "The answer is 4.", None),
    ("She is left with four of them", "The answer is 4.", None),
]


def test_mathematical_answers(grade):
    assert [(reference, text, grade(text, reference)) for reference, text, _ in MATHS] == MATHS


@pytest.mark.parametrize(
    ("text", "letters"),
    [
        ("The answer is D as the rest are fish.", "D"),
        ("The answer is A because (C) is a bird.", "A"),
        ("The answer is (C), since (A) and (B) have gills.", "C"),
        ("The answer is A whale, (B).", "B"),
        ("answer: c) frog", "C"),
        ("The correct choice is option d", "D"),
        ("<answer>\nA\n</answer>", "A"),
        (r"\boxed{F = ma}" "\nAnswer: C", "C"),
        (r"\boxed{\text{(B) whale}}", "B"),
        ("Answer: **J**", "J"),
        ("The answer is either A or D.", "AD"),
        ("The answer is (A) trout or (D) crow.", "AD"),
        ("Answer: B/C", "BC"),
        ("The correct answer is (B) Vitamin C.\nIt prevents scurvy.", "B"),
        ("The correct answer is B, not A.", "B"),
        ("Answer: (B) 12 or (C) 14", "BC"),
        ("Answer: b. whale", "B"),
        ("A和C都不对，所以答案是B。", "B"),
        ('{"why": "A is a fish", "answer": "C"}', "C"),
        ("I do not know.", ""),
    ],
)
def test_option_letters(text, letters):
    assert chosen_letters(text) == set(letters)


def test_a_question_may_have_several_right_options():
    grade = Grader("choice")
    assert [grade("Answer: D and B", reference) for reference in ("B, D", "BD", "B", "whale")] == [
        True,
        True,
        False,
        None,
    ]


@given(st.lists(st.sampled_from([*"12 ./{}$=-(^√π½\n", r"\boxed{", "The answer is ", " or ", "x", "<answer>"])))
def test_any_text_has_one_answer_with_or_without_an_end_token(parts):
    assert answer_key("".join(parts) + "</s>") == answer_key("".join(parts))


def test_a_scale_word_that_the_problem_uses_leaves_the_grade_unknown(grade):
    assert grade("The answer is 3 million.", "3", solution(problem="How many million are there?")) is None
