"""`count`: reduce predictions to a counts table that the other commands can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from relest.api.arguments import Column, Data, DataKeywords, Slices, expand_options
from relest.api.inputs import attach_provenance, get_wrong_count, load_test_set, require_classes
from relest.api.result import Result
from relest.counts import Counts, Ints, Weights
from relest.exceptions import InputError, format_option
from relest.io import counts_table
from relest.io.types import LoadSpec
from relest.options import as_list

Table = Mapping[str, Sequence[str | int | float]]  # by column name


@dataclass(frozen=True, kw_only=True, repr=False)
class CountsTable(Result):
    """`save("counts.csv")` writes a file that any command reads. Every function also accepts the object."""

    command = "count"
    items: int
    wrong: int | None  # None for scores without predictions
    table: Table


@expand_options
def count(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    by: Slices | None = None,
    score: Column | None = None,
    **options: Unpack[DataKeywords],
) -> CountsTable:
    """Reduce predictions to a counts table, which every function accepts except in a paired comparison.

    Parameters
    ----------
    data, y_pred
        A path, a list of shards or a dataframe; or the true and the predicted labels.
    by
        Columns to keep as slices.
    score
        A score column to keep.

    Examples
    --------
    >>> count(["cat", "cat", "dog"], ["cat", "cat", "cat"]).table
    {'y_true': ['cat', 'dog'], 'y_pred': ['cat', 'cat'], 'n_items': [2, 1]}
    """
    if as_list(options.get("classes")):
        raise InputError(
            f"A counts table does not store {format_option('classes')}. Pass it when you read the table.",
            {"classes": None},
        )
    load_spec = LoadSpec(needs_cluster_names=True, bins_slices=False, accepts_scores=True)
    test_set = load_test_set(data, y_pred, {**options, "by": by, "score": score}, load_spec)
    require_classes(test_set)
    (counts,) = test_set.models
    table = _build_table(counts, test_set.weights)
    result = CountsTable(
        items=counts.item_count, wrong=get_wrong_count(counts), table=table, notes=tuple(test_set.notes)
    )
    return attach_provenance(result, test_set)


def _build_table(counts: Counts, weights: Weights | None) -> Table:
    table = {
        counts_table.get_slice_column_name(name): _decode_names(column.names, column.codes)
        for name, column in counts.slices.items()
    }
    if counts.cluster:
        table[counts_table.CLUSTER_COLUMN] = _decode_names(counts.cluster.names, counts.cluster.codes)
    if counts.labels:
        table[counts_table.TRUTH_COLUMN] = _decode_names(counts.labels.classes, counts.labels.truth)
        if counts.has_predictions:
            table[counts_table.PRED_COLUMN] = _decode_names([*counts.labels.classes, ""], counts.labels.pred)
    elif counts.credit is not None:
        table[counts_table.CREDIT_COLUMN] = counts.credit
    else:
        table[counts_table.OUTCOME_COLUMN] = (~counts.wrong).astype(int)
    if counts.scores:
        table[counts_table.MIN_SCORE_COLUMN] = counts.scores.low
        table[counts_table.MAX_SCORE_COLUMN] = counts.scores.high
    table[counts_table.ITEM_COUNT_COLUMN] = counts.n
    if weights:
        table[counts_table.WEIGHT_SUM_COLUMN] = weights.total
        table[counts_table.SQUARED_WEIGHT_SUM_COLUMN] = weights.squares
        table[counts_table.CUBED_WEIGHT_SUM_COLUMN] = weights.cubes
        table[counts_table.MAX_WEIGHT_COLUMN] = weights.maximum
    return {name: column.tolist() for name, column in table.items()}


def _decode_names(names: Sequence[str], codes: Ints) -> np.ndarray:
    return np.array(names, object)[codes]
