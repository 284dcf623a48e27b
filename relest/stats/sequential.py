"""One-sided confidence sequences: bounds that hold at all sample sizes at once, for independent items.

Under H0: rate >= p, the mixture likelihood ratio E_n(p) is a nonnegative supermartingale, so
P(sup E_n >= 1/α) <= α by Ville's inequality. The upper bound is the smallest p with E_n(p) >= 1/α. The
mixing distribution is fixed, so E_n depends on the counts and not on the order of the items.

Reference: Robbins (1970), Annals of Mathematical Statistics 41, 1397–1409, for the method of mixtures.
"""

from functools import partial

import numpy as np
import scipy

from relest.counts import Bools, Floats
from relest.stats.inference import FORECAST_Z, IntervalEstimate
from relest.stats.numerics import Beta, Bounds, apply_to_unique_rows, bisect_floats, divide

# Any fixed mixture is valid. A grid that is even in logit λ has power for differences down to 10^-9.
_LAMBDAS = 1 / (1 + np.exp(-np.arange(-21, 7, 0.25)))
_MIXTURE_WEIGHTS = _LAMBDAS * (1 - _LAMBDAS) / (_LAMBDAS @ (1 - _LAMBDAS))  # approximates Uniform(0, 1)


def compute_sequential_bounds(k: Floats, n: Floats, tail_probability: float) -> Bounds:
    """Return bounds on a rate from k events in n items: E_n(p) = ∫₀ᵖ L(q) dq/(p L(p)), L the likelihood."""

    def compute_upper(k: Floats, n: Floats) -> Floats:
        likelihood = Beta(k + 1, n - k + 1)

        def is_rejected(p: Floats) -> Bools:
            with np.errstate(divide="ignore", invalid="ignore"):
                log_e_value = np.log(likelihood.cdf(p) / p) - likelihood.logpdf(p)
            return np.asarray(log_e_value >= -np.log(tail_probability))

        return bisect_floats(is_rejected, k / n, 1.0)

    return 1 - apply_to_unique_rows(compute_upper, n - k, n), apply_to_unique_rows(compute_upper, k, n)


def estimate_sequential_difference(only_a: Floats, only_b: Floats, n: Floats) -> IntervalEstimate:
    """Estimate error(B) − error(A) on n paired items, of which `only_a` and `only_b` fail one model only.

    For H0: difference >= m, E_n(m) is the mean over λ of Π (1 + λ(m − d_i)/(1 − m)), where d_i in {−1, 0, 1}
    is the difference on item i.
    """
    size = np.maximum(n, 1)

    def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
        def compute_upper(a: Floats, b: Floats) -> Floats:
            item_count = size
            if size_multiplier is not None:
                # An adverse sample shifts b − a by FORECAST_Z standard errors, plus one item for rounding.
                a, b, item_count = a * size_multiplier, b * size_multiplier, size * size_multiplier
                relative_shift = divide(FORECAST_Z * np.sqrt(a + b) + 1, a + b, 0)
                a = np.maximum(a * (1 - relative_shift), 0)
                b = np.minimum(b * (1 + relative_shift), item_count - a)
            return apply_to_unique_rows(partial(_find_upper_bound, tail_probability), a, b, item_count)

        return -compute_upper(only_b, only_a), compute_upper(only_a, only_b)

    value = divide(only_b - only_a, n)
    return IntervalEstimate(value, compute_bounds, is_exact=True, method="betting confidence sequence")


def _find_upper_bound(tail_probability: float, only_a: Floats, only_b: Floats, n: Floats) -> Floats:
    a, b, ties = only_a[:, None], only_b[:, None], np.maximum(n - only_a - only_b, 0)[:, None]
    observed, xlog1py = (only_b - only_a) / n, scipy.special.xlog1py
    constant = np.log(_MIXTURE_WEIGHTS) + xlog1py(b, -_LAMBDAS)

    def is_rejected(margin: Floats) -> Bools:
        m = np.minimum(observed + margin, 1 - 2**-53)[:, None]
        log_terms = (
            constant + xlog1py(a, _LAMBDAS * (1 + m) / (1 - m)) + xlog1py(ties, _LAMBDAS * m / (1 - m))
        )
        return np.asarray(np.exp(np.minimum(log_terms, 700)).sum(axis=1) >= 1 / tail_probability)

    return observed + bisect_floats(is_rejected, np.zeros(len(n)), np.maximum(1 - observed, 0))
