import numpy as np
import polars as pl
import pytest

import relest
from relest.exceptions import is_command_line
from tests.helpers import SAMPLES, get_statistics

DIGITS = SAMPLES / "digits_old.csv"


def test_error_rate_does_not_depend_on_regions():
    result, expected = (
        relest.compare_losses(DIGITS, regions="cells"),
        relest.compare_losses(wrong=33, total=899),
    )
    assert (result.estimates, result.credible) == (expected.estimates, expected.credible)
    assert (len(result.regions), sum(region.count for region in result.regions)) == (100, 899)


def test_regions_partition_errors_or_items():
    result = relest.compare_losses(list("aaabbc"), list("abbbac"))
    assert [(region.name, region.count) for region in result.regions] == [("a", 2), ("b", 1), ("c", 0)]
    assert result.regions[0].estimates["quadratic"] == pytest.approx(3 / 6)
    by_column = relest.estimate(DIGITS, regions="ink")
    assert {region.name: region.count for region in by_column.regions} == {"heavy": 465, "light": 434}


def test_uniform_prior_that_outweighs_the_items_is_rejected():
    labels = np.arange(60) % 20
    with pytest.raises(relest.InputError, match="prior='perks'"):
        relest.estimate(labels, labels, regions="cells")
    assert relest.estimate(
        labels, labels, regions="cells", prior="perks"
    ).regions_prior_weight == pytest.approx(1)


def test_numeric_prior_is_ordered_wrong_then_correct():
    assert relest.estimate(wrong=1, correct=9, prior="2,8").estimates["quadratic"] == pytest.approx(3 / 20)


def test_clusters_widen_error_and_region_intervals():
    truth, pred = np.repeat(list("aabbcc"), 20), np.repeat(list("abbacc"), 20)
    independent, clustered = (
        relest.compare_losses(truth, pred, cluster=cluster) for cluster in (None, np.arange(120) // 20)
    )
    assert clustered.confidence.upper > independent.confidence.upper + 0.2
    assert clustered.credible.upper > independent.credible.upper + 0.2
    assert clustered.regions[0].credible.lower < independent.regions[0].credible.lower - 0.2


def test_estimates_are_invariant_to_weight_scale():
    rng = np.random.default_rng(0)
    is_correct, weight = rng.random(200) < 0.9, rng.lognormal(size=200)
    unscaled, scaled = (relest.estimate(is_correct, weight=weight * scale) for scale in (1, 1e9))
    assert vars(unscaled.confidence) == pytest.approx(vars(scaled.confidence))
    assert unscaled.estimates == pytest.approx(scaled.estimates)
    assert get_statistics(relest.estimate(is_correct, weight=np.full(200, 0.3))) == get_statistics(
        relest.estimate(is_correct)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"correct": -1, "wrong": 3}, "non-negative integer"),
        ({"correct": 1.5, "wrong": 3}, "non-negative integer"),
        ({"correct": True, "wrong": 3}, "non-negative integer"),
        ({"correct": 0, "wrong": 0}, "no items"),
        ({"correct": 5}, "total="),
        ({"correct": 5, "total": 4}, "add up"),
        ({"correct": 10**16, "wrong": 0}, "limit"),
        ({"correct": 5, "wrong": 1, "prior": "1,2,3"}, "needs 2"),
        ({"correct": 5, "wrong": 1, "prior": "0,0"}, "from 1e-9"),
        ({"correct": 5, "wrong": 1, "prior": "jefreys"}, "Did you mean 'jeffreys'"),
        ({"correct": 5, "wrong": 1, "loss": "quadratik"}, "Did you mean 'quadratic'"),
        ({"correct": 5, "wrong": 1, "loss": "linex:0"}, "between 1e-9 and 1e9"),
        ({"correct": 5, "wrong": 1, "confidence": 95}, "95%"),
        ({"correct": 5, "wrong": 1, "interval": "wald"}, "Unknown interval"),
        ({"correct": 5, "wrong": 1, "cluster": "site"}, "cluster= does not apply"),
        ({"counts": "5"}, "two or more"),
        ({"counts": "a=1,a=2"}, "distinct"),
        ({"counts": "1,2,3", "prior": "1,1"}, "needs 3"),
        ({"counts": "1,2,3", "loss": "linex:2"}, "two regions"),
    ],
)
def test_invalid_arguments_are_rejected(options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.estimate(**options)


def test_messages_use_flag_names_on_the_command_line():
    token = is_command_line.set(True)
    try:
        with pytest.raises(
            relest.InputError, match="Pass --correct and --wrong, or one of them with --total"
        ):
            relest.estimate(correct=5)
    finally:
        is_command_line.reset(token)


@pytest.mark.parametrize("table", [dict, pl.DataFrame, pl.LazyFrame])
def test_score_equal_to_threshold_is_positive(table):
    scores = table({"y_true": [1, 1, 0], "y_pred": [0.5, 0.75, 0.25]})
    assert relest.estimate(scores, threshold=0.5).wrong == 0
