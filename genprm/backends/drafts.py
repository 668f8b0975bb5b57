"""Guess the next tokens from earlier ones. A judge repeats its verdict line, and copies numbers from its step."""

from collections.abc import Sequence

_LOOK_BACK = 400  # tokens: the current step and a few turns before it


def draft(ids: Sequence[int], count: int) -> list[int]:
    """What followed the longest earlier match of the ending (up to four tokens), and the latest of those."""
    best, longest, end = len(ids), 0, len(ids) - 1
    for place in range(end - 1, max(2, end - _LOOK_BACK), -1):
        if ids[place] == ids[end]:
            length = next((back for back in (1, 2, 3) if ids[place - back] != ids[end - back]), 4)
            if length > longest:
                best, longest = place + 1, length
    return list(ids[best : best + count])


class Habits:
    """What the model wrote after three tokens, the last few times. These guesses are sure enough for a full batch."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, ...], tuple[int, int]] = {}  # the next token, and how often in a row it came

    def note(self, ending: Sequence[int], token: int) -> None:
        if len(self._seen) > 200_000:
            self._seen.clear()
        last, streak = self._seen.get(key := tuple(ending[-3:]), (token, 0))
        self._seen[key] = token, streak + 1 if last == token else 1

    def guess(self, ending: Sequence[int], count: int) -> list[int]:
        ids = list(ending[-3:])
        while len(ids) < 3 + count and (found := self._seen.get(tuple(ids[-3:]), (0, 0)))[1] >= 3:
            ids.append(found[0])
        return ids[3:]
