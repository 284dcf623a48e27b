"""The grouping query that single and joined tables share. It bins the scores of large tables to bound memory.

A bin keeps its minimum and maximum score, so that intervals can account for the lost order.
"""

import math
from collections.abc import Callable

import numpy as np

from relest.counts import Floats, max_by, sum_by
from relest.exceptions import InputError, format_list
from relest.io.backends.base import GroupedCounts, Rows, ScoreGrid, get_bin_key, get_score_range_keys
from relest.io.limits import MAX_MODELS, make_model_limit_error
from relest.io.roles import CLUSTER, MODEL, ColumnKey, Role
from relest.io.tables import Table
from relest.io.values import clean_text

EXACT_SCORES_MAX_ROWS = 250_000

_INITIAL_BITS = 12  # 4,096 bins for each unit of log-odds: about 65,000 for a typical classifier
_MAX_BIN_PROPORTION = (
    1 / 2000
)  # a larger bin is split, which keeps the AUC's correction term below half of this
_BINS_PER_REFINEMENT = 2**16
# Bins merge rows only within a cluster. So large clusters get coarser bins, and small ones get none.
_CLUSTER_COARSENING_BITS = 4
_MIN_BINNED_CLUSTER_ROWS = 2**13
_MAX_BITS = 48  # a float cannot number finer bins


def get_aggregated_keys(rows: Rows, *excluded_roles: Role) -> list[ColumnKey]:
    """Return the keys that appear in the grouped counts. Score bins replace the score."""
    if any(key.role is Role.SCORE_BIN for key in rows.source_columns):
        excluded_roles += (Role.SCORE,)
    return [
        key for key in rows.source_columns if key.role.value.aggregation and key.role not in excluded_roles
    ]


def group_model_spellings(table: Table, grouped: GroupedCounts) -> dict[str, list[str]]:
    """Return each model of a long table, with the raw values that name it."""
    spellings: dict[str, list[str]] = {}
    for text in grouped.texts[MODEL].names:
        spellings.setdefault(clean_text(text), []).append(text)
    if not spellings or "" in spellings:
        raise InputError(
            f"Every row needs a model's name or a seed in column "
            f"{format_list(table.projection[MODEL].columns)}."
        )
    if len(spellings) > MAX_MODELS:
        raise make_model_limit_error()
    return spellings


def split_by_model(table: Table) -> dict[str, Rows]:
    """Return the rows of each model of a long table."""
    rows = table.select_rows().materialize_rows()
    spellings = group_model_spellings(table, rows.aggregate([MODEL]))
    return {model: rows.filter_values(MODEL, texts) for model, texts in spellings.items()}


def aggregate_with_score_bins(rows: Rows, aggregate: Callable[[Rows], GroupedCounts]) -> GroupedCounts:
    """Refine the bins until none is too large. Paired scores stay exact, since their bins would multiply."""
    score_keys = [key for key in rows.source_columns if key.role is Role.SCORE]
    if len(score_keys) != 1:
        return aggregate(rows)
    if rows.estimated_row_count <= EXACT_SCORES_MAX_ROWS:
        grouped = aggregate(rows)
        if grouped.n.sum() <= EXACT_SCORES_MAX_ROWS:
            return grouped
    coarsening_bits = 0
    if CLUSTER in rows.source_columns:
        cluster_sizes = rows.aggregate([CLUSTER], fetch_identifiers=False).n
        if cluster_sizes.sum() <= _MIN_BINNED_CLUSTER_ROWS * len(cluster_sizes):
            return aggregate(rows)
        coarsening_bits = _CLUSTER_COARSENING_BITS
    grids = [ScoreGrid(_INITIAL_BITS - coarsening_bits)]
    while True:
        grouped = aggregate(rows.add_score_bins(score_keys[0], grids))
        if grouped.n.sum() <= EXACT_SCORES_MAX_ROWS:
            return aggregate(rows)
        large_bins = _find_large_bins(grouped, score_keys[0], len(grids) - 1)
        extra_bits = int(math.log2((_BINS_PER_REFINEMENT >> coarsening_bits) / max(len(large_bins), 1)))
        bits = min(grids[-1].bits + extra_bits, _MAX_BITS)
        if not len(large_bins) or bits <= grids[-1].bits:
            return grouped
        grids.append(ScoreGrid(bits, parent_bins=large_bins.tolist()))


def get_score_range(grouped: GroupedCounts, score_key: ColumnKey) -> tuple[Floats, Floats]:
    """Return each cell's minimum and maximum score."""
    min_key, max_key = get_score_range_keys(score_key)
    minimum = grouped.numbers[score_key if score_key in grouped.numbers else min_key]
    return minimum + 0.0, grouped.numbers.get(max_key, minimum) + 0.0  # the addition turns −0 into 0


def _find_large_bins(grouped: GroupedCounts, score_key: ColumnKey, grid_index: int) -> Floats:
    """Return the bins of one grid that hold several scores, and over _MAX_BIN_PROPORTION of the weight."""
    cell_bins = grouped.numbers[get_bin_key(grid_index)]
    minimum, maximum = get_score_range(grouped, score_key)
    is_on_grid = np.isfinite(cell_bins)
    bins, bin_index = np.unique(cell_bins[is_on_grid], return_inverse=True)
    bin_minimum = np.full(len(bins), np.inf)
    np.minimum.at(bin_minimum, bin_index, minimum[is_on_grid])
    width = max_by(bin_index, maximum[is_on_grid] - bin_minimum[bin_index], len(bins))
    weights = np.nan_to_num(grouped.numbers.get(ColumnKey(Role.WEIGHT), grouped.n.astype(float)))
    is_large = sum_by(bin_index, weights[is_on_grid], len(bins)) > _MAX_BIN_PROPORTION * weights.sum()
    return np.asarray(bins[(width > 0) & is_large])
