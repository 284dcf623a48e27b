"""The arguments and results of `relest.io.pipeline`. Importing this module does not import a backend."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from relest.counts import Bools, Counts, RowCounts, Weights
from relest.exceptions import InputError


@dataclass(frozen=True)
class InputPaths:
    """The files and directories that hold the shards of one table."""

    paths: Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class LoadSpec:
    """What a command requires of the data."""

    is_comparison: bool = False  # so `unpaired` may be suggested
    is_paired: bool = True  # all models ran on the same items
    has_baseline: bool = False  # the first model is a gate's baseline
    needs_classes: bool = True  # otherwise only correct and wrong are distinguished
    keeps_stored_slices: bool = True  # of a counts table
    bins_slices: bool = True  # numeric ones, by default
    searches_slices: bool = False  # in the unused columns, unless `by` names some
    accepts_scores: bool = False
    score_is_confidence: bool = False  # of the model's prediction, rather than a score for the positive class
    needs_trials: bool = False  # each cluster must hold the unreduced trials of one question
    accepts_strata: bool = False  # so a log's mean over groups can be applied
    accepts_procedures: bool = False  # so a fold column is inferred, and `seed` and `fold` are suggested
    is_gate: bool = False  # so a log's unselected scorers are loaded too
    needs_cluster_names: bool = False
    needs_item_ids: bool = False  # a table without an id column gets row numbers as ids


@dataclass(frozen=True)
class ItemIndex:
    """Maps cells back to item ids. It is valid only inside the `with` block of `open_data`."""

    models: Sequence[Counts]  # with their labels, and before cells are merged or clustered
    has_item_ids: bool  # there is an id column and no cluster column
    # (mask over the cells of `models`, max_count) -> (item id, cell index), ordered by id. It scans again.
    find_ids: Callable[[Bools, int | None], Iterator[tuple[str, int]]]


@dataclass(frozen=True)
class EvaluationData:
    """The counts of one or more models on the same items."""

    model_names: Sequence[str]
    models: list[Counts]
    columns: Mapping[str, str] = field(default_factory=dict)  # role -> the input column
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    row_counts: RowCounts | None = None
    weights: Weights | None = None  # kept even if all are equal, because another shard's may differ
    class_ambiguity_error: InputError | None = None  # to raise if the result depends on the classes
    unused_score_columns: Sequence[str] = ()
    source_names: Sequence[str] = ()  # for a title: each input that is a file, with the model that it names
    positive_label: str | None = None  # the class that the input itself declares positive
    other_scorers: Mapping[str, "EvaluationData"] = field(default_factory=dict)  # of a log, for a gate
    procedure_names: Sequence[str] = ()  # of each model, if the models are seeds
    item_index: ItemIndex | None = None  # set by `open_data`, for paired models
