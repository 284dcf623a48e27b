"""Encodes the columns other than labels: slices, strata, sampling weights, scores and clusters."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relest.counts import (
    Bools,
    Clusters,
    Counts,
    Factor,
    Floats,
    Ints,
    Scores,
    Weights,
    get_cell_keys,
    group_cells,
    sum_by,
)
from relest.exceptions import InputError, format_option, quote_text
from relest.io.aggregated_data import AggregatedData
from relest.io.backends.base import RowGroups
from relest.io.count_validation import WEIGHT_CHECK_KEY, WEIGHT_SUM_KEYS
from relest.io.grouping import get_score_range
from relest.io.labels import unify_spellings
from relest.io.roles import CLUSTER, STRATUM, VALID_WEIGHT, WEIGHT_RANGE, ColumnKey, Role
from relest.io.slice_values import sort_slice_values
from relest.io.types import LoadSpec
from relest.options import InputOptions

_ROUNDING_TOLERANCE = 1 + 1e-4  # for the weight sums of a counts table
_BLOCK_ROWS = 2**16  # bounds the memory of temporary arrays


def encode_slices(data: AggregatedData, options: InputOptions) -> dict[str, Factor]:
    """Return each cell's value for each slice. A slice of several columns combines their values."""
    slice_columns = data.schema.tables[0].schema.slice_columns if data.schema.tables else {}
    return {
        name: _cross_factors(
            [_encode_factor(data, ColumnKey(Role.SLICE, column), options) for column in columns]
        )
        for name, columns in slice_columns.items()
    }


def encode_stratum(data: AggregatedData, options: InputOptions) -> Factor | None:
    """Return each cell's task, after checking that every item has one."""
    if STRATUM not in data.grouped.texts:
        return None
    stratum = _encode_factor(data, STRATUM, options).drop_unused_names()
    if "" in stratum.names:
        item_count = data.format_item_count(stratum.codes == stratum.names.index(""))
        raise InputError(
            f"Column {quote_text(data.source_columns[STRATUM])} is empty for {item_count}. "
            f"{format_option('average_over')} needs a task for every item."
        )
    return stratum


def _encode_factor(data: AggregatedData, key: ColumnKey, options: InputOptions) -> Factor:
    values = list(map(data.value_format.normalize_text, data.get_texts(key)))
    if not data.value_format.is_exact:
        values = unify_spellings(values, data.source_columns[key], options)
    return Factor.from_texts(values, sort_slice_values).take(data.grouped.texts[key].codes)


def _cross_factors(factors: Sequence[Factor]) -> Factor:
    def quote_if_ambiguous(value: str) -> str:
        return json.dumps(value, ensure_ascii=False) if "," in value or '"' in value or not value else value

    if len(factors) == 1:
        return factors[0].drop_unused_names()
    codes, first_cells = group_cells([factor.codes for factor in factors])
    columns = (
        [quote_if_ambiguous(factor.names[code]) for code in factor.codes[first_cells].tolist()]
        for factor in factors
    )
    return Factor(list(map(", ".join, zip(*columns, strict=True))), codes)


def encode_weights(data: AggregatedData) -> Weights | None:
    """Return each cell's weight sums, after checking that every item has a valid weight."""
    if WEIGHT_CHECK_KEY not in data.grouped.texts:
        return None
    column = quote_text(data.source_columns[WEIGHT_CHECK_KEY])
    for check_result in data.grouped.texts[WEIGHT_CHECK_KEY].names:
        if not check_result:
            raise InputError(
                f"Some items have no row among the predictions, and so no weight in {column}. Put the "
                f"weights in the truth file, or exclude those items with {format_option('missing', 'drop')}."
            )
        if check_result != VALID_WEIGHT:
            raise InputError(
                f"Column {column} holds {quote_text(check_result[1:])}. Every item needs a weight: 0, or a "
                f"number from {WEIGHT_RANGE[0]} to {WEIGHT_RANGE[1]}."
            )
    weights = Weights(*(data.grouped.numbers[key] for key in (*WEIGHT_SUM_KEYS, ColumnKey(Role.MAX_WEIGHT))))
    inequalities = (
        (weights.maximum, weights.total),
        (weights.squares, weights.total * weights.maximum),
        (weights.cubes, weights.squares * weights.maximum),
    )
    if not all(np.all((value > 0) & (value <= bound * _ROUNDING_TOLERANCE)) for value, bound in inequalities):
        raise InputError("The sums of weights in the counts table are missing or contradict each other.")
    return weights


def _get_score_keys(data: AggregatedData) -> list[ColumnKey]:
    keys = [key._replace(role=Role.SCORE) for key in data.model_names]
    return keys if all(key in data.source_columns for key in keys) else []


def find_missing_scores(data: AggregatedData) -> dict[ColumnKey, Bools]:
    """Return, for each model's score column, the mask of the cells with no score."""
    ranges = {key: get_score_range(data.grouped, key) for key in _get_score_keys(data)}
    return {key: np.isnan(minimum) | np.isnan(maximum) for key, (minimum, maximum) in ranges.items()}


def add_scores(
    data: AggregatedData, models: Sequence[Counts], options: InputOptions, spec: LoadSpec
) -> Sequence[Counts]:
    """Attach each model's scores, if all models have them and they do more than define the predictions."""
    keys, threshold = _get_score_keys(data), options.threshold
    if not keys:
        return models
    scored_models = []
    for key, counts in zip(keys, models, strict=True):
        minimum, maximum = get_score_range(data.grouped, key)
        if (maximum < minimum).any():
            raise InputError("In the counts table, a row's highest score is below its lowest.")
        if threshold is not None and data.has_counts_table:
            _reject_threshold_inside_bin(minimum, maximum, threshold)
        scored_models.append(replace(counts, scores=Scores(minimum, maximum, scores_only=data.scores_only)))
    return scored_models if threshold is None or spec.accepts_scores else models


def _reject_threshold_inside_bin(minimum: Floats, maximum: Floats, threshold: float) -> None:
    """A counts table does not record how many items of such a bin are on each side."""
    is_split = (minimum < threshold) & (threshold <= maximum)
    if is_split.any():
        start, end = float(minimum[is_split].min()), float(maximum[is_split].max())
        raise InputError(
            f"The counts table pools the scores from {start!r} to {end!r}, so {format_option('threshold')} "
            f"must be outside that range, got {threshold!r}.",
            {"threshold": start},
        )


def add_clusters(
    data: AggregatedData, models: Sequence[Counts], spec: LoadSpec
) -> tuple[Sequence[Counts], list[str]]:
    """Return the models with their clusters, and notes. Their cells may differ from those of `data`."""
    if CLUSTER not in data.source_columns:
        return models, []
    clustered = None
    if data.grouped.load_row_groups:
        clustered = _pool_identical_clusters(models, data.grouped.cell_ids, data.grouped.load_row_groups())
    elif data.grouped.texts[CLUSTER].names[0]:  # a missing value sorts first
        column, names = (
            data.grouped.texts[CLUSTER],
            data.get_texts(CLUSTER) if spec.needs_cluster_names else (),
        )
        clusters = Clusters(column.codes, np.ones(len(column.names), np.int64), names)
        clustered = [replace(model, cluster=clusters) for model in models]
    if clustered is None:
        raise InputError(
            f"Some items have no value in the cluster column {quote_text(data.source_columns[CLUSTER])}. "
            "Assign each to its cluster, or to one of its own. NA, NULL and similar tokens are missing "
            f"values, unless you pass {format_option('labels', 'exact')}."
        )
    if any(
        table.log and not table.log.pools_trials and table.is_clustered_by_id
        for table in data.schema.all_tables
    ):
        return _equalize_cluster_weights(clustered)
    return clustered, []


def _equalize_cluster_weights(models: Sequence[Counts]) -> tuple[Sequence[Counts], list[str]]:
    """An evaluation tool weights each question equally, whatever its number of trials."""
    clusters, n = models[0].cluster, models[0].n
    assert clusters
    trial_counts = sum_by(clusters.codes, n, len(clusters.multiplicity)) / clusters.multiplicity
    if models[0].weights or trial_counts.min() == trial_counts.max():
        return models, []
    weights = Weights.from_uniform(n, 1 / trial_counts[clusters.codes])
    note = "Some questions have fewer trials than others. Every question weighs the same."
    return [replace(model, weights=weights) for model in models], [note]


def _pool_identical_clusters(
    models: Sequence[Counts], cell_ids: Ints, groups: RowGroups
) -> list[Counts] | None:
    """Split the cells by cluster, keeping one representative of clusters with identical contents.

    A million clusters often have only a few hundred distinct contents. `cell_ids` holds the backend's id for
    each cell of `models`; its other cells were excluded. Returns None if an item has no cluster.
    """
    cell_types, first_cells = group_cells(get_cell_keys(models))
    type_by_cell_id = np.full(int(groups.cell_ids.max()) + 1, -1, groups.cell_ids.dtype)
    type_by_cell_id[cell_ids] = cell_types
    row_clusters, row_types = groups.group_ids, type_by_cell_id[groups.cell_ids]
    if (row_types < 0).any():
        row_clusters, row_types = row_clusters[row_types >= 0], row_types[row_types >= 0]
    if groups.missing_group_id is not None and (row_clusters == groups.missing_group_id).any():
        return None
    representatives, multiplicity = _find_distinct_clusters(row_clusters, row_types, groups.group_count)
    pool_by_cluster = np.full(groups.group_count, -1, np.int32)
    pool_by_cluster[representatives] = np.arange(len(representatives))
    (rows,) = np.nonzero((pool_by_cluster >= 0)[row_clusters])
    row_pools, row_types = pool_by_cluster[row_clusters[rows]], row_types[rows]
    row_cells, first_rows = group_cells([row_pools, row_types])
    n = sum_by(row_cells, multiplicity[row_pools], len(first_rows)).astype(np.int64)
    clusters = Clusters(row_pools[first_rows], multiplicity)
    return [
        replace(model.take(first_cells[row_types[first_rows]]), n=n, cluster=clusters) for model in models
    ]


def _find_distinct_clusters(row_clusters: Ints, row_types: Ints, cluster_count: int) -> tuple[Ints, Ints]:
    """Return one cluster for each distinct multiset of row types, and the number of clusters that have it."""
    # The sum of a random 64-bit number for each row's type is an order-independent hash of a cluster.
    # Among a million distinct clusters, two hashes collide in 1 run of 30 million.
    type_hashes = np.random.default_rng(0).integers(2**64, size=int(row_types.max()) + 1, dtype=np.uint64)
    hashes = np.zeros(cluster_count, np.uint64)
    for start in range(0, len(row_clusters), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        np.add.at(hashes, row_clusters[block], type_hashes[row_types[block]])
    empty_count = np.count_nonzero(hashes == 0)  # all of their rows were excluded
    order = np.argsort(hashes)[empty_count:]
    hashes.sort()
    starts = np.flatnonzero(np.append(True, hashes[empty_count + 1 :] != hashes[empty_count:-1]))
    return order[starts], np.diff(starts, append=len(order))
