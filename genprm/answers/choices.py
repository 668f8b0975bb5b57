"""The option letters that an answer to a multiple-choice question names."""

import re
import unicodedata

from genprm.answers.extract import after_last_cue, conclusion, last_box

_MARKUP = re.compile(r"\\(?:boxed|text|textbf|mathrm|mathbf)\b|\\[()]|[${}*`\"']")
# A capital is a letter unless it is the article or the pronoun. A small one needs a bracket, or nothing after it.
_LETTER = re.compile(
    r"\s*(?:either |both |(?i:options?|choices?|letter) )*(?:[(\[]([A-Za-z])[)\]]"
    r"|([a-j])(?=\)|[.,]?\s*$|,|\. | or | and )"
    r"|([B-HJ])\b(?! ?=)|([AI])\b(?! ?=| (?!because|since|given|as\b|is\b|which|and\b|or\b)[a-z]))\)?"
)
_LINK = re.compile(r"(?: (?!because|since|as\b|not\b)[a-z\d]+){0,3}?,? \(?(?:or|and)(?: maybe| perhaps)?\b|[,/&]")


def letters_in(phrase: str) -> set[str]:
    """Those that the phrase opens with. What follows them is a reason, and may mention others."""
    phrase = re.sub(r"\\?_|[^\x00-\u2fff]+", " ", unicodedata.normalize("NFKC", phrase[:600]).replace("、", ","))
    phrase = _MARKUP.sub("", phrase).strip()
    if re.fullmatch(r"[A-J]{1,5}|[A-Za-z]", phrase):
        return set(phrase.upper())
    letters, place = set(), 0
    while letter := _LETTER.match(phrase, place):
        letters.add("".join(filter(None, letter.groups())).upper())
        link = _LINK.match(phrase, letter.end())
        if link is None or (letter[0].endswith(")") and link[0] == "," and phrase[link.end() :].count(" ") > 3):
            break
        place = link.end()
    if letters:
        return letters
    named = re.findall(r"\(([A-Za-z])\)|(?i:option|choice) ([A-Ja-j])\b|(?<![\w\\])([A-H])\b(?! [a-z]| ?=)", phrase)
    return {"".join(groups).upper() for groups in named}


def chosen_letters(text: str) -> set[str]:
    """From the last box, if it holds a letter and no formula; else from the last cue; else from the last line."""
    text = conclusion(text)
    box = last_box(text) or ""
    if _LETTER.match(_MARKUP.sub("", box)) or re.fullmatch("[A-J]+", box):
        return letters_in(box)
    return letters_in(after_last_cue(text) or text.strip().rpartition("\n")[2])
