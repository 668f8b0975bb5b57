from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from genprm.errors import GenprmError
from genprm.records import Solution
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


def test_a_spool_gives_whole_rows_on_passes_that_overlap():
    rows = [Solution(str(n), "p", ("s",), extra={"odd": "\ud800"}, step_messages=(n,)) for n in range(3)]
    spool = scratch.Spool(iter(rows))
    assert list(zip(spool, spool, strict=True)) == list(zip(rows, rows, strict=True))
    assert [row.step_messages for row in spool] == [(0,), (1,), (2,)]


def test_a_spool_with_no_room_names_the_remedy():
    spool = scratch.Spool([Solution("1", "long " * 10_000)])
    spool._db.execute("PRAGMA max_page_count = 2")
    with pytest.raises(GenprmError, match=r"disk is full.*TMPDIR"):
        list(spool)
