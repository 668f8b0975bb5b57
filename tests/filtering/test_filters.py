from dataclasses import replace

import pytest

from genprm.config.settings import Filter
from genprm.evaluation.funnel import Funnel, shortfall
from genprm.filtering.filters import Drop, reasons
from tests.helpers import critique, solution


def drops(pairs, **settings):
    return list(reasons(pairs, Filter(**settings), seed=0))


def test_each_filter_names_its_reason():
    right, wrong, unknown = solution("r", correct=True), solution("w", correct=False), solution("u")
    cases = [
        ((right, critique(right, None)), Drop.MALFORMED),
        ((right, critique(right, -1, "It matches the Expected Answer.")), Drop.CITES_REFERENCE),
        ((unknown, critique(unknown, -1)), Drop.OUTCOME_UNKNOWN),
        ((right, critique(right, 0)), Drop.DISAGREES_WITH_OUTCOME),
        ((wrong, critique(wrong, -1)), Drop.DISAGREES_WITH_OUTCOME),
        ((wrong, critique(wrong, 0, "word " * 21)), Drop.TOO_LONG),
        ((wrong, critique(wrong, 1)), None),
        ((replace(wrong, id="copy"), critique(wrong, 1)), Drop.DUPLICATE),
    ]
    assert drops([pair for pair, _ in cases], max_words=20) == [reason for _, reason in cases]


@pytest.mark.parametrize(
    ("reason", "dropped"),
    [
        ("The expected answer is 12 * 3 = 36, not 38.", False),
        ("They pay 600 + 600 = $1,200. So the expected answer would be $1200.", False),
        ("The correct answer is 36.", False),
        ("It gets 12 * 3 = 38, but the expected answer is 36.", True),
        ("Expected Answer: 12 * 3 = 36.", True),
        ("12 * 3 = 36, as the reference solution says.", True),
        ("It has 38 where my solution has 36.", True),
    ],
)
def test_a_critiques_own_arithmetic_is_no_reference(reason, dropped):
    row = solution(correct=False)
    assert drops([(row, critique(row, 0, reason))]) == [Drop.CITES_REFERENCE if dropped else None]


def test_step_agreement_catches_the_right_verdict_at_the_wrong_step_and_the_audit_shows_it():
    row, lucky = solution(first_error=1, correct=False), solution("lucky", first_error=0, correct=True)
    pairs = [(row, critique(row, 2)), (lucky, critique(lucky, 0))]
    assert drops(pairs, agreement="steps") == [Drop.DISAGREES_WITH_STEPS, None]
    funnel = Funnel()
    summary = funnel.summary(drops(funnel.watch(pairs)))
    assert summary["audit"] == {"kept_right": 0, "kept_wrong": 1, "rejected_right": 1, "rejected_wrong": 0}
    assert "kept 1 of 2" in shortfall(summary, 8)
    assert "all are 'flagged'" in shortfall(summary, 1)
    assert shortfall(summary, 1, allow_one_verdict=True) is None


def test_several_critiques_of_a_solution_must_differ():
    row = solution(correct=True)
    pairs = [(row, critique(row, -1, text)) for text in ("a", "a", "b", "c")]
    assert drops(pairs, per_solution=2) == [None, Drop.DUPLICATE, None, Drop.DUPLICATE]


def test_balance_trims_the_larger_class_only():
    rows = [solution(n, correct=n >= 2) for n in range(12)]
    found = drops([(row, critique(row, -1 if row.correct else 0)) for row in rows], balance=1.5)
    assert found[:2] == [None, None]
    assert found[2:].count(None) == 3
    assert drops([(row, critique(row, -1)) for row in rows[2:]], balance=2.0).count(None) == 2  # no rarer class


def test_consensus_needs_labels_that_put_the_error_in_the_same_place():
    labelled, bare = solution(first_error=1, correct=False), solution("bare", correct=False)
    pairs = [(labelled, critique(labelled, 0)), (labelled, critique(labelled, 1)), (bare, critique(bare, 1))]
    assert drops(pairs, agreement="consensus") == [Drop.DISAGREES_WITH_STEPS, None, Drop.STEPS_UNKNOWN]


def test_a_smaller_limit_keeps_a_part_of_what_a_larger_one_does():
    rows = [solution(n, correct=n % 4 > 0) for n in range(20)]
    pairs = [(row, critique(row, -1 if row.correct else 0)) for row in rows]
    few, more = ({n for n, drop in enumerate(drops(pairs, balance=1.0, max_kept=k)) if not drop} for k in (3, 8))
    assert (len(few), len(more), few < more) == (3, 8, True)
