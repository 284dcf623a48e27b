"""Finds the rows of a table of counts that are sums of other rows, and excludes them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from relest.counts import Bools, Ints, sum_by
from relest.exceptions import InputError, format_option
from relest.io.aggregated_data import AggregatedData, ExclusionReason
from relest.io.column_profile import TableSample
from relest.io.roles import FREQUENCY, SUMMARY, SUMMARY_TEXTS, TRUTH, ColumnKey, Role
from relest.io.values import TOTAL_WORDS, clean_text, parse_cell_count

_TOTAL_LABEL = re.compile(rf"(?i)(.*[\s_-])?({'|'.join(TOTAL_WORDS)})([\s_:-].*)?|")

_Subtotals = Mapping[
    int, Sequence[int]
]  # the index of a subtotal row -> the indices of the rows that it sums


def exclude_subtotals(data: AggregatedData) -> AggregatedData:
    """Exclude the subtotals among the sampled rows, which keep the order that aggregation loses."""
    sample, count_keys = data.sample, data.get_keys(Role.COUNT)
    if sample is None or not all(data.source_columns[key] in sample.names for key in count_keys):
        return data
    count_columns = [data.source_columns[key] for key in count_keys]
    counts = np.array([_parse_counts(sample, column) for column in count_columns]).T
    if SUMMARY in data.source_columns and data.source_columns[SUMMARY] in sample.names:
        words = np.strings.lower(np.array(sample.get_values(data.source_columns[SUMMARY]), str))
        counts[np.isin(words, SUMMARY_TEXTS) & (words != "all")] = 0  # these rows are already excluded
    subtotals = _find_subtotals(sample, count_columns, counts)
    if not subtotals:
        return data

    keys = [
        *count_keys,
        *(key for key in data.get_keys(Role.SLICE) if data.source_columns[key] in sample.names),
    ]
    rows = list(
        zip(*(map(clean_text, sample.read_raw_values(data.source_columns[key])) for key in keys), strict=True)
    )
    cells = list(zip(*(data.map_texts(key, clean_text).tolist() for key in keys), strict=True))
    present_counts: Counter[tuple[str, ...]] = Counter()
    for cell, row_count in zip(cells, data.grouped.n.tolist(), strict=True):
        present_counts[cell] += row_count
    # A filter may have kept a subtotal without its terms, or the terms without their subtotal.
    subtotal_counts = Counter(
        rows[index]
        for index, terms in subtotals.items()
        if Counter([rows[index], rows[terms[0]]]) <= present_counts
    )
    excluded_counts = np.zeros_like(data.grouped.n)
    for index, cell in enumerate(cells):
        excluded_counts[index] = min(subtotal_counts[cell], data.grouped.n[index])
        subtotal_counts[cell] -= int(excluded_counts[index])
    if excluded_counts.any() and data.exclusions.read_count > len(rows):
        raise InputError(
            "Some rows of counts are subtotals of others. Remove them, or pass "
            f"{format_option('id', 'none')} if each row has distinct items.",
            {"id": "none"},
        )
    return data.exclude_rows(excluded_counts, ExclusionReason.TOTALS)


def _parse_counts(sample: TableSample, column: str) -> list[int]:
    """A value that is not a count is 0. It is rejected elsewhere, unless its row is excluded."""
    counts = []
    for text in sample.read_raw_values(column):
        try:
            counts.append(parse_cell_count(text, column, sample.decimal_comma))
        except InputError:
            counts.append(0)
    return counts


def _find_subtotals(sample: TableSample, count_columns: Sequence[str], counts: Ints) -> _Subtotals:
    """A subtotal is below or above its terms. `counts` has the shape (rows, count columns)."""
    label_columns = [sample.get_values(name) for name in sample.names if name not in count_columns]
    has_total_label = np.zeros(len(counts), bool)
    for labels in label_columns:
        if any(labels):
            has_total_label |= [_TOTAL_LABEL.fullmatch(label) is not None for label in labels]
    order = np.flatnonzero(counts.any(axis=1)).tolist()
    candidates = [
        subtotals
        for indices in (order, order[::-1])
        for subtotals in (
            _find_labeled_subtotals(counts, indices, has_total_label),
            _find_partition_subtotals(counts, indices),
        )
    ]
    return max(candidates, key=len)


def _find_labeled_subtotals(counts: Ints, indices: Sequence[int], has_total_label: Bools) -> _Subtotals:
    """Find the rows with a blank label or one such as "Total" that sum a run of the preceding rows."""
    subtotals: dict[int, list[int]] = {}
    terms: list[int] = []  # the most recent first
    for index in indices:
        is_match = (counts[terms].cumsum(axis=0) == counts[index]).all(axis=1)
        if has_total_label[index] and is_match.any():
            subtotals[index] = terms[: int(is_match.argmax()) + 1]
        else:
            terms.insert(0, index)
    # Equal neighbours are common, so a group of one row needs a larger group as evidence.
    return subtotals if any(len(group) > 1 for group in subtotals.values()) else {}


def _find_partition_subtotals(counts: Ints, indices: Sequence[int]) -> _Subtotals:
    """Without labels, one sum may be a coincidence: the table must consist of two or more summed groups."""
    grand_totals = [index for index in indices if (2 * counts[index] == counts.sum(axis=0)).all()][:1]
    subtotals: dict[int, list[int]] = {}
    group: list[int] = []
    for index in (index for index in indices if index not in grand_totals):
        if len(group) > 1 and (counts[group].sum(axis=0) == counts[index]).all():
            subtotals[index], group = group, []
        else:
            group.append(index)
    if len(subtotals) < 2 or group:
        return {}
    return {**subtotals, **{index: list(subtotals) for index in grand_totals}}


def exclude_margins(data: AggregatedData) -> AggregatedData:
    """In rows of (truth, prediction, frequency), exclude a label such as "All" that sums the others."""
    pred_key = ColumnKey(Role.PRED, "0")
    if not {FREQUENCY, TRUTH, pred_key} <= data.grouped.texts.keys() or data.has_counts_table:
        return data
    for key, other_key in ((pred_key, TRUTH), (TRUTH, pred_key)):
        is_total = data.map_texts(key, lambda text: clean_text(text).lower() in TOTAL_WORDS)
        other, n = data.grouped.texts[other_key], data.grouped.n
        differences = sum_by(other.codes, np.where(is_total, n, -n), len(other.names))
        if len(data.grouped.texts[key].names) > 2 and not differences.any():
            data = data.exclude_cells(is_total, ExclusionReason.TOTALS)
    return data
