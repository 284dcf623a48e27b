"""The effective sample size of an error rate, the Korn–Graubard interval, and the posterior under a judge."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from relest.counts import Bools, Floats, sum_by
from relest.stats.design import SamplingDesign
from relest.stats.effects import UnitEffects
from relest.stats.inference import IntervalEstimate, build_interval_estimate
from relest.stats.linearization import linearize_mean
from relest.stats.numerics import Bounds, ScaledBeta, divide
from relest.stats.proportions import compute_clopper_pearson_bounds

KORN_GRAUBARD = "korn-graubard"


@dataclass(frozen=True, eq=False)
class SurveyVariance:
    """A mean loss in [0, 1] and its design variance. Arrays have shape (groups,)."""

    rate: Floats
    variance: Floats
    kish_size: Floats  # (Σs)²/Σs² for the units' weights s
    items: Floats
    units: Floats

    @classmethod
    def from_losses(cls, design: SamplingDesign, loss: Floats | Bools) -> Self:
        """Use the delta method with the factor G/(G − 1) for G units, and with strata the jackknife."""
        items = design.sum_by_group(design.counts.n)
        if design.is_stratified:
            tasks = design.by_task
            effects = UnitEffects.from_linearization(linearize_mean(tasks, loss), tasks).average_tasks(tasks)
            units, rate, sizes = effects.units, effects.center, effects.worst_effects.sum(axis=0)
            residuals = effects.effects
        else:
            units, total = design.units, design.sum_by_group(design.cell_weights)
            rate = np.clip(design.sum_by_group(design.cell_weights * loss) / total, 0, 1)
            sizes = units.size / units.broadcast_to_units(total)
            residuals = units.sum_by_unit(loss - rate[design.group]) / units.broadcast_to_units(total)
        unit_count = units.sum_by_group(np.ones(1)) if design.counts.cluster else items
        correction = 1 if design.is_stratified else divide(unit_count, unit_count - 1)
        kish_size = divide(units.sum_by_group(sizes) ** 2, units.sum_by_group(sizes**2), 0)
        return cls(rate, correction * units.sum_by_group(residuals**2), kish_size, items, unit_count)

    @property
    def _equivalent_size(self) -> Floats:
        """The number of i.i.d. items with that variance; Kish's number where the variance is degenerate."""
        is_degenerate = (self.rate == 0) | (self.rate == 1) | (self.units < 2)
        return np.where(
            is_degenerate, self.kish_size, divide(self.rate * (1 - self.rate), self.variance, np.inf)
        )

    @property
    def effective_items(self) -> Floats:
        return np.minimum(self._equivalent_size, self.items)

    def estimate_korn_graubard(self) -> IntervalEstimate:
        """Return Clopper–Pearson at the equivalent size, as R's survey::svyciprop(method = "beta")."""
        size = np.where(self._equivalent_size < 1e9 * self.items, self._equivalent_size, self.items)

        def compute_bounds(tail_probability: float) -> Bounds:
            item_t, unit_t = (
                scipy.special.stdtrit(n - 1, tail_probability) for n in (self.items, self.units)
            )
            n = np.where(self.units < 2, 0, size * (item_t / unit_t) ** 2)
            return compute_clopper_pearson_bounds(self.rate * n, n, tail_probability)

        return build_interval_estimate(self.rate, compute_bounds, np.sqrt(self.variance), "Korn–Graubard")


def fit_judge_posterior(design: SamplingDesign, loss: Floats | Bools, prior: Floats) -> ScaledBeta:
    """Return the posterior of the mean loss of an unsliced sample with a judge.

    The sizes and the losses of the strata are Dirichlet, and the `prior` pseudo-counts (wrong, correct) are
    divided among the strata. With clusters, weights or tasks, the counts are divided by the design effect.
    """
    tasks = design.by_task
    strata, counts = tasks.strata, design.counts
    assert strata
    sizes = strata.target / strata.target.sum(axis=1, keepdims=True) * counts.item_count / tasks.group_count
    weights = counts.cell_weights * strata.is_labeled
    scale = divide(strata.labeled_count, strata.labeled_weight, 0).ravel()
    powers = [scale * sum_by(strata.slot, weights * (1.0 * loss) ** power, scale.size) for power in range(4)]
    table = np.array([sizes.ravel(), *powers])[:, sizes.ravel() > 0]
    pseudo_counts = np.array([prior.sum()] * 2 + [prior[0]] * 3)[:, None] / table.shape[1]
    if not counts.is_iid or counts.stratum:
        variance = SurveyVariance.from_losses(design, loss).variance[0]
        table /= np.fmax(divide(variance, _fit_stratified_mean(table).variance, 1), 1)
    return _fit_stratified_mean(table + pseudo_counts)


def _fit_stratified_mean(table: Floats) -> ScaledBeta:
    """Match three exact moments. The rows are a stratum's size, and Σy⁰ to Σy³ over its labelled losses."""
    size, n, first, second, third = table
    mean, total = divide(first, n, 0), size.sum()
    variance = divide(np.maximum(second - first * mean, 0), n * (n + 1), 0)
    third_moment = divide(2 * (third - 3 * mean * second + 2 * mean**2 * first), n * (n + 1) * (n + 2), 0)
    overall = np.clip(size @ mean / total, 0, 1)
    offset, pairs = mean - overall, total * (total + 1)
    squares = size @ ((size + 1) * variance + offset**2)
    cubes = size @ ((size + 1) * ((size + 2) * third_moment + 6 * offset * variance) + 2 * offset**3)
    return ScaledBeta.from_three_moments(overall, squares / pairs, cubes / (pairs * (total + 2)))
