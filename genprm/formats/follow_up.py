"""One short question after a whole reply that held no readable verdict, and the reading of its answer."""

import re
from collections.abc import Sequence
from dataclasses import replace

from genprm.formats.sections import Parsed, Section, parse_critique
from genprm.records import labels_to

_FIRST_WRONG = "Which is the first incorrect step? Reply with its number alone, or with the word none."
_EVERY_STEP = 'Give your verdicts alone, a line for each step, such as "Step 1: correct" or "Step 1: incorrect".'
_ANSWER = re.compile(
    r"[\s*`]*(?:the first incorrect step is:?[\s*]*)?(?:(?:step )?(?P<number>\d{1,4})|none)[\s*`.]*", re.IGNORECASE
)


def question(all_steps: bool) -> str:
    return _EVERY_STEP if all_steps else _FIRST_WRONG


def with_answer(reply: str, answer: str, steps: Sequence[str]) -> Parsed:
    """The verdicts of the answer, with the reasons that the first reply gave."""
    verdicts = _verdicts(answer, steps)
    sections = parse_critique(reply, steps).steps or [Section()] * len(steps)
    found = []
    for verdict, section in zip(verdicts, sections, strict=False):
        if verdict is False and not section.rationale:  # the reply was not laid out by steps
            section = replace(section, rationale=reply.strip())
        found.append(replace(section, verdict=verdict, verdict_end=-1))
    return Parsed(found)


def _verdicts(answer: str, steps: Sequence[str]) -> list[bool | None]:
    short = _ANSWER.fullmatch(answer.strip().partition("\n")[0])
    if short is None:
        return [section.verdict for section in parse_critique(answer, steps).steps]
    if short["number"] is None:
        return [True] * len(steps)
    number = int(short["number"])
    return list(labels_to(number - 1, len(steps))) if 1 <= number <= len(steps) else []
