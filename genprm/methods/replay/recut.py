"""Cut a solution anew, into the steps that its critic chose."""

import re
from dataclasses import replace
from itertools import groupby, pairwise

from genprm.formats.sections import Parsed, Section
from genprm.methods.replay.placing import Placed, owners_of
from genprm.records import Solution
from genprm.sources.steps import split_steps

_COVERED = 0.6  # of the judged text, by length, which the sections must be about
_WIDEST_ERROR = 3  # of the solution's former steps; an error that is spread over more has no place
_FORMULA = re.compile(r"\\\[|\$\$|\\begin")


def _sentences(solution: Solution) -> list[tuple[str, int]]:
    """Each with the number of its step. A formula stays with the words that lead to it."""
    text, starts, place, before = solution.text, [(0, 0)], 0, ":"
    for number, step in enumerate(solution.steps):
        for sentence in split_steps(step, "sentence"):
            start = text.find(sentence, place)
            if start < 0:
                continue
            if not before.rstrip("*").endswith(":") and not _FORMULA.match(sentence):
                starts.append((start, number))
            place, before = start + len(sentence), sentence
    return [(text[start:end], number) for (start, number), (end, _) in pairwise([*starts, (len(text), 0)])]


def recut(solution: Solution, parsed: Placed) -> tuple[Solution, Parsed] | None:
    """None unless the sections cover the solution, up to its first error or its end. No word is changed or lost."""
    sentences = _sentences(solution)
    found = owners_of([text for text, _ in sentences], parsed.unplaced)
    owned = {place: owner for place, owner in enumerate(found) if owner is not None}
    if not owned:
        return None
    # A sentence that no section is about joins the next that one is. After the last, the steps stay as they were.
    last, groups = max(owned), list[int]()
    for place, (_, step) in reversed(list(enumerate(sentences))):
        if place <= last:
            groups.append(owned[place] if place in owned else groups[-1])
        else:
            groups.append(owned[last] if parsed.passed else -1 - step)
    steps, sections, judged, covered = [], list[Section](), 0, 0
    for owner, group in groupby(range(len(sentences)), groups[::-1].__getitem__):
        places, section = list(group), parsed.unplaced[owner] if owner >= 0 else Section()
        text = "".join(sentences[place][0] for place in places)
        if all(earlier.verdict for earlier in sections):
            judged += len(text)
            covered += sum(len(sentences[place][0]) for place in places if place in owned)
            if section.verdict is False and len({sentences[place][1] for place in places}) > _WIDEST_ERROR:
                return None
        steps.append(text.strip())
        sections.append(section)
    return (replace(solution, steps=tuple(steps)), Parsed(sections)) if covered >= _COVERED * judged else None
