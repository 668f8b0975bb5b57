"""Read a critique whose writer chose its own steps, and give each of the solution's steps its section."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from genprm.formats.base import shown
from genprm.formats.sections import Parsed, Section, parse_critique
from genprm.methods.replay.alignment import owners

_REFERENCE_LINE = re.compile(r"^[^\w\n]*expected (?:answer|solution)[*_ ]*:.*\n?", re.IGNORECASE | re.MULTILINE)
_ONLY_THE_ANSWER = re.compile(r"(?:the (?:final )?answer is|####|A:)[^=\n]{0,24}", re.IGNORECASE)


@dataclass(frozen=True)
class Placed(Parsed):
    unplaced: Sequence[Section] = ()  # the sections as they were written


def without_reference(section: Section) -> Section:
    """A critic that was shown a worked answer may copy a line of it beside each step."""
    return replace(section, rationale=_REFERENCE_LINE.sub("", section.rationale).strip())


def owners_of(parts: Sequence[str], sections: Sequence[Section]) -> list[int | None]:
    faulty = next((number for number, section in enumerate(sections) if section.verdict is False), None)
    if any(section.verdict is None for section in sections[: faulty or 0]):
        return [None] * len(parts)  # the first error may be in that one
    return owners(parts, [without_reference(section).rationale for section in sections], faulty)


def parse_unnumbered(text: str, steps: Sequence[str]) -> Parsed:
    """Each step gets the section that is about it, by what that quotes. An error must fall on one step."""
    written = parse_critique(text, steps, numbered=False)
    if written.unclear:
        return written
    sections, passed, steps = written.steps, written.passed, [shown(step) for step in steps]
    if not sections:
        return Parsed([Section()] * len(steps))
    found = [Section() if owner is None else sections[owner] for owner in owners_of(steps, sections)]
    faults = [section for section in sections if section.verdict is False]
    if not any(section.end for section in found) or (faults and found.count(faults[0]) != 1):
        return Placed([], "it picks its own steps, and they cannot be matched to the solution's", passed, sections)
    if passed and not found[-1].end and _ONLY_THE_ANSWER.fullmatch(steps[-1]):
        found[-1] = Section(True)  # "Is the answer correct? Yes" is the verdict on a step that only states the answer
    return Placed(found, "", passed, sections)
