import pytest

import relest
from tests.helpers import SAMPLES


def test_explanation_shows_arithmetic():
    text = str(relest.estimate(correct=87, wrong=13, explain=True))
    assert all(part in text for part in ("Beta(1, 1)", "Beta(14, 88)", "14/102 = 0.1373", "13/100"))
    assert "extended" not in text
    text = str(relest.estimate(counts={"a": 4, "b": 0, "c": 3}, explain=True))
    assert all(part in text for part in ("Dirichlet(5, 1, 4)", "5/10", "For b, the lower bound is extended"))


@pytest.mark.parametrize("wrong", [0, 13])
@pytest.mark.parametrize(("formula", "exponents"), [("p**2", "2,0"), ("1/(1-p)", "0,-1")])
def test_weight_formula_matches_closed_form(wrong, formula, exponents):
    actual = relest.compare_losses(correct=87, wrong=wrong, loss_weight=formula)
    expected = relest.compare_losses(correct=87, wrong=wrong, loss_weight=exponents)
    assert actual.estimates == pytest.approx(expected.estimates, abs=1e-8)
    assert actual.risk["quadratic"] == pytest.approx(expected.risk["quadratic"], rel=1e-6)


@pytest.mark.parametrize("formula", ["p-0.5", "0*p", "p*q", "log(p-2)"])
def test_invalid_weight_formula_is_rejected(formula):
    with pytest.raises(relest.InputError):
        relest.estimate(correct=87, wrong=13, loss_weight=formula)


def test_british_spelling_of_normalized():
    assert relest.estimate(correct=87, wrong=13, loss="normalised").estimates == {"normalized": 0.13}


def test_default_loss_comparison_is_compact():
    result = relest.compare_losses(SAMPLES / "digits_old.csv")
    assert len(str(result).splitlines()) <= 45
    assert "minimax" in result.estimates
    assert "minimax" not in str(result)
    assert "minimax" in str(relest.compare_losses(correct=87, wrong=13, loss="minimax"))


def test_page_uses_requested_metric_name():
    result = relest.gate(tp=89, fp=2, fn=4, tn=804, require="sensitivity >= 80%")
    assert "sensitivity[" in str(result)
    assert "recall" not in str(result)


def test_callable_metric_is_rejected():
    with pytest.raises(relest.InputError, match="metric must be a name"):
        relest.metrics([0, 1], [0, 1], metric=lambda truth, prediction: 0)
