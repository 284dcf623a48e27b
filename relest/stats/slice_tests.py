"""The one-sided tests of a slice search: a higher error than elsewhere, or than under a baseline."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from relest.counts import Bools, Counts, Factor, Floats, Ints
from relest.stats.comparison import compute_fisher_p_values
from relest.stats.jackknife import EffectSums
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.numerics import Bounds, divide


def evaluate_slice(counts: Counts, cells: Bools, is_excluded: Bools | None = None) -> Evaluation:
    """Return an evaluation whose groups are the other cells, `cells`, and any cells that are excluded."""
    names, codes = ["rest", "slice"], cells.astype(np.int64)
    if is_excluded is not None and is_excluded.any():
        names, codes = [*names, "excluded"], np.where(is_excluded, 2, codes)
    return Evaluation(replace(counts, slices={"": Factor(names, codes)}), MetricSettings())


def _log_choose(n: Floats, k: Floats) -> Floats:
    gammaln = scipy.special.gammaln
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def _bound_log_tail(log_mass: Floats, ratio: Floats, is_adverse: Bools) -> Bounds:
    """A log-concave tail is between its first term and the geometric series with the `ratio` of the next."""
    log_tail = log_mass - np.log1p(-np.clip(ratio, 0, 1 - 1e-15))
    return np.where(is_adverse, log_mass, 0), np.where(is_adverse, log_tail, 0)


def _bound_fisher_tail(k: Floats, n: Floats, rest_k: Floats, rest_n: Floats) -> Bounds:
    log_mass = _log_choose(n, k) + _log_choose(rest_n, rest_k) - _log_choose(n + rest_n, k + rest_k)
    ratio = (n - k) * rest_k / ((k + 1) * (rest_n - rest_k + 1))
    return _bound_log_tail(log_mass, ratio, k * rest_n > rest_k * n)


class SliceTest(ABC):
    """`measures`, of shape (measures, cells), are summed over each candidate. The first is the item count.

    Binary outcomes of independent items have an exact test on those sums. Under any other design, the sums
    only screen the candidates, which costs no validity, and the jackknife tests those that remain.
    """

    measures: Floats

    def __init__(self, models: Sequence[Counts]) -> None:
        self.models = [replace(model, labels=None, slices={}) for model in models]
        self.is_exact = all(model.is_iid and model.credit is None for model in models)

    def screen_sums(self, sums: Floats, totals: Floats, threshold: float) -> Bools:
        """Return the candidates whose p-value for independent items may be below `threshold`."""
        log_p_values = self.bound_log_p_values(sums, totals)[0]
        return np.asarray((sums[0] > 0) & (log_p_values < np.log(threshold)))

    def screen_remainders(self, sums: Floats, totals: Floats, threshold: float) -> Bools:
        """Like `screen_sums`, for the items outside the slices that were reported."""
        return self.screen_sums(sums, totals, threshold)

    def rank_sums(self, sums: Floats, totals: Floats) -> Floats:
        """Return the sort key of the candidates, which has no effect on validity: log p."""
        return self.bound_log_p_values(sums, totals)[1]

    @abstractmethod
    def bound_log_p_values(self, sums: Floats, totals: Floats) -> Bounds:
        """Return a lower and a close upper bound on log p for independent items, which do not underflow."""

    @abstractmethod
    def compute_exact_p_value(self, sums: Floats, totals: Floats) -> float:
        """Return the p-value of one candidate that passed the screen. Requires `is_exact`."""

    @abstractmethod
    def count_events(self, totals: Floats) -> float:
        """Return the number of items that a permutation moves."""

    @abstractmethod
    def draw_null_events(self, rng: np.random.Generator, draw_count: int) -> list[Ints]:
        """Return, for each draw under the null, the cell of each adverse item. Requires `is_exact`."""

    @abstractmethod
    def replace_events(self, sums: Floats, event_counts: Floats) -> Floats:
        """Return the `sums` of candidates that have `event_counts` adverse items instead."""

    @abstractmethod
    def compute_design_p_value(self, cells: Bools, is_excluded: Bools | None) -> float:
        """Return the p-value of the slice `cells`, without the cells that are excluded."""


class HigherErrorTest(SliceTest):
    """Fisher's test: p = P(Hypergeometric(N, all errors, slice size) >= slice errors).

    The measures are n, Σw·loss and, with weights, Σw and Σw², from which the screen has Kish's sample sizes.
    """

    def __init__(self, counts: Counts) -> None:
        super().__init__([counts])
        weight_sums = [counts.weights.total, counts.weights.squares] if counts.weights else []
        self.measures = np.array([counts.n, counts.cell_weights * counts.loss, *weight_sums], float)

    def bound_log_p_values(self, sums: Floats, totals: Floats) -> Bounds:
        return _bound_fisher_tail(*self._count_errors(sums), *self._count_errors(totals[:, None] - sums))

    @staticmethod
    def _count_errors(sums: Floats) -> tuple[Floats, Floats]:
        if len(sums) == 2:
            return np.clip(sums[1], 0, sums[0]), sums[0]
        n = np.clip(divide(sums[2] ** 2, sums[3], 0), 0, sums[0])
        return n * np.clip(divide(sums[1], sums[2], 0), 0, 1), n

    def compute_exact_p_value(self, sums: Floats, totals: Floats) -> float:
        n, k = np.transpose([sums, totals - sums])
        return float(compute_fisher_p_values(k, n)[0]) / 2

    def count_events(self, totals: Floats) -> float:
        return float(totals[1])

    def draw_null_events(self, rng: np.random.Generator, draw_count: int) -> list[Ints]:
        counts = self.models[0]
        cells, wrong_count = np.repeat(np.arange(len(counts.n)), counts.n), counts.wrong_count
        return [rng.choice(cells, wrong_count, replace=False, shuffle=False) for _ in range(draw_count)]

    def replace_events(self, sums: Floats, event_counts: Floats) -> Floats:
        return np.array([sums[0], event_counts])

    def compute_design_p_value(self, cells: Bools, is_excluded: Bools | None) -> float:
        evaluation = evaluate_slice(self.models[0], cells, is_excluded)
        coefficients = np.array([-1.0, 1.0, 0.0])[: evaluation.design.group_count]
        effects = ERROR.compute_effects(evaluation, None)
        difference = EffectSums.from_effects(
            effects.combine_groups(coefficients, np.zeros(len(coefficients), np.int64))
        )
        return float(difference.compute_p_values()[0]) / 2 if difference.value[0] > 0 else 1.0

    def find_detectable_error(self, slice_size: int, threshold: float, power: float) -> float | None:
        """Return the error at which a slice of independent items reaches `threshold` with `power`.

        The error of the other items is taken to be the overall error. None if no error suffices.
        """
        item_count, counts = self.measures[0].sum(), self.models[0]
        rest_k = (item_count - slice_size) * self.measures[1].sum() / counts.cell_weights.sum()
        k = np.unique(np.linspace(0, slice_size, 2000).round())
        n, rest_n = np.full_like(k, slice_size), np.full_like(k, item_count - slice_size)
        k = k[_bound_fisher_tail(k, n, rest_k, rest_n)[1] < np.log(threshold)]
        return float(scipy.special.betaincinv(k[0], slice_size - k[0] + 1, power)) if len(k) else None


class RegressionTest(SliceTest):
    """McNemar's exact test: p = P(Binomial(regressed + fixed, 1/2) >= regressed).

    The measures are n, the weighted increases and decreases of the loss, and the sum of their squares.
    """

    def __init__(self, baseline: Counts, new: Counts) -> None:
        super().__init__([baseline, new])
        change = new.loss.astype(float) - baseline.loss
        weights, squares = new.cell_weights, new.weights.squares if new.weights else new.n
        changes = [weights * np.maximum(change, 0), weights * np.maximum(-change, 0), squares * change**2]
        self.measures = np.array([new.n, *changes], float)

    def bound_log_p_values(self, sums: Floats, totals: Floats) -> Bounds:
        changes = np.maximum(sums[1:3], 0)
        regressed, fixed = changes * np.maximum(divide(changes.sum(axis=0), sums[3], 0), 0)
        log_mass = _log_choose(regressed + fixed, fixed) - (regressed + fixed) * np.log(2)
        return _bound_log_tail(log_mass, fixed / (regressed + 1), regressed > fixed)

    def screen_remainders(self, sums: Floats, totals: Floats, threshold: float) -> Bools:
        """If the remaining items regressed as a whole, any large part did, so it must also stand out."""
        is_promising = self.screen_sums(sums, totals, threshold)
        if self.screen_sums(totals[:, None], totals, threshold)[0]:
            is_promising &= self.rank_sums(sums, totals) < np.log(threshold)
        return is_promising

    def rank_sums(self, sums: Floats, totals: Floats) -> Floats:
        """Rank by the excess of regressions over the rest. By p, a slight overall change would come first."""
        scale = totals[0] / self.models[0].cell_weights.sum()
        n, rest_n = sums[0], totals[0] - sums[0]
        k, rest_k = np.clip(scale * sums[1], 0, n), np.clip(scale * (totals[1] - sums[1]), 0, rest_n)
        return _bound_fisher_tail(k, n, rest_k, rest_n)[1]

    def compute_exact_p_value(self, sums: Floats, totals: Floats) -> float:
        return float(scipy.special.betainc(sums[1], sums[2] + 1, 0.5))

    def count_events(self, totals: Floats) -> float:
        return float(totals[3])

    def draw_null_events(self, rng: np.random.Generator, draw_count: int) -> list[Ints]:
        cells = np.repeat(np.arange(self.measures.shape[1]), self.measures[3].astype(np.int64))
        return [cells[rng.random(len(cells)) < 0.5] for _ in range(draw_count)]

    def replace_events(self, sums: Floats, event_counts: Floats) -> Floats:
        return np.array([sums[0], event_counts, sums[3] - event_counts, sums[3]])

    def compute_design_p_value(self, cells: Bools, is_excluded: Bools | None) -> float:
        evaluations = [evaluate_slice(model, cells, is_excluded) for model in self.models]
        contrast = ERROR.compare_paired(evaluations, [(0, 1)], None)
        is_worse = contrast.difference.value[0, 1] > 0
        return float(contrast.compute_p_values()[0, 1]) / 2 if is_worse else 1.0
