"""Read a critique of a whole solution, as teachers write it, into a verdict and a rationale for each step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from genprm.formats.base import shown
from genprm.formats.verdicts import last_verdict, rationale_around, without_quotes

_FLAGS = re.IGNORECASE | re.MULTILINE
_HEADING = re.compile(
    r"^[ \t>#*_<-]*(?:\d+\.[ *]*)?(?:(?:critique|verification|analysis|review) of )?(?:step|paragraph)[ _]*(\d{1,4})\b"
    r"(?![-–]\d|\.\d|,? (?:and|to) \d)[*_>]*[ \t]*[:.)-]?[*_]*",
    _FLAGS,
)
_LIST_ITEM = re.compile(r"^[#* ]{0,4}(\d{1,4})[.)][*_]*\s", _FLAGS)
_SUMMARY = re.compile(
    r"^[ \t#*_]*(?:conclusion|overall|summary|in summary|correction of|corrected solution|"
    r"(?:final (?:grade|verdict|verification|assessment)|expected (?:answer|solution))\W*$(?<![^:*])|final grade)"
    r"|(?:[*_]*verification[*_]*:[*_\s]*)?\bis the (?:final )?(?:solution|answer) correct\b",
    _FLAGS,
)
_OVERALL = re.compile(
    r"\bis the (?:final )?(?:solution|answer) correct\b(?: ?\(yes/no\))?[\s?:*_]*(?P<a>yes|no)\b(?!/)"
    r"|^[ *]*the solution is \**(?P<b>correct|incorrect)\**\.?[ *]*$",
    _FLAGS,
)
_FIRST_ERROR = re.compile(r"\bfirst (?:error|wrong|incorrect) step(?: number)?(?: is)?[\s:*]*(-1|\d{1,4})\b", _FLAGS)
_ONLY_THE_ANSWER = re.compile(r"(?:the (?:final )?answer is|####|A:)[^=\n]{0,24}", re.IGNORECASE)


@dataclass(frozen=True)
class Section:
    verdict: bool | None = None
    rationale: str = ""
    start: int = 0
    end: int = 0
    verdict_end: int = -1  # where the verdict word ends, to look up its probability


@dataclass(frozen=True)
class Parsed:
    steps: list[Section]  # one for each step of the solution
    unclear: str = ""  # why the verdicts cannot be trusted


def parse_critique(text: str, steps: Sequence[str], numbered: bool = True) -> Parsed:
    """`numbered` says that the writer saw our step numbers. If not, sections are matched by what they quote."""
    steps = [shown(step) for step in steps]
    masked = without_quotes(text, steps)
    masked = re.sub(r"```python\n.*?```", lambda code: " " * len(code[0]), masked, flags=re.DOTALL)
    sections = _sections(text, masked)
    if numbered and any(not 1 <= number <= len(steps) for number in sections):
        return Parsed([], unclear=f"it numbers steps {min(sections)} to {max(sections)}; there are {len(steps)}")
    if numbered:
        found = [sections.get(number, Section()) for number in range(1, len(steps) + 1)]
    elif (aligned := _by_quotes(text, list(sections.values()), steps)) is None:
        return Parsed([], unclear="it picks its own steps, and they cannot be matched to the solution's")
    else:
        found = aligned

    overall = next(reversed(list(_OVERALL.finditer(masked))), None)
    passed = overall and (overall["a"] or overall["b"]).lower() in ("yes", "correct")
    stated = next(reversed(_FIRST_ERROR.findall(masked)), None)
    if stated and numbered:  # a stated first error is a verdict on every step that was discussed up to it
        last = len(steps) if stated == "-1" else int(stated)
        for index, section in enumerate(found[:last]):
            verdict = index + 1 != int(stated)
            if section.verdict not in (None, verdict):
                return Parsed([], unclear=f"its conclusion contradicts its verdict on step {index + 1}")
            found[index] = replace(section, verdict=verdict) if section.end else section
    if passed and not numbered and not found[-1].end and _ONLY_THE_ANSWER.fullmatch(steps[-1]):
        found[-1] = Section(True)  # "Is the answer correct? Yes" is the verdict on a step that only states the answer
    verdicts = [section.verdict for section in found]
    if overall and (False in verdicts if passed else all(verdicts)):
        return Parsed([], unclear="its closing verdict contradicts its verdicts on the steps")
    return Parsed(found)


def _sections(text: str, masked: str) -> dict[int, Section]:
    """By step number. A step that is taken up again keeps both texts and the later verdict."""
    headings = list(_HEADING.finditer(masked)) or list(_LIST_ITEM.finditer(masked))
    sections: dict[int, Section] = {}
    for place, heading in enumerate(headings):
        start, end = heading.end(), headings[place + 1].start() if place + 1 < len(headings) else len(text)
        if summary := _SUMMARY.search(masked[:end], start):
            end = summary.start()
        found = last_verdict(masked[start:end])
        rationale = rationale_around(text[start:end], found)
        section = Section(found and found.verdict, rationale, start, end, start + found.end if found else -1)
        if earlier := sections.get(int(heading[1])):
            joined = rationale if rationale == earlier.rationale else f"{earlier.rationale}\n{rationale}".strip()
            section = replace(section if found else earlier, rationale=joined, start=earlier.start, end=earlier.end)
        sections[int(heading[1])] = section
        if summary and summary[0].strip(" #*_").lower().startswith("correct"):
            break  # what follows is the teacher's own solution, with steps of its own
    return sections


def _by_quotes(text: str, sections: list[Section], steps: list[str]) -> list[Section] | None:
    def plain(words: str) -> str:
        return re.sub(r"[\W_]+", "", words.casefold())

    found, position = [Section()] * len(steps), 0
    for section in sections:
        body = plain(text[section.start : section.end])
        quoted = [index for index in range(position, len(steps)) if plain(steps[index]) and plain(steps[index]) in body]
        if section.verdict is False and len(quoted) != 1:
            return None
        for index in quoted:
            found[index] = section
        position = max(quoted, default=position - 1) + 1
        if section.verdict is False:
            break
    return found if position else None
