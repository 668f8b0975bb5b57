import pytest

from benchmarks import large


def test_the_limit_counts_each_written_tokens_reading_of_the_cache():
    machine = {"operations": 100, "bandwidth": 1000, "in_layers": 40, "in_head": 10, "cached_bytes": 50}
    calls = [{"prompt": [1, 2, 3, 4], "written": 3}, {"prompt": [1, 2, 9], "written": 1}]
    products, cache = large.least_seconds(machine, calls)
    assert products == pytest.approx(2 * (5 * 40 + 4 * 50) / 100)
    assert cache == pytest.approx((5 + 6) * 50 / 1000)
