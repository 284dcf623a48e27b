"""Tests of any metric that add the variance of training, where the counts have seeds or folds."""

from collections.abc import Sequence

import numpy as np
import scipy

from relest.counts import Floats
from relest.stats.comparison import Contrast, Pairs
from relest.stats.design import select_slice_column
from relest.stats.metrics.base import Evaluation, Metric
from relest.stats.numerics import divide
from relest.stats.training import SeedSums, widen_contrast, widen_p_values


def compare_models(
    metric: Metric,
    models: Sequence[Evaluation],
    pairs: Pairs,
    class_indices: Sequence[int | None],
    *,
    is_paired: bool = True,
) -> Contrast:
    """Compare `pairs` of models or procedures. Procedures with seeds must be paired."""
    design_effect = max(model.design.training_design_effect for model in models)
    if models[0].runs:
        effects = [metric.compute_seed_effects(model, class_indices[0]) for model in models]
        sums = SeedSums.from_effects((effects[b].subtract(effects[a]) for a, b in pairs), -2, design_effect)
        method = models[0].settings.interval
        return Contrast(sums.estimate(method), lambda: sums.compute_p_values(method))
    if is_paired:
        return widen_contrast(metric.compare_paired(models, pairs, class_indices[0]), design_effect)
    return widen_contrast(metric.compare_unpaired(models, pairs, class_indices), design_effect)


def compare_slices(metric: Metric, model: Evaluation, class_index: int | None) -> Floats:
    """Return each slice's two-sided p-value against all other items.

    With seeds, a slice must differ both over the items, by the median seed's p-value doubled (Rüger's
    inequality), and over the seeds, by a t-test of its difference from the overall value.
    """
    if not model.runs:
        return widen_p_values(metric.compare_slices(model, class_index), model.design.training_design_effect)
    seed_count = len(model.runs)
    item_p_values = np.sort([compare_slices(metric, run, class_index) for run in model.runs], axis=0)
    overall = model.replace_counts(select_slice_column([model.counts], None)[0])
    differences = np.array(
        [
            metric.evaluate(run, class_index).value - metric.evaluate(overall_run, class_index).value
            for run, overall_run in zip(model.runs, overall.runs, strict=True)
        ]
    )
    standard_error = differences.std(axis=0, ddof=1) / np.sqrt(seed_count)
    t = divide(np.abs(differences.mean(axis=0)), standard_error, np.inf)
    seed_p_values = 2 * scipy.special.stdtr(seed_count - 1, -t)
    return np.asarray(np.minimum(np.maximum(2 * item_p_values[(seed_count - 1) // 2], seed_p_values), 1))
