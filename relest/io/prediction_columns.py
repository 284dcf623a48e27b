"""Infer the columns that record a model's results: labels, an outcome, scores or counts.

Names select the candidates, and sampled values decide among them. If two interpretations remain, both are
projected, and a later stage rejects the input if their results differ.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Literal

from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.column_profile import (
    SCORE_WORDS,
    NameMatch,
    TableSample,
    contains_numbers,
    contains_outcomes,
    contains_probabilities,
    contains_proportions,
    contains_scores,
    get_subject_words,
    has_any_word,
    match_outcome_name,
    match_pred_name,
    match_truth_name,
    measure_agreement,
    normalize_name,
    tokenize_name,
)
from relest.io.counts_table import group_count_columns, infer_count_columns
from relest.io.role_validation import (
    find_alternative_pairs,
    reject_derived_truth,
    reject_negative_class_score,
    reject_other_outcomes,
)
from relest.io.roles import (
    PREDICTION_ROLES,
    TRUTH,
    ArgmaxExpression,
    ColumnExpression,
    ColumnKey,
    NoPredictionExpression,
    Projection,
    Role,
    ScoreExpression,
    ThresholdExpression,
    enumerate_columns,
)
from relest.io.suggestions import (
    ColumnsNotFoundError,
    build_ambiguous_labels_error,
    build_ambiguous_role_error,
    build_columns_not_found_error,
    find_outcome_columns,
)
from relest.io.types import LoadSpec
from relest.io.values import clean_text, get_comparison_key
from relest.options import InputOptions

# With a truth file, that file provides "truth", and the other inputs provide "predictions".
RequiredRoles = Literal["everything", "predictions", "truth"]

_FIRST_PRED = ColumnKey(Role.PRED, "0")
_POSSIBLE_OUTPUT_NAMES = {"answer", "actual", "label", "class"}  # next to an outcome, these may not be truths
_AFFIX_BOUNDARY = re.compile(r"[\s_.:=(\[\-]|(?<=[^\W\d])(?=\d)")


def is_candidate_header(names: Sequence[str], options: InputOptions, required_roles: RequiredRoles) -> bool:
    """Return whether `names`, without any values, could be the header of a table with `required_roles`."""
    normalized_names = set(map(normalize_name, names))

    def has_columns(columns: Sequence[str]) -> bool:
        return bool(columns) and normalized_names.issuperset(map(normalize_name, columns))

    if options.outcome:
        return has_columns(options.outcome)
    preds = options.pred or _select_by_name(names, match_pred_name)
    has_pred = has_columns(preds)
    has_truth = has_columns([options.truth] if options.truth else _find_truth_candidates(names, preds))
    if required_roles != "everything":
        return has_truth or (has_pred and required_roles == "predictions")
    if options.truth or options.pred:
        return has_truth and (has_pred or not options.pred)
    if has_truth and (has_pred or any(has_any_word(name, SCORE_WORDS) for name in names)):
        return True
    return any(map(match_outcome_name, names)) or bool(group_count_columns(names))


def infer_prediction_columns(
    sample: TableSample, options: InputOptions, required_roles: RequiredRoles
) -> Projection:
    """Project the first interpretation that fits: labels, counts, an outcome, or class probabilities."""
    projection = _infer_result_columns(sample, options, required_roles)
    preds = [expression for key, expression in projection.items() if key.role is Role.PRED]
    if len(preds) == 1 and isinstance(preds[0], ThresholdExpression) and options.positive is None:
        reject_negative_class_score(sample, preds[0].column, "score" if options.score else "pred")
    return projection


def _infer_result_columns(
    sample: TableSample, options: InputOptions, required_roles: RequiredRoles
) -> Projection:
    if options.outcome:
        outcomes = [sample.require_column(name, "outcome") for name in options.outcome]
        return _project_outcomes(sample, options, outcomes)
    names = [name for name in sample.names if name not in (*options.judge, *options.score)]
    truths, preds = _find_label_candidates(sample, options, required_roles, names)
    if required_roles == "truth":
        if not truths and options.truth_file is not None and (one_hot := _infer_one_hot_truth(sample)):
            return {TRUTH: one_hot}
        return {TRUTH: ColumnExpression(_require_single_column(sample, truths, "truth", match_truth_name))}
    if required_roles == "predictions":
        projection = _infer_predictions_only(sample, options, truths, preds)
        return {**projection, **_project_truth_copy(sample, options, truths, projection[_FIRST_PRED].column)}
    if options.truth and options.pred:
        return _project_labels(options, truths[0], preds)

    is_automatic = not options.truth and not options.pred
    outcomes = _select_by_name(names, match_outcome_name) if is_automatic else []
    if labels := _infer_labels(sample, options, truths, preds, has_outcome=bool(outcomes)):
        return _add_auxiliary_outcome(sample, options, labels, outcomes) if is_automatic else labels
    if is_automatic and (counts := infer_count_columns(sample)):
        return counts
    if outcome := _infer_outcome(sample, outcomes, preds):
        if match_outcome_name(outcome) == NameMatch.PARTIAL:
            reject_other_outcomes(sample, outcome, names)
        return _project_outcomes(sample, options, [outcome])
    if len(truths) == 1 and not options.pred and options.threshold is None:
        argmax = _infer_argmax_prediction(sample, truths[0])
        if argmax:
            return {TRUTH: ColumnExpression(truths[0]), _FIRST_PRED: argmax}
    raise build_columns_not_found_error(sample, options, truths, preds)


def _infer_predictions_only(
    sample: TableSample, options: InputOptions, truths: Sequence[str], preds: Sequence[str]
) -> Projection:
    if options.pred:
        return _project_predictions(Role.PRED, options, preds)
    if not preds and options.threshold is None and (argmax := _infer_argmax_prediction(sample, None)):
        return {_FIRST_PRED: argmax}
    # A submission file names its prediction column after the target, such as "label".
    candidates = preds or [name for name in truths if match_truth_name(name) == NameMatch.GENERIC]
    pred = _require_single_column(sample, candidates, "pred", match_pred_name)
    return _project_predictions(Role.PRED, options, [pred])


def _project_truth_copy(
    sample: TableSample, options: InputOptions, truths: Sequence[str], pred: str
) -> Projection:
    """Project the predictions' own truth column, unless it is a constant dummy or a copy of `pred`."""
    if options.truth or options.map_truth or len(truths) != 1 or truths[0] == pred:
        return {}
    name_match = match_truth_name(truths[0])
    may_be_pred = pred not in sample.names or all(measure_agreement(sample, truths[0], pred).matches)
    if name_match < (NameMatch.EXPLICIT if may_be_pred else NameMatch.GENERIC):
        return {}
    is_constant = sample.count_distinct_values(truths[0]) < 2
    return {} if is_constant else {ColumnKey(Role.ALTERNATIVE_TRUTH): ColumnExpression(truths[0])}


def _project_predictions(role: Role, options: InputOptions, columns: Sequence[str]) -> Projection:
    if options.threshold is None:
        return enumerate_columns(role, map(ColumnExpression, columns))
    return enumerate_columns(role, [ThresholdExpression(column, options.threshold) for column in columns])


# Candidates by name


def _find_label_candidates(
    sample: TableSample, options: InputOptions, required_roles: RequiredRoles, names: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the truth and the prediction columns that `options` specify, or else the candidates."""
    truth = None
    if options.truth and required_roles != "predictions":
        truth = sample.require_column(options.truth, "truth")
    preds = [sample.require_column(name, "pred") for name in options.pred if required_roles != "truth"]
    if truth in preds:
        raise InputError(f"Column {quote_text(truth)} cannot be both the truth and the prediction.")
    other_names = [name for name in names if name != truth]
    preds = preds or _find_pred_candidates(sample, options, other_names)
    if not preds and required_roles == "everything" and not any(map(match_outcome_name, names)):
        preds = _find_actual_column(other_names)
    return [truth] if truth else _find_truth_candidates(names, preds), preds


def _select_by_name(names: Sequence[str], match_name: Callable[[str], NameMatch]) -> list[str]:
    """Return the explicit matches or, without any, all matches from the strongest to the weakest."""
    matches = sorted(filter(match_name, names), key=match_name, reverse=True)
    best_matches = [name for name in matches if match_name(name) == NameMatch.EXPLICIT] or matches
    lowercase_names = {normalize_name(name) for name in matches if name.islower()}  # label outranks Label
    return [name for name in best_matches if name.islower() or normalize_name(name) not in lowercase_names]


def _find_truth_candidates(names: Sequence[str], preds: Sequence[str]) -> list[str]:
    """The candidates include the subject of a prediction's name, such as species for species_pred."""
    subjects = set(map(get_subject_words, preds)) - {frozenset()}

    def match_name(name: str) -> NameMatch:
        is_subject = get_subject_words(name) in subjects and not match_pred_name(name)
        return max(match_truth_name(name), NameMatch.PARTIAL if is_subject else NameMatch.NONE)

    return _select_by_name([name for name in names if name not in preds], match_name)


def _find_pred_candidates(sample: TableSample, options: InputOptions, names: Sequence[str]) -> list[str]:
    """Of several candidates, prefer scores if there is a threshold, and labels otherwise."""
    candidates = _select_by_name(names, match_pred_name)
    if len(candidates) < 2:
        return candidates
    expects_scores = options.threshold is not None
    return [name for name in candidates if contains_scores(sample, name) == expects_scores] or candidates


def _find_actual_column(names: Sequence[str]) -> list[str]:
    """In a software test, "actual" is the prediction and "expected" is the truth."""
    actual = [name for name in names if tokenize_name(name)[:1] == ("actual",)]
    expected = [name for name in names if tokenize_name(name)[:1] == ("expected",)]
    if len(actual) == len(expected) == 1 and get_subject_words(actual[0]) == get_subject_words(expected[0]):
        return actual
    return []


def _require_single_column(
    sample: TableSample, candidates: Sequence[str], role_name: str, match_name: Callable[[str], NameMatch]
) -> str:
    if not candidates:
        raise ColumnsNotFoundError(
            f"Found no {role_name} column among {format_list(sample.names, 30)}. Name it with "
            f"{format_option(role_name)}."
        )
    best_candidates = [name for name in candidates if match_name(name) == match_name(candidates[0])]
    if len(best_candidates) > 1:
        raise build_ambiguous_role_error(role_name, best_candidates, best_candidates)
    return candidates[0]


# Labels


def _infer_labels(
    sample: TableSample, options: InputOptions, truths: list[str], preds: list[str], *, has_outcome: bool
) -> Projection:
    """Project a (truth, pred) pair of the candidates, or nothing. `has_outcome` means there is a fallback."""
    pairs = list(product(truths, preds[:1] if options.pred else preds))
    if not options.pred and not options.truth:
        pairs = _filter_by_subject(pairs)
    named_pairs = [pair for pair in pairs if _is_named_pair(options, *pair)]
    # A single named pair needs no sampled evidence, because label encoding validates all of its values.
    valid_pairs = named_pairs if len(named_pairs) == 1 and not has_outcome else []
    if len(pairs) > 1 or not valid_pairs:
        valid_pairs = [pair for pair in pairs if _is_valid_pair(sample, options, *pair)] or valid_pairs
    if not valid_pairs:
        return {}

    if len(valid_pairs) == 1 and options.threshold is None:
        if not options.truth:
            reject_derived_truth(sample, *valid_pairs[0])
        valid_pairs = [*valid_pairs, *find_alternative_pairs(sample, options, *valid_pairs[0])]
        valid_pairs.sort(key=lambda pair: measure_agreement(sample, *pair).observed)  # the most errors first

    truth, pred = valid_pairs[0]
    labels = _project_labels(options, truth, preds if options.pred else [pred])
    if len(valid_pairs) == 1:
        return labels
    if len(valid_pairs) == 2 and options.threshold is None and len(options.pred) < 2:
        alternative_keys = ColumnKey(Role.ALTERNATIVE_TRUTH), ColumnKey(Role.ALTERNATIVE_PRED)
        return {**labels, **dict(zip(alternative_keys, map(ColumnExpression, valid_pairs[1]), strict=True))}
    if has_outcome:
        return {}
    raise build_ambiguous_labels_error(valid_pairs)


def _filter_by_subject(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """If true_tier and pred_tier form a pair, drop the pair of true_tier and pred_skills."""
    subjects = {name: get_subject_words(name) for pair in pairs for name in pair}
    if not any(subjects[truth] and subjects[truth] == subjects[pred] for truth, pred in pairs):
        return pairs
    return [
        (truth, pred) for truth, pred in pairs if not subjects[truth] or subjects[truth] == subjects[pred]
    ]


def _is_named_pair(options: InputOptions, truth: str, pred: str) -> bool:
    is_truth_named = bool(options.truth) or match_truth_name(truth) >= NameMatch.GENERIC
    return is_truth_named and (bool(options.pred) or match_pred_name(pred) == NameMatch.EXPLICIT)


def _is_valid_pair(sample: TableSample, options: InputOptions, truth: str, pred: str) -> bool:
    is_named = _is_named_pair(options, truth, pred)
    if contains_scores(sample, pred) and not contains_scores(sample, truth):
        is_related = is_named or get_subject_words(truth) == get_subject_words(pred)
        return is_related and sample.count_distinct_values(truth) <= 2
    agreement = measure_agreement(sample, truth, pred)
    return agreement.has_overlap if is_named else agreement.is_predictive


def _project_labels(options: InputOptions, truth: str, preds: Sequence[str]) -> Projection:
    return {TRUTH: ColumnExpression(truth), **_project_predictions(Role.PRED, options, preds)}


def _add_auxiliary_outcome(
    sample: TableSample, options: InputOptions, labels: Projection, outcomes: Sequence[str]
) -> Projection:
    """Add an outcome column against which the inferred `labels` are checked, if there is one."""
    subject = get_subject_words(labels[_FIRST_PRED].column)
    if subject and subject != get_subject_words(labels[TRUTH].column):  # weak evidence: use any outcome
        outcomes = outcomes or find_outcome_columns(sample)[:1]
    else:
        outcomes = [name for name in outcomes if match_outcome_name(name) > NameMatch.PARTIAL]
    is_ambiguous = len(outcomes) > 1 and match_outcome_name(outcomes[0]) == NameMatch.PARTIAL
    if not outcomes or is_ambiguous or options.threshold is not None:
        return labels
    return {**labels, ColumnKey(Role.AUXILIARY_OUTCOME): ColumnExpression(outcomes[0])}


# Outcomes


def _infer_outcome(sample: TableSample, candidates: Sequence[str], preds: Sequence[str]) -> str | None:
    if candidates and match_outcome_name(candidates[0]) < NameMatch.EXPLICIT:
        candidates = [name for name in candidates if contains_outcomes(sample, name)]
    if not candidates:
        return None
    if len(candidates) > 1:
        raise build_ambiguous_role_error("outcome", candidates, candidates)
    outcome = candidates[0]
    for pred in preds:  # a column named passed or correct may be the target variable
        agreement = measure_agreement(sample, outcome, pred)
        is_binary = contains_outcomes(sample, outcome)
        is_target = contains_probabilities(sample, pred) if is_binary else agreement.has_overlap
        if is_target or agreement.overlap == 1:
            raise InputError(
                f"Column {quote_text(outcome)} may be the outcome (correct or wrong), or the truth that "
                f"{quote_text(pred)} predicts.",
                {"truth": outcome, "pred": pred},
                *([{"outcome": outcome}] if is_binary else []),
            )
    return outcome


def _project_outcomes(sample: TableSample, options: InputOptions, outcomes: Sequence[str]) -> Projection:
    """Also project an unambiguous truth column, with which a join verifies that paired items are the same."""
    projection = dict(_project_predictions(Role.OUTCOME, options, outcomes))
    names = [name for name in sample.names if normalize_name(name) not in _POSSIBLE_OUTPUT_NAMES]
    candidates = _select_by_name([name for name in names if name not in outcomes], match_truth_name)
    truths = [name for name in candidates if match_truth_name(name) > NameMatch.PARTIAL]
    if len(truths) == 1:
        projection[ColumnKey(Role.AUXILIARY_TRUTH)] = ColumnExpression(truths[0])
    return projection


# Scores


def infer_score_columns(
    sample: TableSample,
    options: InputOptions,
    required_roles: RequiredRoles,
    load_spec: LoadSpec,
    *,
    is_only_table: bool,
) -> Projection:
    """Project the columns of `options.score`, and the labels or outcomes that they are evaluated against.

    If several tables are compared, each may have a different one of those columns.
    """
    score_count = len(options.score)
    requires_all_scores = is_only_table and load_spec.is_paired
    present_names = [name for name in options.score if sample.find_column(name)]
    uses_present_name = len(present_names) == 1 and required_roles == "everything" and not requires_all_scores
    names = present_names if uses_present_name else options.score
    scores = tuple(sample.require_column(name, "score") for name in names)
    if options.truth and sample.find_column(options.truth) in scores:
        raise InputError(f"Column {quote_text(options.truth)} cannot be both the truth and the score.")
    options = replace(options, score=scores)
    if options.pred or options.outcome or load_spec.score_is_confidence:
        projection = infer_prediction_columns(sample, options, required_roles)
    elif options.threshold is not None:
        projection = infer_prediction_columns(sample, replace(options, pred=scores), required_roles)
    else:
        projection = _infer_optional_predictions(sample, options, required_roles)
    scores_class = ColumnKey(Role.OUTCOME, "0") not in projection and not load_spec.score_is_confidence
    if scores_class and score_count == 1 and options.positive is None:
        reject_negative_class_score(sample, scores[0], "score")
    model_count = sum(key.role in PREDICTION_ROLES for key in projection)
    if model_count != len(scores):
        raise InputError(
            f"{format_option('score')} must be passed once for each prediction or outcome column, in the "
            f"same order: expected {model_count}, got {len(scores)}."
        )
    return {**projection, **enumerate_columns(Role.SCORE, map(ScoreExpression, scores))}


def _infer_optional_predictions(
    sample: TableSample, options: InputOptions, required_roles: RequiredRoles
) -> Projection:
    """Scores need only a truth. Prefer unambiguous predicted labels, then only a truth, then an outcome."""
    projection: Projection = {}
    if len(options.score) == 1:
        with suppress(InputError):
            projection = infer_prediction_columns(sample, options, required_roles)
    pred = projection.get(_FIRST_PRED)
    if pred and (isinstance(pred, ArgmaxExpression) or not contains_scores(sample, pred.column)):
        return projection
    empty_preds = enumerate_columns(Role.PRED, map(NoPredictionExpression, options.score))
    if required_roles == "predictions":
        return empty_preds
    try:
        return {**infer_prediction_columns(sample, options, "truth"), **empty_preds}
    except InputError:
        if ColumnKey(Role.OUTCOME, "0") in projection:
            return projection
        raise


# Class probabilities, such as p_cat, p_dog and p_fox


def _infer_argmax_prediction(sample: TableSample, truth: str | None) -> ArgmaxExpression | None:
    """Return the argmax over the only group of columns whose names differ only in the class.

    The group must sum to 1 or, with a `truth` column, be named as scores. Without one, a group that does
    both takes precedence, then the largest, and then the one with the longest affix.
    """
    classes = set(map(get_comparison_key, sample.get_non_empty_values(truth) if truth else ()))
    if truth and not classes:
        return None

    def has_all_classes(labels: dict[str, str]) -> bool:
        return len(labels) > 1 and classes <= set(map(get_comparison_key, labels.values()))

    expressions: dict[tuple[int, ...], list[ArgmaxExpression]] = {}
    for (prefix, suffix), group in _group_by_affixes(name for name in sample.names if name != truth).items():
        if not has_all_classes(group):
            continue
        # The group without affixes also contains every unrelated column.
        is_member = contains_numbers if prefix or suffix else contains_proportions
        labels = {name: label for name, label in group.items() if label and is_member(sample, name)}
        if not has_all_classes(labels) or not any(contains_scores(sample, name) for name in labels):
            continue  # integer columns may be a one-hot encoding of the truth
        criteria = has_any_word(f"{prefix} {suffix}", SCORE_WORDS), _has_unit_row_sums(sample, labels)
        # Beside a truth file, independent probabilities qualify if the only other column is the id.
        is_whole_table = not truth and len(labels) == len(sample.names) - 1 > 2
        is_whole_table = is_whole_table and all(contains_scores(sample, name) for name in labels)
        if any(criteria) if truth else criteria[1] or is_whole_table:
            rank = () if truth else (all(criteria), len(labels), len(prefix + suffix))
            expressions.setdefault(rank, []).append(_build_argmax(prefix, suffix, labels))
    best_expressions = expressions[max(expressions)] if expressions else []
    return best_expressions[0] if len(best_expressions) == 1 else None


def _infer_one_hot_truth(sample: TableSample) -> ArgmaxExpression | None:
    """Return the argmax over the binary columns, if exactly one of them is 1 in every sampled row."""
    columns = [name for name in sample.names if set(sample.get_values(name)) <= {"0", "1"}]
    if len(columns) < 2 or not _has_unit_row_sums(sample, columns):
        return None
    groups = {
        affixes: group for affixes, group in _group_by_affixes(columns).items() if len(group) == len(columns)
    }
    affixes = max(groups, key=lambda affixes: len("".join(affixes)))
    return _build_argmax(*affixes, groups[affixes])


def _build_argmax(prefix: str, suffix: str, labels: dict[str, str]) -> ArgmaxExpression:
    return ArgmaxExpression(f"argmax over the columns {prefix}<class>{suffix}", tuple(labels.items()))


def _group_by_affixes(names: Iterable[str]) -> dict[tuple[str, str], dict[str, str]]:
    """Find all (prefix, label, suffix) splits of each name. Return {(prefix, suffix): {name: label}}."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        splits = [("", name, "")]
        for boundary in _AFFIX_BOUNDARY.finditer(name[:100]):
            prefix, remainder = name[: boundary.end()], name[boundary.end() :]
            bracket = remainder[-1] if remainder.endswith((")", "]")) else ""
            splits.append((prefix, remainder.removesuffix(bracket), bracket))
            splits.append(("", name[: boundary.start()], name[boundary.start() :]))
        for prefix, label, suffix in splits:
            groups.setdefault((prefix, suffix), {})[name] = clean_text(label)
    return groups


def _has_unit_row_sums(sample: TableSample, columns: Iterable[str]) -> bool:
    rows = [row for row in zip(*map(sample.get_values, columns), strict=False) if all(row)]
    return bool(rows) and all(abs(sum(map(float, row)) - 1) < 0.03 for row in rows)
