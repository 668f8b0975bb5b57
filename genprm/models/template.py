"""The text that a chat template puts around the turns. The template sees only their roles, never what they say."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

from genprm.errors import GenprmError, first_line
from genprm.models.thinking import with_thinking
from genprm.records import Json

Frame = tuple[tuple[str, ...], tuple[int, ...]]  # the template's texts, and which turn stands between each two
_SLOT = re.compile("\ue000(\\d+)\ue001")  # private-use characters hold a turn's place while the template runs
_TODAY = datetime(2026, 1, 1)  # for templates that print the date: a prompt must be the same on every day
_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# For a base model, which has no template. Stored judges were trained on this text, so it must never change.
_PLAIN_TURNS = (
    "{{ bos_token or '' }}{% for turn in messages %}{{ turn.role | capitalize }}:\n{{ turn.content }}{{ eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


class Template:
    """Many templates open a reply in one way when they ask for it, in another once it stands, and in a third later."""

    def __init__(self, tokenizer: Any, variables: Json) -> None:
        if not tokenizer.chat_template and not tokenizer.eos_token:
            raise GenprmError(f"{tokenizer.name_or_path} has neither a chat template nor an end-of-text token.")
        tokenizer.chat_template = tokenizer.chat_template or _PLAIN_TURNS
        self._tokenizer, self._variables = tokenizer, variables
        # transformers passes a template only plain data, so its clock cannot be swapped. The calls to it are.
        self._source = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template())
        self.frame = lru_cache(maxsize=256)(self._frame)
        # What follows a user's text: when a reply is asked for, and when it stands as the last turn. Then the rest.
        self.asking = self.frame(("user",))[0][-1]
        _, self.answering, self.ending = self.frame(("user", "assistant"), False)[0]
        self.keeps_thinking = "\ue002" in self._render(("user", "assistant", "user"), True, with_thinking("\ue002", ""))
        self.asks_as_it_answers = self.asking.rstrip(" ") == self.answering.rstrip(" ")

    def _frame(self, roles: tuple[str, ...], asking: bool = True) -> Frame:
        pieces = _SLOT.split(self._render(roles, asking))
        order = tuple(map(int, pieces[1::2]))
        if sorted(order) != list(range(len(roles))):
            raise self._refusal(roles, "it drops or repeats one.")
        return tuple(pieces[::2]), order

    def _render(self, roles: tuple[str, ...], asking: bool, thought: str = "") -> str:
        turns = [
            {"role": role, "content": f"{thought if role == 'assistant' else ''}\ue000{place}\ue001"}
            for place, role in enumerate(roles)
        ]
        settings = {"chat_template": self._source, "tokenize": False, "add_generation_prompt": asking}
        try:
            return str(self._tokenizer.apply_chat_template(turns, **settings, **self._variables))
        except Exception as error:  # a template may raise anything
            raise self._refusal(roles, first_line(error)) from error

    def _refusal(self, roles: tuple[str, ...], cause: str) -> GenprmError:
        name = self._tokenizer.name_or_path
        return GenprmError(f"The chat template of {name} cannot hold the turns {', '.join(roles[:4])}: {cause}")
