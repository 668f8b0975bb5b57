from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from genprm.store import tally


@given(st.lists(st.text("ab\ud800", max_size=3), max_size=40))
def test_it_counts_alike_in_memory_and_on_disk(keys):
    before, tally._IN_MEMORY = tally._IN_MEMORY, 3
    try:
        counts, wanted = tally.Tally(), Counter()
        for key in keys:
            wanted[key] += 1
            assert counts.add(key) == counts[key] == wanted[key]
        assert counts["missing"] == 0
    finally:
        tally._IN_MEMORY = before
