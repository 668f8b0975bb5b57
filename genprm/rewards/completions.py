"""A policy's completion as text, with the marks that tell its thinking from its answer."""

from collections.abc import Sequence
from typing import Any

from genprm.models.thinking import as_written, split_thinking


def turn_text(value: Any, role: str) -> str:
    """A string as it is, or the last turn of a role in a chat."""
    if not isinstance(value, str):
        value = next((turn.get("content") for turn in reversed(value) if turn["role"] == role), None) or ""
    return value if isinstance(value, str) else "".join(part.get("text", "") for part in value)


def chat_prompt(tokenizer: Any, chat: Any, **variables: Any) -> str:
    if not tokenizer.chat_template:
        return ""
    return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True, **variables))


def decoded(ids: Sequence[int], tokenizer: Any, prompt: str) -> str:
    """Some families mark their thinking with control tokens, so those are dropped only from the answer."""
    text = as_written(prompt, tokenizer.decode(ids))
    start = split_thinking(text)[1]
    answer = text[start:]
    for token in getattr(tokenizer, "tokenizer", tokenizer).added_tokens_decoder.values():  # a processor holds one
        if token.special:
            answer = answer.replace(token.content, "")
    return text[:start] + answer


def from_trl(prompt: Any, completion: Any, ids: Sequence[int] | None, trainer: Any) -> str:
    """TRL's own text lacks the control tokens, and the mark with which a chat template opened the thinking."""
    used_tools = not isinstance(completion, str) and len(completion) > 1
    if ids is None or used_tools or not hasattr(trainer, "chat_template_kwargs"):
        return as_written(prompt if isinstance(prompt, str) else "", turn_text(completion, "assistant"))
    if not isinstance(prompt, str):
        prompt = chat_prompt(trainer.processing_class, prompt, **trainer.chat_template_kwargs)
    return decoded(ids, trainer.processing_class, prompt)
