"""The one routine that turns a conversation into token ids, for training and for every local engine.

The ids are those of the chat template's own rendering, so a server that applies the template sees the same text.
"""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

from genprm.errors import GenprmError
from genprm.models import thinking
from genprm.models.template import Frame, Template
from genprm.records import Json, Message, say

IGNORE = -100  # the label that the loss skips
ASKS = "add_generation_prompt"  # in template_args. False opens each reply as a finished one, so past any thinking
Row = tuple[list[int], list[int]]  # ids and labels


class Encoder:
    def __init__(self, tokenizer: Any, template_args: Json | None = None, trained: bool = False) -> None:
        """A `trained` model whose arguments lack ASKS learnt each of its replies after the generation prompt."""
        self.tokenizer, self.template_args, self.trained = tokenizer, template_args or {}, trained
        variables = dict(self.template_args)
        asks = variables.pop(ASKS, None)
        self._template = Template(tokenizer, variables)
        self._asks = asks is not False
        self._lock = threading.Lock()  # whether control tokens are read is a switch on the tokenizer, which is shared
        specials = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)")
        self._encode = lru_cache(maxsize=8192)(self._encode_text)
        end = self._special.search(self._template.ending)
        self._closing = self._template.ending[: end.end()] if end else tokenizer.eos_token
        self.end_id: int = self._encode(self._closing, True)[-1]
        self._always_asked = trained and asks is None and not self.turns_alike()

    def turns_alike(self) -> bool:
        """Whether the template writes every reply as it was generated, wherever it stands."""
        stays = self._reply_stays(("user",))
        with suppress(GenprmError):  # it takes no system turn
            stays = stays and self._reply_stays(("system", "user"))
        return stays and self._template.asks_as_it_answers

    def for_student(self, thinks: bool) -> "Encoder":
        """Its `template_args` go on the judge's card. A student that `thinks` starts each reply with that."""
        template = self._template
        has_tags = thinking.opened_by(template.asking) or thinking.CLOSING in template.answering
        more = {} if self.turns_alike() or (thinks and has_tags) else {ASKS: template.asks_as_it_answers}
        if more.get(ASKS) is False and not thinks and "enable_thinking" not in self.template_args:
            switched = Encoder(self.tokenizer, self.template_args | {"enable_thinking": False}).for_student(thinks)
            if switched.template_args.get(ASKS) is not False:  # then a server need not be able to continue a reply
                return switched
        return Encoder(self.tokenizer, self.template_args | more, trained=True)

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """Ids up to where the model writes next. A last assistant turn is left open, to be continued."""
        return self._ids(messages, close=False)[0]

    def opened(self, messages: Sequence[Message]) -> str:
        """The mark with which this prompt opens the model's thinking, if it does. It belongs to the reply."""
        asked = self._asks and not self._always_asked and messages[-1].role != "assistant"
        return thinking.opened_by(self._template.asking) if asked else ""

    def training_row(self, messages: Sequence[Message]) -> Row:
        """Only the assistant's text and its end-of-turn tokens are trained."""
        return self._ids(messages, close=True)

    def training_rows(self, messages: Sequence[Message]) -> list[Row]:
        """Each reply follows the very prompt that will ask for it. If the template rewrites them, each has a row."""
        ends = [place for place, message in enumerate(messages, 1) if message.role == "assistant"]
        first = tuple(message.role for message in messages[: ends[0] - 1])
        if self._always_asked or self._reply_stays(first):
            return [self.training_row(messages)]
        return [self._ids(messages[:end], close=True, earlier=False) for end in ends]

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

    def _reply_stays(self, first: tuple[str, ...]) -> bool:
        """Whether the `first` turns and their reply are written alike when more turns follow."""
        (*texts, _), order = self._template.frame(first)
        (*later, bridge, _), later_order = self._template.frame((*first, "assistant", "user"))
        opened_alike = later == [*texts, self._template.answering] and later_order[: len(order)] == order
        return opened_alike and bridge.startswith(self._closing)

    def _ids(self, messages: Sequence[Message], close: bool, earlier: bool = True) -> Row:
        """`earlier` says whether the replies before the last are trained."""
        ids: list[int] = []
        labels: list[int] = []

        def add(new: Sequence[int], trained: bool) -> None:
            ids.extend(new)
            labels.extend(new if trained else [IGNORE] * len(new))

        pending: list[str] = []  # since the last reply: the template's text and a turn's, in alternation
        turns = self._turns(messages)
        for number, (before, message) in enumerate(turns, 1):
            if ids and not pending and before.startswith(self._closing):
                add(self._encode(self._closing, True), earlier)
                before = before.removeprefix(self._closing)
            if message.role != "assistant":
                pending += [before, message.text]
                continue
            before, parts = self._joined(before, message, last=number == len(turns))
            add(self._encode_turns([*pending, before]), False)
            pending = []
            for place, part in enumerate(parts):
                add(self._encode(part, False), place % 2 == 0 and (earlier or number == len(turns)))
        if close:
            add(self._encode(self._closing, True), True)
        return ids, labels

    def _turns(self, messages: Sequence[Message]) -> list[tuple[str, Message]]:
        """Each turn with the template's text before it. The last is the reply, which may be empty."""
        begun = messages[-1].role == "assistant"
        *history, reply = messages if begun else [*messages, say("assistant", "")]
        roles = tuple(message.role for message in history)
        texts, order = self._each_asked(roles) if self._always_asked else self._template.frame(roles)
        opening = texts[-1]
        answered = begun and not self._always_asked and not thinking.starts_thinking(reply.text)
        if (answered or not self._asks) and opening.endswith(self._template.asking):
            opening = opening.removesuffix(self._template.asking) + self._template.answering
        return [*((text, history[place]) for text, place in zip(texts, order, strict=False)), (opening, reply)]

    def _each_asked(self, roles: tuple[str, ...]) -> Frame:
        """The frame in which every reply follows the generation prompt, and ends as a last one does."""
        replies = [place for place, role in enumerate(roles) if role == "assistant"]
        first, *others = (roles[start + 1 : end] for start, end in pairwise([-1, *replies, len(roles)]))
        texts = list(self._template.frame(first)[0])
        for asked in others:
            bridge, *rest = self._template.frame(("user", "assistant", *asked))[0][2:]
            texts += [self._closing + bridge.removeprefix(self._closing), *rest]
        return tuple(texts), tuple(range(len(roles)))

    def _joined(self, before: str, reply: Message, last: bool) -> tuple[str, list[str]]:
        """The template's text before a reply, and the reply's parts, as they fit together."""
        parts = list(reply.parts)
        mark = thinking.opened_by(before)
        as_text = thinking.CLOSING in reply.text or not self._special.search(reply.text)  # not in control tokens
        kept = self._always_asked or (self._template.keeps_thinking and as_text)
        if not last and not kept and (start := thinking.split_thinking(reply.text)[1]):
            parts = [reply.text[start:].lstrip("\n")]
        elif mark and parts[0].startswith(mark):
            parts[0] = parts[0].removeprefix(mark).lstrip()
        if before.endswith(" ") and not self._always_asked and (parts[0] or not reply.text):
            before, parts[0] = before[:-1], parts[0] and f" {parts[0].lstrip(' ')}"  # a word's token holds its space
        return before, parts

    def _encode_turns(self, pieces: list[str]) -> list[int]:
        if not any(map(self._special.search, pieces[1::2])):
            return list(self._encode("".join(pieces), True))
        # A text that spells out a control token stays text, so it cannot end its own turn.
        return [token for place, piece in enumerate(pieces) for token in self._encode(piece, place % 2 == 0)]

    def _encode_text(self, text: str, control_tokens: bool) -> tuple[int, ...]:
        with self._lock:
            return tuple(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not control_tokens))
