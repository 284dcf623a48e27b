"""Adding a metric to the registry is sufficient for it to work in every command."""

from dataclasses import dataclass

import numpy as np
import pytest

import relest
from relest.report.renderers import render_result
from relest.stats.class_averages import AverageFormula
from relest.stats.linearization import linearize_mean
from relest.stats.metrics.base import LABELS, Metric
from relest.stats.metrics.classification import Average
from relest.stats.metrics.mean_losses import MeanLoss
from relest.stats.metrics.registry import METRICS
from relest.stats.numerics import divide

TRUTH = np.arange(600) % 3
OLD, NEW = (np.where(np.arange(600) < wrong, (TRUTH + 1) % 3, TRUTH) for wrong in (150, 30))
SITE = np.arange(600) // 200


@dataclass(frozen=True, kw_only=True)
class ErrorsPerDozen(Metric):
    """A metric that implements only `linearize`."""

    def linearize(self, model, class_index):
        return linearize_mean(model.design, 12.0 * model.counts.wrong, 12.0)


def compute_distance(model):
    return np.abs(model.counts.labels.truth - model.counts.labels.pred) / 2


def compute_jaccard(totals, is_class):
    return divide(totals.tp, totals.true + totals.fp, 0), 1.0 * (is_class & (totals.true > 0))


# Each metric, its value for the new model, that value as displayed, and a rule that it satisfies.
CUSTOM_METRICS = [
    (
        ErrorsPerDozen(name="toy", max_value=12, higher_is_better=False, is_percentage=False),
        0.6,
        "0.60",
        "<= 1.5",
    ),
    (MeanLoss(name="toy", loss=compute_distance, requirements=(LABELS,)), 20 / 600, "3.3%", "<= 6%"),
    (
        Average(name="toy", formula=AverageFormula(compute_jaccard), is_macro=True),
        190 / 210,
        "90.5%",
        ">= 80%",
    ),
]


@pytest.mark.parametrize(
    ("toy", "value", "shown", "rule"), CUSTOM_METRICS, ids=["subclass", "mean loss", "average"]
)
@pytest.mark.parametrize("design", [{}, {"cluster": np.arange(600) % 200}], ids=["iid", "clusters"])
def test_registered_metric_works_in_every_command(monkeypatch, toy, value, shown, rule, design):
    monkeypatch.setitem(METRICS, "toy", toy)
    overview = relest.metrics(TRUTH, NEW, **design)
    assert overview.metrics["toy"].value == pytest.approx(value)
    assert shown in next(line for line in str(overview).splitlines() if line.startswith("toy"))

    sliced = relest.metrics(TRUTH, OLD, by=SITE, metric="toy", **design)
    assert (sliced.slices[0].value, sliced.slices[0].differs) == ("0", True)

    comparisons = [
        relest.compare(TRUTH, OLD, NEW, metric="toy", by=SITE, unpaired=unpaired, **design)
        for unpaired in (False, True)
    ]
    assert [result.best for result in comparisons] == ["B", "B"]

    gate = relest.gate(TRUTH, NEW, baseline=OLD, metric="toy", require=f"toy {rule}", **design)
    assert gate.passed
    assert relest.gate(TRUTH, OLD, baseline=NEW, metric="toy", **design).verdict == "fail"
    assert all(
        "toy" in render_result(result, format_name)
        for result in (sliced, *comparisons, gate)
        for format_name in ("csv", "html")
    )


def test_metric_requirements_are_enforced(monkeypatch):
    monkeypatch.setitem(METRICS, "toy", CUSTOM_METRICS[1][0])
    assert "toy" not in relest.metrics([1, 0, 1]).metrics
    with pytest.raises(relest.InputError, match="toy needs true and predicted labels"):
        relest.gate([1, 0, 1], require="toy <= 5%")
