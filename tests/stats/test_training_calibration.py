"""A quick part of the calibration of seeds and folds."""

import pytest

from benchmarks.calibration import training


@pytest.mark.parametrize("seed_counts", [(2, 2), (2, 10), (5, 5)])
def test_false_positives_when_one_procedure_has_all_seed_variance(seed_counts):
    setting = training.SeedSetting(seed_counts, 200, 0.2, (0.3, 0), (0.6, 0.1, 0.3))
    assert training.simulate_seeds(setting, 1, 2000)[0] <= training.MAX_FALSE_POSITIVE_RATE


def test_cross_validation_separates_unequal_procedures_only():
    null, power = training.simulate_folds(training.FoldSetting("Naive Bayes", 300, 3, 1), 20)[0, :, 0]
    assert null <= 0.1
    assert power >= 0.7
