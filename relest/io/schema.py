"""The `infer_schema` stage: decides each column's role, how the sources combine, and what `where` keeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from relest.exceptions import (
    InputError,
    Suggestion,
    format_option,
    make_unknown_name_error,
)
from relest.io.filters import resolve_filters
from relest.io.formats.base import Shard
from relest.io.formats.confusion_matrix import detect_matrix_kind
from relest.io.roles import CLUSTER, FREQUENCY, ID, MODEL, STRATUM, ColumnKey, Role
from relest.io.sources import Sources
from relest.io.suggestions import ColumnsNotFoundError, find_shared_keys
from relest.io.tables import Table, build_tables
from relest.io.types import LoadSpec
from relest.io.workspace import Workspace
from relest.options import InputOptions


@dataclass(frozen=True)
class InputSchema:
    """How to count the sources.

    `kind` is "matrix" for confusion matrices, which have no tables; "single" for one table; "per_model" for a
    long table whose models ran on different items; and "joined" for tables, or models, that pair by item.
    """

    kind: Literal["matrix", "single", "per_model", "joined"]
    sources: Sources
    tables: Sequence[Table] = ()  # that hold predictions
    truth_table: Table | None = None
    is_order_unverified: bool = False  # rows pair by position, and the user has not asserted their order

    @property
    def all_tables(self) -> list[Table]:
        return [*self.tables, self.truth_table] if self.truth_table else [*self.tables]

    @property
    def has_ids(self) -> bool:
        return all(ID in table.projection for table in self.all_tables)

    def map_tables(self, function: Callable[[Table], Table]) -> "InputSchema":
        """Return the schema with `function` applied to each table."""
        tables = list(map(function, self.tables))
        return replace(self, tables=tables, truth_table=self.truth_table and function(self.truth_table))


def infer_schema(
    sources: Sources, options: InputOptions, spec: LoadSpec, workspace: Workspace
) -> InputSchema:
    """Infer the schema from the sampled rows. Only `where` needs a scan."""
    if _is_confusion_matrix(sources, options):
        if len(sources.predictions) > 1:
            is_declared = options.matrix or options.matrix_rows
            raise _make_unpairable_error(
                "A confusion matrix" if is_declared else sources.predictions[0].name, spec
            )
        return InputSchema("matrix", sources)
    try:
        tables = build_tables(sources.members, options, spec, workspace)
    except ColumnsNotFoundError as error:
        raise _add_alternative_suggestions(error, sources, spec) from None
    is_long = MODEL in tables[0].projection
    if len(tables) == 1 and not (is_long and spec.is_paired):
        return InputSchema(
            "per_model" if is_long else "single", sources, [resolve_filters(tables[0], options)]
        )
    if is_long and not spec.is_paired:
        raise InputError(
            "Models in one long file share their truth file, so they are compared in pairs.",
            {"unpaired": None},
        )
    _validate_joinable(tables, options, spec)
    is_order_unverified = options.id != "row" and not all(ID in table.projection for table in tables)
    if is_order_unverified and (sources.truth or any(MODEL in table.projection for table in tables)):
        raise InputError(
            f"Found no id column to join on. Name it with {format_option('id')}, or pass "
            f"{format_option('id', 'row')} if the rows are in the same order.",
            *({"id": name} for name in find_shared_keys([table.sample for table in tables])),
        )
    tables = [resolve_filters(table, options) for table in tables]
    truth_table = tables.pop() if sources.truth else None
    return InputSchema("joined", sources, tables, truth_table, is_order_unverified)


def suggest_unpaired(spec: LoadSpec) -> list[Suggestion]:
    """Return the suggestion `unpaired`, if the command has that option."""
    return [{"unpaired": True}] if spec.is_comparison else []


def _is_confusion_matrix(sources: Sources, options: InputOptions) -> bool:
    """Without options, a matrix needs the same classes on both axes, or "confusion" in its file name."""
    if options.matrix or options.matrix_rows:
        return True
    shards = sources.predictions[0].shards
    if not shards or sources.truth or options.truth or options.pred or options.outcome:
        return False
    kind = _detect_shard_matrix_kind(shards[0])
    return kind == "named" or (kind == "bare" and "confusion" in Path(shards[0].name).name.lower())


def _detect_shard_matrix_kind(shard: Shard) -> str | None:
    return shard.read_grid and detect_matrix_kind(row for row, _ in shard.read_grid())


def _add_alternative_suggestions(error: ColumnsNotFoundError, sources: Sources, spec: LoadSpec) -> InputError:
    source = sources.predictions[0]
    if source.shards and _detect_shard_matrix_kind(source.shards[0]) == "bare":
        return InputError(
            f"{source.name} is a square of counts without row labels. It may be a confusion matrix.",
            {"matrix": True},
        )
    thresholded = [fix for fix in error.fixes if "threshold" in fix] if spec.accepts_scores else []
    score_suggestions = [{"truth": fix["truth"], "score": fix["pred"]} for fix in thresholded[:2]]
    return InputError(error.cause, *score_suggestions, *error.fixes)


def _make_unpairable_error(name: str, spec: LoadSpec) -> InputError:
    return InputError(
        f"{name} holds counts, and so has no items to pair. Pass the predictions, or compare the models as "
        f"independent samples with {format_option('unpaired', True)}.",
        *suggest_unpaired(spec),
    )


def _validate_joinable(tables: Sequence[Table], options: InputOptions, spec: LoadSpec) -> None:
    """Each table must have one row an item, and each column that an option names must be in some table."""
    for table in tables:
        if FREQUENCY in table.projection or table.schema.has_role(Role.COUNT):
            raise _make_unpairable_error(table.source.name, spec)
    required_columns = {
        CLUSTER: options.cluster,
        STRATUM: options.average_over,
        ColumnKey(Role.WEIGHT): None if options.weight == "none" else options.weight,
    }
    for columns in tables[0].schema.slice_columns.values():
        required_columns |= {ColumnKey(Role.SLICE, column): column for column in columns}
    required_columns |= {ColumnKey(Role.FILTER, column): column for column in options.where}
    for key, column in required_columns.items():
        if column and not any(key in table.projection for table in tables):
            known_names = dict.fromkeys(name for table in tables for name in table.column_names)
            raise make_unknown_name_error(f"{key.role.value.display_name} column", column, known_names)
