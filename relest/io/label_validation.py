"""Consistency checks on encoded labels: between joined inputs, and between redundant columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from relest.counts import Bools, Counts, Ints, group_cells
from relest.exceptions import InputError, Suggestion, format_option, quote_text
from relest.io.aggregated_data import AggregatedData
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import (
    contains_outcomes,
    is_possible_outcome_name,
    is_row_index_name,
    match_truth_name,
    measure_agreement,
)
from relest.io.labels import MISSING_LABEL
from relest.io.outcomes import INVALID_CREDIT, parse_credits
from relest.io.roles import TRUTH, ColumnKey, Role
from relest.io.suggestions import (
    MIN_MODEL_COLUMNS,
    LabelDistribution,
    LabelMismatchError,
    build_ambiguous_labels_error,
    find_id_columns,
    find_outcome_columns,
    suggest_label_pairs,
)
from relest.io.types import LoadSpec
from relest.io.values import (
    EXPLICIT_OUTCOME_WORDS,
    clean_text,
    get_comparison_key,
    is_missing_token,
    normalize_number,
    parse_outcome,
)
from relest.options import InputOptions

_MISSING_CODE = -1


def validate_pairing(data: AggregatedData, codes: Mapping[ColumnKey, Ints]) -> None:
    """Check that joined rows are the same items. `codes` holds each label column's class codes."""
    truth_keys = data.get_keys(Role.TRUTH)
    truths = [codes[key] for key in truth_keys]
    if len(truths) > 1:
        # A failed call may be saved with neither truth nor prediction.
        empty_masks = [
            np.all(
                [codes[key] == MISSING_LABEL for key in codes if key.input_index == truth.input_index], axis=0
            )
            for truth in truth_keys
        ]
        _require_equal_values(data, "truth", truths, empty_masks)
    conflicts = {}
    for name in ("truth", "cluster"):
        conflicts[name] = _encode_loosely(
            data, [key for key in data.get_keys(Role.CONFLICT) if key.name == name]
        )
        _require_equal_values(
            data, name, conflicts[name], [column == _MISSING_CODE for column in conflicts[name]]
        )
    if data.schema.is_order_unverified:
        _verify_row_order(data, truths or conflicts["truth"])


def _encode_loosely(data: AggregatedData, keys: Sequence[ColumnKey]) -> list[Ints]:
    """Encode several columns with shared codes, which are equal wherever the texts may mean the same."""
    codes: dict[object, int] = {}

    def encode_text(text: str) -> int:
        text = normalize_number(clean_text(text), data.value_format.decimal_comma)
        if not text or is_missing_token(text):
            return _MISSING_CODE
        return codes.setdefault(get_comparison_key(text), len(codes))

    return [data.map_texts(key, encode_text) for key in keys]


def _require_equal_values(
    data: AggregatedData, role_name: str, columns: Sequence[Ints], exempt_masks: Sequence[Bools]
) -> None:
    if len(columns) < 2:
        return
    differs = np.any((np.array(columns) != np.max(columns, axis=0)) & ~np.array(exempt_masks), axis=0)
    if not differs.any():
        return
    item_count, examples = data.format_item_count(differs), data.format_example_ids(differs)
    hint = f"For different test sets, use `compare` with {format_option('unpaired', True)}."
    if data.schema.is_order_unverified:
        raise InputError(
            f"Without ids, rows pair by position, but the {role_name} differs for {item_count}, such as in "
            f"rows {examples}. Name an id column with {format_option('id')}. {hint}"
        )
    raise InputError(
        f"The {role_name} differs between the inputs for {item_count}, such as ids {examples}. {hint}"
    )


def _verify_row_order(data: AggregatedData, truths: Sequence[Ints]) -> None:
    """Truths that agree row by row show that the inputs have the same order, unless they are sorted."""
    hint = (
        f"Name an id column with {format_option('id')}, or pass {format_option('id', 'row')} if the rows are "
        "in the same order."
    )
    suggestions = [{"id": name} for name in (*find_id_columns(data.schema.tables[0].sample), "row")]
    if len(truths) < len(data.get_keys(Role.PRESENT)):
        raise InputError(
            f"The inputs have no ids, and no truths to verify their row order. {hint}", *suggestions
        )
    groups, first_cells = group_cells([truths[0] + 1])
    first_rows, last_rows = np.full(len(first_cells), np.inf), np.zeros(len(first_cells))
    np.minimum.at(first_rows, groups, data.grouped.numbers[ColumnKey(Role.FIRST_ROW)])
    np.maximum.at(last_rows, groups, data.grouped.numbers[ColumnKey(Role.LAST_ROW)])
    order = first_rows.argsort()
    is_sorted = (last_rows[order][:-1] < first_rows[order][1:]).all()
    has_distinct_truths = len(first_cells) == data.grouped.n.sum() > 1
    if is_sorted and not has_distinct_truths:
        raise InputError(
            f"The inputs have no ids and are sorted by class, so their row order cannot be verified. {hint}",
            *suggestions,
        )


def validate_redundant_columns(
    data: AggregatedData, options: InputOptions, pred_key: ColumnKey, is_wrong: Bools, has_labels: Bools
) -> None:
    """Check that an outcome column, or a second pair of label columns, agrees with `is_wrong`."""
    truth_key, outcome_key, *alternative_keys = (
        ColumnKey(role, input_index=pred_key.input_index)
        for role in (Role.TRUTH, Role.AUXILIARY_OUTCOME, Role.ALTERNATIVE_TRUTH, Role.ALTERNATIVE_PRED)
    )
    names, n = data.source_columns, data.grouped.n
    if outcome_key in data.grouped.texts:
        credit = parse_credits(data.get_texts(outcome_key), names[outcome_key], options, data.value_format)
        credit = credit[data.grouped.texts[outcome_key].codes]
        is_binary = (credit == 0) | (credit == 1)
        is_other = (credit == INVALID_CREDIT) | ((credit > 0) & (credit < 1))
        differs = has_labels & is_binary & ((credit == 1) == is_wrong)
        if differs.any() and n[is_binary].sum() > n[is_other].sum():
            raise InputError(
                f"Column {quote_text(names[outcome_key])} and the labels disagree on "
                f"{data.format_item_count(differs)}. Name the columns to use.",
                {"outcome": names[outcome_key]},
                {"truth": names[truth_key], "pred": names[pred_key]},
            )
    if alternative_keys[1] in data.grouped.texts:
        truth, pred = _encode_loosely(data, alternative_keys)
        has_both = (truth != _MISSING_CODE) & (pred != _MISSING_CODE)
        if ((has_both != has_labels) | (has_labels & ((truth != pred) != is_wrong))).any():
            raise build_ambiguous_labels_error(
                [
                    (names[truth_key], names[pred_key]),
                    (names[alternative_keys[0]], names[alternative_keys[1]]),
                ]
            )


def validate_label_overlap(
    data: AggregatedData, options: InputOptions, spec: LoadSpec, key: ColumnKey, counts: Counts
) -> list[str]:
    """Reject predictions that do not use the truth's classes, and return notes on lesser differences."""
    if counts.labels is None or data.scores_only:
        return []
    has_several_models, model_name, column = (
        len(data.model_names) > 1,
        data.model_names[key],
        data.source_columns[key],
    )
    distribution = LabelDistribution(counts.labels, counts.n, model_name if has_several_models else column)
    is_exact, notes = data.value_format.is_exact, []
    if is_exact and options.labels is None and distribution.is_disjoint and data.has_counts_table:
        notes.append(
            f"No label is shared. Counts tables are read exactly; see {format_option('labels', 'loose')}."
        )
    if not is_exact and options.threshold is None:
        try:
            distribution.validate_overlap()
        except LabelMismatchError as error:
            suggestions = [*_suggest_other_columns(data, key), *error.fixes]
            if (
                spec.accepts_scores
                and len(options.pred) < 2
                and any("threshold" in fix for fix in error.fixes)
            ):
                suggestions.insert(0, {"pred": None, "score": column})
            raise InputError(error.cause, *suggestions) from None
    return notes + [
        f"{model_name}: {note}" if has_several_models else note for note in distribution.get_notes()
    ]


def _suggest_other_columns(data: AggregatedData, pred_key: ColumnKey) -> list[Suggestion]:
    """Suggest columns of the same table whose values do match."""
    sample, pred = data.sample, data.source_columns[pred_key]
    if sample is None or pred_key.input_index or len(data.model_names) > 1 or pred not in sample.names:
        return []
    truth = data.source_columns[TRUTH]
    outcome_columns = [data.source_columns[key] for key in data.get_keys(Role.AUXILIARY_OUTCOME)]
    if not outcome_columns:  # a column such as `match` that agrees with the labels in every sampled row
        matches = list(measure_agreement(sample, truth, pred).matches)
        outcome_columns = [
            name
            for name in find_outcome_columns(sample)
            if list(map(parse_outcome, sample.get_values(name))) == matches
        ]
    pairs = [
        pair
        for pair in suggest_label_pairs(sample, [truth], [pred])[:2]
        if pair != {"truth": truth, "pred": pred}
    ]
    return [*({"outcome": name} for name in outcome_columns), *pairs]


def reject_copied_truth(data: AggregatedData, options: InputOptions, key: ColumnKey, counts: Counts) -> None:
    """Beside a truth file, a column such as `label` may be the predictions, or a copy of the truth."""
    schema, column = data.schema, data.source_columns[key]
    if not schema.truth_table or options.pred or counts.wrong.any() or not match_truth_name(column):
        return
    has_unused_columns = any(
        name not in data.used_columns and not is_row_index_name(name)
        for name in schema.tables[0].sample.names
    )
    truth_paths = {shard.path for shard in schema.truth_table.source.shards[:1] if shard.path}
    is_truth_file = any(
        shard.path in truth_paths for table in schema.tables for shard in table.source.shards[:1]
    )
    if has_unused_columns or is_truth_file:
        raise InputError(
            f"Column {quote_text(column)} of the predictions matches the truth on every item, so it may be a "
            f"copy of the truth. Name the column of predictions with {format_option('pred')}."
        )


def reject_conflicting_truth(data: AggregatedData) -> None:
    """Beside a truth file, the predictions' own truth column must not name another of its classes."""
    if not data.schema.truth_table:
        return
    for key in data.get_keys(Role.ALTERNATIVE_TRUTH):
        truth, copy = _encode_loosely(data, [TRUTH, key])
        has_truth = truth != _MISSING_CODE
        # A column in another encoding, such as class indices beside names, shares no value.
        differs = has_truth & (copy != truth) & np.isin(copy, truth[has_truth])
        if differs.any():
            raise InputError(
                f"Column {quote_text(data.source_columns[key])} of the predictions contradicts the truth "
                f"file for {data.format_item_count(differs)}, such as ids "
                f"{data.format_example_ids(differs)}. "
                "The ids may denote different items. If the truth file corrects that column, pass "
                f"{format_option('truth', data.source_columns[TRUTH])}."
            )


def reject_merged_spellings(data: AggregatedData, options: InputOptions) -> None:
    """A counts table is read exactly, but separately counted shards may spell one value differently."""
    if options.labels or not data.has_counts_table or len(data.schema.tables[0].source.shards) < 2:
        return
    label_keys = [*data.get_keys(Role.TRUTH), *data.get_keys(Role.PRED)]
    for keys in (label_keys, *([key] for key in data.get_keys(Role.SLICE))):
        spellings: dict[object, set[str]] = {}
        for text in {text for key in keys for text in data.grouped.texts[key].names}:
            spellings.setdefault(get_comparison_key(text), set()).add(text)
        variant_groups = sorted(sorted(group) for group in spellings.values() if len(group) > 1)
        if not variant_groups or not data.value_format.is_exact:
            continue
        shard_key = ColumnKey(Role.OTHER_COLUMN)
        columns = (
            data.schema.tables[0].select_rows({shard_key: SHARD_NAME}).aggregate([shard_key, *keys]).texts
        )
        texts_by_shard: dict[int, set[str]] = {}
        for key in keys:
            for shard, code in zip(
                columns[shard_key].codes.tolist(), columns[key].codes.tolist(), strict=True
            ):
                texts_by_shard.setdefault(shard, set()).add(columns[key].names[code])
        for variants in variant_groups:
            if not any(texts.issuperset(variants) for texts in texts_by_shard.values()):
                raise InputError(
                    f"The tables contain both {quote_text(variants[0])} and {quote_text(variants[1])}. "
                    "Specify whether they are one value (loose) or two (exact).",
                    {"labels": "loose"},
                    {"labels": "exact"},
                )


def validate_outcome_polarity(
    data: AggregatedData, options: InputOptions, spec: LoadSpec, key: ColumnKey, counts: Counts
) -> list[str]:
    """In a column such as `hallucinated`, 1 may mean wrong. Reject that for a gate, or else return a note."""
    sample, column = data.sample, data.source_columns[key]
    is_declared = options.map_outcome or options.threshold is not None or options.partial_credit
    if key.role is not Role.OUTCOME or len(options.outcome) != 1 or is_declared or sample is None:
        return []
    texts = [clean_text(text) for text in data.get_texts(key)]
    codes = {parse_outcome(text): text for text in texts if text.lower() not in EXPLICIT_OUTCOME_WORDS}
    codes.pop(None, None)
    if not codes or is_possible_outcome_name(column) or data.schema.tables[0].log or data.has_counts_table:
        return []
    if sum(contains_outcomes(sample, name) for name in sample.names[:50]) >= MIN_MODEL_COLUMNS:
        return []
    if not spec.is_gate:
        return [
            f"Read 1 or true in column {quote_text(column)} as correct; see {format_option('map_outcome')}."
        ]

    def suggest_map(correct_value: bool) -> Suggestion:
        pairs = (
            f"{text}={'correct' if value == correct_value else 'wrong'}" for value, text in codes.items()
        )
        return {"map_outcome": ",".join(pairs)}

    is_mostly_true = 2 * counts.n[counts.wrong].sum() < counts.n.sum()
    raise InputError(
        f"Neither the name nor the values of column {quote_text(column)} state whether 1 or true means "
        f"correct or wrong. Specify it with {format_option('map_outcome')}.",
        *map(suggest_map, (not is_mostly_true, bool(is_mostly_true))),  # the higher error first
    )
