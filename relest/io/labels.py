"""Encode the distinct texts of the truth and prediction columns as class indices.

Every step maps immutable `LabelColumn`s to new ones, and costs time in the number of distinct texts only.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Ints
from relest.exceptions import InputError, format_count, format_list, format_option, quote_text
from relest.io.label_column import LabelColumn
from relest.io.list_labels import normalize_lists
from relest.io.placeholders import reject_empty_answers, reject_placeholders
from relest.io.values import (
    BOOLEANS,
    ValueFormat,
    clean_text,
    find_matching_indices,
    get_comparison_key,
    get_spelling_key,
    is_missing_token,
    is_number_text,
    normalize_number,
    parse_number,
    sort_naturally,
)
from relest.options import InputOptions

MISSING_LABEL = -1


@dataclass(frozen=True, eq=False)
class EncodedLabels:
    """The classes, and the class index or MISSING_LABEL of each cell of each column, truth columns first."""

    classes: list[str]
    codes: tuple[Ints, ...]
    is_multilabel: bool
    notes: tuple[str, ...]


def encode_label_columns(
    truth_columns: Sequence[LabelColumn],
    pred_columns: Sequence[LabelColumn],
    item_counts: Ints,
    options: InputOptions,
    value_format: ValueFormat,
) -> EncodedLabels:
    """Normalize the labels of all columns, and encode them with one list of classes.

    `item_counts` is the number of items in each cell. With `options.threshold`, the labels of `pred_columns`
    are "1" for a score at or above the threshold and "0" for a score below it.
    """
    columns, truth_count = [*truth_columns, *pred_columns], len(truth_columns)
    list_note = None
    if not value_format.is_exact:
        if options.threshold is None:
            reject_empty_answers(truth_columns[0], pred_columns, item_counts, options)
        columns, list_note = normalize_lists(columns, truth_count, options)
    columns = [_normalize_labels(column, options, value_format) for column in columns]
    truths, preds = columns[:truth_count], columns[truth_count:]
    if options.labels != "exact":
        truths = [_resolve_missing_truth(column, preds, options, value_format) for column in truths]

    preds, thresholded_preds = (preds, []) if options.threshold is None else ([], preds)
    truths, truth_notes = _apply_label_map(truths, options.map_truth, value_format)
    preds, pred_notes = _apply_label_map(preds, options.map_pred, value_format)
    columns, spelling_note = truths + preds, None
    if not value_format.is_exact:
        reject_placeholders(truths[0], preds or thresholded_preds, item_counts, options)
        true_labels = _collect_labels(truths)
        preds = [_resolve_missing_preds(column, true_labels) for column in preds]
        preds = _strip_default_label_prefix(preds, true_labels)
        columns, spelling_note = _merge_spellings(_normalize_booleans(truths + preds), options)
    truths = columns[:truth_count]
    columns += [_decode_thresholded(column, truths, item_counts, options) for column in thresholded_preds]

    classes = sort_naturally(_collect_labels(columns))
    class_indices = {label: index for index, label in enumerate(classes)} | {"": MISSING_LABEL}
    codes = tuple(
        np.array([class_indices[label] for label in column.labels], np.int32)[column.codes]
        for column in columns
    )
    notes = tuple(filter(None, [list_note, *truth_notes, *pred_notes, spelling_note]))
    return EncodedLabels(classes, codes, is_multilabel=list_note is not None, notes=notes)


def _collect_labels(columns: Iterable[LabelColumn]) -> set[str]:
    return set().union(*(column.distinct_labels for column in columns))


def _normalize_labels(column: LabelColumn, options: InputOptions, value_format: ValueFormat) -> LabelColumn:
    missing_labels = set(map(value_format.normalize_text, options.na))
    labels = map(value_format.normalize_text, column.labels)
    return replace(column, labels=["" if label in missing_labels else label for label in labels])


def _resolve_missing_truth(
    truth: LabelColumn, preds: Sequence[LabelColumn], options: InputOptions, value_format: ValueFormat
) -> LabelColumn:
    """Among numeric labels, NA is missing. Among text labels it is ambiguous: it may denote Namibia."""
    tokens = set(filter(is_missing_token, truth.distinct_labels)) - options.map_truth.keys()
    if not tokens:
        return truth
    other_labels = truth.distinct_labels - tokens
    if not other_labels:
        other_labels = {label for label in _collect_labels(preds) if not is_missing_token(label)}
    is_numeric = bool(other_labels) and all(
        label.lower() in BOOLEANS or is_number_text(label) for label in other_labels
    )
    missing_tokens: set[str] = set()
    ambiguous_tokens: set[str] = set()
    if value_format.is_exact:  # a counts table has only classes, unless an SQL engine wrote a NULL
        ambiguous_tokens = tokens if is_numeric else set()
    elif is_numeric:
        missing_tokens = tokens
    else:
        missing_tokens = {token for token in tokens if token.endswith(":?")}  # Weka's format
        ambiguous_tokens = set() if value_format.quotes_all_text else tokens - missing_tokens - {"None"}
    if ambiguous_tokens:
        raise InputError(
            f"The truth column {quote_text(truth.name)} contains {format_list(sorted(ambiguous_tokens))}, "
            "which may be a missing value or a class.",
            {"na": [*options.na, *sorted(ambiguous_tokens)]},
            {"labels": "exact"},
        )
    return truth.rename_labels(dict.fromkeys(missing_tokens, ""))


def _resolve_missing_preds(pred: LabelColumn, true_labels: set[str]) -> LabelColumn:
    """A prediction such as NULL or None is missing, unless it is a true class."""
    true_keys = set(map(get_spelling_key, true_labels))
    tokens = filter(is_missing_token, pred.distinct_labels)
    return pred.rename_labels({token: "" for token in tokens if get_spelling_key(token) not in true_keys})


def _apply_label_map(
    columns: list[LabelColumn], label_map: Mapping[str, str], value_format: ValueFormat
) -> tuple[list[LabelColumn], list[str]]:
    """Return the renamed columns, and a note for each column in which `label_map` matches no label."""
    if not label_map:
        return columns, []
    renamed_columns, notes = [], []
    for column in columns:
        labels = set(column.labels)  # an empty source maps the missing values
        unmapped_labels = sorted(labels - label_map.keys())
        mapping: dict[str, str] = {}
        for source, target in label_map.items():
            matches = [source]
            if source not in labels and not value_format.is_exact:
                matches = [unmapped_labels[index] for index in find_matching_indices(source, unmapped_labels)]
            target = clean_text(target)
            mapping |= dict.fromkeys(matches, target if value_format.is_exact else normalize_number(target))
        if labels.isdisjoint(mapping):
            notes.append(
                f"The label map matched no value: column {quote_text(column.name)} contains none of "
                f"{format_list(label_map)}."
            )
        renamed_columns.append(column.rename_labels(mapping))
    return renamed_columns, notes


def _strip_default_label_prefix(preds: list[LabelColumn], true_labels: set[str]) -> list[LabelColumn]:
    """A Hugging Face model without class names outputs LABEL_3 for class 3."""
    labels = _collect_labels(preds)
    if all(map(str.isdecimal, true_labels)) and all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        mapping = {label: label.removeprefix("LABEL_") for label in labels}
        return [column.rename_labels(mapping) for column in preds]
    return preds


def _decode_thresholded(
    pred: LabelColumn, truths: Sequence[LabelColumn], item_counts: Ints, options: InputOptions
) -> LabelColumn:
    """Replace the "1" and "0" of thresholded scores by the positive and the negative class."""
    non_numeric = sorted(label for label in pred.distinct_labels - {"0", "1"} if not is_missing_token(label))
    if non_numeric:
        raise InputError(
            f"{format_option('threshold')} needs numbers, but column {quote_text(pred.name)} contains "
            f"{format_list(non_numeric, 3)}."
        )
    classes = sort_naturally(_collect_labels(truths))
    indices = find_matching_indices(options.positive or "1", classes)
    has_default_positive = set(classes) <= {"0", "1"} or set(classes) <= {"-1", "1"}
    is_unknown = len(indices) != 1 if options.positive else len(classes) <= 2 and not has_default_positive
    if is_unknown or (not indices and len(classes) > 2):
        candidates = _rank_positive_classes(pred, truths[0], item_counts)
        raise InputError(
            f"{format_option('positive')} must name the class that a high score predicts, one of "
            f"{format_list(classes)}.",
            *({"positive": label} for label in candidates if len(classes) == 2),
        )
    positive = classes.pop(indices[0]) if indices else "1"
    if len(classes) > 1:
        raise InputError(
            f"{format_option('threshold')} needs two classes, but the truth contains {quote_text(positive)} "
            f"and {format_list(classes)}. Merge the negative classes with {format_option('map_truth')}."
        )
    default_negative = "0" if positive == "1" else f"not {positive}"
    mapping = {"1": positive, "0": classes[0] if classes else default_negative}
    return replace(pred, labels=[mapping.get(label, "") for label in pred.labels])


def _rank_positive_classes(pred: LabelColumn, truth: LabelColumn, item_counts: Ints) -> list[str]:
    """Sort the first two true classes by their proportion of scores above the threshold, descending."""
    is_above = pred.find_cells(["1"])

    def get_proportion_above(label: str) -> float:
        class_counts = item_counts * truth.find_cells([label])
        return float(class_counts[is_above].sum() / max(class_counts.sum(), 1))

    return sorted(sorted(truth.distinct_labels)[:2], key=get_proportion_above, reverse=True)


# Spelling variants, such as Cat and cat


def unify_spellings(texts: Sequence[str], column_name: str, options: InputOptions) -> list[str]:
    """Map the spelling variants in a slice or filter column to one spelling, as `options.labels` specifies.

    Booleans are merged without that option, because programs write them differently.
    """
    if options.labels == "exact":
        return list(texts)
    distinct_texts = sorted(set(texts))
    if _are_booleans(distinct_texts):
        spellings = {get_comparison_key(text): text for text in reversed(distinct_texts)}
        return [spellings[get_comparison_key(text)] for text in texts]
    groups = _group_spellings(distinct_texts)
    if options.labels is None:
        _reject_mixed_spellings(column_name, set(texts), groups)
    mapping = {text: group[0] for group in groups for text in group}
    return [mapping.get(text, text) for text in texts]


def _are_booleans(texts: Collection[str]) -> bool:
    return all(text.lower() in BOOLEANS or parse_number(text) in (0, 1) for text in texts if text)


def _normalize_booleans(columns: list[LabelColumn]) -> list[LabelColumn]:
    labels = _collect_labels(columns)
    if not _are_booleans(labels):
        return columns
    mapping = {label: BOOLEANS.get(label.lower(), label) for label in labels}
    return [column.rename_labels(mapping) for column in columns]


def _merge_spellings(
    columns: list[LabelColumn], options: InputOptions
) -> tuple[list[LabelColumn], str | None]:
    """Rename each spelling variant to its spelling in the first column that has one. Also return a note."""
    groups = _group_spellings(label for column in columns for label in sorted(column.distinct_labels))
    if not groups:
        return columns, None
    if options.labels != "loose":
        for column in columns:
            _reject_mixed_spellings(column.name, column.distinct_labels, groups)
    mapping = {label: group[0] for group in groups for label in group}
    note = (
        f"Merged the spellings of {format_count(len(groups), 'label')}, such as {quote_text(groups[0][1])} "
        f"with {quote_text(groups[0][0])}; {format_option('labels', 'exact')} keeps them distinct."
    )
    return [column.rename_labels(mapping) for column in columns], note


def _group_spellings(texts: Iterable[str]) -> list[list[str]]:
    """Return the groups of two or more texts with equal spelling keys, in input order."""
    groups: dict[object, list[str]] = {}
    for text in dict.fromkeys(texts):
        groups.setdefault(get_spelling_key(text), []).append(text)
    return [group for group in groups.values() if len(group) > 1]


def _reject_mixed_spellings(column_name: str, texts: set[str], groups: list[list[str]]) -> None:
    for group in groups:
        variants = [text for text in group if text in texts]
        if len(variants) > 1:
            raise InputError(
                f"Column {quote_text(column_name)} contains both {quote_text(variants[0])} and "
                f"{quote_text(variants[1])}. Specify whether they are one value (loose) or two (exact).",
                {"labels": "loose"},
                {"labels": "exact"},
            )
