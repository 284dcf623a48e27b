"""Score columns: which items a high score indicates, and the operating points of its thresholds."""

from dataclasses import dataclass, replace

import numpy as np

from relest.api.arrays import infer_positive_label
from relest.api.design import validate_abstention
from relest.counts import Bools, Counts, Floats, Ints, Labels, Scores, sum_by
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.types import EvaluationData
from relest.io.values import find_class
from relest.stats.thresholds import ScoreBins

LOW_AUC_NOTE = "The AUC is below 0.5: the scores rank worse than chance. They may be for the other class."

_MIN_SEPARATED_ITEMS = 5  # per predicted class; random scores separate 5 from 5 with probability 1/126
_CURVE_POINT_COUNT = 200
_LANDMARK_RECALLS = (0.5, 0.8, 0.9, 0.95, 0.99)
_LANDMARK_COVERAGES = (0.25, 0.5, 0.75, 0.9, 1.0)  # proportions of the items that are answered


@dataclass(frozen=True)
class OperatingPoint:
    """Observed rates when scores >= `threshold` are flagged. For a confidence, positive means correct."""

    threshold: float
    flagged: float  # the proportion of all items
    recall: float | None
    specificity: float | None
    precision: float


def resolve_score_target(data: EvaluationData, positive: object) -> EvaluationData:
    """Set `Scores.is_positive` of each model: the positive class, or without labels the correct items."""
    models, notes, positive_label = [], list(data.notes), None
    for counts in data.models:
        scores, labels = _require_scores(counts, data), counts.labels
        if labels is None:
            if positive is not None:
                raise InputError(
                    f"{format_option('positive')} needs true labels, but the input has only outcomes."
                )
            notes.append("The score is treated as a confidence: it should rank correct answers higher.")
            is_positive = ~counts.wrong
        else:
            positive_label = _resolve_positive_label(counts.n, labels, scores, positive)
            class_index = labels.classes.index(positive_label) if positive_label in labels.classes else -1
            if counts.has_predictions:
                _validate_class_score(scores, labels, class_index, data.columns["score"])
            is_positive = labels.truth == class_index
        models.append(replace(counts, scores=replace(scores, is_positive=is_positive)))
    return replace(data, models=models, notes=list(dict.fromkeys(notes)), positive_label=positive_label)


def resolve_confidence_target(data: EvaluationData) -> Counts:
    """Return the only model of `data` with its correct items as the positives of its scores.

    Scores that separate two predicted classes are rejected: they are class scores, not confidences.
    """
    (counts,) = data.models
    scores, labels = _require_scores(counts, data), counts.labels
    validate_abstention(counts)
    if labels and len(np.unique(labels.pred)) == 2:
        is_first = labels.pred == labels.pred[0]
        are_separated = _are_above(scores, is_first, ~is_first) or _are_above(scores, ~is_first, is_first)
        if are_separated and min(counts.n[is_first].sum(), counts.n[~is_first].sum()) >= _MIN_SEPARATED_ITEMS:
            raise InputError(
                f"Column {quote_text(data.columns['score'])} is a score for one class, so a low value is "
                "also a confident prediction. Pass the confidence: the higher of the two probabilities."
            )
    return replace(counts, scores=replace(scores, is_positive=~counts.wrong))


def _require_scores(counts: Counts, data: EvaluationData) -> Scores:
    if counts.scores is None:
        raise InputError(
            f"This analysis needs a score for each item. Name its column with {format_option('score')}.",
            *({"score": name} for name in data.unused_score_columns[:4]),
        )
    return counts.scores


def _resolve_positive_label(item_counts: Ints, labels: Labels, scores: Scores, positive: object) -> str:
    classes = labels.classes
    if positive is not None:
        return classes[find_class(str(positive), classes)]
    support = sum_by(labels.truth, item_counts, len(classes) + 1)[: len(classes)]
    true_indices = np.flatnonzero(support).tolist()
    inferred_label = infer_positive_label([classes[index] for index in true_indices])
    if inferred_label:
        return inferred_label
    # Suggest the class with the highest mean score rank first.
    rank_sums = sum_by(
        labels.truth, item_counts * np.unique(scores.low, return_inverse=True)[1], len(classes)
    )
    true_indices.sort(key=lambda index: -rank_sums[index] / support[index])
    candidates = [classes[index] for index in true_indices]
    raise InputError(
        f"Pass {format_option('positive')} to specify which class a high score indicates, one of "
        f"{format_list(candidates)}.",
        *({"positive": label} for label in candidates if len(candidates) == 2),
    )


def _validate_class_score(scores: Scores, labels: Labels, class_index: int, column_name: str) -> None:
    """Reject scores that the predictions show to be for another class, or to be confidences."""
    is_pred_positive = labels.pred == class_index
    is_pred_negative = ~is_pred_positive & (labels.pred < len(labels.classes))
    has_both_predictions = is_pred_positive.any() and is_pred_negative.any()
    if not has_both_predictions or _are_above(scores, is_pred_positive, is_pred_negative):
        return
    column, label = quote_text(column_name), quote_text(labels.classes[class_index])
    if _are_above(scores, is_pred_negative, is_pred_positive):
        other_indices = np.unique(labels.pred[is_pred_negative]).tolist()
        raise InputError(
            f"Column {column} is lowest where the model predicts {label}, so it cannot score that class.",
            *({"positive": labels.classes[index]} for index in other_indices if len(other_indices) == 1),
        )
    # The highest of K probabilities, possibly in percent, is at least 1/K.
    scale = 100 if scores.high.max() > 1 else 1
    is_in_range = scale / len(labels.classes) <= scores.low.min() and scores.high.max() <= scale
    if is_in_range and np.median(scores.low[is_pred_negative]) > scale / 2:
        raise InputError(
            f"Column {column} is high for every predicted class, so it is the confidence of each prediction, "
            f"not a score for {label}. Pass the probability of that class, or use the confidence in "
            f"`threshold` with {format_option('max_error')}."
        )


def _are_above(scores: Scores, upper_cells: Bools, lower_cells: Bools) -> bool:
    return bool(scores.high[upper_cells].min() >= scores.low[lower_cells].max())


def build_operating_points(bins: ScoreBins, bin_indices: Ints) -> tuple[OperatingPoint, ...]:
    """Return the operating point at the lowest score of each distinct bin, highest threshold first."""
    positives, negatives = float(bins.total_positives[0]), float(bins.total_negatives[0])
    indices = np.unique(bin_indices)
    columns = [column[indices].tolist() for column in (bins.low, bins.true_positives, bins.false_positives)]
    return tuple(
        OperatingPoint(
            threshold,
            flagged=(tp + fp) / (positives + negatives),
            recall=tp / positives if positives else None,
            specificity=1 - fp / negatives if negatives else None,
            precision=tp / (tp + fp),
        )
        for threshold, tp, fp in zip(*columns, strict=True)
    )


def select_landmark_bins(bins: ScoreBins, *, is_confidence: bool) -> Ints:
    """Return a few bin indices that span the useful recalls, or for a confidence the coverages."""
    if is_confidence:
        return _find_quantile_bins(bins.predicted_positives, _LANDMARK_COVERAGES)
    return _find_quantile_bins(bins.true_positives, _LANDMARK_RECALLS)


def sample_curve(bins: ScoreBins) -> tuple[OperatingPoint, ...]:
    """Return points evenly spaced along the ROC curve, each with its predecessor to preserve corners."""
    if not bins.has_both_classes[0]:
        return ()
    path_length = bins.true_positives / bins.total_positives + bins.false_positives / bins.total_negatives
    indices = _find_quantile_bins(path_length, np.linspace(0, 1, _CURVE_POINT_COUNT))
    return build_operating_points(bins, np.append(indices, np.maximum(indices - 1, 0)))


def _find_quantile_bins(cumulative: Floats, proportions: Floats | tuple[float, ...]) -> Ints:
    return np.asarray(np.searchsorted(cumulative, np.multiply(proportions, cumulative[-1]) * (1 - 1e-12)))
