"""The one routine that turns a conversation into token ids, for training and for every local engine.

The chat template never sees what the assistant said: it supplies only the text around it. So a template that deletes
or rewrites earlier thinking cannot change a row, and each prompt is a token prefix of the next and of the training row.
"""

import re
import threading
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any

from genprm.errors import GenprmError, first_line
from genprm.records import Json, Message

IGNORE = -100  # the label that the loss skips
_SLOT = "\ue000"  # a private-use character that holds a text's place while the template runs
_THINK = re.compile(r"<think>\s*")
_TODAY = datetime(2026, 1, 1)  # for templates that print the date: a prompt must be the same on every day
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# For a base model, which has no template. Stored judges were trained on this text, so it must never change.
_PLAIN_TURNS = (
    "{{ bos_token or '' }}{% for turn in messages %}{{ turn.role | capitalize }}:\n{{ turn.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


class Encoder:
    def __init__(self, tokenizer: Any, template_args: Json | None = None) -> None:
        if not tokenizer.chat_template:
            if not tokenizer.eos_token:
                raise GenprmError(f"{tokenizer.name_or_path} has neither a chat template nor an end-of-text token.")
            tokenizer.chat_template = _PLAIN_TURNS
        self.tokenizer = tokenizer
        self._variables = dict(template_args or {})
        # With this off, a reply opens as an earlier one does, without what the template adds only for the last.
        self._generation_prompt = self._variables.pop("add_generation_prompt", True)
        # transformers passes a template only plain data, so its clock cannot be swapped. The calls to it are.
        self._template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template())
        self._lock = (
            threading.Lock()
        )  # whether control tokens are read is a switch on the tokenizer, which threads share
        specials = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)")
        self._encode = lru_cache(maxsize=8192)(self._encode_text)
        self._frame = lru_cache(maxsize=None)(self._render)
        closing = self._frame(("user", "assistant"), False)[-1]
        end = self._special.search(closing)
        self._closing = closing[: end.end()] if end else tokenizer.eos_token
        self.end_id: int = self._encode(self._closing, True)[-1]

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Ids up to where the model writes next. A last assistant turn is left open, to be continued."""
        return self._ids(messages, close=False)[0]

    def training_row(self, messages: Sequence[Message]) -> tuple[list[int], list[int]]:
        """Ids and labels. Only the assistant's own text and its end-of-turn tokens are trained."""
        return self._ids(messages, close=True)

    def marked(self, messages: Sequence[Message]) -> tuple[list[int], list[int]]:
        """Ids, and the place of the last token of each part that is the assistant's own."""
        ids, labels = self._ids(messages, close=False)
        return ids, [n for n, pair in enumerate(pairwise([*labels, IGNORE])) if pair[0] != IGNORE == pair[1]]

    def text(self, text: str) -> list[int]:
        return list(self._encode(text, False))

    def decode(self, ids: Sequence[int]) -> str:
        with self._lock:
            return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def verdict_ids(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
        """The (yes, no) token ids of each pair of words. The first pair must be one token each after a space."""
        found = []
        for yes, no in pairs:
            for space in (" ", ""):
                ids = self._encode(space + yes, False), self._encode(space + no, False)
                if len(ids[0]) == len(ids[1]) == 1 and ids[0] != ids[1]:
                    found.append((ids[0][0], ids[1][0]))
                elif not found:
                    raise GenprmError(
                        f"{self.tokenizer.name_or_path} does not write '{yes}' and '{no}' as one token each, so their "
                        "probabilities cannot be compared. Set logprobs=false to read verdicts from the text."
                    )
        return found

    def _ids(self, messages: Sequence[Message], close: bool) -> tuple[list[int], list[int]]:
        ids: list[int] = []
        labels: list[int] = []

        def add(new: Sequence[int], trained: bool) -> None:
            ids.extend(new)
            labels.extend(new if trained else [IGNORE] * len(new))

        asked: list[Message] = []
        for index, message in enumerate(messages):
            last = index == len(messages) - 1
            if message.role != "assistant":
                asked.append(message)
                if not last:
                    continue
            frame = self._around(tuple(turn.role for turn in asked), first=not ids)
            add(self._fill(frame, [turn.text for turn in asked]), False)
            asked = []
            if message.role == "assistant":
                for place, part in enumerate(message.parts):
                    if place == 0 and frame[-1].rstrip().endswith("<think>") and (tag := _THINK.match(part)):
                        part = part[tag.end() :]  # the template has opened the tag already
                    add(self._encode(part, False), place % 2 == 0)
                if close or not last:
                    add(self._encode(self._closing, True), True)
        return ids, labels

    def _around(self, roles: tuple[str, ...], first: bool) -> list[str]:
        """The template's text before, between and after these turns, through the start of the reply."""
        if first:
            return self._frame(roles, True)
        bridge, *rest = self._frame(("user", "assistant", *roles), True)[2:]
        return [bridge.removeprefix(self._closing), *rest]

    def _fill(self, frame: list[str], texts: list[str]) -> list[int]:
        pieces = [piece for pair in zip(frame, [*texts, ""], strict=True) for piece in pair]
        if not any(map(self._special.search, texts)):
            return list(self._encode("".join(pieces), True))
        # A text that spells out a control token stays text, so it cannot end its own turn.
        return [token for place, piece in enumerate(pieces) for token in self._encode(piece, place % 2 == 0)]

    def _encode_text(self, text: str, control_tokens: bool) -> tuple[int, ...]:
        with self._lock:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not control_tokens))

    def _render(self, roles: tuple[str, ...], reply: bool) -> list[str]:
        if reply and not self._generation_prompt:
            return self._frame((*roles, "assistant"), False)[:-1]
        turns = [{"role": role, "content": _SLOT} for role in roles]
        problem = f"The chat template of {self.tokenizer.name_or_path} cannot hold the turns {', '.join(roles)}"
        try:
            frame = self.tokenizer.apply_chat_template(
                turns, chat_template=self._template, tokenize=False, add_generation_prompt=reply, **self._variables
            ).split(_SLOT)
        except Exception as error:  # a template may raise anything
            raise GenprmError(f"{problem}: {first_line(error)}") from error
        if len(frame) != len(roles) + 1:
            raise GenprmError(f"{problem}: it drops or repeats one.")
        return list(frame)
