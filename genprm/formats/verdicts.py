"""Find a verdict in a judge's words. What is unclear gives None; nothing is guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_GOOD = {"correct", "yes", "right", "valid", "positive", "true", "accurate", "✓", "✔", "✅"}
_WORD = r"(?P<no>not )?(?P<word>incorrect|correct|yes|no|wrong|right|invalid|valid|positive|negative|erroneous)\b"
_JUDGED = r"(?P<no>not )?(?P<word>incorrect|correct|wrong|invalid|valid|erroneous)\b"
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
    r"(?:\b(?:this|the) (?:step|action|calculation|statement|paragraph|line)|\bthis|\bstep \d+|\A)[ *]*\b(?:is|was) "
    r"(?:also |indeed |therefore |mathematically )?[*_]*" + _JUDGED,
    _FLAGS,
)
_FAULTY = re.compile(r"\b(?:this|the) step (?:has|contains) an? (?P<no>)(?P<word>error|mistake)\b", _FLAGS)
# "The solution correctly adds..." settles a step only where nothing else in the section says otherwise.
_ADVERB = re.compile(r"\b(?:the (?:student|solution|step)|this step) (?P<no>)(?P<word>(?:in)?correct)ly\b", _FLAGS)
_DOUBT = re.compile(
    r"\b(?:incorrect|wrong|error|erroneous|mis[a-z]+|fail|not|should|instead|omit|forg[eo]t)|n't", _FLAGS
)
_HEDGE = re.compile(r"\b(?:but|however|although|partial(?:ly)?|partly|except|mostly|unless|whether|if)\b", _FLAGS)
_SUPPOSED = re.compile(r"\b(?:if|whether|not|cannot|doubt|unless|maybe|perhaps|suppose)\b|n't\b", _FLAGS)
_SECOND_THOUGHT = re.compile(r"\bit(?: i|')s (?:actually |really )?" + _JUDGED, _FLAGS)
LABEL = re.compile(r"\b(?:verdict|judge?ment)[*_ ]*:", _FLAGS)


@dataclass(frozen=True)
class Found:
    verdict: bool
    start: int  # of the phrase
    end: int  # of the verdict word
    negated: bool  # "not correct": the word's probability says nothing about the verdict


def _found(match: re.Match[str]) -> Found:
    negated = bool(match["no"])
    return Found((match["word"].lower() in _GOOD) != negated, match.start(), match.end("word"), negated)


def _last(patterns: Sequence[re.Pattern[str]], text: str, start: int = 0) -> Found | None:
    found = (_found(match) for pattern in patterns for match in pattern.finditer(text, start))
    return max(found, key=lambda each: each.end, default=None)


def last_verdict(text: str) -> Found | None:
    """A judge may quote or reconsider, so the last verdict counts. A box or a "Verdict:" outranks looser wording."""
    labelled = _last(_MARKED[:3], text)
    if LABEL.search(text, labelled.end if labelled else 0):
        return None  # its last "Verdict:" is followed by no verdict
    if labelled is None:
        return _loose_verdict(text)
    later = _last([_MARKED[3], _PROSE, _FAULTY, _SECOND_THOUGHT], text, labelled.end)
    hedged = labelled.verdict and _HEDGE.search(text[labelled.end :].partition("\n")[0])
    return None if hedged or (later and later.verdict != labelled.verdict) else labelled


def _loose_verdict(text: str) -> Found | None:
    if (found := _last([*_MARKED[3:], _PROSE, _FAULTY], text)) is None:
        adverbs = [_found(match) for match in _ADVERB.finditer(text)]
        if len({each.verdict for each in adverbs}) != 1 or (adverbs[0].verdict and _DOUBT.search(text)):
            return None
        found = adverbs[-1]
    sentence_start = max(text.rfind(mark, 0, found.start + 2) for mark in (". ", "\n")) + 1
    after = text[found.end :]
    in_prose = text[found.start : found.start + 1].isalpha()
    if (in_prose and _SUPPOSED.search(text, sentence_start, found.start)) or re.match(r"[*_]*\?", after):
        return None
    if not found.verdict:
        return found
    ticks_one_line = not text[found.end - 1].isalpha() and re.search(r"\w", after)
    return None if ticks_one_line or _HEDGE.search(text, sentence_start) or _DOUBT.search(after) else found


def without_quotes(text: str, steps: Sequence[str]) -> str:
    """Blank out, keeping offsets, what the judge copied from steps that hold a verdict or a step heading."""
    for step in steps:
        for quote in (step, *step.splitlines()):
            marked = any(pattern.search(quote) for pattern in (*_MARKED, _PROSE)) or re.search(r"\nStep \d", quote)
            # A bare "Verdict: correct" cannot be told from the judge's own, and the last verdict counts anyway.
            bare = re.fullmatch(r"\W*(?:step \d+\W*)?(?:verdict|boxed)?\W*\w+\W*", quote, re.IGNORECASE)
            if marked and not bare:
                text = text.replace(quote, "~" * len(quote))
        if _MARKED[1].search(text):  # beside a "Verdict:", a box that the step holds too is a quote
            for box in _MARKED[0].finditer(step):
                text = re.sub(rf"(?<!: )(?<!: \$){re.escape(box[0])}", "~" * len(box[0]), text)
    return text


def rationale_around(text: str, found: Found | None) -> str:
    """The text without a closing "Verdict: ..." or box, which formats write themselves."""
    if found and not re.search(r"\w", re.sub(r"</\w+>", "", text[found.end :])):
        head = text[: found.start]
        if re.match(r"\\boxed|\w+[*_ ]*:", text[found.start :]):
            text = re.sub(r"(?:\**(?:Verdict|Judge?ment)[*: ]*)?(?:\\[(\[]|[\s*$])*$", "", head[-40:], count=1)
            text = head[:-40] + text
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"</?(?:analyze|verify|output)>", "", text)).strip()
