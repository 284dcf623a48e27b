import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import relest
from relest.stats.losses import LOSSES
from tests.helpers import load_reference

COUNTS = st.one_of(st.integers(0, 30), st.integers(0, 10**12))
DEFINITIONS = {
    "quadratic": lambda p, q: 2 * (p - q) ** 2,
    "normalized": lambda p, q: 2 * (p - q) ** 2 / (p * (1 - p)),
    "absolute": lambda p, q: 2 * abs(p - q),
    "asymmetric:10": lambda p, q: max(10 * (p - q), q - p),
    "linex:20": lambda p, q: math.exp(20 * (p - q)) - 20 * (p - q) - 1,
}


def estimate_rate(loss, wrong, correct, **options):
    return next(iter(relest.estimate(wrong=wrong, correct=correct, loss=loss, **options).estimates.values()))


def get_proportions(result, loss):
    return np.array([region.estimates[loss] for region in result.regions])


def integrate_risk(loss, q, a, b):
    return integrate.quad(lambda p: loss(p, q) * stats.beta.pdf(p, a, b), 0, 1, points=[q], epsabs=1e-13)[0]


def test_estimates_match_known_values():
    result = relest.compare_losses(correct=87, wrong=13)
    assert list(result.estimates.values()) == pytest.approx(
        [0.13, 0.137255, 0.13, 0.134881, 0.163636], abs=1e-6
    )
    assert relest.estimate(counts="40,7,0,3").regions[0].estimates["quadratic"] == pytest.approx(41 / 54)


@pytest.mark.parametrize("row", load_reference("losses"), ids=str)
def test_estimates_match_direct_minimization(row):
    estimate = estimate_rate(row["loss"], row["wrong"], row["correct"], prior=row["prior"])
    assert estimate == pytest.approx(row["estimate"], abs=1e-6)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_closed_forms_minimize_the_defining_risk(name):
    result = relest.compare_losses(wrong=3, correct=17, loss=name)
    best = optimize.minimize_scalar(
        lambda q: integrate_risk(DEFINITIONS[name], q, 4, 18), bounds=(0.01, 0.6), options={"xatol": 1e-8}
    )
    assert result.estimates[name] == pytest.approx(best.x, abs=1e-6)
    for estimator, q in result.estimates.items():
        assert result.risk[name][estimator] == pytest.approx(
            integrate_risk(DEFINITIONS[name], q, 4, 18), rel=1e-7
        )


def test_simple_loss_estimate_is_posterior_mode():
    alpha = np.array([40, 7, 2, 3]) + 0.5
    mode = optimize.minimize(
        lambda x: -stats.dirichlet.logpdf(np.exp(x) / np.exp(x).sum(), alpha), np.zeros(4), tol=1e-10
    )
    result = relest.compare_losses(counts=[40, 7, 2, 3], prior="jeffreys")
    assert get_proportions(result, "simple") == pytest.approx(np.exp(mode.x) / np.exp(mode.x).sum(), abs=1e-6)
    ratio = stats.dirichlet.pdf(get_proportions(result, "quadratic"), alpha) / np.exp(-mode.fun)
    assert result.relative_density["quadratic"] == pytest.approx(ratio)


def test_minimax_risk_is_constant():
    k, rates = np.arange(21), np.linspace(0, 1, 7)[:, None]
    q = np.array([estimate_rate("minimax", wrong, 20 - wrong) for wrong in k])
    risks = (stats.binom.pmf(k, 20, rates) * (q - rates) ** 2).sum(axis=1)
    assert risks == pytest.approx(1 / (4 * (1 + 20**0.5) ** 2))


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("quadratic", lambda p, q: ((p - q) ** 2).sum(axis=-1)),
        ("absolute", lambda p, q: abs(p - q)),
        ("normalized", lambda p, q: np.sum((p - q) ** 2) / np.prod(p)),
    ],
)
def test_callable_loss_matches_closed_form_for_four_regions(name, loss):
    result = relest.compare_losses(counts=[40, 17, 6, 9], loss={"custom": loss})
    assert get_proportions(result, "custom") == pytest.approx(get_proportions(result, name), abs=5e-4)
    assert result.risk["custom"]["minimax"] == pytest.approx(result.risk[name]["minimax"], rel=0.02)


def test_callable_loss_accepts_scalars_or_two_element_vectors():
    def compute_asymmetric_loss(p, q):
        return 10 * (p - q) if p > q else q - p

    assert estimate_rate(compute_asymmetric_loss, 13, 87) == pytest.approx(0.184248, abs=1e-6)
    result = relest.estimate(counts=[13, 87], loss=lambda p, q: (p[1] - q[1]) ** 2)
    assert get_proportions(result, "custom")[0] == pytest.approx(14 / 102, abs=1e-6)


def test_loss_weight_equals_explicit_factor_in_formula():
    for name, formula in {"quadratic": "(p-q)**2", "normalized": "(p-q)**2/p/(1-p)"}.items():
        weighted = estimate_rate(name, 5, 20, loss_weight="2,0.5")
        assert weighted == pytest.approx(estimate_rate(f"p**2*(1-p)**0.5*{formula}", 5, 20), abs=1e-7)


@pytest.mark.parametrize(
    ("wrong", "correct"), [(0, 1), (0, 10**9), (3, 10**12), (10**8, 9 * 10**8), (10**6, 0)]
)
@pytest.mark.parametrize("prior", ["uniform", "jeffreys"])
def test_numerical_estimates_match_closed_forms_for_extreme_posteriors(wrong, correct, prior):
    result = relest.estimate(
        wrong=wrong, correct=correct, prior=prior, loss=["quadratic", "absolute", "(p-q)**2", "abs(p-q)"]
    )
    mean, median, *numerical = result.estimates.values()
    assert numerical == pytest.approx(
        [mean, median], abs=1e-4 * (result.credible.upper - result.credible.lower)
    )


def test_loss_with_pole_selects_the_estimate_with_finite_risk():
    assert estimate_rate("(p-q)**2/(p*(1-p))", 0, 20) == pytest.approx(0, abs=1e-5)
    risk = relest.compare_losses(wrong=0, correct=20).to_dict()["risk"]["normalized"]
    assert risk["normalized"] == pytest.approx(integrate_risk(DEFINITIONS["normalized"], 0, 1, 21))
    assert risk["quadratic"] is None


def test_step_loss_selects_the_most_probable_window():
    window = optimize.minimize_scalar(
        lambda q: stats.beta.cdf(q - 0.05, 4, 18) - stats.beta.cdf(q + 0.05, 4, 18), bounds=(0.05, 0.5)
    )
    assert estimate_rate("where(abs(p-q) > 0.05, 1, 0)", 3, 17) == pytest.approx(window.x, abs=3e-3)


def test_symmetric_losses_agree_on_symmetric_posterior():
    result = relest.compare_losses(wrong=9, correct=9, loss=["abs(p-q)**1.5", "(p-q)**4"])
    assert list(result.estimates.values()) == pytest.approx([0.5] * 7, abs=1e-6)


@given(
    st.lists(COUNTS, min_size=2, max_size=6).filter(any), st.sampled_from(["uniform", "jeffreys", "perks"])
)
def test_estimates_lie_on_simplex_and_minimize_their_risk(counts, prior):
    result = relest.compare_losses(counts=counts, prior=prior)
    for name in LOSSES:
        assert get_proportions(result, name).min() >= 0
        assert get_proportions(result, name).sum() == pytest.approx(1, abs=1e-9)
    for name, row in result.risk.items():
        assert 0 < row[name] <= min(row.values()) * (1 + 1e-3)
    for region in result.regions:
        assert region.credible.lower <= region.estimates["quadratic"] <= region.credible.upper


@given(st.tuples(COUNTS, COUNTS).filter(any))
def test_two_regions_match_two_outcomes(counts):
    outcomes, regions = relest.estimate(wrong=counts[0], correct=counts[1]), relest.estimate(counts=counts)
    assert (outcomes.estimates, outcomes.credible) == (
        regions.regions[0].estimates,
        regions.regions[0].credible,
    )
    for interval in (outcomes.credible, outcomes.confidence):
        assert interval.lower < interval.upper
        assert all(interval.lower <= q <= interval.upper for q in outcomes.estimates.values())


@pytest.mark.parametrize(
    "formula",
    [
        "p^2-q",
        "__import__('os')",
        "p.real-q",
        "p-x",
        "(p-q",
        "p*p",
        "[p,q]",
        "'a'*p*q",
        "abs(p,q)",
        "log(-p-q)",
        "p+0*q",
        "0<p<q",
    ],
)
def test_invalid_formulas_are_rejected(formula):
    with pytest.raises(relest.InputError, match="loss"):
        estimate_rate(formula, 1, 9)
