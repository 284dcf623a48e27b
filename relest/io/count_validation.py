"""The `validate_counts` stage: converts row counts to item counts, and excludes rows that are not items."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relest.counts import MAX_ITEM_COUNT, Bools, Factor, Floats, Ints
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.aggregated_data import TRUTH_FILE_INDEX, AggregatedData, ExclusionReason
from relest.io.call_scope import get_current_trial
from relest.io.column_profile import is_row_index_name
from relest.io.counts_table import CONFUSION_COUNTS, CORRECT_COUNT, MISSING_COUNT, TOTAL_COUNT, WRONG_COUNT
from relest.io.design_validation import validate_design
from relest.io.roles import CLUSTER, FREQUENCY, ID, SUMMARY, TRUTH, ColumnKey, Role
from relest.io.schema import suggest_unpaired
from relest.io.subtotals import exclude_margins, exclude_subtotals
from relest.io.types import LoadSpec
from relest.io.values import clean_text, normalize_number, parse_cell_count, parse_number, parse_outcome
from relest.options import InputOptions

WEIGHT_SUM_KEYS = (ColumnKey(Role.WEIGHT), ColumnKey(Role.WEIGHT_SQUARED), ColumnKey(Role.WEIGHT_CUBED))
WEIGHT_CHECK_KEY = ColumnKey(Role.WEIGHT_CHECK)

_POSITIVE, _NEGATIVE = "positive", "negative"
_PRED, _OUTCOME = ColumnKey(Role.PRED, "0"), ColumnKey(Role.OUTCOME, "0")
_VALUES_BY_COUNT_KIND = {
    "tp": {TRUTH: _POSITIVE, _PRED: _POSITIVE},
    "fp": {TRUTH: _NEGATIVE, _PRED: _POSITIVE},
    "fn": {TRUTH: _POSITIVE, _PRED: _NEGATIVE},
    "tn": {TRUTH: _NEGATIVE, _PRED: _NEGATIVE},
    CORRECT_COUNT: {_OUTCOME: "1"},
    WRONG_COUNT: {_OUTCOME: "0"},
    MISSING_COUNT: {_OUTCOME: ""},
}
_SAME_ITEMS_MAX_RATIO = (
    1.05  # rows whose totals are this close may be the same items, less a few failed calls
)


def validate_counts(data: AggregatedData, options: InputOptions, spec: LoadSpec) -> AggregatedData:
    """Return data in which `grouped.n` counts test items, and that has at least one."""
    validate_design(data, options)
    if data.input_names:
        data = _resolve_unmatched_items(data, data.input_names, options, spec)
    if options.labels:
        data = replace(data, value_format=replace(data.value_format, is_exact=options.labels == "exact"))
    data.require_items()
    if data.get_keys(Role.COUNT):
        data = _expand_count_columns(data, options)
    for step in (_apply_frequencies, exclude_margins, _exclude_summary_rows, _exclude_zero_weights):
        data = step(data)
        data.require_items()
    return data


def _resolve_unmatched_items(
    data: AggregatedData, input_names: Mapping[int, str], options: InputOptions, spec: LoadSpec
) -> AggregatedData:
    """Exclude, keep or reject the items that only some inputs of a join have."""
    for key in data.get_keys(Role.REJECTED):
        is_absent = ~data.grouped.has_value(ColumnKey(Role.PRESENT, input_index=key.input_index))
        data = data.exclude_cells(data.grouped.has_value(key) & is_absent, ExclusionReason.FILTER)
    data = _exclude_summary_rows(data)
    presence = {
        index: data.grouped.has_value(ColumnKey(Role.PRESENT, input_index=index)) for index in input_names
    }
    is_shared = np.asarray(np.all(list(presence.values()), axis=0))
    if is_shared.all():
        return data
    trial = get_current_trial()
    if trial and trial.is_truncated:  # the unmatched items may be in the rows that were not read
        return data.exclude_cells(~is_shared, ExclusionReason.NOT_SHARED)
    if not data.schema.has_ids:
        sizes = (
            f"{name} has {data.grouped.n[presence[index]].sum():,}" for index, name in input_names.items()
        )
        raise InputError(
            f"Rows cannot be paired by position: {' and '.join(sizes)}. Name an id column with "
            f"{format_option('id')}, unless these are different test sets.",
            *suggest_unpaired(spec),
        )
    if not is_shared.any():
        examples = (
            f"{input_names[index]} has {data.format_example_ids(presence[index])}"
            for index in [*presence][-2:]
        )
        raise InputError(f"No id is shared: {', and '.join(examples)}.", *suggest_unpaired(spec))
    if options.common:
        return data.exclude_cells(~is_shared, ExclusionReason.NOT_SHARED)
    if TRUTH_FILE_INDEX in presence:  # an item that only the truth file has is a missing prediction
        return data.exclude_cells(~presence[TRUTH_FILE_INDEX], ExclusionReason.NOT_IN_TRUTH_FILE)
    if spec.has_baseline and options.missing == "wrong":  # likewise for an item that only one model has
        return data
    _reject_unequal_trials(data, is_shared, spec)
    incomplete_names = [name for index, name in input_names.items() if not presence[index].all()]
    raise InputError(
        f"The ids do not match: {data.format_item_count(~is_shared)}, such as "
        f"{data.format_example_ids(~is_shared)}, missing from {format_list(incomplete_names)}. "
        f"{format_option('common', True)} keeps the items that every model has.",
        # Keeping only the shared items would pass a run that crashed on the hard ones.
        *([{"missing": "wrong"}] if spec.has_baseline and not presence[max(presence)].all() else []),
        {"common": True},
        *suggest_unpaired(spec),
    )


def _reject_unequal_trials(data: AggregatedData, is_shared: Bools, spec: LoadSpec) -> None:
    if CLUSTER not in data.grouped.texts or data.source_columns[CLUSTER] != data.source_columns[ID]:
        return
    shared_trial_counts = data.grouped.texts[CLUSTER].sum_by_name(data.grouped.n * is_shared)
    if np.ptp(shared_trial_counts) == 0:
        raise InputError(
            "The runs have the same questions, but not the same number of trials. "
            f"{format_option('common', True)} pairs the first {int(shared_trial_counts[0]):,} of each, and "
            "excludes the rest.",
            {"common": True},
            *suggest_unpaired(spec),
        )


def _expand_count_columns(data: AggregatedData, options: InputOptions) -> AggregatedData:
    """Replace each row of counts, such as correct and wrong, with one cell for each non-zero count."""
    for name in options.specified_names:
        if name in ("weight", "threshold", "partial_credit", "map_outcome", "judge", "score"):
            raise InputError(f"{format_option(name)} does not apply to rows that hold counts.")
    data = _exclude_count_summaries(data)
    if options.id != "none":
        data = exclude_subtotals(data)
    kinds, counts = _parse_count_columns(data)
    _validate_item_count(counts.sum(axis=1, dtype=float) * data.grouped.n)
    if options.id != "none":
        _reject_overlapping_rows(data, counts, options)
    cells, kind_indices = np.nonzero(counts)
    grouped, values = data.grouped.take(cells), [_VALUES_BY_COUNT_KIND[kind] for kind in kinds]
    texts = {
        key: column for key, column in grouped.texts.items() if key.role not in (Role.COUNT, Role.SUMMARY)
    }
    new_keys = list(values[0])
    texts |= {
        key: Factor.from_texts([values[index][key] for index in kind_indices.tolist()]) for key in new_keys
    }
    is_first_of_row = np.diff(cells, prepend=-1) > 0  # a row is counted once, however many cells it yields
    return replace(
        data,
        grouped=replace(grouped, texts=texts, n=grouped.n * counts[cells, kind_indices]),
        cell_row_counts=data.cell_row_counts[cells] * is_first_of_row,
        source_columns={**data.source_columns, **dict.fromkeys(new_keys, "")},
        model_names={new_keys[-1]: next(iter(data.model_names.values()))},
        value_format=replace(data.value_format, is_exact=True),
        positive_label=_POSITIVE if TRUTH in new_keys else None,
    )


def _exclude_count_summaries(data: AggregatedData) -> AggregatedData:
    has_summary_column = SUMMARY in data.grouped.texts
    if has_summary_column:  # ALL is also a leukaemia, so that row must pass the test for sums below
        is_summary = data.map_texts(SUMMARY, lambda word: word.lower() not in ("", "all"))
        data = data.exclude_cells(is_summary, ExclusionReason.TOTALS)
    data.require_items()
    data = data.exclude_cells(_parse_count_columns(data)[1].sum(axis=1) == 0, ExclusionReason.ZERO_COUNT)
    data.require_items()
    if has_summary_column:
        is_total = _find_total_rows(_parse_count_columns(data)[1], data.grouped.n)
        data = data.exclude_cells(data.grouped.has_value(SUMMARY) & is_total, ExclusionReason.TOTALS)
    data.require_items()
    return data


def _parse_count_columns(data: AggregatedData) -> tuple[list[str], Ints]:
    """Return the kinds of count, and an array of shape (cells, kinds). A total implies the absent kind."""
    counts: dict[str, Ints] = {}
    for key in data.get_keys(Role.COUNT):
        kind = key.name.partition(" ")[0]
        counts[kind] = counts.get(kind, 0) + _parse_counts(data, key)
    if TOTAL_COUNT in counts and not counts.keys() >= set(CONFUSION_COUNTS):
        remainder = counts.pop(TOTAL_COUNT) - sum(
            counts.get(kind, 0) for kind in (CORRECT_COUNT, WRONG_COUNT, MISSING_COUNT)
        )
        if (remainder < 0).any():
            raise InputError("In some row, the correct and the wrong items sum to more than the total.")
        kind = next((kind for kind in (CORRECT_COUNT, WRONG_COUNT) if kind not in counts), MISSING_COUNT)
        counts[kind] = counts.get(kind, 0) + remainder
    return list(counts), np.array(list(counts.values())).T


def _parse_counts(data: AggregatedData, key: ColumnKey) -> Ints:
    location = f"column {quote_text(data.source_columns[key])}"
    return data.map_texts(key, lambda text: parse_cell_count(text, location, data.value_format.decimal_comma))


def _validate_item_count(item_counts: Floats) -> None:
    if item_counts.sum() > MAX_ITEM_COUNT:
        raise InputError(f"The input holds over {MAX_ITEM_COUNT:,} items, which is the limit.")


def _find_total_rows(counts: Ints, row_counts: Ints) -> Bools:
    """Return the mask of the cells whose counts equal the sum of all other rows."""
    return np.asarray((2 * counts == row_counts @ counts).all(axis=1))


def _is_cumulative(counts: Ints) -> bool:
    """Return whether each row adds a batch of the same size to the previous one. The last may be smaller."""
    batches = np.diff(counts[counts.sum(axis=1).argsort()], axis=0, prepend=0)
    return len(counts) > 2 and bool((batches >= 0).all()) and len(set(batches[:-1].sum(axis=1).tolist())) == 1


def _reject_overlapping_rows(data: AggregatedData, counts: Ints, options: InputOptions) -> None:
    """Rows can be summed only if their items are disjoint, unlike rows for each model, class or threshold."""
    row_count, totals, ignore_ids = data.grouped.n.sum(), counts.sum(axis=1), format_option("id", "none")
    if row_count < 2:
        return
    if row_count > 2 and _find_total_rows(counts, data.grouped.n).any():
        raise InputError(
            f"One row of counts is the sum of the others. Remove it, or pass {ignore_ids} if it is not a "
            "total."
        )
    if _is_cumulative(counts):
        raise InputError(
            "The rows look like running totals, so their sum would count items repeatedly. Keep only the "
            f"last row, or pass {ignore_ids} if each has distinct items."
        )
    if CLUSTER in data.grouped.texts or data.get_keys(Role.SLICE) or data.get_keys(Role.STRATUM):
        return
    id_column = data.source_columns.get(ID)
    if id_column is not None and not is_row_index_name(id_column):
        raise InputError(
            f"Each row of counts has an id in {quote_text(id_column)}, so it may hold the trials of one "
            "item. Those are not independent.",
            {"cluster": id_column},
            {"id": "none"},
        )
    if totals.max() > _SAME_ITEMS_MAX_RATIO * totals.min():
        return
    sample, count_columns = (
        data.schema.tables[0].sample,
        {data.source_columns[key] for key in data.get_keys(Role.COUNT)},
    )
    values_by_column = {
        name: sample.get_non_empty_values(name) for name in sample.names if name not in count_columns
    }
    filters = [
        {"where": f"{name}={values[0]}"} for name, values in values_by_column.items() if len(set(values)) > 1
    ]
    raise InputError(
        f"Every row counts about {totals[0]:,} items, so they may be the same items under different models, "
        f"classes or thresholds. Keep one row, or pass {ignore_ids} if each row has distinct items.",
        *([] if options.where else filters[:1]),
        {"id": "none"},
    )


def _apply_frequencies(data: AggregatedData) -> AggregatedData:
    grouped = data.grouped
    if FREQUENCY not in grouped.texts:
        return data
    frequencies = _parse_counts(data, FREQUENCY)
    _validate_item_count(grouped.n * frequencies.astype(float))
    numbers, (total_key, squares_key, _) = dict(grouped.numbers), WEIGHT_SUM_KEYS
    # A counts table has a separate column for each power, and those hold sums already.
    if total_key in numbers and data.source_columns[total_key] == data.source_columns[squares_key]:
        numbers |= {key: numbers[key] * frequencies for key in WEIGHT_SUM_KEYS}
    data = replace(data, grouped=replace(grouped, n=grouped.n * frequencies, numbers=numbers))
    return data.exclude_cells(data.grouped.n == 0, ExclusionReason.ZERO_COUNT)


def _exclude_summary_rows(data: AggregatedData) -> AggregatedData:
    """Exclude rows such as "mean,0.9" or "Total,,100", but not an item that has such a name."""
    for key in data.get_keys(Role.SUMMARY):
        is_summary, n = data.grouped.has_value(key), data.grouped.n
        if FREQUENCY in data.grouped.texts:
            is_summary &= 2 * n[is_summary].sum() == n.sum()
        elif is_summary.any():
            is_summary &= ~_find_plausible_items(data, key.input_index, ~is_summary)
        data = data.exclude_cells(is_summary, ExclusionReason.TOTALS)
    return _exclude_total_class(data) if len(data.grouped.n) else data


def _find_plausible_items(data: AggregatedData, input_index: int, is_ordinary: Bools) -> Bools:
    """Mask the cells with a truth that ordinary rows have, or a binary outcome that is not their mean."""
    keys = (key for key in data.grouped.texts if key.input_index == input_index)
    key = next((key for key in keys if key.role in (Role.TRUTH, Role.OUTCOME)), None)
    if key is None:
        return np.zeros(len(is_ordinary), bool)
    values = data.map_texts(
        key, lambda text: normalize_number(clean_text(text), data.value_format.decimal_comma)
    )
    ordinary_values = set(values[is_ordinary].tolist()) - {""}
    if key.role is Role.TRUTH:
        return np.isin(values, list(ordinary_values))
    ordinary_outcomes = set(map(parse_outcome, ordinary_values))
    outcomes = map(parse_outcome, values.tolist())
    return np.array([outcome is not None and ordinary_outcomes != {outcome} for outcome in outcomes])


def _exclude_total_class(data: AggregatedData) -> AggregatedData:
    """Exclude a row whose truth is "Total". A real class of that name has predictions, or other items."""
    grouped = data.grouped
    if TRUTH not in grouped.texts or _PRED not in grouped.texts or data.value_format.is_exact:
        return data
    is_total: Bools = data.map_texts(TRUTH, lambda text: text.strip().lower() in ("total", "grand total"))
    if is_total.sum() != 1:
        return data
    item_count = grouped.n[is_total].sum()
    (prediction,) = data.map_texts(_PRED, lambda text: clean_text(text).lower())[is_total]
    is_sum_of_others = FREQUENCY in grouped.texts and 2 * item_count == grouped.n.sum()
    if (is_sum_of_others and prediction in ("", "total")) or (item_count == 1 and not prediction):
        return data.exclude_cells(is_total, ExclusionReason.TOTALS)
    return data


def _exclude_zero_weights(data: AggregatedData) -> AggregatedData:
    def is_zero(check_result: str) -> bool:  # an invalid weight is "=" followed by its text
        return (
            parse_number(normalize_number(clean_text(check_result[1:]), data.value_format.decimal_comma)) == 0
        )

    if WEIGHT_CHECK_KEY not in data.grouped.texts:
        return data
    return data.exclude_cells(data.map_texts(WEIGHT_CHECK_KEY, is_zero), ExclusionReason.ZERO_WEIGHT)
