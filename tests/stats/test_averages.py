import numpy as np
import pytest
from scipy import stats

import relest
from tests.helpers import get_bounds


def compute_exact_interval(correct, items):
    return np.array(stats.binomtest(correct, items).proportion_ci())


@pytest.mark.parametrize(("correct", "items"), [(30, 30), (28, 30), (15, 30), (190, 200)])
def test_balanced_accuracy_matches_exact_interval_of_dominant_minority(correct, items):
    result = relest.metrics([[correct, items - correct], [0, 10**7]], matrix=True)
    bounds, expected = (
        np.array(get_bounds(result.metrics["balanced_accuracy"])),
        (1 + compute_exact_interval(correct, items)) / 2,
    )
    assert bounds == pytest.approx(expected, abs=0.06 * np.ptp(expected))


def test_minority_skewness_is_preserved_beside_large_classes():
    table = [[30, 0, 0], [0, 10**7, 10**7], [0, 10**7, 10**7]]
    actual = relest.metrics(table, matrix=True).metrics["balanced_accuracy"]
    assert actual.lower == pytest.approx((1 + compute_exact_interval(30, 30)[0]) / 3, abs=0.001)


def test_error_free_small_classes_match_accuracy_bound():
    labels = np.arange(300) % 100
    actual = relest.metrics(labels, labels).metrics
    assert 1 - actual["balanced_accuracy"].lower == pytest.approx(1 - actual["accuracy"].lower, rel=0.02)


def test_variance_is_the_jackknifes_for_many_small_classes():
    labels = np.arange(30_000) % 10_000
    actual = relest.metrics(labels, np.where(np.arange(30_000) < 10_000, labels + 1, labels) % 10_000).metrics
    # Each class has 2 correct of 3: a sample variance of 1/3, which the jackknife multiplies by 3/2.
    assert np.ptp(get_bounds(actual["balanced_accuracy"])) / 2 == pytest.approx(
        1.96 * np.sqrt(1 / 2 / 30_000), rel=0.05
    )


def test_single_class_implies_an_unseen_class():
    actual = relest.metrics(["well"] * 1000, ["well"] * 1000).metrics
    assert (actual["balanced_accuracy"].lower, *get_bounds(actual["mcc"])) == pytest.approx(
        (0.5, -1, 1), abs=0.01
    )


def test_predicted_class_without_support_raises_upper_bound():
    assert relest.metrics([[97, 3], [0, 0]], matrix=True).metrics["macro_f1"].upper > 0.99
    truth = np.repeat(np.arange(100), [1] * 20 + [2] * 18 + [50] * 62)
    actual = relest.metrics(truth, np.append(truth[:-10], np.arange(100, 110))).metrics["macro_f1"]
    assert actual.value < 0.91 and actual.upper > 0.999


def test_predicted_class_without_support_scores_zero_and_one_in_the_bounds():
    truth, pred, n = [0, 0, 0, 1, 1], [0, 1, 2, 1, 0], np.array([8, 1, 1, 8, 2]) * 10**8
    actual = relest.metrics(truth, pred, frequency=n).metrics["balanced_accuracy"]
    assert (actual.value, *get_bounds(actual)) == pytest.approx((0.8, 1.6 / 3, 2.6 / 3), abs=1e-4)


def test_never_predicted_class_has_unconstrained_precision():
    table = np.diag([1000, 1000, 1000, 1000, 0, 0, 0, 0, 0, 0])
    table[4:, 0] = 5
    actual = relest.metrics(table, matrix=True).metrics["macro_precision"]
    assert actual.value < 0.4 and actual.upper > 0.99


def test_fully_missed_minority_gives_asymmetric_mcc_bounds():
    actual = relest.metrics([[0, 4], [0, 196]], matrix=True).metrics["mcc"]
    assert -0.05 < actual.lower < 0 and actual.upper > np.sqrt(compute_exact_interval(0, 4)[1])


@pytest.mark.parametrize(("items", "by_chance"), [(36, True), (60, False)])
def test_small_slice_counts_absent_classes_as_unseen(items, by_chance):
    truth = np.append(np.arange(items) % 2, np.arange(10_000) % 10)
    slices = relest.metrics(truth, truth, by=np.arange(len(truth)) < items, metric="balanced_accuracy").slices
    lower = min(row.metrics["balanced_accuracy"].lower for row in slices)
    assert lower < 0.2 if by_chance else lower > 0.85
