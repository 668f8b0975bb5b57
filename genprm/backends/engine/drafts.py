"""Guess the next tokens from earlier ones. A judge repeats its verdict line, and copies sums from its step."""

from collections.abc import Sequence
from functools import cache

from genprm.models.tokens import Encoder

LOOK_BACK = 400  # tokens: the current step and a few turns before it
# A wrong guess wastes a token's arithmetic, and a right one saves the rest of a pass's work on that sequence. So the
# share of guesses that must hold is higher where arithmetic is slow.
_WORTH_IT = 0.4
_WORTH_IT_IF_SLOW = 0.8


def copied(ids: Sequence[int], count: int) -> list[int]:
    """What followed the longest earlier match of the ending (up to four tokens), and the latest of those."""
    best, longest, end = len(ids), 0, len(ids) - 1
    for place in range(end - 1, 2, -1):
        if ids[place] == ids[end]:
            length = next((back for back in (1, 2, 3) if ids[place - back] != ids[end - back]), 4)
            if length > longest:
                best, longest = place + 1, length
    return list(ids[best : best + count])


class Drafter:
    """It learns, as the model writes, which habits it has, and whether it copies with spaces or without them."""

    def __init__(self, encoder: Encoder, slow: bool = False, on_gpu: bool = False) -> None:
        self._tries_copying = not on_gpu  # for a wide batch, the trials take as long as a GPU's pass
        self._worth_it = _WORTH_IT_IF_SLOW if slow else _WORTH_IT
        self._encoder, self._bare = encoder, cache(self._without_space)
        self._habits: dict[tuple[int, ...], tuple[int, int]] = {}  # the token after three, and how often in a row
        self._hit_rates = {False: 0.0, True: 0.0}  # of copying as it stands, and bare
        self._habit_rate = 1.0

    def note(self, ids: Sequence[int], token: int) -> None:
        if len(self._habits) > 200_000:
            self._habits.clear()
        last, streak = self._habits.get(key := tuple(ids[-3:]), (token, 0))
        self._habits[key] = token, streak + 1 if last == token else 1
        if streak >= 3:
            self._habit_rate += 0.005 * ((last == token) - self._habit_rate)
        elif self._tries_copying:
            for bare, rate in self._hit_rates.items():
                if guess := self._copy(ids, 1, bare):
                    self._hit_rates[bare] += 0.02 * ((guess[0] == token) - rate)

    def guess(self, ids: Sequence[int], most: int, spare: int) -> list[int]:
        """`spare` tokens cost next to nothing. Beyond them, only guesses that are likely to hold are made."""
        chain = list(ids[-3:])
        likely = sum(self._habit_rate**depth > self._worth_it for depth in range(1, most + 1))
        longest = min(most, max(spare, likely))
        while len(chain) < 3 + longest and (found := self._habits.get(tuple(chain[-3:]), (0, 0)))[1] >= 3:
            chain.append(found[0])
        bare = self._hit_rates[True] > self._hit_rates[False]
        count = min(most, max(spare, 2 * (self._hit_rates[bare] > self._worth_it)))
        return chain[3:] or (self._copy(ids, count, bare) if count else [])

    def _copy(self, ids: Sequence[int], count: int, bare: bool) -> list[int]:
        return copied([token for token in map(self._bare, ids) if token is not None] if bare else ids, count)

    def _without_space(self, token: int) -> int | None:
        """A check turns `$6 * 17` into `6*17`."""
        ids = self._encoder.text(self._encoder.decode([token]).strip(" $"))
        return None if not ids else ids[0] if len(ids) == 1 else token
