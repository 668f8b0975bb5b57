"""Tell a model's reasoning from its answer. Each family of models marks it in its own way."""

_MARKS = (
    ("<think>", "</think>"),  # DeepSeek, Qwen, SmolLM3
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),  # gpt-oss
    ("<|channel|>final<|message|>", "<|channel|>final<|message|>"),  # gpt-oss, when it does not reason
)


def split_thinking(text: str) -> tuple[str, int]:
    """The reasoning, and where the rest of the text starts. A template may have supplied the opening mark."""
    own = [marks for marks in _MARKS if text.lstrip().startswith(marks[0])]
    for opening, closing in own or _MARKS:
        reasoning, closed, _ = text.partition(closing)
        if closed or own:
            return reasoning.strip().removeprefix(opening).strip(), len(reasoning) + len(closed)
    return "", 0


def still_thinking(text: str) -> bool:
    return any(text.lstrip().startswith(opening) and closing not in text for opening, closing in _MARKS)
