"""Inference from one score for each cross-validation fold, by the corrected resampled t-test.

For J scores with the sample variance s², a test fraction f, and k = min(J, 1/f) folds in one repeat, the mean
has the variance V = s² (1/k + f/(1 − f)), with k − 1 degrees of freedom. The second term allows for the
overlap of the training sets. Repeats reuse the same items, so they do not increase k.

Reference: Nadeau and Bengio (2003), Machine Learning 52, 239–281, who use J in place of k.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from relest.counts import Floats, Ints
from relest.stats.inference import IntervalEstimate
from relest.stats.numerics import Beta, Bounds, divide

METHOD = "Nadeau–Bengio corrected t"

_RELATIVE_ROUNDING_ERROR = 1e-12


@dataclass(frozen=True, eq=False)
class FoldMean:
    """Means over folds, or their differences. The arrays have one shape."""

    value: Floats
    variance: Floats
    fold_count: int  # of one repeat
    value_range: tuple[float, float]

    @classmethod
    def from_scores(cls, scores: Floats, test_size: float, value_range: tuple[float, float]) -> "FoldMean":
        """`scores` has the shape (..., J)."""
        fold_count = int(np.clip(round(1 / test_size), 2, scores.shape[-1]))
        variance = scores.var(axis=-1, ddof=1)
        is_constant = np.sqrt(variance) <= _RELATIVE_ROUNDING_ERROR * max(np.abs(scores).max(), 1e-3)
        variance = np.where(is_constant, 0, variance) * (1 / fold_count + test_size / (1 - test_size))
        return cls(scores.mean(axis=-1), variance, fold_count, value_range)

    @classmethod
    def concatenate(cls, means: Sequence["FoldMean"]) -> "FoldMean":
        """Join one-dimensional means, with the smallest degrees of freedom."""
        value, variance = np.concatenate([(mean.value, mean.variance) for mean in means], axis=1)
        return cls(value, variance, min(mean.fold_count for mean in means), means[0].value_range)

    def take(self, indices: Ints) -> "FoldMean":
        return replace(self, value=self.value[indices], variance=self.variance[indices])

    def subtract_independent(self, other: "FoldMean") -> "FoldMean":
        """Return this mean minus that of other splits, with the smaller degrees of freedom."""
        width = self.value_range[1] - self.value_range[0]
        fold_count = min(self.fold_count, other.fold_count)
        return FoldMean(self.value - other.value, self.variance + other.variance, fold_count, (-width, width))

    def compute_effective_items(self, tail_probability: float) -> Floats:
        """Return Korn and Graubard's effective sample size p(1 − p)/V · (z/t)² of a rate, or k if V = 0."""
        z_over_t = scipy.special.ndtri(tail_probability) / self._compute_t_quantile(tail_probability)
        shrinkage = z_over_t**2 if tail_probability < 0.5 else 1
        return divide(self.value * (1 - self.value) * shrinkage, self.variance, self.fold_count)

    def _compute_t_quantile(self, probability: float) -> float:
        return float(scipy.special.stdtrit(self.fold_count - 1, min(probability, 0.5 - 1e-12)))

    def compute_bounds(self, tail_probability: float) -> Bounds:
        """Return the t bounds. A rate's are at least those of Clopper–Pearson on its effective sample size.

        Equal scores estimate no variance. Their bounds allow for a fraction 1 − α^(1/k) of unobserved folds
        at the end of the range.
        """
        margin = -self._compute_t_quantile(tail_probability) * np.sqrt(self.variance)
        unobserved_fraction = 1 - tail_probability ** (1 / self.fold_count)
        lower, upper = (
            self.value + np.where(self.variance > 0, sign * margin, unobserved_fraction * (end - self.value))
            for sign, end in zip((-1, 1), self.value_range, strict=True)
        )
        if self.value_range == (0, 1):  # near 0 and 1, the scores are skewed
            n = self.compute_effective_items(tail_probability)
            k, has_variance = np.clip(n * self.value, 1e-9, n - 1e-9), self.variance > 0
            lower = np.where(has_variance, np.fmin(lower, Beta(k, n - k + 1).ppf(tail_probability)), lower)
            upper = np.where(
                has_variance, np.fmax(upper, 1 - Beta(n - k, k + 1).ppf(tail_probability)), upper
            )
        return np.maximum(lower, self.value_range[0]), np.minimum(upper, self.value_range[1])

    def estimate(self, candidate_count: int = 1) -> IntervalEstimate:
        """Return the interval, with Bonferroni's correction for a selection among `candidate_count` means.

        It has no forecast, because the number of items is unknown.
        """
        return IntervalEstimate(
            self.value, lambda tail, multiplier: self.compute_bounds(tail / candidate_count), method=METHOD
        )

    def compute_p_values(self) -> Floats:
        """Return the two-sided p-values for a difference of 0: twice the α at which a bound is 0."""
        distance, width = np.abs(self.value), self.value_range[1]
        t_tail = scipy.special.stdtr(self.fold_count - 1, -divide(distance, np.sqrt(self.variance), 0))
        constant_tail = (1 / (1 + distance / width)) ** self.fold_count
        return np.asarray(np.minimum(2 * np.where(self.variance > 0, t_tail, constant_tail), 1))


def subtract_paired_scores(
    scores_a: Floats, scores_b: Floats, test_size: float, value_range: tuple[float, float]
) -> FoldMean:
    """Return the mean of B − A on the same folds. Both arrays have the shape (..., J).

    Constant differences estimate no variance, so they get that of independent splits.
    """
    a, b = (FoldMean.from_scores(scores, test_size, value_range) for scores in (scores_a, scores_b))
    unpaired = b.subtract_independent(a)
    paired = FoldMean.from_scores(scores_b - scores_a, test_size, unpaired.value_range)
    variance = np.where(paired.variance > 0, paired.variance, unpaired.variance)
    return FoldMean(paired.value, variance, paired.fold_count, paired.value_range)
