"""A tokenizer takes 0.4 s to load, and a run loads five. So the tests pass on those that nobody holds any longer."""

import copy
import weakref


class Lender:
    """Stands in for `load`, for the names in `idle`. No two holders share a tokenizer, or see each other's changes."""

    def __init__(self, load):
        self.load, self.idle = load, {}

    def __call__(self, name, *more, **options):
        if more or options or name not in self.idle:
            return self.load(name, *more, **options)
        try:
            original = self.idle[name].pop()
        except IndexError:
            original = self.load(name)
        lent = copy.copy(original)
        vars(lent).update({key: value.copy() for key, value in vars(lent).items() if isinstance(value, dict | list)})
        backend = lent.backend_tokenizer  # the one part that is not copied
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = original.split_special_tokens
        added = backend.get_added_tokens_decoder()

        def take_back():
            if backend.get_added_tokens_decoder() == added:
                self.idle[name].append(original)

        weakref.finalize(lent, take_back)
        return lent
