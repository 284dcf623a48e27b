"""Checks that the rows are independent test items, or that the options describe their dependence.

`validate_schema` runs before the main scan and `validate_design` after it, for every format and backend.
"""

from collections.abc import Sequence
from contextlib import suppress

from relest.counts import group_cells, sum_by
from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.aggregated_data import AggregatedData
from relest.io.backends.base import GroupedCounts, Rows
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import (
    MODEL_WORDS,
    TRIAL_WORDS,
    is_named_after,
)
from relest.io.design_sample import find_unused_columns
from relest.io.grouping import get_aggregated_keys
from relest.io.independence_validation import suggest_for_repeats, validate_independence
from relest.io.roles import CLUSTER, FREQUENCY, ID, MODEL, ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.split_validation import suggest_filter
from relest.io.suggestions import build_ambiguous_frequency_error
from relest.io.tables import PRESENT, Table
from relest.io.values import clean_text, is_integer_text, normalize_number, sort_naturally
from relest.options import InputOptions

_MAX_CANDIDATE_COLUMNS = 30  # that are searched for what distinguishes the rows of one id
_OTHER = ColumnKey(Role.OTHER_COLUMN)


def validate_schema(schema: InputSchema, options: InputOptions) -> None:
    """Run the checks that need only the tables: their samples, and queries through `Table.select_rows`."""
    for table in schema.tables:
        if table.log:
            _reject_pooled_models(table, options)
            _reject_pooled_variants(table, table.log.variant_columns, options)
            if not table.log.variant_columns:
                _reject_pooled_runs(table, options)
    if schema.truth_table and schema.has_ids:
        rows = schema.truth_table.select_rows()
        if rows.aggregate([PRESENT], check_ids=True).ids_may_repeat:
            _reject_duplicate_ids(schema.truth_table, rows.select_columns({ID: ID}), options)


def validate_design(data: AggregatedData, options: InputOptions) -> None:
    """Run the checks that need the result of the main scan."""
    for table, rows in data.unverified_ids:
        _reject_duplicate_ids(table, rows, options)
    if data.schema.kind != "joined":
        for table in data.schema.tables:
            _validate_frequency_column(table, data.grouped)
    validate_independence(data.schema, options)


def _find_unused_columns(table: Table) -> list[str]:
    """Return the unused columns, except those that a result is sliced by."""
    slice_columns = table.schema.get_columns(Role.SLICE)
    return [column for column in find_unused_columns(table) if column not in slice_columns]


def _fetch_distinct_values(table: Table, column: str) -> list[str]:
    texts = table.select_rows({_OTHER: column}).aggregate([_OTHER]).texts[_OTHER].names
    return sort_naturally({normalize_number(clean_text(text)) for text in texts} - {""})


def _reject_pooled_models(table: Table, options: InputOptions) -> None:
    """A log's models are never pooled implicitly, even if their ids differ."""
    declared_models = {model for shard in table.source.shards if shard.log for model in shard.log.models}
    if "model" not in _find_unused_columns(table) or len(declared_models) < 2:
        return
    models = _fetch_distinct_values(table, "model")
    if len(models) > 1:
        raise InputError(
            f"The log holds the models {format_list(models)}. Rank them with `compare`, or keep one.",
            *(suggest_filter("model", [model], options) for model in models[:4]),
        )


def _reject_pooled_variants(table: Table, variant_columns: Sequence[str], options: InputOptions) -> None:
    task_key, unused_columns = ColumnKey(Role.OTHER_COLUMN, "task"), _find_unused_columns(table)
    for column in variant_columns:
        if column not in unused_columns:
            continue
        texts = table.select_rows({_OTHER: column, task_key: "task"}).aggregate([task_key, _OTHER]).texts
        variants_by_task: dict[int, list[str]] = {}
        for task, code in zip(texts[task_key].codes.tolist(), texts[_OTHER].codes.tolist(), strict=True):
            variants_by_task.setdefault(task, []).append(texts[_OTHER].names[code])
        pooled = next((variants for variants in variants_by_task.values() if len(variants) > 1), None)
        if pooled:
            leading = [shard.layout.columns.get_values(column)[0] for shard in table.source.shards]
            defaults = {
                next((variant for variant in leading if variant in variants), min(variants))
                for variants in variants_by_task.values()
            }
            raise InputError(
                f"A task was scored once for each {column}: {format_list(sorted(pooled))}. Keep one {column} "
                "for each task.",
                suggest_filter(column, sorted(defaults), options),
            )


def _reject_pooled_runs(table: Table, options: InputOptions) -> None:
    """A tool adds a log to its directory for each run, and older runs may have another model or prompt."""
    if options.cluster or options.id or options.id_per_file or ID not in table.projection:
        return
    runs: dict[object, list[str]] = {}
    for shard in table.source.shards:
        runs.setdefault(shard.log and (shard.log.task, shard.log.models), []).append(shard.name)
    for names in runs.values():
        if len(names) < 2:
            continue
        rows = table.select_rows({_OTHER: SHARD_NAME}).filter_values(_OTHER, names)
        if rows.find_duplicate_id(across=_OTHER) is not None:
            raise InputError(
                f"There are {len(names):,} runs of the same questions, such as {names[0]} and {names[-1]}. "
                "Name the file of one. If they are trials of one model, pass "
                f"{format_option('cluster', 'id')}."
            )


def _reject_duplicate_ids(table: Table, rows: Rows, options: InputOptions) -> None:
    """The exact check. With clusters, an id may repeat within one cluster."""
    has_clusters, column = CLUSTER in rows.source_columns, table.projection[ID].column
    duplicate_id = rows.find_duplicate_id(across=CLUSTER if has_clusters else None)
    if duplicate_id is None:
        return
    if not has_clusters:
        raise _make_duplicate_id_error(table, duplicate_id, options)
    raise InputError(
        f"The id {quote_text(duplicate_id)} (column {quote_text(column)}) occurs in several clusters of "
        f"{quote_text(options.cluster)}, so those are not independent. Cluster by the id; or, if each "
        f"cluster numbers its own items, pass {format_option('id', 'none')}.",
        {"cluster": column},
        *([{"id_per_file": True}] if len(table.source.shards) > 1 else []),
        {"id": "none"},
    )


def _make_duplicate_id_error(table: Table, duplicate_id: str, options: InputOptions) -> InputError:
    id_column = table.projection[ID].column
    suggestions: list[Suggestion] = [{"cluster": id_column}]
    message = (
        f"The id {quote_text(duplicate_id)} (column {quote_text(id_column)}) repeats in {table.source.name}, "
        "so its rows are not independent items."
    )
    discriminator = None
    with suppress(InputError):  # a column that cannot be grouped must not hide the duplicate
        discriminator = _find_discriminating_column(table, duplicate_id)
    if discriminator:
        column, values = discriminator
        message += f" They differ in {quote_text(column)}: {format_list(values)}."
        suggestions = suggest_for_repeats(id_column, column, values, options)
    if len(table.source.shards) > 1 and not options.id_per_file:
        suggestions.append({"id_per_file": True})
    if MODEL in table.projection:  # the models pair on the id, so it cannot be ignored
        return InputError(
            f"{message} Remove the duplicates; or, for trials of one item, pass {format_option('cluster')}.",
            *suggestions,
        )
    return InputError(
        f"{message} Trials of one item need {format_option('cluster')}; other models or settings need "
        f"{format_option('where')}; and if the column is not an id, pass {format_option('id', 'none')}.",
        *suggestions,
        {"id": "none"},
    )


def _find_discriminating_column(table: Table, duplicate_id: str) -> tuple[str, list[str]] | None:
    """Return a low-cardinality column, such as the model, that tells the duplicates apart; and its values."""
    candidates = [
        column
        for column in _find_unused_columns(table)
        if column not in table.sample.names or len(set(table.sample.get_values(column))) <= 100
    ]
    if not candidates:
        return None
    candidates.sort(key=lambda column: not is_named_after(column, MODEL_WORDS | TRIAL_WORDS))
    columns = {ColumnKey(Role.OTHER_COLUMN, column): column for column in candidates[:_MAX_CANDIDATE_COLUMNS]}
    duplicates = table.select_rows(columns).filter_values(ID, [duplicate_id]).aggregate(list(columns))
    for key, column in columns.items():
        values = duplicates.texts[key].names
        if len(values) < 2:
            continue
        rows = table.select_rows({key: column})
        counts = rows.aggregate([key]).n
        is_balanced = len(counts) <= 2 * len(values) and counts.min() >= 0.95 * counts.max()
        separates_ids = is_balanced and rows.filter_values(key, values[:1]).find_duplicate_id() is None
        if separates_ids or is_named_after(column, MODEL_WORDS):
            return column, _fetch_distinct_values(table, column)
    return None


def _validate_frequency_column(table: Table, grouped: GroupedCounts) -> None:
    """In a table of counts, no two rows agree in all other columns. In a table of items, some do."""
    schema = table.schema
    if schema.has_role(Role.SCORE) and schema.is_counts_table:
        return  # its rows differ in their scores
    if schema.is_frequency_inferred and _has_duplicate_rows(table, grouped):
        unused_columns = [name for name in table.column_names if name not in schema.used_columns]
        unused_columns += table.slice_columns.values()  # without their bins
        other_columns = {ColumnKey(Role.OTHER_COLUMN, name): name for name in unused_columns}
        rows = table.select_rows(other_columns)
        filter_keys = [key for key in rows.source_columns if key.role is Role.FILTER]
        full = rows.aggregate(
            [*get_aggregated_keys(rows), *filter_keys, *other_columns], fetch_identifiers=False
        )
        if _has_duplicate_rows(table, full):
            # Concatenated counts tables repeat their labels, but seldom their counts too.
            has_item_rows = not schema.is_counts_table or full.n.max() > 2 * max(len(table.source.shards), 1)
            column = table.projection[FREQUENCY].column
            raise build_ambiguous_frequency_error(column, prefer_item_rows=bool(has_item_rows))
    candidate = schema.frequency_candidate
    if (
        candidate
        and len(grouped.n)
        and not _has_duplicate_rows(table, grouped)
        and _contains_counts(table, candidate)
    ):
        raise build_ambiguous_frequency_error(candidate, prefer_item_rows=False)


def _has_duplicate_rows(table: Table, grouped: GroupedCounts) -> bool:
    """Return whether a row, ignoring its frequency, occurs more often than there are shards."""
    if not len(grouped.n):
        return False
    groups, first_cells = group_cells(
        [column.codes for key, column in grouped.texts.items() if key != FREQUENCY]
    )
    return bool(sum_by(groups, grouped.n, len(first_cells)).max() > max(len(table.source.shards), 1))


def _contains_counts(table: Table, column: str) -> bool:
    """Return whether the column holds non-negative integers that are not just row numbers."""
    grouped = table.select_rows({_OTHER: column}).aggregate([_OTHER])
    texts = list(map(clean_text, grouped.texts[_OTHER].names))
    if not all(map(is_integer_text, texts)):
        return False
    values = sorted(map(float, texts))
    is_row_number = values[0] <= 1 and values[-1] - values[0] + 1 == grouped.n.sum() == len(values)
    return values[0] >= 0 and values[-1] > 1 and not is_row_number
