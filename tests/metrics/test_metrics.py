import json
import random

import numpy as np
import pytest
from sklearn import metrics as sklearn

from genprm.errors import GenprmError
from genprm.evaluation.summary import Measured
from genprm.metrics.passes import fit_threshold, scored_steps
from tests.helpers import critique, scored, solution, sums, write_jsonl


def summary(truths, guesses):
    rows = [solution(n, first_error=truth) for n, truth in enumerate(truths)]
    return Measured(rows, [critique(row, guess) for row, guess in zip(rows, guesses, strict=True)]).summary()


def test_f1_is_the_harmonic_mean_of_the_two_accuracies():
    truths = [0, 1, 1, 2, -1, -1]
    result = summary(truths, [0, 0, 0, 0, -1, -1])
    assert (result["error_accuracy"], result["clean_accuracy"], result["f1"]) == (0.25, 1.0, pytest.approx(0.4))
    assert result["thinkprm_binary_f1"] == 1.0
    assert summary(truths, [-1] * 6)["f1"] == 0.0
    failed = summary(truths, [None] * 6)
    assert (failed["f1"], failed["clean_accuracy"], failed["failures"]) == (0.0, 0.0, {"error": 6})


def test_the_blind_guess_is_the_best_that_a_guesser_can_do():
    best = max(2 * (p * 0.5) * (1 - p) / (p * 0.5 + 1 - p) for p in np.linspace(0, 1, 2001))
    assert summary([0, 1, 1, 2, -1], [-1] * 5)["blind_f1"] == pytest.approx(best, abs=1e-6)
    rows = [solution(n, first_error=truth) for n, truth in enumerate([0, 1, 1, 2, -1])]
    perfect = Measured(rows, [critique(row, row.first_error) for row in rows])
    assert perfect.over_blind()["f1_over_blind"] == pytest.approx(1 - best, abs=1e-6)


def test_processbench_splits_are_averaged_not_pooled():
    truths = {"gsm8k-0": 0, "gsm8k-1": -1, "math-0": 0, "math-1": 1, "math-2": 1, "math-3": -1}
    rows = [solution(name, first_error=truth) for name, truth in truths.items()]
    result = Measured(rows, [critique(row, min(row.first_error, 0)) for row in rows]).summary()
    assert (result["f1_gsm8k"], result["f1_math"], result["f1_mean_of_splits"]) == pytest.approx((1, 0.5, 0.75))


@pytest.fixture
def labelled():
    rng = random.Random(0)
    extra = [{"prmbench_category": rng.choice(["circular", "multi_solutions"])} for _ in range(80)]
    rows = [solution(n, step_labels=tuple(rng.random() < 0.7 for _ in range(3)), **extra[n]) for n in range(80)]
    return rows, [
        scored(row, [round(0.3 * label + 0.7 * rng.random(), 1) for label in row.step_labels]) for row in rows
    ]


def test_step_figures_agree_with_scikit_learn(labelled):
    rows, critiques = labelled
    critiques[0] = critique(rows[0], None)  # PRMScore leaves a failure out
    result = Measured(rows, critiques).summary()
    labels = np.array([label for row in rows[1:] for label in row.step_labels])
    scores = np.array([step.score for each in critiques[1:] for step in each.steps])
    multi = np.repeat([row.prmbench_category == "multi_solutions" for row in rows[1:]], 3)
    assert result["prmscore"] == pytest.approx(sklearn.f1_score(labels, scores >= 0.5, average="macro"))
    assert result["prmscore_circular"] == pytest.approx(
        sklearn.f1_score(labels[~multi], scores[~multi] >= 0.5, average="macro")
    )
    assert result["prmscore_multi_solutions"] == pytest.approx(sklearn.f1_score(labels[multi], scores[multi] >= 0.5))
    assert result["auroc"] == pytest.approx(sklearn.roc_auc_score(labels, scores))
    assert result["false_positive_rate"] == pytest.approx(
        sklearn.confusion_matrix(labels, scores >= 0.5, normalize="true")[0, 1]
    )


def test_calibration_error():
    row = solution(steps=4, step_labels=(True, False, True, True))
    assert Measured([row], [scored(row, [0.25, 0.25, 0.9, 1.0])]).summary()["calibration_error"] == pytest.approx(
        (0.5 + 0.1) / 4
    )


def test_a_metric_over_later_steps_refuses_a_critique_that_stopped(labelled):
    rows, _ = labelled
    with pytest.raises(GenprmError, match="--all-steps"):
        Measured(rows, [critique(row, 0) for row in rows])


def test_the_fitted_threshold_is_the_lowest_that_meets_the_rate():
    row = solution(steps=5, step_labels=(False, False, False, False, True))
    items = scored_steps([row], [scored(row, [0.9, 0.7, 0.7, 0.1, 0.8])])
    assert 0.7 < fit_threshold(items, 0.5) == fit_threshold(items, 0.25) < 0.7001
    assert fit_threshold(items, 0.2) > 0.9


def test_best_of_n_beside_its_baselines():
    answers, scores = ["1", "2", "2", "3"], [[0.9, 0.9], [0.6, 0.7], [0.55, 1.0], None]
    rows = [solution(n, ["Work.", f"The answer is {a}."], problem="p", correct=a == "1") for n, a in enumerate(answers)]
    critiques = [scored(row, own) if own else critique(row, None) for row, own in zip(rows, scores, strict=True)]
    result = Measured(rows, critiques).summary()
    picks = [result[name] for name in ("best_of_n", "weighted_vote", "majority_vote", "random_choice", "oracle")]
    assert picks == [1, 0, 0, 0.25, 1]
    assert [point["best_of_n"] for point in result["best_of_n_curve"]] == [0.25, 0.5, 1]
    assert [Measured(rows, critiques, how).summary()["best_of_n"] for how in ("last", "mean", "product")] == [0, 1, 1]
    assert Measured(rows, [critique(row, -1) for row in rows]).summary()["best_of_n"] == 0.25  # a tie is split


def test_intervals_resample_problems_and_differences_are_paired():
    def measure(copies):
        rows = [solution(f"{n}-{k}", problem=f"p{n}", correct=True) for n in range(100) for k in range(copies)]
        return Measured(rows, [critique(row, -(int(row.problem[1:]) % 2)) for row in rows])

    once = measure(1)
    assert once.summary()["outcome_accuracy_interval"] == pytest.approx([0.398, 0.602], abs=0.01)
    assert measure(3).summary()["outcome_accuracy_interval"] == pytest.approx(
        once.summary()["outcome_accuracy_interval"]
    )
    gaps = once.minus(measure(1))
    assert (gaps["outcome_accuracy"], gaps["many_failures"]) == (0, False)
    assert gaps["outcome_accuracy_interval"] == pytest.approx([-0.036, 0.036], abs=0.005)  # they may differ once in 28


def test_score_takes_any_tools_predictions(cli, tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", sums(4))
    ours = tmp_path / "ours.jsonl"
    ours.write_text(cli("judge", source, "--judge", "calculator").out)
    (tmp_path / "theirs.csv").write_text("id,first_error\nq3,1\nq1,0\nq0,-1\n")
    result = json.loads(cli("score", source, ours, "--versus", "theirs.csv").out)
    assert (result["f1"], result["versus"]["f1"], result["versus"]["failed"]) == (1, 0.5, 1)
    assert (result["difference"]["f1"], result["difference"]["many_failures"]) == (0.5, True)
    soft = write_jsonl(
        tmp_path / "soft.jsonl", [{"id": f"q{n}", "step_scores": [0.9 - 0.3 * (n % 2), 0.9]} for n in range(4)]
    )
    assert [json.loads(cli("score", source, soft, *more).out)["f1"] for more in ([], ["--threshold", 0.7])] == [0, 1]
    (tmp_path / "soft.csv").write_text('id,step_scores\nq0,"[0.9, 0.8]"\nq1,"[0.2, 0.7]"\n')
    assert json.loads(cli("score", source, "soft.csv").out)["auroc"] == 1
    stray = write_jsonl(tmp_path / "stray.jsonl", [{"id": "other", "first_error": 0}])
    assert "line 1: no solution has the id 'other'" in cli("score", source, stray, code=2).err
