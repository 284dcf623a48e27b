"""Reject true labels that may be either a class or a missing value: placeholders, and empty answers."""

import re
from collections.abc import Sequence

import numpy as np

from relest.counts import Ints
from relest.exceptions import InputError, format_count, format_option, quote_text
from relest.io.label_column import LabelColumn
from relest.io.values import clean_text, is_number_text, is_small_integer
from relest.options import InputOptions

_SPREADSHEET_ERROR = re.compile(r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)")
_PUNCTUATION = re.compile(r"[-–—_.?*/]+")
_SENTINEL_NUMBER = re.compile(r"-[1-9][0-9]*|99+")
_EMPTY_CLASS = "(empty)"
_MIN_ITEM_COUNT = 5  # on which a rule about proportions is applied


def reject_placeholders(
    truth: LabelColumn, preds: Sequence[LabelColumn], item_counts: Ints, options: InputOptions
) -> None:
    """Reject a true label that differs in kind from all others, and that no model confuses with them."""
    labels = truth.distinct_labels
    errors = sorted(filter(_SPREADSHEET_ERROR.fullmatch, labels))
    for label in errors[:1] or _find_outliers(labels):
        is_true = truth.find_cells([label])
        is_predicted = np.any([pred.find_cells([label]) for pred in preds], axis=0)
        matches_itself = bool((is_true == is_predicted).all())
        has_placeholder_form = bool(_PUNCTUATION.fullmatch(label) or _SENTINEL_NUMBER.fullmatch(label))
        if has_placeholder_form:
            is_placeholder = not (is_predicted & ~is_true).any()
        else:  # a word among numbers, such as "other", may be a class
            is_placeholder = matches_itself and 10 * item_counts[is_true].sum() >= max(
                item_counts.sum(), 10 * 4 * _MIN_ITEM_COUNT
            )
        if not errors and not is_placeholder:
            continue
        # Dropping is safe only if it affects no other item.
        can_drop = matches_itself and not options.missing and not any("" in pred.labels for pred in preds)
        raise InputError(
            f"The truth column {quote_text(truth.name)} contains {quote_text(label)} for "
            f"{format_count(int(item_counts[is_true].sum()), 'item')}, which may be a placeholder for a "
            "missing value or a class.",
            {"na": [*options.na, *(errors or [label])], **({"missing": "drop"} if can_drop else {})},
            {"labels": "exact"},
        )


def _find_outliers(labels: set[str]) -> list[str]:
    """Return the only label that is punctuation, a word among numbers, or far from the class indices."""
    if len(labels) < 3:
        return []
    symbols = [label for label in labels if not any(map(str.isalnum, label))]
    if len(symbols) == 1 and _PUNCTUATION.fullmatch(symbols[0]):
        return symbols
    outliers = [label for label in labels if not is_small_integer(label) or _SENTINEL_NUMBER.fullmatch(label)]
    if len(outliers) != 1:
        return []
    outlier, max_index = outliers[0], max(map(int, labels - set(outliers)))
    if max_index > 2 * len(labels):  # the numbers are answers, not class indices
        return []
    if not is_number_text(outlier):
        return outliers
    is_in_scale = -max_index <= float(outlier) <= 2 * max_index  # as in a scale from -1 to 1
    is_adjacent_sentinel = outlier == "-1" and max_index > 1
    return (
        outliers if _SENTINEL_NUMBER.fullmatch(outlier) and (is_adjacent_sentinel or not is_in_scale) else []
    )


def reject_empty_answers(
    truth: LabelColumn, preds: Sequence[LabelColumn], item_counts: Ints, options: InputOptions
) -> None:
    """An empty truth is an unlabeled item among classes, but may be the expected answer among free text.

    The columns must not be normalized yet, so that NA differs from an empty cell.
    """
    blank_texts = [text for text in truth.labels if not clean_text(text)]
    if not blank_texts or "" in options.na or "" in options.map_truth or options.judge:
        return
    is_blank = truth.find_cells(blank_texts)
    true_labels = {clean_text(text).casefold() for text in truth.labels} - {""}
    is_free_text = 2 * len(true_labels) > item_counts[~is_blank].sum() >= 4 * _MIN_ITEM_COUNT
    for pred in preds:
        answers = {text: clean_text(text).casefold() for text in pred.labels if clean_text(text)}
        answered_count = item_counts[is_blank & pred.find_cells(answers)].sum()
        is_unknown = pred.find_cells(text for text, label in answers.items() if label not in true_labels)
        has_unknown_labels = item_counts[is_blank & is_unknown].sum() >= max(
            0.8 * answered_count, _MIN_ITEM_COUNT
        )
        has_known_labels = 2 * item_counts[~is_blank & is_unknown].sum() < item_counts[~is_blank].sum()
        if answered_count and (is_free_text or (has_unknown_labels and has_known_labels)):
            label_maps = {"map_truth": options.map_truth}
            if (is_blank & ~pred.find_cells(answers)).any():
                label_maps["map_pred"] = options.map_pred
            raise InputError(
                f"The truth column {quote_text(truth.name)} is empty for "
                f"{format_count(int(answered_count), 'item')} with a prediction. If the expected answer is "
                f"empty, they are errors: name that class with {format_option('map_truth')}. If they are "
                f"unlabeled, pass {format_option('na', '')}.",
                {
                    name: [
                        *(f"{source}={target}" for source, target in label_map.items()),
                        f"={_EMPTY_CLASS}",
                    ]
                    for name, label_map in label_maps.items()
                },
                {"na": [*options.na, ""]},
            )
