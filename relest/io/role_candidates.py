"""Rank the columns that could be the truth and the prediction, by how well one predicts the other.

A fold index, a constant or an unrelated feature is predicted by nothing, so it needs no list of names.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from relest.exceptions import Suggestion
from relest.io.column_profile import (
    SCORE_WORDS,
    NameMatch,
    TableSample,
    contains_classes,
    contains_mostly_outcomes,
    contains_probabilities,
    contains_scores,
    has_any_word,
    is_named_after,
    is_row_index_name,
    match_pred_name,
    match_truth_name,
    measure_agreement,
)
from relest.io.values import get_comparison_key

MIN_EVIDENCE_ROWS = 20  # in fewer rows, an exact relation between two columns may be a coincidence

_MAX_CANDIDATE_COLUMNS = 300
_MAX_PAIRWISE_COLUMNS = 40  # bounds the quadratic searches
_MIN_Z_SCORE = 3.0


@dataclass(frozen=True)
class RoleCandidate:
    """A truth column, a column that predicts it, and the strength of the evidence in the sampled rows."""

    truth: str
    pred: str
    kappa: float  # Cohen's; for a probability, of its labels at 0.5
    z_score: float  # against independence
    is_exact: bool  # one column is a copy of the other, or the probability at 0.5
    is_probability: bool = False
    is_separated: bool = False  # some threshold of the probability reproduces the truth
    positive_label: str | None = None  # set if there is a class 1, but it is not the default positive

    @property
    def is_significant(self) -> bool:
        return self.z_score >= _MIN_Z_SCORE

    def to_suggestion(self, *, has_threshold: bool) -> Suggestion:
        """Return the options that select this candidate. `has_threshold` means that the user passed one."""
        return {
            "truth": self.truth,
            "pred": self.pred,
            **({"threshold": 0.5} if self.is_probability and not has_threshold else {}),
            **({} if self.positive_label is None else {"positive": self.positive_label}),
        }


def find_candidate_columns(sample: TableSample) -> list[str]:
    """In a wide table, the labels are among the first or the last columns."""
    columns = [name for name in sample.names if not is_row_index_name(name)]
    count_per_end = _MAX_CANDIDATE_COLUMNS // 2
    return list(dict.fromkeys(columns[:count_per_end] + columns[-count_per_end:]))


def is_score_name(name: str) -> bool:
    """Return whether `name` denotes a score or a prediction."""
    return has_any_word(name, SCORE_WORDS) or bool(match_pred_name(name))


def rank_role_candidates(
    sample: TableSample, truths: Sequence[str], preds: Sequence[str]
) -> list[RoleCandidate]:
    """Return the supported candidates, the most probable first. `truths` and `preds` match by name."""
    probabilities = _find_probability_candidates(sample, truths, preds)
    derived_columns = _find_derived_columns(sample, probabilities)
    model_outputs = {*preds, *derived_columns}
    candidates = [
        *find_label_candidates(sample, truths, preds, derived_columns),
        *(entry for entry in probabilities if entry.truth not in model_outputs),
    ]

    def count_names(entry: RoleCandidate) -> int:
        is_pred_named = is_score_name(entry.pred) if entry.is_probability else entry.pred in preds
        return (entry.truth in truths) + is_pred_named

    has_explicit_truth = any(match_truth_name(name) == NameMatch.EXPLICIT for name in truths)

    def is_possible_truth(column: str) -> bool:
        is_excluded = is_named_after(column, {"fold", "kfold"}) or has_any_word(column, {"pred", "predicted"})
        return column in truths or not (has_explicit_truth or is_excluded)

    candidates = [entry for entry in candidates if is_possible_truth(entry.truth)]
    # Without significant evidence, a candidate needs both names, or a sample too small to hold evidence.
    if any(entry.is_significant for entry in candidates):
        candidates = [entry for entry in candidates if entry.is_significant or count_names(entry) == 2]
    else:
        candidates = [
            entry
            for entry in candidates
            if count_names(entry) or len(sample.get_values(entry.truth)) < 5 * MIN_EVIDENCE_ROWS
        ]
    max_kappa = max((entry.kappa for entry in candidates), default=0)

    def get_rank(entry: RoleCandidate) -> tuple[object, ...]:
        is_strong_probability = (entry.is_probability and entry.is_significant) and (
            is_score_name(entry.pred) or entry.kappa >= max_kappa / 2
        )
        is_binary = sample.count_distinct_values(entry.truth) <= 2
        return (
            entry.truth not in truths,
            entry.is_exact and not entry.is_probability,
            entry.is_probability or entry.pred not in model_outputs,
            is_binary and entry.kappa < max_kappa / 2 and not count_names(entry),
            is_binary and not is_strong_probability,  # an unnamed binary column is probably a feature
            entry.positive_label is not None,
            entry.is_probability,
            entry.pred not in preds,
            not entry.pred.lower().startswith("pred"),
            -entry.kappa,
        )

    return sorted(candidates, key=get_rank)


def rank_score_columns(
    sample: TableSample, columns: Sequence[str], truth: str | None, positive: str | None
) -> list[str]:
    """Sort the score `columns`: first those that are highest for the `positive` class of `truth`."""
    if truth is None or truth not in sample.names or len(columns) < 2:
        return list(columns)
    positive_key, labels = get_comparison_key(positive or "1"), sample.get_values(truth)

    def is_high_for_positive(column: str) -> bool:
        rows = [row for row in zip(labels, sample.get_values(column), strict=False) if all(row)]
        scores = np.array([float(score) for _, score in rows])
        is_positive = np.array([get_comparison_key(label) == positive_key for label, _ in rows], bool)
        return bool(is_positive.any() and scores[is_positive].mean() > scores.mean())

    return sorted(columns, key=is_high_for_positive, reverse=True)


def _find_derived_columns(sample: TableSample, probabilities: Sequence[RoleCandidate]) -> list[str]:
    """Return the columns that are a thresholded probability, and so the prediction rather than the truth.

    A perfect model also separates the truth. That is the reading if the column has a truth's name, or a
    threshold other than 0.5, and the probability predicts no other column.
    """
    derived_columns = []
    for entry in probabilities:
        name_match = match_truth_name(entry.truth)
        if not entry.is_separated or name_match == NameMatch.EXPLICIT:
            continue
        has_other_truth = any(
            other.pred == entry.pred
            and not other.is_separated
            and (other.is_significant or match_truth_name(other.truth))
            for other in probabilities
        )
        has_evidence = entry.is_exact and len(sample.get_values(entry.truth)) >= MIN_EVIDENCE_ROWS
        if has_other_truth or (has_evidence and not name_match):
            derived_columns.append(entry.truth)
    return derived_columns


# Two columns of labels


def find_label_candidates(
    sample: TableSample, truths: Sequence[str], preds: Sequence[str], derived_columns: Sequence[str] = ()
) -> list[RoleCandidate]:
    """Return the pairs of label columns whose agreement exceeds chance."""
    has_two_columns = len(find_candidate_columns(sample)) == 2
    truths = [name for name in truths if name not in derived_columns]
    preds = [*preds, *derived_columns]
    candidates = []
    for truth, pred in dict.fromkeys(_generate_label_pairs(sample, truths, preds, derived_columns)):
        if truth == pred or truth in preds or pred in truths:
            continue
        agreement = measure_agreement(sample, truth, pred)
        # A model may be no better than chance. Its truth is identifiable if there is no other column.
        if agreement.is_predictive or (has_two_columns and pred in preds and agreement.overlap == 1):
            excess, expected = agreement.observed - agreement.expected, agreement.expected
            variance = expected * (1 - expected) / max(len(agreement.matches), 1)
            kappa, z_score = excess / (1 - expected or 1), excess / (math.sqrt(variance) or 1)
            candidates.append(RoleCandidate(truth, pred, kappa, z_score, all(agreement.matches)))
    # A copy of the prediction is not the truth of a perfect model if another column is predicted too.
    imperfect_preds = {entry.pred for entry in candidates if entry.is_significant and not entry.is_exact}
    candidates = [
        entry
        for entry in candidates
        if not (entry.is_exact and entry.pred in preds and entry.pred in imperfect_preds)
    ]
    return candidates if truths or preds else _drop_correlated_indicators(sample, candidates)


def _generate_label_pairs(
    sample: TableSample, truths: Sequence[str], preds: Sequence[str], derived_columns: Sequence[str]
) -> list[tuple[str, str]]:
    columns = [
        column
        for column in find_candidate_columns(sample)
        if not contains_scores(sample, column)
        and (sample.count_distinct_values(column) > 1 or len(sample.get_values(column)) < 3)
    ]
    if truths or preds:
        strong_preds = [
            pred
            for pred in preds
            if not truths or pred in derived_columns or match_pred_name(pred) != NameMatch.PARTIAL
        ]
        return [*product(truths, preds), *product(truths, columns), *product(columns, strong_preds)]
    columns = [column for column in columns if contains_classes(sample, column)]
    return [
        (right, left) if left.lower().startswith(("pred", "model", "guess")) else (left, right)
        for left, right in combinations(columns[-_MAX_PAIRWISE_COLUMNS:], 2)
    ]


def _drop_correlated_indicators(sample: TableSample, candidates: list[RoleCandidate]) -> list[RoleCandidate]:
    """Among three or more binary columns, such as features or the outcomes of several models, any two may
    agree. Keep a pair of them only if its agreement is strong and clearly exceeds that of every other pair.
    """
    binary_columns = {
        name for name in find_candidate_columns(sample) if contains_mostly_outcomes(sample, name)
    }
    if len(binary_columns) <= 2:
        return candidates
    binary_pairs = [entry for entry in candidates if {entry.truth, entry.pred} & binary_columns]
    binary_pairs.sort(key=lambda entry: -entry.kappa)
    min_kappa = max([0.4, *(entry.kappa + 0.15 for entry in binary_pairs[1:2])])
    best_pairs = [entry for entry in binary_pairs[:1] if entry.is_significant and entry.kappa >= min_kappa]
    return [*best_pairs, *(entry for entry in candidates if entry not in binary_pairs)]


# A binary truth and a probability


def _find_probability_candidates(
    sample: TableSample, truths: Sequence[str], preds: Sequence[str]
) -> list[RoleCandidate]:
    columns = find_candidate_columns(sample)
    named_columns = [*truths, *(name for name in columns if has_any_word(name, {"label", "target", "class"}))]
    binary_columns = [name for name in columns if sample.count_distinct_values(name) == 2]
    # The sample of a sorted table may show only one class of a named truth.
    truth_columns = [name for name in named_columns if 0 < sample.count_distinct_values(name) <= 2]
    truth_columns = list(dict.fromkeys(truth_columns + binary_columns))
    scores = [name for name in columns if contains_probabilities(sample, name)]
    scores.sort(key=lambda name: not is_score_name(name))
    candidates = (
        _measure_probability(sample, truth, score)
        for truth, score in product(truth_columns[:_MAX_PAIRWISE_COLUMNS], scores[:_MAX_PAIRWISE_COLUMNS])
        if truth != score and not contains_scores(sample, truth)
    )
    return [
        entry
        for entry in candidates
        if entry.is_significant or (entry.truth in named_columns and entry.positive_label is None)
    ]


def _measure_probability(sample: TableSample, truth: str, score: str) -> RoleCandidate:
    """The z-score is r·√n, where r is the point-biserial correlation of the truth and the score."""
    rows = [row for row in zip(sample.get_values(truth), sample.get_values(score), strict=False) if all(row)]
    labels, scores = np.array([row[0] for row in rows]), np.array([float(row[1]) for row in rows])
    classes = sorted(set(labels.tolist()), key=lambda label: scores[labels == label].mean())
    if len(classes) < 2 or not np.ptp(scores):
        return RoleCandidate(truth, score, 0, 0, is_exact=False, is_probability=True)
    is_positive, is_above = labels == classes[1], scores >= 0.5
    observed = float((is_positive == is_above).mean())
    expected = float(is_positive.mean() * is_above.mean() + (~is_positive).mean() * (~is_above).mean())
    negative_key, positive_key = map(get_comparison_key, classes[:2])
    needs_positive = negative_key == 1 or (positive_key == 1 and negative_key not in (0, -1))
    return RoleCandidate(
        truth,
        score,
        kappa=(observed - expected) / (1 - expected),
        z_score=float(np.corrcoef(is_positive, scores)[0, 1]) * math.sqrt(len(rows)),
        is_exact=observed == 1,
        is_probability=True,
        is_separated=bool(scores[is_positive].min() > scores[~is_positive].max()),
        positive_label=classes[1] if needs_positive else None,
    )
