"""Inference about a training procedure: the variance of its seeds, and that of cross-validation.

Seeds. For S fitted models on the same N units, let u[s, g] be the jackknife effect of unit g on the metric
θ[s] of seed s, and ū their mean over the seeds. For a difference, ū is that of B minus that of A, and each
sum Σ runs over both procedures:

    V_item = Σ_g ū²        V_seed = var_s(θ)/S        V_residual = Σ_s,g (u − ū)²/(S(S − 1))
    margin² = t(N − 1)² max(0, V_item − ΣV_residual) + t(df)² ΣV_seed
    df = (min S − 1) (ΣV_seed)²/ΣV_seed²

This is the crossed random-effects model of seeds and units. Each independent term has its own t quantile, as
in Banerjee's bound for the Behrens–Fisher problem. Satterthwaite's degrees of freedom for their sum would be
liberal, because a few seeds often agree by chance. The interval is extended to contain that of the units
alone. Assumes independent seeds.

Cross-validation. Out-of-fold predictions are correlated through their overlapping training sets, and no
unbiased estimator of that variance exists (Bengio and Grandvalet, 2004, JMLR 5, 1089–1105). The variance of
the units is doubled, which is a bound on measured design effects, not a theorem.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy

from relest.counts import Bools, Floats, Ints
from relest.stats.comparison import Contrast
from relest.stats.effects import UnitEffects
from relest.stats.inference import FORECAST_Z, MAX_FORECAST_UNITS, IntervalEstimate
from relest.stats.jackknife import EffectSums
from relest.stats.numerics import Bounds, bisect_floats, divide, find_min_size

_MIN_TAIL_PROBABILITY = 1e-15  # 1 − α must differ from 1
_MAX_FORECAST_SEEDS = 1000


def widen_estimate(estimate: IntervalEstimate, design_effect: float) -> IntervalEstimate:
    """Multiply the variance by `design_effect`: take each bound at the tail probability Φ(√deff · Φ⁻¹(α))."""
    if design_effect == 1:
        return estimate

    def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
        tail = scipy.special.ndtr(np.sqrt(design_effect) * scipy.special.ndtri(tail_probability))
        return estimate.bound_function(max(float(tail), _MIN_TAIL_PROBABILITY), size_multiplier)

    method = f"{estimate.method}, design effect {design_effect}"
    return replace(
        estimate, bound_function=compute_bounds, is_exact=False, method=method, lifting_function=None
    )


def widen_p_values(p_values: Floats, design_effect: float) -> Floats:
    """Return the two-sided p-values that agree with `widen_estimate`."""
    if design_effect == 1:
        return p_values
    return np.asarray(2 * scipy.special.ndtr(scipy.special.ndtri(p_values / 2) / np.sqrt(design_effect)))


def widen_contrast(contrast: Contrast, design_effect: float) -> Contrast:
    """Apply `widen_estimate` to a difference and its test."""
    if design_effect == 1:
        return contrast
    return replace(
        contrast,
        difference=widen_estimate(contrast.difference, design_effect),
        p_value_function=lambda: widen_p_values(contrast.p_value_function(), design_effect),
        probability_b_better=None,
    )


@dataclass(frozen=True, eq=False)
class SeedVariance:
    """The terms of the margin, in the shape of the statistic. Sums run over the procedures."""

    items: Floats  # V_item
    seed_means: Floats  # ΣV_seed
    residual: Floats  # ΣV_residual
    seed_squares: Floats  # ΣV_seed²
    seed_count: Floats  # the smallest S
    unit_count: Floats

    @property
    def seeds(self) -> Floats:
        """The component that no number of items reduces."""
        return np.maximum(self.seed_means - self.residual, 0)

    def forecast(
        self, item_multiplier: Floats | float = 1, seed_multiplier: Floats | float = 1
    ) -> "SeedVariance":
        """Return the expected terms for that many times the units and the seeds."""
        residual = self.residual / item_multiplier / seed_multiplier
        seed_means, seed_count = self.seeds / seed_multiplier + residual, self.seed_count * seed_multiplier
        items = np.maximum(self.items - self.residual, 0) / item_multiplier + residual
        scale = divide(seed_means, self.seed_means, 0) ** 2
        return SeedVariance(
            items,
            seed_means,
            residual,
            self.seed_squares * scale,
            seed_count,
            self.unit_count * item_multiplier,
        )

    @property
    def total(self) -> Floats:
        return self.items + self.seeds

    def compute_effective_items(self, rate: Floats, tail_probability: float) -> Floats:
        """Return the binomial sample size whose normal interval has the margin of the t interval."""
        z = scipy.special.ndtri(tail_probability)
        return divide(rate * (1 - rate) * z**2, self.compute_margins(tail_probability) ** 2)

    def compute_margins(self, tail_probability: float | Floats) -> Floats:
        seed_degrees = (self.seed_count - 1) * divide(self.seed_means**2, self.seed_squares, 1)
        seed_t = scipy.special.stdtrit(seed_degrees, tail_probability)
        item_t = scipy.special.stdtrit(np.maximum(self.unit_count - 1, 1), tail_probability)
        return np.asarray(
            np.sqrt(item_t**2 * np.maximum(self.items - self.residual, 0) + seed_t**2 * self.seed_means)
        )


@dataclass(frozen=True, eq=False)
class SeedEffects:
    """One procedure's metric in each group, or a difference of two."""

    mean: UnitEffects  # over the seeds
    variance: SeedVariance  # of which `items` is not yet set

    @classmethod
    def from_runs(cls, runs: Sequence[UnitEffects]) -> "SeedEffects":
        """Combine the effects of two or more seeds on the same units."""

        def average_field(name: str) -> Floats:
            return np.asarray(np.mean([getattr(run, name) for run in runs], axis=0))

        names = ("value", "center", "shifts", "item_changes", "effects", "worst_effects", "failure_effects")
        observed_items, units, count = runs[0].observed_items, runs[0].units, len(runs)
        if observed_items:
            changes = np.mean([run.observed_items.changes for run in runs if run.observed_items], axis=0)
            observed_items = replace(observed_items, changes=changes)
        averages: dict[str, Any] = {name: average_field(name) for name in names}
        mean = replace(runs[0], observed_items=observed_items, **averages)
        squares = np.sum([(run.effects - mean.effects) ** 2 for run in runs], axis=0)
        seed_means = np.var([run.center for run in runs], axis=0, ddof=1) / count
        variance = SeedVariance(
            items=np.zeros_like(seed_means),
            seed_means=seed_means,
            residual=units.sum_by_group(squares) / (count * (count - 1)),
            seed_squares=seed_means**2,
            seed_count=np.full_like(seed_means, count),
            unit_count=units.sum_by_group(np.ones_like(squares)),
        )
        return cls(mean, variance)

    def subtract(self, other: "SeedEffects") -> "SeedEffects":
        """Return this procedure minus another with independent seeds."""
        first, second = self.variance, other.variance
        variance = replace(
            first,
            seed_means=first.seed_means + second.seed_means,
            residual=first.residual + second.residual,
            seed_squares=first.seed_squares + second.seed_squares,
            seed_count=np.minimum(first.seed_count, second.seed_count),
        )
        return SeedEffects(self.mean.subtract(other.mean), variance)


@dataclass(frozen=True, eq=False, kw_only=True)
class SeedEstimate(IntervalEstimate):
    """An estimate whose bounds include the variance of the seeds."""

    variance: SeedVariance
    item_estimate: IntervalEstimate  # for these seeds only

    def find_required_sizes(self, limit: float, tail_probability: float) -> tuple[Floats, Floats]:
        """Return the seed count on these units, and the unit count with these seeds, that decide `limit`.

        Each has 80% power at the observed values, and is NaN if no size suffices.
        """
        distance, is_above, variance = np.abs(self.value - limit), self.value > limit, self.variance
        item_margins = np.where(is_above, *self.item_estimate.compute_margins(tail_probability))

        def is_decided_by_seeds(size: Ints) -> Bools:
            forecast = variance.forecast(seed_multiplier=size / variance.seed_count)
            item_margin = item_margins * np.sqrt(divide(forecast.items, variance.items, 1))
            margin = np.maximum(forecast.compute_margins(tail_probability), item_margin)
            return np.asarray(margin + FORECAST_Z * np.sqrt(forecast.total) < distance)

        def is_decided_by_units(size: Ints) -> Bools:
            margins = self.compute_margins(tail_probability, size / np.maximum(variance.unit_count, 1))
            return np.asarray(np.where(is_above, *margins) < distance)

        return (
            find_min_size(is_decided_by_seeds, variance.seed_count.astype(np.int64) + 1, _MAX_FORECAST_SEEDS),
            find_min_size(is_decided_by_units, variance.unit_count.astype(np.int64) + 1, MAX_FORECAST_UNITS),
        )


@dataclass(frozen=True, eq=False)
class SeedSums:
    """All that an interval needs, for statistics of any shape."""

    sums: EffectSums
    variance: SeedVariance
    design_effect: float

    @classmethod
    def from_effects(cls, parts: Iterable[SeedEffects], axis: int | None, design_effect: float) -> "SeedSums":
        """Stack `parts` along a new negative `axis`, or take the only part if that is None."""
        all_sums, variances = zip(
            *((EffectSums.from_effects(part.mean), part.variance) for part in parts), strict=True
        )
        sums, variance = all_sums[0], variances[0]
        if axis is not None:
            sums = EffectSums.stack(all_sums, axis)
            columns = ([getattr(part, field.name) for part in variances] for field in fields(SeedVariance))
            variance = SeedVariance(*(np.stack(column, axis) for column in columns))
        return cls(sums, replace(variance, items=design_effect * sums.variance), design_effect)

    def estimate(self, method: str | None) -> SeedEstimate:
        """`method` is that of the units' interval."""
        sums = self.sums
        item_estimate = widen_estimate(
            replace(sums, value=sums.value + 0.0).estimate(method), self.design_effect
        )

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            variance = self.variance if size_multiplier is None else self.variance.forecast(size_multiplier)
            margins = variance.compute_margins(tail_probability)
            if size_multiplier is not None:
                margins = margins + FORECAST_Z * np.sqrt(variance.total)
            lower, upper = item_estimate.bound_function(tail_probability, size_multiplier)
            return (
                np.minimum(lower, np.fmax(sums.center - margins, 0.0 - sums.limits[0])),
                np.maximum(upper, np.fmin(sums.center + margins, sums.limits[1])),
            )

        return SeedEstimate(
            item_estimate.value,
            compute_bounds,
            method="t over seeds and items"
            + f", design effect {self.design_effect}" * (self.design_effect != 1),
            has_bounds_without_value=True,
            variance=self.variance,
            item_estimate=item_estimate,
        )

    def compute_p_values(self, method: str | None) -> Floats:
        """Return the two-sided p-values for a statistic of 0, which agree with `estimate`."""
        distance = np.abs(self.sums.center)
        tail = bisect_floats(
            lambda alpha: self.variance.compute_margins(alpha) <= distance,
            np.full(distance.shape, _MIN_TAIL_PROBABILITY),
            np.full(distance.shape, 0.5),
        )
        item_p_values = widen_p_values(self.sums.compute_p_values(method), self.design_effect)
        return np.asarray(np.maximum(2 * tail, item_p_values))
