"""A missing prediction is never a true negative."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import relest
from tests.helpers import get_bounds

TRUTH = np.repeat(["sick", "well"], [100, 200])
DESIGNS = [
    {},
    {"cluster": np.arange(300) % 70},
    {"weight": 1 + np.arange(300) % 2},
    {"prevalence": "sick=2%"},
    {"prevalence": "sick=2%", "cluster": np.arange(300) % 70},
]


def build_predictions(other):
    """Positives: 10 false negatives and 10 `other`. Negatives: 20 false positives and 80 `other`."""
    return np.repeat(["sick", "well", other, "sick", other, "well"], [80, 10, 10, 20, 80, 100])


@pytest.mark.parametrize("other", ["", "unsure"])
@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: "+".join(design))
def test_binary_specificity_equals_recall_of_negative_class(other, design):
    result = relest.metrics(
        TRUTH, build_predictions(other), positive="sick", metric=["fpr", "recall[well]"], **design
    )
    diagnostic, prevalence = result.diagnostic, 0.02 if "prevalence" in design else 1 / 3
    expected = {
        "specificity": 0.5,
        "npv": (1 - prevalence) * 0.5 / ((1 - prevalence) * 0.5 + prevalence * 0.2),
        "ppv": prevalence * 0.8 / (prevalence * 0.8 + (1 - prevalence) * 0.1),
        "lr_positive": 0.8 / 0.5,
        "lr_negative": 0.2 / 0.5,
    }
    assert {name: diagnostic[name].value for name in expected} == pytest.approx(expected)
    assert result.metrics["fpr[sick]"].value == pytest.approx(0.5)
    if len(design) < 2:
        assert get_bounds(diagnostic["specificity"]) == pytest.approx(
            get_bounds(result.metrics["recall[well]"]), rel=0.005 if design else 1e-6
        )
    assert any("never a true negative" in note for note in result.notes)


@pytest.mark.parametrize("other", ["", "unsure"])
@pytest.mark.parametrize("design", DESIGNS[:3], ids=lambda design: "+".join(design))
@pytest.mark.parametrize("metric", ["specificity", "fpr", "npv"])
def test_missing_predictions_make_a_model_worse(metric, design, other):
    old = np.where(
        build_predictions("") == "", np.where(TRUTH == "sick", "well", TRUTH), build_predictions("")
    )
    result = relest.compare(TRUTH, old, build_predictions(other), metric=metric, positive="sick", **design)
    difference = {"specificity": -0.4, "fpr": 0.4, "npv": 100 / 120 - 180 / 200}[metric]
    assert result.pairs[0].difference.value == pytest.approx(difference)
    assert result.best == "A" or (metric == "npv" and "cluster" in design)


def test_gate_does_not_pass_with_missing_predictions():
    predictions = np.where(np.arange(300) < 110, TRUTH, "")
    assert relest.gate(TRUTH, predictions, require="specificity[sick] >= 0.9").verdict == "fail"


def test_multiclass_prediction_of_another_class_is_a_true_negative():
    result = relest.metrics(list("aabbcc"), ["a", "a", "c", "", "b", "a"])
    assert (result.classes[0].specificity.value, result.classes[0].npv.value) == (0.5, 1)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from(["iid", "cluster", "weight", "prevalence"]))
def test_removing_a_prediction_never_increases_specificity_or_npv(seed, classes, design):
    rng = np.random.default_rng(seed)
    truth, pred = (np.arange(24) % classes).astype(str), rng.integers(classes + 1, size=24).astype(str)
    options = {"cluster": rng.integers(6, size=24), "weight": rng.lognormal(size=24), "prevalence": "0=10%"}
    design_options = {name: value for name, value in options.items() if name == design}
    before, after = (
        relest.metrics(truth, predictions, labels="exact", **design_options).classes[:classes]
        for predictions in (pred, np.where(rng.random(24) < 0.2, "", pred))
    )
    for old, new in zip(before, after, strict=True):
        assert new.specificity.value <= old.specificity.value + 1e-12
        assert (new.npv.value or 0) <= (old.npv.value or 0) + 1e-12
