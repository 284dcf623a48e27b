"""A quick part of the calibration of the slice search and of gaps."""

import pytest

from benchmarks.calibration import slices


@pytest.mark.parametrize("design", slices.SEARCH_DESIGNS)
def test_noise_seldom_has_a_finding(design):
    assert slices.simulate_false_discoveries(design, 12) <= 2 / 12


def test_planted_slice_is_usually_found_once():
    _, match_rate, finding_count = slices.simulate_power("a value and a quartile", 15)
    assert match_rate > 0.5
    assert finding_count < 1.2


@pytest.mark.parametrize("setting", slices.draw_gap_settings(0, 3)[2::3], ids=lambda setting: setting.design)
def test_gap_interval_covers_equal_rates_with_a_group_of_20(setting):
    gap_coverage, ratio_coverage, _ = slices.simulate_gaps(setting, 60)
    assert min(gap_coverage, ratio_coverage) >= 0.935
