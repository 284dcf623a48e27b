"""Metrics of how well scores rank the positives above the negatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from relest.counts import Bools, Floats
from relest.stats.comparison import Contrast, Pairs
from relest.stats.exceptions import ErrorCode, RequirementError
from relest.stats.inference import IntervalEstimate, build_interval_estimate
from relest.stats.linearization import Linearization, linearize_scores
from relest.stats.metrics.base import SCORES, Evaluation, Metric, Requirement
from relest.stats.numerics import Bounds, divide
from relest.stats.thresholds import ScoreBins

DELONG = "delong"


@dataclass(frozen=True, eq=False)
class RankingTerms:
    """A metric of `ScoreBins`, with shape (groups,)."""

    value: Floats
    gradients: Floats  # (2, bins): the derivatives by the weight of a bin's negatives, and of its positives
    binning_margins: Floats  # sided (2, groups): how far the order within pooled bins could move the value
    compute_secants: Callable[[Floats], Floats] | None = (
        None  # as `gradients`, for items of a weight by group
    )


def compute_auc_terms(bins: ScoreBins) -> RankingTerms:
    """Return P(S⁺ > S⁻) + P(S⁺ = S⁻)/2 for the scores of a positive and a negative.

    An item's placement is the fraction of the other class that it is ranked correctly against. The AUC is the
    mean placement in either class.
    """
    totals = np.array([bins.total_negatives, bins.total_positives])
    negatives, positives = totals[:, bins.group]
    placements = np.array(
        [
            divide(bins.true_positives - bins.positives / 2, positives),
            1 - divide(bins.false_positives - bins.negatives / 2, negatives),
        ]
    )
    value = np.clip(divide(bins.sum_by_group(bins.positives * placements[1]), totals[1]), 0, 1)
    unranked_pairs = bins.sum_by_group(bins.positives * bins.negatives * (bins.low < bins.high))
    margin = divide(unranked_pairs / 2, totals.prod(axis=0), 0)
    gradients = divide(placements - value[bins.group], [negatives, positives])
    return RankingTerms(value, gradients, np.array([margin, margin]))


def compute_average_precision_terms(bins: ScoreBins) -> RankingTerms:
    """Return the mean over the positives of the precision with that item's score as the threshold."""

    def sum_from_bin_down(values: Floats) -> Floats:
        return bins.sum_by_group(values)[bins.group] - bins.accumulate_by_group(values) + values

    def average_over_positives(values: Floats) -> Floats:
        return divide(bins.sum_by_group(positives * values), bins.total_positives, 0)

    positives, hits, predicted = bins.positives, bins.true_positives, bins.predicted_positives
    precision, shares = np.clip(divide(hits, predicted, 1), 0, 1), divide(positives, predicted, 0)
    value = np.where(bins.has_both_classes, np.minimum(average_over_positives(precision), 1), np.nan)
    # An item also changes the precision of every positive at or below it.
    of_positive = precision - value[bins.group] + sum_from_bin_down(shares * (1 - precision))
    gradients = divide(
        [-sum_from_bin_down(shares * precision), of_positive], bins.total_positives[bins.group]
    )
    is_pooled = bins.low < bins.high
    lowest = np.minimum(divide(hits - positives, predicted - positives, 1), precision)
    highest = divide(hits, predicted - bins.negatives, 1)
    margins = [
        average_over_positives(is_pooled * distance) for distance in (precision - lowest, highest - precision)
    ]

    def compute_secants(weights: Floats) -> Floats:
        # A new positive counts towards its own precision, which matters if few items outscore it.
        gain = divide((1 - precision) * weights[bins.group], predicted + weights[bins.group], 0)
        return np.array([gradients[0], gradients[1] + divide(gain, bins.total_positives[bins.group])])

    return RankingTerms(value, gradients, np.array(margins), compute_secants)


@dataclass(frozen=True, kw_only=True)
class RankingMetric(Metric):
    """A metric from 0 to 1 of the weights of the positives and the negatives at each score."""

    compute_terms: Callable[[ScoreBins], RankingTerms]
    requirements: Sequence[Requirement] = (SCORES,)
    requires_predictions: bool = False
    is_percentage: bool = False

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        terms, label = self.compute_terms(model.score_bins), _get_positives(model).astype(np.int8)
        gradients = terms.gradients[:, model.cell_bin_indices]
        design, secants = model.design, None
        if terms.compute_secants:
            weights = divide(
                design.sum_by_group(design.cell_weights), design.sum_by_group(design.labeled_counts), 0
            )
            secants = terms.compute_secants(weights)[:, model.cell_bin_indices]
        linearization = linearize_scores(design, terms.value, (0, 1), gradients, label, secants=secants)
        return replace(linearization, shifts=terms.binning_margins)

    def compare_paired(self, models: Sequence[Evaluation], pairs: Pairs, class_index: int | None) -> Contrast:
        if not all(np.array_equal(_get_positives(models[0]), _get_positives(model)) for model in models[1:]):
            message = "Each model's confidence is about its own answers, so the scores cannot be paired."
            raise RequirementError(message, ErrorCode.SHARED_POSITIVES)
        return super().compare_paired(models, pairs, class_index)


class Auc(RankingMetric):
    """The area under the ROC curve, with DeLong's normal interval as an option for independent items."""

    def compute_estimate(self, model: Evaluation) -> IntervalEstimate:
        if model.settings.auc_interval != DELONG:
            return super().compute_estimate(model)
        terms = self.linearize(model, None)
        variance = _compute_delong_variance(model, terms.compute_gradient())
        return _build_normal_interval(terms.value, variance, 0, "DeLong", terms.shifts)

    def compare_paired(self, models: Sequence[Evaluation], pairs: Pairs, class_index: int | None) -> Contrast:
        contrast = super().compare_paired(models, pairs, class_index)
        if models[0].settings.auc_interval != DELONG:
            return contrast
        gradients = [self.linearize(model, None).compute_gradient() for model in models]
        variances = [_compute_delong_variance(models[0], gradients[b] - gradients[a]) for a, b in pairs]
        return _build_normal_contrast(contrast.difference.value, np.array(variances), "paired DeLong")

    def compare_unpaired(
        self, models: Sequence[Evaluation], pairs: Pairs, indices: Sequence[int | None]
    ) -> Contrast:
        contrast = super().compare_unpaired(models, pairs, indices)
        if models[0].settings.auc_interval != DELONG:
            return contrast
        variances = [_compute_delong_variance(m, self.linearize(m, None).compute_gradient()) for m in models]
        sums = np.array([variances[a] + variances[b] for a, b in pairs])
        return _build_normal_contrast(contrast.difference.value, sums, "DeLong")


def _get_positives(model: Evaluation) -> Bools:
    assert model.counts.scores and model.counts.scores.is_positive is not None
    return model.counts.scores.is_positive


def _compute_delong_variance(model: Evaluation, gradient: Floats) -> Floats:
    """Return the sum over both classes of n/(n − 1) Σ gradient², for the n items of a class."""
    is_positive, sum_by_group = _get_positives(model), model.design.sum_by_group
    variance = np.zeros(model.design.group_count)
    for n in (model.counts.n * is_positive, model.counts.n * ~is_positive):
        variance += divide(sum_by_group(n), sum_by_group(n) - 1) * sum_by_group(n * gradient**2)
    return variance


def _build_normal_interval(
    value: Floats, variance: Floats, min_value: float, method: str, shift: Floats | float = 0.0
) -> IntervalEstimate:
    def compute_bounds(tail_probability: float) -> Bounds:
        margins = np.broadcast_to(
            shift - scipy.special.ndtri(tail_probability) * np.sqrt(variance), (2, *value.shape)
        )
        return np.fmax(value - margins[0], min_value), np.fmin(value + margins[1], 1)

    return build_interval_estimate(value, compute_bounds, np.sqrt(variance), method)


def _build_normal_contrast(value: Floats, variance: Floats, method: str) -> Contrast:
    z = np.where(value == 0, 0, divide(np.abs(value), np.sqrt(variance), np.inf))
    return Contrast(_build_normal_interval(value, variance, -1, method), lambda: 2 * scipy.special.ndtr(-z))


AUC = Auc(name="auc", aliases=("roc_auc", "auroc"), compute_terms=compute_auc_terms)
AVERAGE_PRECISION = RankingMetric(name="average_precision", compute_terms=compute_average_precision_terms)
