"""Tell when a server has cut a prompt, as Ollama and some gateways do without a word. Its token count gives it away."""

from genprm.backends.base import Request

_LONG = 1000  # tokens. No server cuts a prompt to fewer, unless it is told to
_REMEMBERED = 4096  # conversations


def has_fewer_tokens_than_words(request: Request, tokens: int) -> bool:
    return tokens < sum(len(message.text.split()) for message in request.messages)


class Lengths:
    """The prompt tokens that a server has reported for the latest conversations."""

    def __init__(self) -> None:
        self._tokens: dict[int, int] = {}

    def note(self, request: Request, tokens: int) -> None:
        self._tokens[hash(request.messages)] = tokens
        if len(self._tokens) > _REMEMBERED:
            del self._tokens[next(iter(self._tokens))]

    def at_most(self, request: Request) -> int:
        """The whole prompt's tokens. Of a conversation's next turn, only the last two messages are unknown."""
        earlier = self._tokens.get(hash(request.messages[:-2]))
        return earlier + Request(request.messages[-2:]).most_tokens if earlier else request.most_tokens

    def is_too_few(self, request: Request, tokens: int) -> bool:
        """The count falls where it should grow. A gateway's providers differ a little in their templates."""
        earlier = self._tokens.get(hash(request.messages[:-2]), 0)
        return (earlier >= _LONG and tokens < earlier - 100) or (
            tokens >= _LONG and has_fewer_tokens_than_words(request, tokens)
        )
