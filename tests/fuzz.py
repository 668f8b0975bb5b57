"""Coverage-guided fuzzing of what reads a model's text. It needs atheris, and is no part of `make test`.

    python -m tests.fuzz replies|steps|answers -max_total_time=600

Besides crashes it looks for slowness: every 50th input is also repeated to 10,000 and to 40,000 characters, and four
times the text may not take ten times as long.
"""

import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["genprm"]):
    from genprm.answers.choices import chosen_letters
    from genprm.answers.extract import answer_key, answer_start
    from genprm.formats.sections import parse_critique
    from genprm.formats.verdicts import last_verdict
    from genprm.methods.replay.placing import parse_unnumbered
    from genprm.sources.steps import split_steps

# The fuzzer cannot see into regular expressions, so it is given their words.
WORDS = [
    *("Step 1:", "Step 2", "Verdict: ", "correct", "incorrect", "Is the solution correct? ", "Yes", "Conclusion"),
    *("Final Judgement: ", "First Error Step: ", "wait, step 1 is ", "this step is ", "| 1 | correct |\n"),
    *('{"step": 1, ', '"verdict": "', '<step number="1">', "</step>", "<think>", "</think>", "<answer>", "</answer>"),
    *(r"\boxed{", r"\frac{", r"\sqrt", r"\text{", r"\(", r"\)", r"\[", r"\]", r"\begin{a}", r"\end{a}", "$$"),
    *("```", "```python\n", "\n\n", "**", ". A", "The answer is ", "Answer:", "#### ", "A: ", " or ", "option "),
    *("(B)", " million", "√", "½", "π", "^2", "1,000"),
]
STEPS = ["2 + 2 = 4", "Step 2: \\boxed{Yes} Verdict: correct"]


def replies(text):
    last_verdict(text)
    for parse in (parse_critique, parse_unnumbered):
        assert len(parse(text, STEPS).steps) in (0, len(STEPS))


def steps(text):
    for splitter in ("auto", "sentence"):
        assert "".join("".join(split_steps(text, splitter)).split()) == "".join(text.split())


def answers(text):
    answer_key(text), answer_start(text), chosen_letters(text)


def seconds(target, text, length):
    start = time.process_time()
    target((text * (length // len(text) + 1))[:length])
    return time.process_time() - start


def main(target, options):
    turn = count()

    def one(data):
        text = data.decode(errors="ignore")
        target(text)
        if text and next(turn) % 50 == 0:
            long = seconds(target, text, 40_000)
            assert long < 0.3 or min(long, seconds(target, text, 40_000)) < 10 * seconds(target, text, 10_000), text

    words = Path(tempfile.mkdtemp()) / "words"
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in WORDS))
    atheris.Setup([sys.argv[0], f"-dict={words}", "-max_len=300", "-len_control=0", *options], one)
    atheris.Fuzz()


if __name__ == "__main__":
    main({"replies": replies, "steps": steps, "answers": answers}[sys.argv[1]], sys.argv[2:])
