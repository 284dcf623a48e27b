"""The Dirichlet posterior of the proportions p of v regions, and its credible intervals.

The items are assumed to be independent, so that the counts m are Multinomial(Σm, p). The prior
p ~ Dirichlet(a) is conjugate, and the posterior is Dirichlet(α) with α = m + a. An error rate is the case
v = 2, with the regions in the order (wrong, correct). `relest.stats.losses` derives the point estimates.

References
----------
S. I. Gurov, Estimating the reliability of classifying algorithms, Moscow State University, section 5.2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from relest.counts import Floats
from relest.stats.numerics import Beta, Bounds, ScaledBeta, bisect_floats

# The pseudo-count a_k of each region, as a function of v.
PRIORS: dict[str, Callable[[int], float]] = {
    "uniform": lambda region_count: 1.0,
    "jeffreys": lambda region_count: 0.5,
    "perks": lambda region_count: 1 / region_count,
}


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior Dirichlet(counts + prior).

    Attributes
    ----------
    counts : ndarray, shape (v,)
        The items m_k >= 0 in each region; effective counts for clustered or weighted items.
    prior : ndarray, shape (v,)
        The pseudo-counts a_k > 0.
    """

    counts: Floats
    prior: Floats

    @property
    def alpha(self) -> Floats:
        """The concentration parameters α = m + a."""
        return self.counts + self.prior

    @property
    def marginals(self) -> Beta:
        """The distribution of each p_k, with parameters of shape (v,)."""
        return compute_dirichlet_marginals(self.alpha)

    @property
    def first_marginal(self) -> Beta:
        """The distribution of p_1, with scalar parameters. For v = 2 it is that of the error rate."""
        return Beta.from_parameters(self.alpha[0], self.alpha[1:].sum())

    def compute_relative_density(self, q: Floats) -> float:
        """Return f(q)/f(mode) = Π (q_k/mode_k)^(α_k − 1), in [0, 1], for an estimate `q` of shape (v,).

        This ranks estimates under the 0–1 loss, whose posterior risk is 1 for all of them.
        """
        mode, exponents = compute_dirichlet_mode(self.alpha), self.alpha - 1
        contributes = (q != mode) & (exponents != 0)
        if (contributes & ((mode == 0) | (q == 0))).any():
            return 0.0
        with np.errstate(divide="ignore"):  # q/mode may round to 0
            log_ratios = np.log1p((q - mode)[contributes] / mode[contributes])
        return float(np.exp(min(exponents[contributes] @ log_ratios, 0)))


def compute_dirichlet_mode(alpha: Floats) -> Floats:
    """Return the mode (α_k − 1)/(Σα − v) of Dirichlet(α). Both have shape (v,).

    The formula assumes all α_k > 1. A region with α_k <= 1 gets 0, and the others are renormalized. If that
    leaves none, the regions with the largest α_k get equal proportions.
    """
    excess = np.maximum(alpha - 1, 0)
    if not excess.any():
        excess = (alpha == alpha.max()).astype(float)
    return np.asarray(excess / excess.sum())


def compute_dirichlet_marginals(alpha: Floats) -> Beta:
    """Return the marginals p_k ~ Beta(α_k, Σα − α_k) of Dirichlet(α), for `alpha` of shape (v,)."""
    complement = alpha.sum() - alpha
    largest_index = alpha.argmax()
    # Subtraction would lose a small prior beside a count of 10^12.
    complement[largest_index] = np.delete(alpha, largest_index).sum()
    return Beta(alpha, complement)


def compute_equal_tailed_interval(posterior: Posterior, confidence: float) -> Bounds:
    """Compute the equal-tailed credible interval of each region.

    The bounds are the (1 ∓ confidence)/2 quantiles of the marginal. The lower bound is 0 if m_k = 0, and the
    upper bound is 1 if m_k = Σm, so that the interval contains the observed proportion.

    Returns
    -------
    lower, upper : ndarray, shape (v,)
        Marginal, not simultaneous, bounds. They always contain the posterior mean.

    References
    ----------
    Brown, Cai and DasGupta (2001), Statistical Science 16, 101–133, for the boundary rule.
    """
    marginals, tail_probability = posterior.marginals, (1 - confidence) / 2
    lower = np.where(posterior.counts == 0, 0.0, marginals.ppf(tail_probability))
    upper = np.where(posterior.counts == posterior.counts.sum(), 1.0, marginals.ppf(1 - tail_probability))
    # With a tiny prior, the marginal of an empty region is so skewed that its mean exceeds the quantile.
    return np.minimum(lower, marginals.mean), np.maximum(upper, marginals.mean)


def compute_hpd_interval(posterior: Posterior, confidence: float) -> Bounds:
    """Compute the highest posterior density interval of each region.

    For a marginal Beta(a, b) with a, b > 1, this is the shortest interval: [F⁻¹(t), F⁻¹(t + confidence)],
    with t such that both bounds have equal density. Otherwise it starts at 0 if a <= b, and ends at 1 if not.

    Returns
    -------
    lower, upper : ndarray, shape (v,)
        Marginal, not simultaneous, bounds.
    """
    marginals = posterior.marginals
    parameters, inverse = np.unique(marginals.a + 1j * marginals.b, return_inverse=True)  # distinct (a, b)
    beta, excluded_mass = Beta(parameters.real, parameters.imag), 1 - confidence

    def compute_bounds(lower_mass: Floats) -> Bounds:
        return beta.ppf(lower_mass), beta.ppf(np.minimum(lower_mass + confidence, 1))

    has_interior_mode = (beta.a > 1) & (beta.b > 1)
    lower_mass = bisect_floats(
        lambda mass: np.greater_equal(*map(beta.logpdf, compute_bounds(mass))),
        np.where(has_interior_mode, 0, excluded_mass / 2),
        np.where(has_interior_mode, excluded_mass, excluded_mass / 2),
    )
    starts_at_zero = ~has_interior_mode & (beta.a <= beta.b)
    ends_at_one = ~has_interior_mode & (beta.a > beta.b)
    lower, upper = compute_bounds(np.select([starts_at_zero, ends_at_one], [0, excluded_mass], lower_mass))
    return np.where(starts_at_zero, 0.0, lower)[inverse], np.where(ends_at_one, 1.0, upper)[inverse]


CREDIBLE_INTERVALS = {"equal-tailed": compute_equal_tailed_interval, "hpd": compute_hpd_interval}


@dataclass(frozen=True, eq=False)
class CorrectedPosterior(Posterior):
    """The posterior of a judge-corrected error rate: a Beta scaled to a subinterval of [0, 1].

    The inherited `alpha` and `marginals` describe the Beta before scaling.
    """

    beta: ScaledBeta
    corrected_rate: float  # the post-stratified estimate; NaN if a stratum has no labelled item

    @classmethod
    def from_distribution(cls, beta: ScaledBeta, corrected_rate: float) -> Self:
        """Wrap a fitted distribution with scalar parameters, which already includes the prior."""
        return cls(np.array([beta.a, beta.b]), np.zeros(2), beta, corrected_rate)

    @property
    def first_marginal(self) -> ScaledBeta:
        return self.beta

    @property
    def mode(self) -> float:
        """The interior mode, or else `corrected_rate` or the median: a boundary is an artefact of the fit."""
        a, b = self.alpha
        if min(a, b) > 1:
            return float(self.beta.from_unit_interval((a - 1) / (a + b - 2)))
        return float(self.beta.ppf(0.5)) if np.isnan(self.corrected_rate) else self.corrected_rate

    def compute_relative_density(self, q: Floats) -> float:
        unscaled = float(np.clip(self.beta.to_unit_interval(q[0]), 0, 1))
        return super().compute_relative_density(np.array([unscaled, 1 - unscaled]))
