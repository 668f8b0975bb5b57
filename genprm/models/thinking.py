"""Tell a model's thinking from its answer. Only this module knows the marks that each family of models uses."""

import re

OPENING, CLOSING = "<think>", "</think>"  # what genprm itself writes
_TAG = r"(?:\w{1,12}[:_])?(?:think|thinking|thought)"  # DeepSeek, Qwen, GLM, SmolLM3; Seed's has a prefix
_NEW_MESSAGE = r"(?:<\|(?:end|eom)\|>)?(?:<\|start\|>assistant)?"
_CHANNEL = _NEW_MESSAGE + r"<\|channel\|>{}<\|message\|>"
_MARKS = (
    (f"<{_TAG}>", f"</{_TAG}>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThoughts
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|content_thinking\|>", r"(?:<\|end_message\|><\|message_model\|>)?<\|content_text\|>"),  # Inkling
    (r"to=self<\|message\|>", _NEW_MESSAGE + r" ?to=user<\|message\|>"),  # Muse
    (_CHANNEL.format("analysis"), _CHANNEL.format("final")),  # gpt-oss
    (r"\Aanalysis(?=\d|[A-Z][\w']*+[,:]?\s+[^\s=])", "assistantfinal"),  # gpt-oss, decoded without its special tokens
)
# A mark in quotes, or an opening in the middle of a sentence, is only talked about.
_OPENS = re.compile(rf"""(?<![`'"])(?<![\w:,] )(?:{"|".join(opening for opening, _ in _MARKS)})""")
_CLOSES = re.compile(rf"""(?!(?<=[`'"])[^\s`'"]{{1,30}}[`'"])(?:{"|".join(closing for _, closing in _MARKS)})""")


def split_thinking(text: str) -> tuple[str, int]:
    """All up to the end of the thinking, without marks, and where that is. What never closes runs to the end."""
    pieces = _pieces(text)
    return "\n\n".join(filter(None, map(str.strip, pieces[:-1]))), len(text) - len(pieces[-1])


def without_thinking(text: str) -> str:
    """All that stands outside the thinking. A text that ends inside it has no answer."""
    return "" if still_thinking(text) else "".join(_pieces(text)[::2])


def still_thinking(text: str) -> bool:
    openings = list(_OPENS.finditer(text)) if _may_be_marked(text) else []
    return bool(openings) and not _CLOSES.search(text, openings[-1].end())


def starts_thinking(text: str) -> bool:
    return bool(_OPENS.match(text.lstrip()))


def closes_unopened(text: str) -> bool:
    """The sign that a model's template opens the thinking for it."""
    return bool(split_thinking(text)[0]) and not _OPENS.search(text)


def opened_by(prompt: str) -> str:
    """The opening mark that a prompt ends with, if any. The reply then starts inside its thinking."""
    ending = prompt.rstrip()[-60:]
    places = (place for place in range(len(ending)) if _OPENS.fullmatch(ending[place:]))
    return ending[next(places, len(ending)) :]


def as_written(prompt: str, completion: str) -> str:
    """A completion with the opening mark that its prompt wrote for it."""
    return completion if starts_thinking(completion) else opened_by(prompt) + completion


def with_thinking(thinking: str, answer: str) -> str:
    return f"{OPENING}\n{thinking}\n{CLOSING}\n\n{answer}" if thinking else answer


def in_our_tags(text: str) -> str:
    """With marks that are plain text, and so outlast the removal of control tokens."""
    return _CLOSES.sub(CLOSING, _OPENS.sub(OPENING, text))


def reopened(text: str) -> str:
    """The text with no end to its thinking, so that a model that continues it goes on thinking."""
    return _CLOSES.sub("", text)


def _may_be_marked(text: str) -> bool:
    """Readers ask about every row of a file, and this is far quicker than the patterns."""
    return any(sign in text for sign in (">", "THINK]", "▷", "assistantfinal")) or text.startswith("analysis")


def _pieces(text: str) -> list[str]:
    """What is said and what is thought, in alternation, from the first thing said to the last."""
    if not _may_be_marked(text):
        return [text]
    pieces: list[str] = []
    start = 0
    opening, closing = _OPENS.search(text), _CLOSES.search(text)
    if closing and not (opening and opening.start() < closing.start()):  # a template supplied the opening
        pieces, start = ["", text[: closing.start()]], closing.end()
    while opening := _OPENS.search(text, start):
        closing = _CLOSES.search(text, opening.end())
        pieces += [text[start : opening.start()], text[opening.end() : closing.start() if closing else None]]
        start = closing.end() if closing else len(text)
    return [*pieces, text[start:]]
