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
