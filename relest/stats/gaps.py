"""The spread of a metric over groups: the gap max − min, and the ratio min / max.

The true extreme pair is among the G(G − 1) ordered pairs, so the largest upper bound of their differences
bounds the gap with no correction. The largest lower bound is selected by the data, and gets Bonferroni's
correction. Neither needs the groups' values to differ, unlike a bootstrap of the maximum.

A pair's bounds combine the margins of its groups by MOVER. If a cluster or a stratum spans groups, the
margins are added, which allows for any correlation.
"""

from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Counts, Floats, Ints, group_cells
from relest.stats.inference import IntervalEstimate
from relest.stats.numerics import Bounds, divide
from relest.stats.proportions import estimate_mover_ratio

MAX_GROUPS = 1000  # the bounds take memory and time for each pair


def are_groups_independent(counts: Counts, group: Ints) -> bool:
    """Return whether no sampling unit has items in two groups. `group` has shape (cells,)."""
    if counts.judge:
        return False
    if counts.cluster is None:
        return True
    codes = counts.cluster.codes
    return len(group_cells([codes, group])[1]) == len(group_cells([codes])[1])


@dataclass(frozen=True, eq=False)
class GroupSpread:
    """`groups` has shape (groups,), with two or more. An undefined group may be anywhere in `value_range`."""

    groups: IntervalEstimate
    value_range: tuple[float, float]
    is_independent: bool

    @property
    def _pair_count(self) -> int:
        return len(self.groups.value) * (len(self.groups.value) - 1)

    @property
    def _extremes(self) -> Floats:
        values = self.groups.value[~np.isnan(self.groups.value)]
        return np.array([[values.min()], [values.max()]]) if len(values) > 1 else np.full((2, 1), np.nan)

    def estimate_gap(self) -> IntervalEstimate:
        """Estimate max − min, with shape (1,). The value is that of the defined groups, and biased upward."""
        width = self.value_range[1] - self.value_range[0]

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            lower = self._bound_differences(tail_probability / self._pair_count, size_multiplier)[0]
            upper = self._bound_differences(tail_probability, size_multiplier)[1]
            lower, upper = _clip_pairs(lower, 0, width), _clip_pairs(upper, width, width)
            return lower.max(keepdims=True), upper.max(keepdims=True)

        minimum, maximum = self._extremes
        return IntervalEstimate(maximum - minimum, compute_bounds, method=self._method)

    def estimate_ratio(self) -> IntervalEstimate:
        """Estimate min / max of a non-negative metric, with shape (1,)."""
        ratios = estimate_mover_ratio(
            self._broadcast_groups(np.s_[:, None]),
            self._broadcast_groups(np.s_[None, :]),
            independent=self.is_independent,
        )

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            lower = ratios.bound_function(tail_probability, size_multiplier)[0]
            upper = ratios.bound_function(tail_probability / self._pair_count, size_multiplier)[1]
            lower = np.where(np.isnan(self.groups.value).any(), 0, lower)
            return _clip_pairs(lower, 0, 1).min(keepdims=True), _clip_pairs(upper, 1, 1).min(keepdims=True)

        return IntervalEstimate(divide(*self._extremes), compute_bounds, method=self._method)

    def find_least_certain_group(self, tail_probability: float) -> int:
        """Return an undefined group or, in the pair that sets the gap's upper bound, the less certain one."""
        if np.isnan(self.groups.value).any():
            return int(np.isnan(self.groups.value).argmax())
        upper = self._bound_differences(tail_probability, None)[1]
        np.fill_diagonal(upper, -np.inf)
        high, low = np.unravel_index(upper.argmax(), upper.shape)
        down, up = self.groups.compute_margins(tail_probability)
        return int(high if up[high] >= down[low] else low)

    @property
    def _method(self) -> str:
        return f"{'MOVER' if self.is_independent else 'added margins'} over pairs, from {self.groups.method}"

    def _bound_differences(self, tail_probability: float, size_multiplier: Floats | None) -> Bounds:
        """Return the bounds of value[i] − value[j], with shape (groups, groups)."""
        down, up = self.groups.compute_margins(tail_probability, self._broadcast_multiplier(size_multiplier))
        combine = np.hypot if self.is_independent else np.add
        differences = np.subtract.outer(self.groups.value, self.groups.value)
        return differences - combine.outer(down, up), differences + combine.outer(up, down)

    def _broadcast_multiplier(self, size_multiplier: Floats | None) -> Floats | None:
        return None if size_multiplier is None else np.broadcast_to(size_multiplier, self.groups.value.shape)

    def _broadcast_groups(self, index: tuple[slice | None, slice | None]) -> IntervalEstimate:
        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            multiplier = self._broadcast_multiplier(size_multiplier)
            lower, upper = self.groups.compute_bounds(tail_probability, multiplier)
            return lower[index], upper[index]

        return replace(self.groups, value=self.groups.value[index], bound_function=compute_bounds)


def _clip_pairs(bounds: Floats, undefined: float, maximum: float) -> Floats:
    """Return the off-diagonal `bounds` in [0, `maximum`], with `undefined` in place of NaN."""
    values = bounds[~np.eye(len(bounds), dtype=bool)]
    return np.clip(np.where(np.isnan(values), undefined, values), 0, maximum)
