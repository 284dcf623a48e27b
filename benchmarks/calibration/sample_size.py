"""The power of a new test set of the size that an undecided gate forecasts. The target is 80%."""

from dataclasses import replace

import numpy as np

from benchmarks.calibration.coverage import Request, compute_true_values, estimate_replications
from benchmarks.calibration.settings import Setting
from relest.stats.inference import Hypotheses, decide_hypotheses
from relest.stats.metrics.registry import METRICS

_IMBALANCED, _CLUSTERED = Setting(zipf_exponent=2), Setting("clusters", 80)
_ERROR, _PAIRED_ERROR = Request("one model", "labels", "error"), Request("paired", "labels", "error")
# Title -> (setting, request, distance from the true value to the limit).
RULES = {
    "Error": (Setting(error=0.03), _ERROR, 0.02),
    "Recall of a minority": (_IMBALANCED, _ERROR._replace(metric="recall", class_index=1), 0.08),
    "MCC": (_IMBALANCED, _ERROR._replace(metric="mcc"), 0.08),
    "Macro-F1": (
        Setting(unit_count=300, class_count=10, zipf_exponent=1),
        _ERROR._replace(metric="macro_f1"),
        0.03,
    ),
    "Error, with weights": (Setting("weights", 300, weighting="by difficulty"), _ERROR, 0.04),
    "Error, with clusters": (_CLUSTERED, _ERROR, 0.04),
    "Error, at a prevalence": (
        Setting(unit_count=300, class_count=10),
        _ERROR._replace(analysis="prevalence"),
        0.02,
    ),
    "Error against a baseline": (Setting(), _PAIRED_ERROR, 0.015),
    "The same, with clusters": (_CLUSTERED, _PAIRED_ERROR, 0.015),
    "MCC against a baseline": (_IMBALANCED, _PAIRED_ERROR._replace(metric="mcc"), 0.04),
}


def simulate_power_at_forecast_size(setting, request, distance, replication_count=2000):
    """Use the median forecast of 200 pilot test sets, each with a limit `distance` from its estimate."""
    rng, at_most = np.random.default_rng(0), not METRICS[request.metric].higher_is_better
    offset = distance if at_most else -distance
    pilot = estimate_replications(setting, request, 200, rng)
    pilot_hypotheses = Hypotheses(pilot, pilot.value + offset, at_most, ~np.isnan(pilot.value))
    (verdicts,) = decide_hypotheses([pilot_hypotheses], 0.05, setting.unit_count)
    setting = replace(setting, unit_count=round(np.nanmedian(verdicts.required_units)))
    estimates = estimate_replications(setting, request, replication_count, rng)
    limit = compute_true_values(setting, [request])[request] + offset
    hypotheses = Hypotheses(estimates, limit, at_most, ~np.isnan(estimates.value))
    return hypotheses.is_proven(estimates.compute_bounds(0.05)).mean()
