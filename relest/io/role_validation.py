"""Reject inferred roles for which the sampled rows show a second candidate that changes the result."""

from collections.abc import Sequence, Set
from statistics import fmean, pstdev

from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.column_profile import (
    SCORE_WORDS,
    NameMatch,
    TableSample,
    contains_numbers,
    contains_outcomes,
    contains_probabilities,
    contains_scores,
    get_subject_words,
    has_any_word,
    is_error_indicator_name,
    is_possible_outcome_name,
    match_pred_name,
    match_truth_name,
    measure_agreement,
    tokenize_name,
)
from relest.io.role_candidates import MIN_EVIDENCE_ROWS, find_candidate_columns, find_label_candidates
from relest.io.values import get_comparison_key, parse_outcome
from relest.options import InputOptions

_WEIGHT_WORDS = frozenset({"weight", "weights", "wt", "wgt", "ipw", "pweight"})
_SAMPLING_WORDS = frozenset({"sample", "sampling", "survey", "importance", "ipw", "pweight"})
_MAX_STRATUM_COUNT = 10


def find_alternative_pairs(
    sample: TableSample, options: InputOptions, truth: str, pred: str
) -> list[tuple[str, str]]:
    """Return the pairs in which another version of a column, such as new_pred, replaces `truth` or `pred`.

    A version has the role's name among other words, the same classes, and agrees with the other column.
    """

    def is_version(name: str, original: str, other: str) -> bool:
        if name in (truth, pred) or contains_scores(sample, name):
            return False
        agreement = measure_agreement(sample, other, name)
        has_same_classes = agreement.overlap >= 0.9 and agreement.is_predictive
        return has_same_classes and not all(measure_agreement(sample, original, name).matches)

    columns = [name for name in find_candidate_columns(sample) if name not in options.judge]
    truth_words = set(tokenize_name(truth))
    truths = [
        name
        for name in columns
        if truth_words < set(tokenize_name(name)) and not (match_pred_name(name) or options.truth)
    ]
    preds = [name for name in columns if match_pred_name(name) and not options.pred]
    # The prediction of another variable, such as pred_color beside color, is not a version.
    subjects = {get_subject_words(name) for name in columns if not match_pred_name(name)} - {frozenset()}
    preds = [name for name in preds if get_subject_words(name) not in subjects]
    pred_subjects = {get_subject_words(name) for name in columns if match_pred_name(name)}
    truths = [name for name in truths if get_subject_words(name) not in pred_subjects]
    return [
        *((truth, name) for name in preds if is_version(name, pred, truth)),
        *((name, pred) for name in truths if is_version(name, truth, pred)),
    ]


def reject_derived_truth(sample: TableSample, truth: str, pred: str) -> None:
    """Reject a generically named `truth` that is constant or equals `pred`, if `pred` predicts another."""
    values = sample.get_values(truth)
    if match_truth_name(truth) == NameMatch.EXPLICIT or len(values) < MIN_EVIDENCE_ROWS:
        return
    is_constant = sample.count_distinct_values(truth) == 1
    if not is_constant and not all(measure_agreement(sample, truth, pred).matches):
        return
    candidates = [
        entry
        for entry in find_label_candidates(sample, [], [pred])
        if entry.is_significant
        and entry.kappa >= 0.5
        and not entry.is_exact
        and not match_pred_name(entry.truth)
    ]
    if candidates:
        best = max(candidates, key=lambda entry: entry.kappa)
        description = "is constant" if is_constant else f"equals {quote_text(pred)}"
        raise InputError(
            f"Column {quote_text(truth)} {description} in the sampled rows, so the truth may be "
            f"{quote_text(best.truth)}. Name it with {format_option('truth')}.",
            {"truth": best.truth, "pred": pred},
        )


def reject_other_outcomes(sample: TableSample, outcome: str, names: Sequence[str]) -> None:
    """A name such as format_correct may be one check among `names`, rather than the item's outcome."""

    def get_credits(name: str) -> list[float]:
        texts = sample.get_non_empty_values(name)
        is_numeric = contains_numbers(sample, name)
        return [float(text if is_numeric else parse_outcome(text) or text == "C") for text in texts]

    is_constant = sample.count_distinct_values(outcome) == 1

    def is_candidate(name: str) -> bool:
        if is_error_indicator_name(name) or sample.count_distinct_values(name) < 2:
            return False
        if is_possible_outcome_name(name) and contains_probabilities(sample, name):
            return is_constant
        has_evidence = is_constant and len(sample.get_values(name)) >= MIN_EVIDENCE_ROWS
        return (has_evidence or is_possible_outcome_name(name)) and contains_outcomes(sample, name)

    other_outcomes = [
        name for name in names if is_candidate(name) and get_credits(name) != get_credits(outcome)
    ]
    if other_outcomes:
        candidates = [outcome, *other_outcomes]
        candidates.sort(key=lambda name: (not is_possible_outcome_name(name), fmean(get_credits(name))))
        raise InputError(
            f"Columns {format_list(candidates)} could each be the outcome column.",
            *({"outcome": name} for name in candidates),
        )


def reject_unused_weights(sample: TableSample, used_columns: Set[str]) -> None:
    """Reject an unused column of unequal sampling weights. A measured weight is an ordinary feature."""
    for name in find_candidate_columns(sample):
        is_candidate = name not in used_columns and "." not in name and has_any_word(name, _WEIGHT_WORDS)
        if is_candidate and _contains_sampling_weights(sample, name):
            raise InputError(
                f"Column {quote_text(name)} may contain sampling weights, which would change the result.",
                {"weight": name},
                {"weight": "none"},
            )


def _contains_sampling_weights(sample: TableSample, column: str) -> bool:
    """Sampling weights have one value per stratum, or a mean of 1, or vary far more than a body's weight."""
    if not contains_numbers(sample, column):
        return False
    weights = list(map(float, sample.get_non_empty_values(column)))
    if min(weights) < 0 or min(weights) == max(weights) or not max(weights) < 1e100:
        return False
    if has_any_word(column, _SAMPLING_WORDS):
        return True
    mean, has_qualifier = fmean(weights), not _WEIGHT_WORDS.issuperset(tokenize_name(column))
    has_strata = len(set(weights)) <= min(_MAX_STRATUM_COUNT, len(weights) / 5)
    is_normalized = abs(mean - 1) < 0.1
    return has_strata or is_normalized or (not has_qualifier and pstdev(weights) > mean / 2)


def reject_negative_class_score(sample: TableSample, column: str, option_name: str) -> None:
    """Reject a score such as prob_0, since the default positive class is 1. `option_name` selected it."""
    label = get_scored_label(column)
    if label is None or get_comparison_key(label) != 0:
        return
    siblings = [name for name in sample.names if get_comparison_key(get_scored_label(name) or "") == 1]
    suggestions: list[Suggestion] = [{option_name: name} for name in siblings[:1]]
    raise InputError(
        f"Column {quote_text(column)} is named for class {quote_text(label)}, but by default a high score "
        f"predicts the other class. Pass {format_option('positive')} to specify which class it scores.",
        *suggestions,
        {"positive": label},
        {"positive": "1"},
    )


def get_scored_label(name: str) -> str | None:
    """Return the class that the name of a score states: "0" for prob_0, and "cat" for p(cat)."""
    words = get_subject_words(name)
    labels = words - SCORE_WORDS
    is_score = bool(words & SCORE_WORDS or match_pred_name(name))
    return min(labels) if is_score and len(labels) == 1 else None
