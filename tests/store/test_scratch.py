from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from genprm.store import scratch


@given(st.lists(st.text("ab\ud800", max_size=3), max_size=40))
def test_a_tally_counts_as_a_counter_does(keys):
    counts, wanted = scratch.Tally(), Counter()
    for key in keys:
        wanted[key] += 1
        assert counts.add(key) == counts[key] == wanted[key]
    assert counts["missing"] == 0


@given(st.lists(st.tuples(st.text("019e", min_size=3, max_size=3), st.sampled_from([None, False, True])), max_size=40))
def test_a_ranking_is_a_stable_sort_of_text(rows):
    ranking = scratch.Ranking()
    for number, (rank, side) in enumerate(rows):
        ranking.add(number, rank, side)
    order = sorted(range(len(rows)), key=lambda number: rows[number][0])
    for side in (None, False, True):
        wanted = [number for number in order if side in (None, rows[number][1])]
        assert (list(ranking.numbers(side)), ranking.count(side)) == (wanted, len(wanted))
