"""Post-stratification: the strata of a judge's verdicts, and the reweighting of strata to target sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from relest.counts import Bools, Floats, Ints, JudgeVerdicts, sum_by
from relest.stats.numerics import divide

SCORE_STRATUM_COUNT = 5  # more leave too few labels in each
_MIN_SPLIT_DEVIANCE = 6.0  # between two labelling rates. A needless split costs little
_MAX_STRATA = 16


@dataclass(frozen=True, eq=False)
class PostStrata:
    """Strata whose labelled items are reweighted to a `target` weight. Arrays have shape (groups, strata).

    Under a judge, a stratum is a verdict, and its target the weight of all of its items. Under a prevalence,
    a stratum is a true class, and its target `is_fixed`.
    """

    slot: Ints  # shape (cells,): a flat index into (groups, strata)
    is_labeled: Bools  # shape (cells,)
    target: Floats
    labeled_weight: Floats
    labeled_count: Floats
    item_weights: Floats  # of an unobserved item, before reweighting
    is_fixed: bool

    @cached_property
    def expansion(self) -> Floats:
        """The factor on the weight of a labelled item."""
        return divide(self.target, self.labeled_weight, 0)

    @property
    def cell_factors(self) -> Floats:
        return np.asarray(self.expansion.ravel()[self.slot] * self.is_labeled)

    def sum_by_stratum(self, values: Floats | Ints) -> Floats:
        """Reduce shape (cells,) to (groups, strata)."""
        return sum_by(self.slot, values, self.target.size).reshape(self.target.shape)


def stratify_by_verdict(judge: JudgeVerdicts, n: Ints) -> Ints:
    """Return each cell's stratum: its verdict, or the quintile of its score. No verdict is a stratum too.

    Post-stratification assumes that a stratum's labelled items are a random sample of it. So strata that
    pool verdicts are split where the labelling rate changes. They never depend on the outcomes.
    """
    has_verdict = ~np.isnan(judge.verdict)
    values, index = np.unique(judge.verdict[has_verdict], return_inverse=True)
    is_score = len(values) > SCORE_STRATUM_COUNT
    if is_score:
        totals = sum_by(index, n[has_verdict], len(values))
        midranks = (np.cumsum(totals) - totals / 2) / totals.sum()
        index = (midranks * SCORE_STRATUM_COUNT).astype(np.int64)[index]
    stratum = np.full(len(n), index.max(initial=-1) + 1)
    stratum[has_verdict] = index
    return _split_strata(stratum, [judge.verdict], n, judge.is_labeled) if is_score else stratum


def stratify_by_verdict_pair(a: JudgeVerdicts, b: JudgeVerdicts, n: Ints) -> Ints:
    """Return each cell's stratum: B preferred, tied, A preferred, or no verdicts (which need no label)."""
    x, y = np.nan_to_num(a.verdict, nan=-1e300), np.nan_to_num(b.verdict, nan=-1e300)
    stratum = np.where(np.isnan(a.verdict) & np.isnan(b.verdict), 3, 1 + (x > y) - (x < y))
    return _split_strata(stratum, [x, y, x - y, np.minimum(x, y)], n, a.is_labeled & b.is_labeled)


def _split_strata(stratum: Ints, keys: Sequence[Floats], n: Ints, is_labeled: Bools) -> Ints:
    """Split strata recursively, in place, at the threshold of any key where the labelling rate changes."""
    queue = np.unique(stratum).tolist()
    while queue and stratum.max() + 1 < _MAX_STRATA:
        current, new = queue.pop(0), int(stratum.max()) + 1
        cells = np.flatnonzero(stratum == current)
        splits = [_find_best_split(key[cells], n[cells], is_labeled[cells]) for key in keys]
        deviance, is_above = max(splits, key=lambda split: split[0])
        if deviance >= _MIN_SPLIT_DEVIANCE:
            stratum[cells[is_above]] = new
            queue += [current, new]
    return stratum


def _find_best_split(key: Floats, n: Ints, is_labeled: Bools) -> tuple[float, Bools]:
    """Return the largest binomial deviance of the labelling rates at a threshold, and the cells above it."""
    values, index = np.unique(key, return_inverse=True)
    if len(values) < 2:
        return 0.0, index > 0
    items, labels = (np.cumsum(sum_by(index, count, len(values))) for count in (n, n * is_labeled))
    if len(values) == 2 and 0 < labels[0] < labels[1]:  # such as "both passed" and "both flagged"
        return np.inf, index > 0

    def compute_log_likelihood(n: Floats, k: Floats) -> Floats:
        return np.asarray(scipy.special.xlogy(k, k / n) + scipy.special.xlogy(n - k, 1 - k / n))

    below = compute_log_likelihood(items, labels)  # the last element is that of no split
    split = below[:-1] + compute_log_likelihood(items[-1] - items[:-1], labels[-1] - labels[:-1])
    return float(2 * (split.max() - below[-1])), index > split.argmax()
