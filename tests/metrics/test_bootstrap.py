import json
import random

import pytest
from scipy.stats import binomtest

from genprm.evaluation.summary import Measured
from genprm.metrics.bootstrap import Problems, difference, estimate
from tests.helpers import critique, scored, solution, sums, write_jsonl


@pytest.mark.parametrize(("hits", "count"), [(8, 8), (0, 5), (1, 1), (3, 10), (99, 100), (150, 400)])
def test_a_share_gets_the_exact_binomial_interval(hits, count):
    problems = Problems([solution(n) for n in range(count + 7)])
    share = problems.share([n < hits for n in range(count + 7)], [n < count for n in range(count + 7)])
    found = estimate({"share": share}, problems.count)
    assert found["share_interval"] == pytest.approx(tuple(binomtest(hits, count).proportion_ci()), abs=0.02)


@pytest.mark.parametrize("perfect", [True, False])
def test_no_figure_is_certain_on_a_few_rows(perfect):
    rows = [
        solution(n, ["Work.", f"The answer is {n}."], n % 2 - 1, f"p{n // 2}", correct=not n % 2, **marks)
        for n in range(8)
        for marks in [{"prmbench_category": "circular", "rated_step": 0}]
    ]
    measured = Measured(rows, [scored(row, [float(row.correct == perfect)] * 2) for row in rows])
    summary = measured.summary()
    assert {"f1", "auroc", "calibration_error", "prmscore", "step_macro_f1", "best_of_n", "oracle"} < set(summary)
    for found in (summary, measured.over_blind(), measured.minus(measured)):
        for name in (key.removesuffix("_interval") for key in found if key.endswith("_interval")):
            low, high = found[f"{name}_interval"]
            assert low <= found[name] <= high
            assert high - low > 0.15 or name == "blind_prmscore", name


def test_three_wins_in_three_show_no_lead_and_twelve_do():
    def lead(count):
        problems = Problems([solution(n) for n in range(count)])
        gap = difference(problems.mean([1] * count), problems.mean([0] * count))
        return estimate({"gap": gap}, count)["gap_interval"][0]

    assert lead(3) < 0 < lead(12)


def test_intervals_hold_the_truth_for_a_good_judge_on_few_rows():
    rng, held = random.Random(0), 0
    rows = [solution(n, first_error=n % 2 - 1) for n in range(10)]
    for _ in range(40):
        judged = Measured(rows, [critique(row, row.first_error if rng.random() < 0.9 else 2) for row in rows])
        low, high = estimate({"f1": judged.figures["f1"]}, 10)["f1_interval"]
        held += low <= 0.9 <= high and high - low > 0
    assert held >= 38


def test_a_calibrated_judge_is_not_shown_to_be_miscalibrated():
    rng = random.Random(0)
    chances = [rng.random() for _ in range(200)]
    rows = [solution(n, 1, -(rng.random() < chance)) for n, chance in enumerate(chances)]
    summary = Measured(rows, [scored(row, [chance]) for row, chance in zip(rows, chances, strict=True)]).summary()
    assert summary["calibration_error"] > 0.03 and summary["calibration_error_interval"][0] == 0


@pytest.mark.parametrize("label", [0, -1])
def test_with_no_clean_row_or_no_faulty_one_there_is_no_f1(cli, tmp_path, label):
    rows = [row for row in sums(10) if row["label"] == label]
    predictions = write_jsonl(tmp_path / "said.jsonl", [{"id": row["id"], "first_error": 0} for row in rows])
    found = json.loads(cli("score", write_jsonl(tmp_path / "rows.jsonl", rows), predictions).out)
    assert [found[name] for name in ("f1", "blind_f1", "blind_f1_interval", "f1_over_blind")] == [None] * 4
    if label == 0:
        assert found["thinkprm_binary_f1"] is None
        assert found["solution_false_positive_rate_interval"] == pytest.approx([0, 0.52], abs=0.02)
