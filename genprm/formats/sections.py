"""Read a critique of a whole solution, as teachers write it, into a verdict and a rationale for each step."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from genprm.formats.base import shown
from genprm.formats.tabled import tabled_verdicts
from genprm.formats.verdicts import LABEL, last_verdict, rationale_around, without_quotes

_FLAGS = re.IGNORECASE | re.MULTILINE
_HEADING = re.compile(
    r"^[ \t>#*_<-]*(?:\d+\.[ *]*)?(?:(?:critique|verification|analysis|review) of )?(?:step|paragraph)[ _]*(\d{1,4})\b"
    r"(?![-–]\d|\.\d|,? (?:and|to) \d)[*_>]*[ \t]*[:.)-]?[*_]*",
    _FLAGS,
)
_STEP_TAGS = re.compile(r"""<step (?:number|id|n)=["']?(\d{1,4})["']?>((?:(?!</?step\b).)*+)(?:</step>)?""", re.DOTALL)
_LIST_ITEM = re.compile(r"^[#* ]{0,4}(\d{1,4})[.)][*_]*\s", _FLAGS)
_QUESTION = r"\bis the (?:final )?(?:solution|answer) correct\b"
_CORRECTION = re.compile(r"^[ \t#*_]*(?:correction of|corrected solution)", _FLAGS)
_FIRM_SUMMARY = re.compile(
    rf"{_CORRECTION.pattern}|^[ \t#*_]*(?:(?:final|overall) (?:grade|verdict|judge?ment|verification|assessment)"
    rf"|expected (?:answer|solution)[*: ]*$)|(?:[*_]*verification[*_]*:[*_\s]*)?{_QUESTION}",
    _FLAGS,
)
_SUMMARY = re.compile(rf"{_FIRM_SUMMARY.pattern}|^[ \t#*_]*(?:conclusion|overall|summary|in summary)", _FLAGS)
_OVERALL = re.compile(
    rf"{_QUESTION}[\s?:*_]*(?:\(yes(?:/| or )no\)[\s?:*_]*)?(?P<a>yes|no)\b(?!/| or )"
    r"|^[ *#]*(?:the solution is |(?:final|overall) (?:verdict|judge?ment)[*: ]++)"
    r"\**(?P<b>correct|incorrect|wrong)\**\.?[ *]*$",
    _FLAGS,
)
_RETRACTION = re.compile(
    r"\b(?:wait|actually)\b[^.\n]{0,30}\bstep (\d+) (?:is|was) (?:actually )?(incorrect|wrong|correct)", _FLAGS
)
_FIRST_ERROR = re.compile(
    r"\bfirst (?:error|wrong|incorrect) step(?: number)?(?: is)?[\s:*]*+(?:step )?(-1|\d{1,4}|n/a|none)\b", _FLAGS
)
_NAMED_STEP = re.compile(r"^[ *#]*(?:the )?(?:final )?answer(?: is)?[ :*]++step (\d{1,4})[\s.*]*+\Z", _FLAGS)


@dataclass(frozen=True)
class Section:
    verdict: bool | None = None
    rationale: str = ""
    start: int = 0
    end: int = 0
    verdict_end: int = -1  # where the verdict word ends, to look up its probability


@dataclass(frozen=True)
class Parsed:
    steps: list[Section]  # one for each step of the solution, or of the critic if it chose its own
    unclear: str = ""  # why the verdicts cannot be trusted
    passed: bool = False  # whether it closes by passing the whole solution


def parse_critique(text: str, steps: Sequence[str], numbered: bool = True) -> Parsed:
    """`numbered` says that the writer saw our step numbers. If not, the sections come as they were written."""
    steps = [shown(step) for step in steps]
    text = text.replace("<b>", " **").replace("</b>", "**  ")  # the same length, so offsets hold
    text = _with_headings(text, steps)
    masked = without_quotes(text, steps)
    masked = re.sub(r"```python\n.*?```", lambda code: " " * len(code[0]), masked, flags=re.DOTALL)
    sections = _sections(text, masked)
    for row in tabled_verdicts(text, steps):
        written = sections.get(row.number, Section())
        if written.verdict is None:
            sections[row.number] = Section(row.verdict, row.reason or written.rationale, row.start, row.end)
        elif written.verdict != row.verdict:
            return Parsed([], unclear=f"it gives two verdicts on step {row.number}")
    if numbered and any(not 1 <= number <= len(steps) for number in sections):
        return Parsed([], unclear=f"it numbers steps {min(sections)} to {max(sections)}; there are {len(steps)}")
    if numbered:
        found = [sections.get(number, Section()) for number in range(1, len(steps) + 1)]
    else:
        found = list(sections.values())

    for retraction in _RETRACTION.finditer(masked):
        section, verdict = sections.get(int(retraction[1]), Section()), retraction[2].lower() == "correct"
        if section.verdict_end < retraction.start() and section.verdict not in (None, verdict):
            return Parsed([], unclear=f"it takes back its verdict on step {retraction[1]}")
    overall = next(reversed(list(_OVERALL.finditer(masked))), None)
    passed = overall is not None and (overall["a"] or overall["b"]).lower() in ("yes", "correct")
    named = _NAMED_STEP.search(masked)
    stated = named[1] if named else next(reversed(_FIRST_ERROR.findall(masked)), None)
    # A stated first error is a verdict on every step that was discussed up to it.
    if stated and (numbered or (found and list(sections) == list(range(1, len(found) + 1)))):
        number = int(stated) if stated.isdigit() else -1
        closing = named or overall
        if closing and (named or not sections or "judg" in closing[0].lower()):  # it stands for all the steps
            if number == 0 or number > len(found):
                return Parsed([], unclear=f"it names step {number} as its first error; there are {len(found)}")
            prose = text[: closing.start()].strip()
            for index in range(len(found)):
                if not found[index].end:
                    found[index] = Section(None, prose if index + 1 == number else "", len(text), len(text))
        for index, section in enumerate(found[: len(found) if number < 0 else number]):
            verdict = index + 1 != number
            if section.verdict not in (None, verdict):
                return Parsed([], unclear=f"its conclusion contradicts its verdict on step {index + 1}")
            hedges = sections and section.verdict is None and LABEL.search(masked, section.start, section.end)
            if section.end and not hedges:
                found[index] = replace(section, verdict=verdict)
    verdicts = [section.verdict for section in found]
    if overall and found and (False in verdicts if passed else all(verdicts)):
        return Parsed([], unclear="its closing verdict contradicts its verdicts on the steps")
    return Parsed(found, passed=passed)


def _with_headings(text: str, steps: Sequence[str]) -> str:
    """A reply may use the prompt's <step> tags as its headings. The length stays, so offsets hold."""

    def heading(tags: re.Match[str]) -> str:
        number, inside = int(tags[1]), tags[2]
        if not 1 <= number <= len(steps) or inside.split() == steps[number - 1].split():
            return f"Step {number}:".ljust(len(tags[0]) - 1) + "\n"  # the step itself, copied
        return f"Step {number}:{inside}".ljust(len(tags[0]))

    return _STEP_TAGS.sub(heading, text)


def _headings(masked: str) -> list[re.Match[str]]:
    """A line that opens "Step 1 gave 12" refers to a step. It is a heading only where no line is marked as one."""
    found = list(_HEADING.finditer(masked))
    if marked := [
        h for h in found if re.search(r"[#*>:.)-]$|^\W*#", h[0].rstrip()) or masked[h.end() : h.end() + 1] == "\n"
    ]:
        return marked
    in_order: list[re.Match[str]] = []
    for heading in found:
        if not in_order or int(heading[1]) > int(in_order[-1][1]):
            in_order.append(heading)
    return in_order or list(_LIST_ITEM.finditer(masked))


def _summary(masked: str, start: int, end: int) -> re.Match[str] | None:
    """Where the talk of one step gives way to the whole. "Overall" ahead of the step's own verdict does not count."""
    # Each pattern is searched once, since a looping model may write thousands of such lines.
    labels = [label.start() for label in LABEL.finditer(masked, start, end)]
    firms = [firm.start() for firm in _FIRM_SUMMARY.finditer(masked, start, end)] + [end]
    box = masked.find("\\boxed", start, end)
    first_verdict = min([*labels[:1], box if box >= 0 else end])
    for summary in _SUMMARY.finditer(masked, start, end):
        next_firm = firms[bisect_left(firms, summary.start())]
        if first_verdict < summary.start() or not labels or labels[0] >= next_firm:
            return summary
    return None


def _sections(text: str, masked: str) -> dict[int, Section]:
    """By step number. A step that is taken up again keeps both texts and the later verdict."""
    headings = _headings(masked)
    # Some critics put the closing question to every step.
    asks_each_step = len(headings) > 1 and all(
        _OVERALL.search(masked, a.end(), b.start()) for a, b in pairwise(headings)
    )
    sections: dict[int, Section] = {}
    for place, heading in enumerate(headings):
        number, start = int(heading[1]), heading.end()
        end = next_heading = headings[place + 1].start() if place + 1 < len(headings) else len(text)
        question = _OVERALL.search(masked[:end], start) if asks_each_step else None
        if summary := _summary(masked, question.end() if question else start, end):
            end = summary.start()
        others = rf"\bstep (?!{number}\b)\d+"
        found = last_verdict(re.sub(others, lambda name: "~" * len(name[0]), masked[start:end], flags=re.IGNORECASE))
        rationale = rationale_around(text[start:end], found)
        verdict_end = start + found.end if found and not found.negated else -1
        section = Section(found.verdict if found else None, rationale, start, end, verdict_end)
        if heading.re is _LIST_ITEM and number <= max(sections, default=0):
            break  # a second list is another text, such as the reference, and no second thought
        if earlier := sections.get(number):
            joined = rationale if rationale == earlier.rationale else f"{earlier.rationale}\n{rationale}".strip()
            section = replace(section if found else earlier, rationale=joined, start=earlier.start, end=earlier.end)
        sections[number] = section
        if _CORRECTION.search(masked, start, next_heading):
            break  # what follows is the teacher's own solution, with steps of its own
    return sections
