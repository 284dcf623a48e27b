"""The one approximate interval: the jackknife with a pseudo-observation and a minimum margin.

For one bound, let u be the units' leave-one-out effects in its direction, and size(x) = Σx₊³/Σx₊². The sample
may have missed an adverse unit, so one is added, with the effect

    c = max(a, r · size(b)),    r = ρ + (1 − ρ) 2^−k,    k = (Σu²)²/Σu⁴,    ρ = min(1, Σu₊³/Σu²b).

a is the effect of one worst-case item, b that of a unit whose items are all worst-case, and r the fraction
of a unit that fails together. With Exp(1) weights on all units, as in the Bayesian bootstrap, the total has
the variance V = Σu² + c² and the skewness γ = 2(Σu³ + c³)/V^1.5. The margin at the tail probability α is

    max(max(Σu, 0) + c + √V · pearson3.isf(α, γ),    −ln(α) · size(f)).

The second term is the minimum margin, for the effects f of units that fail entirely: the rule of three.
Assumes independent units, and that no subpopulation of much larger units is missing from the sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np
import scipy

from relest.counts import Floats, Ints, sum_by
from relest.stats.comparison import Contrast, Pairs
from relest.stats.design import SamplingDesign
from relest.stats.effects import UnitEffects
from relest.stats.inference import FORECAST_Z, IntervalEstimate
from relest.stats.linearization import PSEUDO_ITEM_COUNT, Linearization, make_sided
from relest.stats.numerics import Bounds, compute_pearson3_isf, compute_pearson3_sf, divide

JACKKNIFE = "jackknife"  # without the minimum margin
JACKKNIFE_WITH_MINIMUM = "jackknife-minimum-margin"

_ROUNDING_ERROR = 1e-7  # of Σu, and relative to an item's effect of √Σu²


def sum_powers(
    group: Ints, group_count: int, multiplicity: Floats, effects: Floats, worst: Floats, failure: Floats
) -> Floats:
    """Return the `sums` of `EffectSums`, with shape (9, 2, groups), from the rows of a `UnitEffects`."""
    sums = np.empty((5, 2, group_count))

    def sum_products(first: Floats, second: Floats) -> Floats:
        if group_count == 1:  # a BLAS dot product would spend longer on its threads
            return np.asarray(np.einsum("i,i", first, second))
        return sum_by(group, first * second, group_count)

    weighted, squares = multiplicity * effects, effects * effects
    weighted_squares = weighted * effects
    sums[0, 1] = sum_products(multiplicity, effects)
    sums[0, 0] = -sums[0, 1]
    sums[1] = sum_products(weighted, effects)
    sums[2] = sum_products(weighted_squares, squares)
    sums[3] = sum_products(weighted_squares, np.maximum(*worst))
    sums[4, 0] = -sum_products(weighted_squares, np.minimum(effects, 0))
    sums[4, 1] = sum_products(weighted_squares, np.maximum(effects, 0))
    sizes = np.empty((2, 2, 2, group_count))
    for index, bounds in enumerate([worst] if failure is worst else [worst, failure]):
        for side, bound in enumerate(bounds):
            weighted = multiplicity * bound
            sizes[index:, 0, side] = sum_products(weighted, bound)
            sizes[index:, 1, side] = sum_products(weighted * bound, bound)
    return np.concatenate([sums, sizes.reshape(4, 2, group_count)])


@dataclass(frozen=True, eq=False)
class EffectSums:
    """All that an interval needs, for statistics of any shape. Other fields are as in `UnitEffects`.

    `sums` has shape (9, 2, ...): the sided Σu, Σu², Σu⁴, Σu²b, Σu₊³, Σb², Σb³, Σf² and Σf³.
    """

    value: Floats
    center: Floats
    limits: Floats
    shifts: Floats
    item_bounds: Floats
    sums: Floats

    @classmethod
    def from_effects(cls, effects: UnitEffects) -> "EffectSums":
        units, item_bounds = effects.units, np.maximum(effects.item_changes.max(axis=2), 0)
        rows = (effects.effects, effects.worst_effects, effects.failure_effects)
        sums = sum_powers(units.group, units.group_count, units.multiplicity, *rows)
        return cls(effects.value, effects.center, effects.limits, effects.shifts, item_bounds, sums)

    @classmethod
    def stack(cls, parts: Sequence["EffectSums"], axis: int) -> "EffectSums":
        """Stack along a new `axis` of the statistics, which must be negative."""
        return cls(*(np.stack([getattr(part, field.name) for part in parts], axis) for field in fields(cls)))

    @property
    def variance(self) -> Floats:
        """The jackknife variance Σu²."""
        return np.asarray(self.sums[1, 0])

    def subtract_independent(self, other: "EffectSums") -> "EffectSums":
        """Return the sums of this statistic minus one of an independent sample."""
        return EffectSums(
            self.value - other.value,
            self.center - other.center,
            self.limits + other.limits[::-1],
            self.shifts + other.shifts[::-1],
            np.maximum(self.item_bounds, other.item_bounds[::-1]),
            self.sums + other.sums[:, ::-1],
        )

    def estimate(self, method: str | None = None) -> IntervalEstimate:
        """Return the interval, which has the minimum margin unless `method` is `JACKKNIFE`."""
        fit_observed = cache(lambda: _MarginDistribution.from_sums(self, method))

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            if size_multiplier is None:
                distribution = fit_observed()
            else:
                distribution = _MarginDistribution.from_sums(self, method, size_multiplier)
            margins = np.maximum(*distribution.compute_margins(tail_probability)) + distribution.shifts
            negated_lower, upper = np.minimum(make_sided(self.center) + margins, self.limits)
            return 0.0 - negated_lower, upper

        def find_lifting_multipliers(tail_probability: float) -> Floats:
            distribution = fit_observed()
            margins, minimum = distribution.compute_margins(tail_probability)
            room = self.limits - make_sided(self.center) - distribution.shifts
            is_binding = np.minimum(minimum, room) > margins * (1 + _ROUNDING_ERROR)
            # For m times as many units, z√Σu² decreases as 1/√m, and every other term as 1/m.
            z, variance = -scipy.special.ndtri(tail_probability), self.variance
            skewness_term = divide(self.sums[4] - self.sums[4, ::-1], variance, 0) * (z**2 - 1) / 3
            ratio = divide(minimum - distribution.mean - skewness_term, z * np.sqrt(variance))
            return np.where(is_binding, np.maximum(ratio, 1) ** 2, np.nan)

        return IntervalEstimate(
            self.value,
            compute_bounds,
            method="jackknife" if method == JACKKNIFE else "jackknife with a minimum margin",
            has_bounds_without_value=True,
            lifting_function=find_lifting_multipliers,
        )

    def compute_p_values(self, method: str | None = None) -> Floats:
        """Return the two-sided p-values for a statistic of 0: twice the α at which a bound is 0."""
        distribution = _MarginDistribution.from_sums(self, method)
        distance = -make_sided(self.center) - distribution.shifts
        z = divide(distance - distribution.mean, distribution.scale, np.inf)
        minimum_tail = np.exp(-divide(np.maximum(distance, 0), distribution.failure_size, np.inf))
        tail = np.maximum(compute_pearson3_sf(z, distribution.skewness), minimum_tail)
        return np.asarray(np.minimum(2 * np.where(distance > 0, tail, 1).min(axis=0), 1))


@dataclass(frozen=True, eq=False)
class _MarginDistribution:
    """The sided Pearson III distribution of the margin, and size(f)."""

    mean: Floats
    scale: Floats
    skewness: Floats
    failure_size: Floats
    shifts: Floats

    @classmethod
    def from_sums(
        cls, statistic: EffectSums, method: str | None, multiplier: Floats | None = None
    ) -> "_MarginDistribution":
        """With a `multiplier`, forecast a sample of that many times the units, at its 80% quantile."""
        bias, squares, fourths, couplings, cubes, *bound_sums = statistic.sums
        bias = np.where(bias > _ROUNDING_ERROR, bias, 0)
        squares = np.where(squares > (_ROUNDING_ERROR * statistic.item_bounds.max(axis=0)) ** 2, squares, 0)
        m, third = 1.0 if multiplier is None else multiplier, cubes - cubes[::-1]
        observed_fraction = np.minimum(divide(cubes.max(axis=0), couplings, 0), 1)
        fraction = observed_fraction + (1 - observed_fraction) * 0.5 ** (m * divide(squares**2, fourths, 0))
        pseudo_effect = np.maximum(statistic.item_bounds, fraction * divide(bound_sums[1], bound_sums[0], 0))
        failure_size = divide(bound_sums[3], bound_sums[2], 0) * (method != JACKKNIFE)
        shifts, variance = statistic.shifts, squares
        if multiplier is not None:
            # The slopes are secants, such as 1/(n + 2), which become 1/(mn + 2).
            item_share = divide(statistic.item_bounds, statistic.limits.max(axis=0), 0)
            secant_share = np.minimum(PSEUDO_ITEM_COUNT * item_share, 0.5)
            scale = 1 / (m * (1 - secant_share) + secant_share)
            pseudo_effect, failure_size = pseudo_effect * scale, failure_size * scale
            adverse_shift = FORECAST_Z * np.sqrt(squares / m)
            # An adverse sample also has a larger variance, by the regression of Σu² on Σu.
            variance = (squares + divide(np.maximum(third, 0), squares, 0) * adverse_shift) / m
            bias, third, shifts = bias / m, third / m**2, shifts / m + adverse_shift
        variance = variance + pseudo_effect**2
        skewness = 2 * divide(third + pseudo_effect**3, variance**1.5, 0)
        return cls(bias + pseudo_effect, np.sqrt(variance), skewness, failure_size, shifts)

    def compute_margins(self, tail_probability: float) -> tuple[Floats, Floats]:
        """Return the jackknife's margins and the minimum margins."""
        margins = self.mean + self.scale * compute_pearson3_isf(tail_probability, self.skewness)
        return margins, -np.log(tail_probability) * self.failure_size


def estimate_interval(
    linearization: Linearization, design: SamplingDesign, method: str | None = None
) -> IntervalEstimate:
    """Estimate one model's metric, with shape (slices,)."""
    effects = UnitEffects.from_linearization(linearization, design).average_tasks(design)
    return EffectSums.from_effects(effects).estimate(method)


def summarize_differences(
    models: Sequence[tuple[Linearization, SamplingDesign]], pairs: Pairs, *, is_paired: bool
) -> list[EffectSums]:
    """Return the sums of metric(B) − metric(A) for each pair, with shape (slices,).

    Given its question, a trial of a fixed suite is independent of any trial of another model.
    """
    design = models[0][1]
    effects = [UnitEffects.from_linearization(*model) for model in models]
    if is_paired and not design.counts.suite_items:
        return [
            EffectSums.from_effects(effects[b].subtract(effects[a]).average_tasks(design)) for a, b in pairs
        ]
    sums = []
    for model_effects, (_, design) in zip(effects, models, strict=True):
        questions = design.counts.suite_items
        centered = model_effects.center_by_question(questions) if questions else model_effects
        sums.append(EffectSums.from_effects(centered.average_tasks(design)))
    return [sums[b].subtract_independent(sums[a]) for a, b in pairs]


def build_contrast(sums: EffectSums, method: str | None = None) -> Contrast:
    """Return the interval and the test of differences."""
    difference = replace(sums, value=sums.value + 0.0).estimate(method)
    return Contrast(difference, lambda: sums.compute_p_values(method))


def estimate_difference(
    models: Sequence[tuple[Linearization, SamplingDesign]],
    pairs: Pairs,
    method: str | None = None,
    *,
    is_paired: bool = True,
) -> Contrast:
    """Compare `pairs` of models, on the same units if `is_paired`, and else on independent samples."""
    sums = EffectSums.stack(summarize_differences(models, pairs, is_paired=is_paired), -2)
    return build_contrast(sums, method)
