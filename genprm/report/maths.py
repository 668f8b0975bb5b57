"""LaTeX to MathML, which browsers draw with no script or font to download. The page builds it node by node."""

import html
import re
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

# A price is no formula: a closing dollar follows no space and precedes no digit. A long one stays as LaTeX.
_FORMULA = re.compile(
    r"\$\$(.{1,2000}?)\$\$|\\\[(.{1,2000}?)\\\]|\\\((.{1,2000}?)\\\)|(\\begin\{align\*?\}.{1,2000}?\\end\{align\*?\})"
    r"|(?<!\\)\$(?![\s$])(?![\d.,]+ [A-Za-z]{2,} )((?:\\\$|[^$\n]){1,2000}?)(?<![\s\\])\$(?!\d)",
    re.DOTALL,
)
_TAGS = {"mi", "mn", "mo", "mtext", "mspace", "mrow", "mfrac", "msqrt", "mroot", "msub", "msup", "msubsup"}
_TAGS |= {"munder", "mover", "munderover", "mtable", "mtr", "mtd", "mstyle", "mpadded", "menclose"}
_ATTRIBUTES = {"stretchy", "fence", "form", "accent", "linethickness", "mathvariant", "columnalign", "notation"}
_MAX_FORMULAS = 40_000  # at about a millisecond each; any more stay as LaTeX


def _tree(element: Element) -> list[Any]:
    tag = element.tag if element.tag in _TAGS else "mrow"
    children = [_tree(child) for child in element] or html.unescape(element.text or "")
    attributes = {name: value for name, value in element.attrib.items() if name in _ATTRIBUTES}
    return [tag, children, attributes] if attributes else [tag, children]


class Formulas:
    """Each formula is converted and stored once. Text past `most_characters`, in all, stays as it is."""

    def __init__(self, most_characters: int = 10**9) -> None:
        self._left = most_characters
        self.trees: dict[str, list[Any] | None] = {}

    def pieces(self, text: str) -> str | list[str]:
        """The text itself or, if it holds formulas, prose and formulas in alternation."""
        parts, place = [], 0
        self._left -= len(text)
        for match in _FORMULA.finditer(text) if len(text) < 100_000 and self._left >= 0 else ():
            if match[0] not in self.trees and len(self.trees) < _MAX_FORMULAS:
                try:
                    self.trees[match[0]] = _tree(convert_to_element(match[match.lastindex or 0]))
                except Exception:  # models write broken LaTeX, and the converter's errors share no base
                    self.trees[match[0]] = None
            if self.trees.get(match[0]):
                parts += [text[place : match.start()], match[0]]
                place = match.end()
        return [*parts, text[place:]] if parts else text
