"""Find a verdict in a judge's words. What is unclear gives None; nothing is guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_GOOD = {"correct", "yes", "right", "valid", "positive", "true", "accurate", "✓", "✔", "✅"}
_WORD = r"(?P<no>not )?(?P<word>incorrect|correct|yes|no|wrong|right|invalid|valid|positive|negative)\b"
_JUDGED = r"(?P<no>not )?(?P<word>incorrect|correct|wrong|invalid|valid)\b"
_GAP = r"[\s*_`$\"'(\[]{0,12}"
_SETTLED = r"(?![*_]*\s?(?:\?|/|or\b))(?=[*_`$\"')\]]*(?:[ \t]*(?:$|[^\w\s])| (?:because|as|since)\b))"
_FLAGS = re.IGNORECASE | re.MULTILINE
_MARKED = [
    re.compile(pattern, _FLAGS)
    for pattern in (
        r"\\boxed\s*\{\s*(?:\\text(?:bf)?\s*\{)?\s*" + _WORD + r"(?=\s*\})",
        r"\b(?:verdict|judge?ment|grade|verification|correctness|evaluation|assessment|status)[*_ ]*:"
        + _GAP
        + _WORD
        + _SETTLED,
        r"\b(?:correct\?|correct \(yes/no\)\??)[*_ :]*" + _GAP + r"(?P<no>)(?P<word>yes|no)\b(?!/)",
        r"(?:\A|^|[.:(\[]|\s[-–—]|->|→|\*\*)[ \t*_]{0,6}"
        + _JUDGED
        + r"(?=[*_]*(?:[.,!)\]]|[ \t]*$| [-–—(] ?| because\b))",
        r"(?P<no>)(?P<word>[✓✔✅✗✘❌])",
    )
]
_PROSE = re.compile(
    r"(?:\b(?:this|the) (?:step|calculation|statement|paragraph|line)|\bthis|\bstep \d+|\A)[ *]*\b(?:is|was) "
    r"(?:also |indeed |therefore |mathematically )?[*_]*" + _JUDGED,
    _FLAGS,
)
_HEDGE = re.compile(r"\b(?:but|however|although|partial(?:ly)?|partly|except|mostly|unless|whether|if)\b", _FLAGS)


@dataclass(frozen=True)
class Found:
    verdict: bool
    start: int  # of the phrase
    end: int  # of the verdict word


def _found(match: re.Match[str]) -> Found:
    return Found((match["word"].lower() in _GOOD) != bool(match["no"]), match.start(), match.end("word"))


def last_verdict(text: str) -> Found | None:
    """A judge may quote or reconsider, so the last verdict counts. A box or a "Verdict:" outranks looser wording."""
    if labelled := [match for pattern in _MARKED[:3] for match in pattern.finditer(text)]:
        last = max(labelled, key=lambda match: match.end("word"))
        later = [match for match in _PROSE.finditer(text, last.end()) if match.start()]
        changed = later and _found(later[-1]).verdict != _found(last).verdict
        return _found(last) if not changed else None
    matches = [match for pattern in (*_MARKED[3:], _PROSE) for match in pattern.finditer(text)]
    if not matches:
        return None
    found = _found(max(matches, key=lambda match: match.end("word")))
    sentence_start = max(text.rfind(mark, 0, found.start + 1) for mark in (". ", "\n")) + 1
    hedged = _HEDGE.search(text, sentence_start) if found.verdict else re.match(r"[*_]*\?", text[found.end :])
    return None if hedged else found


def without_quotes(text: str, steps: Sequence[str]) -> str:
    """Blank out, keeping offsets, what the judge copied from steps that hold a verdict or a step heading."""
    for step in steps:
        for quote in (step, *step.splitlines()):
            marked = any(pattern.search(quote) for pattern in (*_MARKED, _PROSE)) or re.search(r"\nStep \d", quote)
            # A bare "Verdict: correct" cannot be told from the judge's own, and the last verdict counts anyway.
            bare = re.fullmatch(r"\W*(?:step \d+\W*)?(?:verdict|boxed)?\W*\w+\W*", quote, re.IGNORECASE)
            if marked and not bare:
                text = text.replace(quote, "~" * len(quote))
    return text


def rationale_around(text: str, found: Found | None) -> str:
    """The text without a closing "Verdict: ..." or box, which formats write themselves."""
    if found and not re.search(r"\w", re.sub(r"</\w+>", "", text[found.end :])):
        head = text[: found.start]
        if re.match(r"\\boxed|\w+[*_ ]*:", text[found.start :]):
            text = re.sub(r"(?:\**(?:Verdict|Judge?ment)[*: ]*)?(?:\\[(\[]|[\s*$])*$", "", head[-40:], count=1)
            text = head[:-40] + text
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"</?(?:analyze|verify|output)>", "", text)).strip()
