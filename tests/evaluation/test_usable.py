import random

import pytest

from genprm.evaluation.summary import Measured
from genprm.evaluation.usable import can_i_use_it, show_metrics, update_table
from tests.helpers import critique, solution

FLAG, PASS, FAIL = 0, -1, None


def measured(on_faulty, on_good):
    rows = [solution(n, correct=n >= len(on_faulty)) for n in range(len(on_faulty + on_good))]
    return Measured(rows, list(map(critique, rows, on_faulty + on_good)))


def metrics(on_faulty, on_good):
    result = {"judges": {"judge": measured(on_faulty, on_good).summary()}, "differences": {}}
    return {"labels_consulted": 1, "labels_kept": 1, "sets": {"test": result}}


@pytest.mark.parametrize(
    ("on_faulty", "on_good", "usable", "words"),
    [
        ([FLAG] * 90, [FLAG] * 10, False, "passes no good"),
        ([PASS] * 10, [PASS] * 90, False, "catches no faulty"),
        ([FAIL] * 20, [FAIL] * 20, False, "no verdict at all"),
        ([FAIL] * 20, [PASS] * 20, False, "catches no faulty"),
        ([FLAG] * 20, [FAIL] * 20, False, "passes no good"),
        ([FLAG, PASS] * 10, [FLAG, PASS] * 30, False, "no better"),
        ([FLAG] * 2, [PASS] * 2, None, "may be luck"),
        ([FLAG] * 40, [FLAG] * 24 + [PASS] * 16, None, "rejects most good"),
        ([FLAG] * 16 + [PASS] * 24, [PASS] * 40, None, "misses most faulty"),
        ([FLAG] * 20, [], None, "no good solution"),
        ([], [PASS] * 20, None, "no faulty solution"),
        ([FLAG] * 16 + [PASS] * 4, [PASS] * 18 + [FLAG] * 2, True, "Yes, if"),
    ],
)
def test_only_a_judge_that_tells_faulty_from_good_is_usable(on_faulty, on_good, usable, words):
    (answer,) = can_i_use_it(metrics(on_faulty, on_good))
    assert answer["usable"] is usable and words in answer["verdict"]


def test_the_terminal_gives_both_rates_with_exact_intervals_and_counts_failures_against_it(capsys):
    show_metrics(metrics([FLAG] * 8, [PASS] * 6 + [FLAG, FAIL]))
    said = capsys.readouterr().err
    assert "It catches 8 of 8 faulty solutions: 100% (95% interval 63% to 100%)." in said
    assert "It rejects or fails on 2 of 8 good solutions: 25%" in said and "no verdict on 1 of 16" in said


def test_step_labels_outrank_the_outcome_and_rows_with_neither_tell_nothing():
    rows = [solution(0, first_error=1, correct=True), solution(1, correct=True), solution(2)]
    figures = Measured(rows, [critique(row, FLAG) for row in rows]).summary()
    assert (figures["faulty"], figures["good"]) == (1, 1)
    figures = Measured(rows[2:], [critique(rows[2], FLAG)]).summary()
    (answer,) = can_i_use_it({"sets": {"test": {"judges": {"judge": figures}}}})
    assert answer["verdict"].startswith("Unknown") and answer["rates"] == []


def test_a_coin_is_seldom_called_usable():
    coin = random.Random(0)
    tosses = [[coin.choices([FLAG, PASS], k=12) for _ in range(2)] for _ in range(20)]
    assert sum(can_i_use_it(metrics(*toss))[0]["usable"] is True for toss in tosses) <= 1


def test_an_update_is_shown_old_beside_new():
    old, new = measured([FLAG] * 20, [PASS] * 20), measured([FLAG] * 20, [FLAG] * 19 + [FAIL])
    update = {"old": old.summary(), "new": new.summary(), "difference": new.minus(old)}
    table = update_table(update | {"set": "test", "decision": "The old one stays."})
    cells = {row[0]: [cell.split()[0] for cell in row[1:]] for row in table["rows"]}
    assert cells["Caught minus rejected"] == ["100.0", "0.0", "-100.0"] and cells["Failed critiques"] == [
        "0",
        "1",
        "+1",
    ]
    assert table["notes"] == ["The old one stays."]
