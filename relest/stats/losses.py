"""Loss functions, and the Bayes estimate and posterior risk under each.

For a loss L(p, q) of the true proportions p and an estimate q, the posterior risk is R(q) = E[L(p, q)] under
p ~ Dirichlet(α), and the Bayes estimate is argmin R(q). Norms run over all v regions, and A = Σα.

    Loss        L(p, q)              Estimate q_k
    simple      0 if q = p, else 1   (α_k − 1)/(A − v), the mode
    quadratic   ‖p − q‖²             α_k/A, the mean
    normalized  ‖p − q‖²/Πp          (α_k − 1)/(A − v), the mean of Dirichlet(α − 1)
    absolute    Σ|p − q|             marginal quantiles; for v = 2, the median

Multiplying a loss by the weight c(p) = Π p_k^γ_k replaces α by α + γ in its estimate.

References
----------
S. I. Gurov, Estimating the reliability of classifying algorithms, Moscow State University, section 5.2, for
the simple, quadratic and normalized losses and the weight.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from relest.counts import Floats
from relest.exceptions import quote_text
from relest.stats import numerical_losses
from relest.stats.exceptions import ErrorCode, RequirementError, StatsError, UnknownLossError
from relest.stats.numerics import Beta, bisect_floats
from relest.stats.posterior import (
    CorrectedPosterior,
    Posterior,
    compute_dirichlet_marginals,
    compute_dirichlet_mode,
)


@dataclass(frozen=True)
class Loss:
    """A loss function with its point estimator.

    Attributes
    ----------
    name, formula, estimator_name : str
        For display, such as "quadratic", "‖p − q‖²" and "mean".
    estimate : callable
        ``estimate(posterior, gamma)`` returns q, which sums to 1. `gamma` and q have shape (v,).
    risk : callable or None
        ``risk(posterior, gamma, q)`` returns R(q), which may be infinite. None for a non-Bayesian estimator.
    supports_weight : bool
        Whether the exponents `gamma` of the weight c(p) apply. Otherwise they are ignored.
    two_regions_only : bool
        Whether the loss is a function of the scalars p_1 and q_1, and so requires v = 2.
    unweighted : Loss or None
        The original of a loss that `apply_weight_formula` returned.
    """

    name: str
    formula: str
    estimator_name: str
    estimate: Callable[[Posterior, Floats], Floats]
    risk: Callable[[Posterior, Floats, Floats], float] | None
    supports_weight: bool = False
    two_regions_only: bool = False
    unweighted: "Loss | None" = None


def _estimate_simple(posterior: Posterior, gamma: Floats) -> Floats:
    """Return the posterior mode, the limit of the Bayes estimate under L = [‖p − q‖ > ε] as ε → 0."""
    return compute_dirichlet_mode(posterior.alpha)


def _estimate_quadratic(posterior: Posterior, gamma: Floats) -> Floats:
    """Return the mean of Dirichlet(α + γ), which minimizes E[c(p) ‖p − q‖²]."""
    return compute_dirichlet_marginals(_add_weight_exponents(posterior, gamma)).mean


def _estimate_normalized(posterior: Posterior, gamma: Floats) -> Floats:
    """Return the mode of Dirichlet(α + γ), which minimizes E[c(p) ‖p − q‖²/Πp] if all α + γ > 1."""
    return compute_dirichlet_mode(_add_weight_exponents(posterior, gamma))


def _estimate_absolute(posterior: Posterior, gamma: Floats) -> Floats:
    """Return q_k = F_k⁻¹(t), the marginal quantiles at the level t for which Σq = 1.

    That minimizes E[Σ|p − q|] on the simplex: the Lagrange conditions 2F_k(q_k) − 1 = λ share one λ.
    """
    marginals = posterior.marginals
    if len(posterior.alpha) == 2:
        return marginals.ppf(0.5)
    _, first_index, inverse, multiplicity = np.unique(
        posterior.alpha, return_index=True, return_inverse=True, return_counts=True
    )
    distinct = marginals[first_index]
    level = bisect_floats(lambda t: np.asarray(distinct.ppf(t) @ multiplicity >= 1), 0.25, 1.0)
    quantiles = distinct.ppf(level)[inverse]
    return np.asarray(quantiles / quantiles.sum())


def _estimate_minimax(posterior: Posterior, gamma: Floats) -> Floats:
    """Return (m_k + √n/v)/(n + √n) for n = Σm, which minimizes the largest frequentist risk E‖p − q‖².

    The prior is ignored. Reference: Steinhaus (1957), Annals of Mathematical Statistics 28, 633–648.
    """
    counts, total = posterior.counts, posterior.counts.sum()
    return np.asarray((counts + np.sqrt(total) / len(counts)) / (total + np.sqrt(total)))


def _add_weight_exponents(posterior: Posterior, gamma: Floats) -> Floats:
    alpha: Floats = posterior.alpha + gamma
    if (alpha <= 0).any():
        index = alpha.argmin()
        raise RequirementError(
            "The expected loss is infinite: every exponent of the loss weight must exceed minus its "
            f"posterior parameter, got {gamma[index]:g} for the parameter {posterior.alpha[index]:g}.",
            ErrorCode.FINITE_RISK,
        )
    return alpha


def _compute_quadratic_risk(posterior: Posterior, gamma: Floats, q: Floats) -> float:
    """Return E[Π p^γ ‖p − q‖²] = E[Π p^γ] Σ(σ_k² + (μ_k − q_k)²), with μ and σ² of Dirichlet(α + γ)."""
    weighted_alpha = posterior.alpha + gamma
    if (weighted_alpha > 0).all():
        marginals = compute_dirichlet_marginals(weighted_alpha)
        log_moment = _compute_log_moment(posterior.alpha, gamma)
        squared_error = float((marginals.variance + (marginals.mean - q) ** 2).sum())
        return float(np.exp(log_moment) * squared_error) if log_moment < 700 else np.inf
    # For v = 2 and q_k = 0, the factor ‖p − q‖² = 2p_k² can cancel the pole at p_k = 0.
    exponents = gamma + 2 * (q == 0)
    if len(q) == 2 and (posterior.alpha + exponents > 0).all():
        return float(2 * np.exp(_compute_log_moment(posterior.alpha, exponents)))
    return np.inf


def _compute_log_moment(alpha: Floats, gamma: Floats) -> float:
    """Return log E[Π p^γ] = Σ log (α_k)_γ_k − log (Σα)_Σγ, where (x)_m = Γ(x + m)/Γ(x)."""

    def compute_log_pochhammer(x: Floats, m: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            direct = np.log(scipy.special.poch(x, m))  # accurate at x = 10^12, but can overflow
        fallback = scipy.special.gammaln(x + m) - scipy.special.gammaln(x)
        return np.asarray(np.where(np.isfinite(direct), direct, fallback))

    (log_denominator,) = compute_log_pochhammer(alpha.sum(keepdims=True), gamma.sum(keepdims=True))
    return float(compute_log_pochhammer(alpha, gamma).sum() - log_denominator)


def _compute_absolute_risk(posterior: Posterior, gamma: Floats, q: Floats) -> float:
    """Return E[Σ|p − q|] = 2 Σ E[max(q_k − p_k, 0)], which holds since Σ(p − q) = 0.

    For p ~ Beta(a, b) with mean μ, E[max(q − p, 0)] = (q − μ)F(q) + q(1 − q)f(q)/(a + b). This form avoids
    cancellation when the posterior is concentrated.
    """
    beta = posterior.marginals
    density = np.exp(beta.logpdf(np.where((q > 0) & (q < 1), q, 0.5)))
    partial_moments = (q - beta.mean) * beta.cdf(q) + q * (1 - q) * density / (beta.a + beta.b)
    return float(2 * partial_moments.sum())


def _compute_normalized_risk(posterior: Posterior, gamma: Floats, q: Floats) -> float:
    """Return E[Π p^(γ − 1) ‖p − q‖²]."""
    return _compute_quadratic_risk(posterior, gamma - 1, q)


_WeightedLoss = partial(Loss, supports_weight=True)
LOSSES = {
    loss.name: loss
    for loss in (
        Loss("simple", "0 if q = p, else 1", "mode", _estimate_simple, lambda posterior, gamma, q: 1.0),
        _WeightedLoss("quadratic", "‖p − q‖²", "mean", _estimate_quadratic, _compute_quadratic_risk),
        _WeightedLoss("normalized", "‖p − q‖² / Πp", "mode", _estimate_normalized, _compute_normalized_risk),
        Loss("absolute", "Σ|p − q|", "median", _estimate_absolute, _compute_absolute_risk),
        Loss("minimax", "worst case of ‖p − q‖²", "not Bayesian", _estimate_minimax, None),
    )
}


def make_two_region_loss(
    name: str,
    formula: str,
    estimator_name: str,
    function: numerical_losses.ScalarLoss,
    estimate_rate: Callable[[Beta], float] | None = None,
) -> Loss:
    """Make a loss of the error rate, whose risk is integrated numerically over the first marginal.

    Parameters
    ----------
    function : callable
        ``function(p, q)`` returns the loss of the scalar estimate q at each true rate in the array p.
    estimate_rate : callable, optional
        The Bayes estimate as a function of the marginal. By default the risk is minimized numerically.
    """
    estimator = estimate_rate or partial(numerical_losses.minimize_scalar_risk, function)

    def estimate(posterior: Posterior, gamma: Floats) -> Floats:
        rate = estimator(posterior.first_marginal)
        return np.array([rate, 1 - rate])

    def compute_risk(posterior: Posterior, gamma: Floats, q: Floats) -> float:
        return numerical_losses.integrate_scalar_risk(function, posterior.first_marginal, q[0])

    return Loss(name, formula, estimator_name, estimate, compute_risk, two_regions_only=True)


def apply_weight_formula(loss: Loss, formula: str) -> Loss:
    """Multiply the quadratic or normalized `loss` by the weight c(p) >= 0 in `formula`, for v = 2.

    The product is 2w(p)(p − q)², with w = c or w = c/(p(1 − p)), so the estimate is E[w p]/E[w]. If E[w]
    diverges, only q = 0 or q = 1 can have a finite risk.
    """
    weight = numerical_losses.compile_formula(formula, variables="p")

    def compute_weight(p: Floats, q: float) -> Floats:
        return weight(p, q) / (p * (1 - p)) if loss.name == "normalized" else weight(p, q)

    def compute_loss(p: Floats, q: float) -> Floats:
        return 2 * compute_weight(p, q) * (p - q) ** 2

    def estimate_rate(beta: Beta) -> float:
        with np.errstate(all="ignore"):
            weights = weight(np.linspace(0, 1, 2001)[1:-1], 0)
        mass = numerical_losses.integrate_scalar_risk(compute_weight, beta, 0)
        if not (weights >= 0).all() or mass <= 0:
            raise StatsError(
                f"The loss weight {quote_text(formula)} must be non-negative for 0 < p < 1, with a positive "
                "posterior mean."
            )
        if np.isinf(mass):
            for endpoint in (0.0, 1.0):
                if np.isfinite(numerical_losses.integrate_scalar_risk(compute_loss, beta, endpoint)):
                    return endpoint
            raise StatsError(f"With the loss weight {quote_text(formula)}, every expected loss is infinite.")
        return numerical_losses.integrate_scalar_risk(lambda p, q: p * compute_weight(p, q), beta, 0) / mass

    weighted = make_two_region_loss(
        loss.name, f"c(p) {loss.formula}", "weighted mean", compute_loss, estimate_rate
    )
    return replace(weighted, unweighted=loss)


def _make_asymmetric_loss(name: str, ratio: float) -> Loss:
    """Make L = max(R(p − q), q − p) for R = `ratio`. Its Bayes estimate is the R/(R + 1) quantile."""
    if not 1e-9 <= ratio <= 1e9:
        raise StatsError(f"In the loss {quote_text(name)}, R must lie between 1e-9 and 1e9, got {ratio:g}.")
    level = ratio / (ratio + 1)
    return make_two_region_loss(
        name,
        f"max({ratio:g}(p − q), q − p)",
        f"{level:.3g} quantile",
        lambda p, q: np.maximum(ratio * (p - q), q - p),
        lambda beta: float(beta.ppf(level)),
    )


def _make_linex_loss(name: str, slope: float) -> Loss:
    """Make L = e^x − x − 1 with x = A(p − q), for A = `slope`. Its Bayes estimate is log E[e^(Ap)]/A.

    Reference: Zellner (1986), Journal of the American Statistical Association 81, 446–451.
    """
    if not 1e-9 <= abs(slope) <= 1e9:
        raise StatsError(f"In the loss {quote_text(name)}, |A| must lie between 1e-9 and 1e9, got {slope:g}.")

    def compute_loss(p: Floats, q: float) -> Floats:
        x = slope * (p - q)
        return np.where(np.abs(x) < 1e-4, x**2 / 2 + x**3 / 6, np.expm1(x) - x)

    def estimate_rate(beta: Beta) -> float:
        p, log_weights = numerical_losses.compute_quadrature_nodes(beta)
        mean = float(beta.mean)
        if abs(slope) < 100:  # E[e^x] = 1 + E[L] at q = mean, and log1p is accurate for a small E[L]
            return mean + float(np.log1p(np.exp(log_weights) @ compute_loss(p, mean))) / slope
        log_terms = log_weights + slope * (p - mean)
        if not 0 < log_terms.argmax() < len(p) - 8:  # the integrand peaks outside the quadrature grid
            raise StatsError(f"The loss {quote_text(name)} is too steep for this posterior. Reduce |A|.")
        return mean + float(np.logaddexp.reduce(log_terms)) / slope

    formula = f"e^x − x − 1, x = {slope:g}(p − q)"
    return make_two_region_loss(name, formula, "log E[e^Ap]/A", compute_loss, estimate_rate)


LOSS_FAMILIES = {"asymmetric:R": _make_asymmetric_loss, "linex:A": _make_linex_loss}


def parse_loss(text: str) -> Loss:
    """Return the loss for a name ("quadratic"), a family member ("linex:20") or a formula in p and q."""
    text = text.strip()
    if loss := LOSSES.get(text.lower().replace("normalised", "normalized")):
        return loss
    family_name, _, parameter_text = text.partition(":")
    for usage, make_loss in LOSS_FAMILIES.items():
        if family_name.lower() == usage.partition(":")[0]:
            try:
                parameter = float(parameter_text)
            except ValueError:
                raise StatsError(f"The loss {quote_text(text)} needs a number: {usage}.") from None
            return make_loss(text, parameter)
    if family_name.isidentifier() or not family_name:
        raise UnknownLossError(text, [*LOSSES, *LOSS_FAMILIES])
    return make_two_region_loss(text, text, "numerical", numerical_losses.compile_formula(text))


def make_custom_loss(name: str, function: Callable[[Any, Any], Any], *, takes_vectors: bool) -> Loss:
    """Make a loss from a Python function, whose risk is integrated and minimized numerically.

    Parameters
    ----------
    function : callable
        ``function(p, q)`` returns the loss. It need not be vectorized.
    takes_vectors : bool
        Whether p and q have shape (v,). Otherwise they are the error rate and its estimate.
    """
    vectorized = numerical_losses.vectorize_loss(function)
    if not takes_vectors:
        return make_two_region_loss(name, name, "numerical", vectorized)
    two_region_loss = make_two_region_loss(
        name, name, "numerical", lambda p, q: vectorized(np.column_stack([p, 1 - p]), np.array([q, 1 - q]))
    )

    def estimate(posterior: Posterior, gamma: Floats) -> Floats:
        if len(posterior.alpha) == 2:
            return two_region_loss.estimate(posterior, gamma)
        return numerical_losses.minimize_vector_risk(vectorized, posterior.alpha)

    def compute_risk(posterior: Posterior, gamma: Floats, q: Floats) -> float:
        if len(q) == 2 and two_region_loss.risk:
            return two_region_loss.risk(posterior, gamma, q)
        with np.errstate(all="ignore"):
            return float(vectorized(numerical_losses.sample_dirichlet(posterior.alpha), q).mean())

    return Loss(name, name, "numerical", estimate, compute_risk)


def adapt_to_corrected_posterior(loss: Loss) -> Loss:
    """Return the equivalent of `loss` for a `CorrectedPosterior`, where the Dirichlet closed forms fail."""

    def estimate_mode(posterior: Posterior, gamma: Floats) -> Floats:
        assert isinstance(posterior, CorrectedPosterior)
        return np.array([posterior.mode, 1 - posterior.mode])

    if loss.two_regions_only:  # already integrated over `Posterior.first_marginal`
        return loss
    if loss.name == "simple":
        return replace(loss, estimate=estimate_mode)
    make_loss = partial(make_two_region_loss, loss.name, loss.formula)
    if loss.name == "quadratic":
        return make_loss("mean", lambda p, q: 2 * (p - q) ** 2, lambda beta: float(beta.mean))
    if loss.name == "absolute":
        return make_loss("median", lambda p, q: 2 * np.abs(p - q), lambda beta: float(beta.ppf(0.5)))
    if loss.name == "normalized":
        return make_loss("numerical", lambda p, q: 2 * (p - q) ** 2 / (p * (1 - p)))
    raise RequirementError(
        f"The loss {quote_text(loss.name)} needs directly observed counts.", ErrorCode.DIRICHLET_POSTERIOR
    )
