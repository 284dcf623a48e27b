"""Diagnose input that does not determine a truth and a prediction, and suggest options that resolve it.

Each `suggest_*` function returns candidates for one interpretation of the table, the most probable first.
"""

from collections.abc import Sequence

import numpy as np

from relest.counts import Bools, Floats, Ints, Labels, sum_by
from relest.exceptions import InputError, Suggestion, format_count, format_list, format_option, quote_text
from relest.io.column_profile import (
    TableSample,
    contains_explicit_outcomes,
    contains_mostly_outcomes,
    contains_outcomes,
    contains_probabilities,
    contains_scores,
    has_any_word,
    is_correctness_name,
    is_error_indicator_name,
    is_input_name,
    is_possible_outcome_name,
    match_pred_name,
    match_truth_name,
    normalize_name,
)
from relest.io.role_candidates import find_candidate_columns, is_score_name, rank_role_candidates
from relest.io.values import (
    get_comparison_key,
    is_fractional_text,
    is_missing_token,
    is_number_text,
    parse_outcome,
)
from relest.options import InputOptions, as_list

MIN_MODEL_COLUMNS = 4  # this many outcome columns are the results of several models

_MODEL_OPTIONS = ("pred", "outcome", "score")  # `compare` takes these once for each model
_CONFIDENCE_WORDS = {"conf", "confidence"}
_METRIC_NAMES = {"precision", "recall", "f1", "f1score"}


class ColumnsNotFoundError(InputError):
    """The table has no label, outcome or count columns. It may be a matrix, or a part of a document."""


class LabelMismatchError(InputError):
    """The truth and the predictions use different labels, so either may be the wrong column."""


def build_columns_not_found_error(
    sample: TableSample, options: InputOptions, truths: Sequence[str], preds: Sequence[str]
) -> ColumnsNotFoundError:
    """Build the error for failed inference. `truths` and `preds` are the candidates by name."""
    suggestions = suggest_columns(sample, options, truths, preds)
    metric_names = _METRIC_NAMES.intersection(map(normalize_name, sample.names))
    if len(metric_names) > 1 and not (suggestions or truths or preds):
        return ColumnsNotFoundError(
            f"The columns {format_list(sample.names, 10)} contain metrics, not items. Pass the true and "
            "predicted label of each item, or the confusion matrix."
        )
    missing_roles = " and no ".join(role for role, names in (("truth", truths), ("pred", preds)) if not names)
    problem = (
        f"no {missing_roles} column" if missing_roles else "no truth and pred columns whose values match"
    )
    suggested = [suggestion.get(role) for suggestion in suggestions for role in ("truth", "pred", "outcome")]
    ranked_names = sorted(sample.names, key=lambda name: name not in (*suggested, *truths, *preds))
    cause = (
        f"Found {problem} among {format_list(ranked_names, 30)}. Name the label columns with "
        f"{format_option('truth')} and {format_option('pred')}, or a correct/wrong column with "
        f"{format_option('outcome')}."
    )
    if sample.has_header_row:
        cause += f" If the first row is data, pass {format_option('no_header', True)}."
        if _is_header_data(sample):
            suggestions = [_convert_to_no_header(sample, suggestion) for suggestion in suggestions or [{}]]
        suggestions = [*_suggest_layouts(sample, options), *suggestions]
    return ColumnsNotFoundError(cause, *suggestions)


def build_ambiguous_role_error(
    role_name: str, columns: Sequence[str], candidates: Sequence[str]
) -> InputError:
    """Build the error for several `columns` that fit one role. It suggests each of `candidates` in order."""
    return InputError(
        f"Columns {format_list(columns)} could each be the {role_name} column.",
        *({role_name: column} for column in candidates),
    )


def build_ambiguous_labels_error(pairs: Sequence[tuple[str, str]]) -> InputError:
    """Build the error for several valid (truth, pred) pairs of columns."""
    truths, preds = (list(dict.fromkeys(columns)) for columns in zip(*pairs, strict=True))
    role_name, columns = ("truth", truths) if len(truths) > 1 else ("pred", preds)
    return InputError(
        f"Columns {format_list(columns, 10)} could each be the {role_name} column.",
        *({"truth": truth, "pred": pred} for truth, pred in pairs),
    )


def build_ambiguous_frequency_error(column: str, *, prefer_item_rows: bool) -> InputError:
    """Build the error for a possible frequency column. `prefer_item_rows` suggests ignoring it first."""
    values = ["none", column] if prefer_item_rows else [column, "none"]
    return InputError(
        f"Column {quote_text(column)} may be the number of items in each row, or each row may be one item.",
        *({"frequency": value} for value in values),
    )


def suggest_columns(
    sample: TableSample, options: InputOptions, truths: Sequence[str], preds: Sequence[str]
) -> list[Suggestion]:
    """Rank the suggestions of all interpretations. `truths` and `preds` are the candidates by name."""
    columns = [column for column in find_candidate_columns(sample) if sample.get_non_empty_values(column)]
    candidates = rank_role_candidates(sample, truths, preds)
    if not (truths or preds):
        candidates = [
            entry for entry in candidates if not _are_identical_ids(sample, entry.truth, entry.pred)
        ]
    if options.truth and truths:
        candidates = [entry for entry in candidates if entry.truth in truths]
    if options.pred:
        candidates = [entry for entry in candidates if entry.pred in preds] or candidates
    labels = [entry.to_suggestion(has_threshold=options.threshold is not None) for entry in candidates]
    outcomes = [] if options.truth or options.pred else suggest_outcomes(sample, truths, columns)
    # A column that a probability other than a confidence predicts is a truth, even if it is named "outcome".
    predicted_columns = {
        entry.truth
        for entry in candidates
        if entry.is_significant and entry.is_probability and not has_any_word(entry.pred, _CONFIDENCE_WORDS)
    }
    named_outcomes = [name for name in outcomes if is_possible_outcome_name(name)]
    if truths or preds or any(entry.is_significant for entry in candidates):
        outcomes = named_outcomes  # next to labels, any other binary column is probably a feature

    def precedes_labels(name: str) -> bool:
        if is_correctness_name(name) and not preds:
            return True
        has_named_labels = bool(truths or preds) and any(not entry.is_probability for entry in candidates)
        return name in named_outcomes and name not in predicted_columns and not has_named_labels

    outcomes.sort(key=lambda name: not is_correctness_name(name))
    suggestions: list[Suggestion] = [{"outcome": name} for name in outcomes if precedes_labels(name)]
    suggestions += [*labels, *({"outcome": name} for name in outcomes if not precedes_labels(name))]
    return suggestions


def _are_identical_ids(sample: TableSample, column: str, other_column: str) -> bool:
    """Two copies of an id list, such as the submitted and the completed ids, would give no errors."""
    values = sample.get_values(column)
    return len(set(values)) == len(values) and values == sample.get_values(other_column)


def convert_to_comparisons(suggestions: Sequence[Suggestion], options: InputOptions) -> list[Suggestion]:
    """Adapt `suggestions` to a comparison within one table, where selecting one model resolves nothing.

    Those that differ only in the model's column are merged. A filter on a column also yields `model`.
    """
    has_several_models = any(len(getattr(options, name)) > 1 for name in _MODEL_OPTIONS)
    converted: list[Suggestion] = []
    for suggestion in suggestions:
        name = next((name for name in _MODEL_OPTIONS if suggestion.get(name)), None)
        if name is None:
            filtered_columns = [str(text).partition("=")[0] for text in as_list(suggestion.get("where"))]
            if not has_several_models:
                converted += [{"model": column} for column in filtered_columns if column not in options.where]
            converted.append(suggestion)
            continue
        group = [other for other in suggestions if {**other, name: None} == {**suggestion, name: None}]
        columns = list(dict.fromkeys(column for other in group for column in as_list(other.get(name))))
        merged = {**suggestion, name: columns if len(columns) > 1 else suggestion[name]}
        if merged not in converted:
            converted.append(merged)
    return sorted(converted, key=lambda suggestion: "model" not in suggestion)


def suggest_label_pairs(sample: TableSample, truths: Sequence[str], preds: Sequence[str]) -> list[Suggestion]:
    """Suggest the (truth, pred) pairs of label columns, the most probable first."""
    candidates = rank_role_candidates(sample, truths, preds)
    return [entry.to_suggestion(has_threshold=False) for entry in candidates if not entry.is_probability]


def suggest_outcomes(sample: TableSample, truths: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that contain outcomes, ranked by name."""
    outcomes = [name for name in columns if name not in truths and contains_mostly_outcomes(sample, name)]
    # Binary features, and constants such as a trial index, unless the name or a value is explicit.
    has_models = len(outcomes) >= MIN_MODEL_COLUMNS  # one of them may be always correct
    has_features = 1 < len(outcomes) < len(columns) - 1
    outcomes = [
        name
        for name in outcomes
        if is_possible_outcome_name(name)
        or contains_explicit_outcomes(sample, name)
        or not (
            has_features
            or (len(sample.names) > 1 and not has_models and sample.count_distinct_values(name) == 1)
        )
    ]
    outcomes.sort(key=lambda name: (not is_possible_outcome_name(name), is_error_indicator_name(name)))
    return outcomes


def find_score_columns(sample: TableSample, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that are named as a score or a prediction, and contain probabilities."""
    return [name for name in columns if is_score_name(name) and contains_probabilities(sample, name)]


def find_outcome_columns(sample: TableSample) -> list[str]:
    """Return the columns, such as passed_check or success, that may be an outcome in which 1 is correct."""
    candidates = filter(is_possible_outcome_name, sample.names)
    return [
        name for name in candidates if not is_error_indicator_name(name) and contains_outcomes(sample, name)
    ]


def find_id_columns(sample: TableSample) -> list[str]:
    """Return at most one column: the first input column whose sampled values are all distinct."""
    for name in find_candidate_columns(sample):
        is_unique = sample.count_distinct_values(name) == len(sample.get_values(name)) > 9
        if is_unique and not contains_scores(sample, name):
            is_input = name == sample.names[0] or is_input_name(name) or has_any_word(name, {"id"})
            if is_input and not (match_truth_name(name) or match_pred_name(name)):
                return [name]
    return []


def find_shared_keys(samples: Sequence[TableSample]) -> list[str]:
    """Return the columns that all `samples` have, and whose values are distinct in the last one."""
    sample = samples[-1]
    return [
        name
        for name in find_candidate_columns(sample)
        if all(name in other.names for other in samples)
        and sample.count_distinct_values(name) == len(sample.get_values(name))
        and not (contains_scores(sample, name) or match_truth_name(name) or match_pred_name(name))
    ]


def _is_header_data(sample: TableSample) -> bool:
    """Return whether the name of any column is also a valid value of that column."""
    return any(
        (parse_outcome(name) is not None and contains_outcomes(sample, name))
        or get_comparison_key(name) in map(get_comparison_key, sample.get_non_empty_values(name))
        for name in find_candidate_columns(sample)
    )


def _suggest_layouts(sample: TableSample, options: InputOptions) -> list[Suggestion]:
    """Suggest reading the file as a matrix that lacks some classes, or with spaces as delimiters."""
    row_labels = set(map(get_comparison_key, sample.get_values(sample.names[0])))
    if len(sample.names) > 1:
        return [{"matrix": True}] if row_labels.issuperset(map(get_comparison_key, sample.names[1:])) else []
    space_counts = {text.strip().count(" ") for text in (*sample.names, *sample.get_values(sample.names[0]))}
    return (
        [{"delimiter": " "}]
        if len(space_counts) == 1 and 0 not in space_counts and not options.delimiter
        else []
    )


def _convert_to_no_header(sample: TableSample, suggestion: Suggestion) -> Suggestion:
    column_numbers = {name: str(number) for number, name in enumerate(sample.names, 1)}
    options = {option: column_numbers.get(str(value), value) for option, value in suggestion.items()}
    return {"no_header": True, **options}


class LabelDistribution:
    """The item counts of each class in the truth and in one model's predictions, named `pred_name`."""

    def __init__(self, labels: Labels, item_counts: Ints, pred_name: str) -> None:
        class_count = len(labels.classes)
        self._labels, self._item_counts, self._quoted_name = labels, item_counts, quote_text(pred_name)
        self._truth_counts = sum_by(labels.truth, item_counts, class_count)
        self._pred_counts = sum_by(labels.pred, item_counts, class_count + 1)[:class_count]
        self._is_pred_only = (self._pred_counts > 0) & (self._truth_counts == 0)
        self._is_truth_only = (self._truth_counts > 0) & (self._pred_counts == 0)

    @property
    def is_disjoint(self) -> bool:
        """Whether there are predictions, and none of them is a true class."""
        return bool(self._pred_counts.any() and not (self._truth_counts * self._pred_counts).any())

    def validate_overlap(self) -> None:
        """Raise LabelMismatchError if the two columns do not appear to encode the same classes."""
        if not self._is_pred_only.any() and not self._is_truth_only.any():
            return
        truths, preds = self._get_classes(self._truth_counts > 0), self._get_classes(self._pred_counts > 0)
        exact_option = format_option("labels", "exact")
        if self._are_scores(self._pred_counts, truths):
            are_probabilities = len(truths) <= 2 and all(0 <= float(label) <= 1 for label in preds)
            raise LabelMismatchError(
                f"Column {self._quoted_name} contains scores, such as "
                f"{format_list(self._get_classes(self._is_pred_only), 3)}. Pass {format_option('threshold')} "
                f"to convert them to labels, or {exact_option} if they are labels.",
                *([{"threshold": 0.5}] if are_probabilities else []),
            )
        if len(preds) <= 2 and self._are_scores(self._truth_counts, preds):
            raise LabelMismatchError(
                f"The truth contains scores, such as {format_list(truths, 3)}, not labels. "
                f"{format_option('truth')} and {format_option('pred')} may be swapped."
            )
        if self.is_disjoint or (len(truths) == len(preds) and self._has_different_encodings(len(truths))):
            problem = "No label is shared" if self.is_disjoint else "The classes appear to have two encodings"
            raise LabelMismatchError(
                f"{problem}: the truth has {format_list(truths)}, and {self._quoted_name} has "
                f"{format_list(preds)}. Rename labels with {format_option('map_truth')} or "
                f"{format_option('map_pred')}, or pass {exact_option} if they are different classes.",
                *self._suggest_label_map(),
            )
        unknown_counts = self._pred_counts[self._is_pred_only]
        is_mostly_unknown = unknown_counts.sum() > 0.8 * self._pred_counts.sum()
        if is_mostly_unknown and len(unknown_counts) > max(20, 2 * len(truths)):
            raise LabelMismatchError(
                f"Column {self._quoted_name} has {len(preds):,} distinct values, and few are among the "
                f"truth's {len(truths):,}. It may be an id or free text. Select another column with "
                f"{format_option('pred')}, or pass {exact_option}."
            )

    def get_notes(self) -> list[str]:
        """Return notes on classes that occur only in predictions, or that resemble a missing value."""
        notes = []
        unknown_labels = self._get_classes(self._is_pred_only)
        if unknown_labels:
            class_count = format_count(len(unknown_labels), "class", "classes")
            notes.append(f"{class_count} seen only in predictions: {format_list(unknown_labels)}.")
        tokens = list(filter(is_missing_token, self._get_classes(self._truth_counts > 0)))
        if tokens:
            notes.append(
                f"Read {format_list(tokens)} as a class; if it denotes a missing value, declare it with "
                f"{format_option('na')}."
            )
        return notes

    def _get_classes(self, mask: Bools) -> list[str]:
        return [self._labels.classes[index] for index in np.flatnonzero(mask).tolist()]

    def _are_scores(self, class_counts: Floats, other_labels: Sequence[str]) -> bool:
        """Return whether one column has fractional numbers, while the other (`other_labels`) has none."""
        labels = self._get_classes(class_counts > 0)
        if any(map(is_fractional_text, other_labels)) or not all(map(is_number_text, labels)):
            return False
        fractional_count = class_counts[class_counts > 0] @ np.array(list(map(is_fractional_text, labels)))
        proportion = fractional_count / max(class_counts.sum(), 1)
        return bool(proportion > (0 if len(other_labels) <= 2 else 0.5))

    def _has_different_encodings(self, class_count: int) -> bool:
        """Return whether accuracy is below chance, or every class that one column lacks is frequent."""
        correct_count = int(self._item_counts[self._labels.truth == self._labels.pred].sum())
        unmatched_counts = (self._truth_counts + self._pred_counts)[self._is_truth_only | self._is_pred_only]
        return bool(correct_count * class_count < self._pred_counts.sum() or unmatched_counts.min() >= 20)

    def _suggest_label_map(self) -> list[Suggestion]:
        """Map the i-th predicted label to the i-th true class, if that class is the likeliest to get it."""
        has_truth, has_pred = self._truth_counts > 0, self._pred_counts > 0
        truths, preds = self._get_classes(has_truth), self._get_classes(has_pred)
        if not 2 <= len(truths) == len(preds) <= 30 or any(
            {",", "="} & set(label) for label in truths + preds
        ):
            return []
        is_small = self._item_counts.sum() < 20
        if not self.is_disjoint and is_small:
            return []  # a small sample may fit a wrong mapping by chance
        size = len(self._labels.classes) + 1
        matrix = sum_by(self._labels.truth * size + self._labels.pred, self._item_counts, size**2)
        rates = matrix.reshape(size, size)[np.ix_(has_truth, has_pred)] / self._truth_counts[has_truth, None]
        if (rates.argmax(axis=0) != np.arange(len(truths))).any():
            return []
        if self.is_disjoint and not is_small and np.count_nonzero(rates) == len(truths):
            return []  # with no error, the truth column may be the name of the predicted class
        return [{"map_pred": ",".join(f"{pred}={truth}" for pred, truth in zip(preds, truths, strict=True))}]
