import pytest

from benchmarks import large, large_training


def test_the_limit_counts_each_written_tokens_reading_of_the_cache():
    machine = {"operations": 100, "bandwidth": 1000, "in_layers": 40, "in_head": 10, "cached_bytes": 50}
    calls = [{"prompt": [1, 2, 3, 4], "written": 3}, {"prompt": [1, 2, 9], "written": 1}]
    products, cache = large.least_seconds(machine, calls)
    assert products == pytest.approx(2 * (5 * 40 + 4 * 50) / 100)
    assert cache == pytest.approx((5 + 6) * 50 / 1000)


def test_the_limit_of_training_counts_a_shared_start_once():
    machine = {"operations": 100, "in_layers": 40, "in_head": 10}
    rows = [{"input_ids": [1, 2, last], "labels": [-100, -100, last]} for last in (3, 4)]
    assert large_training.least_seconds(machine, rows, 0.5) == pytest.approx(2 * (4 * 60 + 2 * 20) / 100)
