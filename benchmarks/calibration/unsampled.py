"""Populations of which a sample often has no trace, and the coverage once that is remedied."""

from dataclasses import replace

from benchmarks.calibration.coverage import Request, simulate_setting
from benchmarks.calibration.settings import Setting

_ERROR = Request("one model", "labels", "error")
_AVERAGE = Request("one model", "labels", "balanced_accuracy", declares_classes=False)
_STEEP_TAIL = Setting(unit_count=300, class_shape="steep tail", class_count=40, zipf_exponent=2)
_RARE_STRATUM = Setting("weights", 30, class_shape="steep tail", weight_ratio=20, allows_absent_stratum=True)

# Description -> (setting, request, remedy).
CASES = {
    "40 classes in a steep tail, 300 items": (_STEEP_TAIL, _AVERAGE, "`--classes`"),
    "The same in 60 one-class clusters": (
        replace(_STEEP_TAIL, design="clusters", unit_count=60, has_one_class_clusters=True),
        _AVERAGE,
        "`--classes`",
    ),
    "Of 3 classes, two have a recall of 10% and 1 item on average": (
        Setting(
            class_shape="rare minority", class_count=3, minority_items=1, minority_recall=0.1, error=0.005
        ),
        _AVERAGE,
        "`--classes`",
    ),
    "A high-weight class has 1.4 of 30 items on average": (
        replace(_RARE_STRATUM, weighting="by class", minority_prevalence=0.5),
        _ERROR,
        "`--prevalence`",
    ),
    "The high-weight stratum of an audit has 1.2 of 30 items on average": (
        replace(_RARE_STRATUM, weighting="by prediction", weight_ratio=200),
        _ERROR,
        "Sample each stratum",
    ),
    "50 clusters, with a log size of SD 2; larger ones are worse": (
        Setting("clusters", 50, cluster_size=10, size_sd=2, size_effect=1.5),
        _ERROR,
        None,
    ),
}


def simulate_case(description, replication_count=2000):
    """Return the coverage without and with the remedy, or None for the latter if there is no remedy."""
    setting, request, remedy = CASES[description]
    remedies = {
        "`--classes`": (setting, request._replace(declares_classes=True)),
        "`--prevalence`": (setting, request._replace(analysis="prevalence")),
        "Sample each stratum": (replace(setting, is_stratified=True), request),
    }

    def measure_coverage(setting, request):
        return simulate_setting(setting, [request], [replication_count])[0].coverage

    return measure_coverage(setting, request), remedy and measure_coverage(*remedies[remedy])
