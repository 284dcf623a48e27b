"""The seeds and folds of item rows. Each seed is read as a paired model, and a repeated id as a cluster."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.aggregated_data import AggregatedData
from relest.io.column_profile import (
    SAMPLE_ROW_COUNT,
    TableSample,
    is_row_index_name,
    match_pred_name,
    match_truth_name,
)
from relest.io.design_sample import find_unused_columns
from relest.io.grouping import split_by_model
from relest.io.roles import CLUSTER, FOLD, ID, MODEL, ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.sources import Sources
from relest.io.tables import Table
from relest.io.training_columns import (
    SEED_PER_COLUMN,
    SEED_PER_FILE,
    FoldScoreTableError,
    has_scikit_learn_scores,
    is_fold_name,
    is_run_name,
    is_seed_name,
)
from relest.io.types import EvaluationData, LoadSpec
from relest.io.values import clean_text, is_fractional_text, normalize_number
from relest.options import InputOptions

_OTHER = ColumnKey(Role.OTHER_COLUMN)
_MAX_TEST_FRACTION = 0.6  # above the half that 2-fold cross-validation tests
_MAX_SUGGESTED_SEEDS = 30  # a column with more values names rows, and its trial would join as many models
_MAX_FOLD_ROWS = 10  # of a table of fold scores: its repeats or models
_SEED_SUFFIXES = (r"[\W_]*(?:seed|run)[\W_]*\d+", r"(?:[\W_]+s|[\W_]*)\d+(?=\D*$)")


def cluster_repeated_items(schema: InputSchema, options: InputOptions) -> InputOptions:
    """With `fold`, an id that repeats within one model is a repeat of the cross-validation."""
    for table in () if options.cluster else schema.tables:
        if FOLD in table.projection and ID in table.projection:
            models = split_by_model(table).values() if MODEL in table.projection else [table.select_rows()]
            if any(rows.find_duplicate_id() is not None for rows in models):
                return replace(options, cluster=table.projection[ID].column)
    return options


def reject_fold_as_cluster(schema: InputSchema, options: InputOptions, spec: LoadSpec) -> None:
    """A few folds are too few clusters for any test, and their training sets overlap."""
    for table in schema.tables if spec.accepts_procedures and not options.fold else ():
        column = table.projection[CLUSTER].column if CLUSTER in table.projection else ""
        if is_fold_name(column):
            raise InputError(
                f"Column {quote_text(column)} holds cross-validation folds, which are not independent "
                f"clusters: their training sets overlap. Pass it as {format_option('fold')}.",
                {"cluster": None, "fold": column},
                {"cluster": None, "seed": column},
            )


def add_training_design(
    result: EvaluationData, data: AggregatedData, options: InputOptions, spec: LoadSpec
) -> EvaluationData:
    """Return `result` with the procedure of each seed, and the fold count."""
    if options.seed:
        columns = {**result.columns, "seed": options.seed}
        result = replace(
            result, procedure_names=_derive_procedure_names(data, options, spec), columns=columns
        )
    folds = _find_folds(data.schema, options, spec)
    if folds is None:
        return result
    column, fold_count = folds
    _reject_crossed_folds(result, data.schema, fold_count)
    note = (
        f"Read {quote_text(column)} as the folds of a cross-validation. If one fitted model made all "
        f"predictions, pass {format_option('fold', 'none')}."
    )
    return replace(
        result,
        models=[replace(counts, fold_count=fold_count) for counts in result.models],
        columns={**result.columns, "fold": column},
        notes=result.notes if options.fold else [*result.notes, note],
    )


def _reject_crossed_folds(result: EvaluationData, schema: InputSchema, fold_count: int) -> None:
    """A fold tests at most half of the items. A column whose every value tests most of them is a seed."""
    counts, table = result.models[0], schema.tables[0]
    if not (counts.cluster and FOLD in table.projection and ID in table.projection):
        return
    if (
        table.is_clustered_by_id
        and counts.item_count > _MAX_TEST_FRACTION * fold_count * counts.cluster.count
    ):
        rows = (
            next(iter(split_by_model(table).values())) if MODEL in table.projection else table.select_rows()
        )
        first_fold = rows.aggregate([FOLD]).texts[FOLD].names[:1]
        # Repeats that reuse the fold names put some item in one fold twice.
        if rows.filter_values(FOLD, first_fold).find_duplicate_id() is None:
            column = table.projection[FOLD].column
            raise InputError(
                f"Most items occur once for every value of {quote_text(column)}, so it holds training runs "
                f"and not folds. Pass it as {format_option('seed')}, with the same items in every run.",
                {"fold": None, "seed": column},
            )


def _find_folds(schema: InputSchema, options: InputOptions, spec: LoadSpec) -> tuple[str, int] | None:
    """Return the fold column and its number of values, if the rows are out-of-fold predictions."""
    for table in schema.all_tables:
        if FOLD in table.projection:
            column = table.projection[FOLD].column
            values = _fetch_values(table, column)
            if len(values) < 2 or "" in values:
                raise InputError(
                    f"{format_option('fold', column)} needs two or more folds, and one in every row; got "
                    f"{format_list(values)}.",
                    {"fold": "none"},
                )
            return column, len(values)
    if options.fold not in (None, "none"):
        for table in schema.tables:
            table.sample.require_column(str(options.fold), "fold")
    for table in schema.all_tables if spec.accepts_procedures and not options.fold else ():
        stratum_column = table.sample.find_column(options.average_over) if options.average_over else None
        candidates = [*find_unused_columns(table), *filter(None, [stratum_column])]
        for column in filter(is_fold_name, () if table.log else candidates):
            values = _fetch_values(table, column)
            is_numbered = all(re.search(r"\d", value) and not is_fractional_text(value) for value in values)
            if len(values) > 1 and is_numbered:
                return column, len(values)
    return None


def _fetch_values(table: Table, column: str) -> list[str]:
    texts = table.select_rows({_OTHER: column}).aggregate([_OTHER]).texts[_OTHER].names
    return sorted({normalize_number(clean_text(text)) for text in texts})


def _derive_procedure_names(data: AggregatedData, options: InputOptions, spec: LoadSpec) -> list[str]:
    """Return the procedure of each model, where each model is one seed."""
    is_long = any(MODEL in table.projection for table in data.schema.tables)
    has_seed_in_name = is_long and options.seed != SEED_PER_COLUMN
    column_counts, names = Counter(key.input_index for key in data.model_names), []
    for key in data.model_names:
        name = (data.input_names or {}).get(key.input_index, "")
        name = name.rpartition(": ")[0] if has_seed_in_name else name
        if column_counts[key.input_index] > 1 and (has_seed_in_name or (spec.is_comparison and not name)):
            name = ": ".join(filter(None, [name, data.source_columns[key]]))
        names.append(name or "model")
    if spec.is_comparison and len(set(names)) == len(names):  # each input or column is one seed
        names = [_strip_seed(name) or "model" for name in names]
    name, seed_count = Counter(names).most_common()[-1]
    if seed_count < 2:
        raise InputError(
            f"{format_option('seed', options.seed)} needs two or more seeds of each procedure, but "
            f"{quote_text(name)} has one. Without that option, the result is about the fitted model.",
            {"seed": None},
        )
    if spec.has_baseline and len(set(names)) != 2:
        raise InputError(f"With {format_option('seed')}, pass the baseline in a table of its own.")
    return names


def _strip_seed(name: str) -> str:
    """Reduce bert_seed3, bert-s3 and bert/3.csv to bert."""
    pattern = next((pattern for pattern in _SEED_SUFFIXES if re.search(pattern, name, re.IGNORECASE)), "")
    return re.sub(r"\.(csv|tsv|jsonl?|parquet)(\.\w+)?$", "", re.sub(pattern, "", name, flags=re.IGNORECASE))


def suggest_training_options(
    fixes: Sequence[Suggestion], sources: Sources, options: InputOptions, spec: LoadSpec
) -> list[Suggestion]:
    """Put the options for seeds and folds before the other `fixes` of an error, where the columns fit."""
    shards = sources.predictions[0].shards
    if not spec.accepts_procedures or not shards or shards[0].log or any("fold" in fix for fix in fixes):
        return [*fixes]
    sample = shards[0].layout.columns
    names = [
        name for name in (*sample.names, *shards[0].partition) if name not in (options.seed, options.fold)
    ]
    fold_columns = list(filter(is_fold_name, names))
    changed = {name for fix in fixes for name in fix}
    suggestions: list[Suggestion] = []
    if options.seed and (
        "common" in changed or (not fixes and "id" in sample.names)
    ):  # each seed has its own random split
        suggestions.append({"seed": None, "fold": options.seed})
    if not options.seed and (changed & {"cluster", "where", "id_per_file"} or {"id": "none"} in fixes):
        # `seed` applies to a fold column only if the model of every fold predicted every item.
        seed_columns = [
            name
            for name in names
            if (is_seed_name(name) or is_run_name(name))
            and (name not in sample.names or len(set(sample.get_values(name))) <= _MAX_SUGGESTED_SEEDS)
        ]
        if len(shards) > 1 and all(re.search(_SEED_SUFFIXES[0], shard.name) for shard in shards):
            seed_columns.append(SEED_PER_FILE)
        item_column = next((fix["cluster"] for fix in fixes if fix.get("cluster")), "row")
        has_id = bool(options.id) or "id" in sample.names
        pairing = {} if has_id else {"id": item_column}
        suggestions.extend({"seed": column, **pairing} for column in (*seed_columns[:2], *fold_columns))
        suggestions.extend({"fold": column} for column in fold_columns if not options.fold)
    return [*suggestions, *fixes]


def reject_fold_scores(sources: Sources, options: InputOptions) -> None:
    """Reject a table with one row for each fold, whose scores must not count as the credit of items."""
    shards = sources.predictions[0].shards
    for source in sources.predictions if options.seed == SEED_PER_FILE else ():
        has_column = bool(source.shards) and SEED_PER_FILE in source.shards[0].layout.columns.names
        if not (source.file_names or has_column):
            raise InputError(f"{format_option('seed', SEED_PER_FILE)} needs files, got {source.name}.")
    if options.seed and options.errors:
        raise InputError(
            f"{format_option('errors')} lists the rows of one fitted model. Select it with "
            f"{format_option('where')}, instead of {format_option('seed')}.",
            {"errors": None},
        )
    if options.fold_score:
        raise InputError(f"{format_option('fold_score')} applies to estimate, metrics, compare and gate.")
    for source in sources.predictions:
        if source.shards and has_scikit_learn_scores(source.shards[0].layout.columns.names):
            raise FoldScoreTableError(
                f"{source.name} holds scikit-learn's cross-validation scores, not test items. Pass it to "
                "estimate, metrics, compare or gate."
            )
    if not shards or shards[0].log or options.truth or options.pred or options.score or options.fold:
        return
    sample = shards[0].layout.columns
    for column in filter(is_fold_name, sample.names):
        fold_sizes = Counter(sample.get_values(column))
        score_columns = [
            name
            for name in map(sample.find_column, options.outcome or sample.names)
            if name and "time" not in name and any(map(is_fractional_text, sample.get_values(name)))
        ]
        is_small = (
            shards[0].estimated_row_count < SAMPLE_ROW_COUNT
            and max(fold_sizes.values(), default=0) <= _MAX_FOLD_ROWS
        )
        if (
            is_small
            and score_columns
            and not _has_item_columns(sample, options)
            and _has_one_row_per_run(sample, column, score_columns)
        ):
            suggestions: list[Suggestion] = [{"fold_score": name} for name in score_columns]
            if len(score_columns) > 1:
                suggestions.insert(0, {"fold_score": score_columns})
            removals = {"outcome": None, "partial_credit": None, "threshold": None}
            raise InputError(
                f"{sources.predictions[0].name} appears to have one score for each fold in column "
                f"{quote_text(column)}, not one for each item. Name the score with "
                f"{format_option('fold_score')}; or if the rows are items, pass "
                f"{format_option('fold', column)}.",
                *({**removals, **suggestion} for suggestion in suggestions),
            )


def _has_item_columns(sample: TableSample, options: InputOptions) -> bool:
    """Labels, or an id, show that the rows are items."""
    return bool(options.id) or any(
        match_truth_name(name) or match_pred_name(name) or name.lower() == "id" for name in sample.names
    )


def _has_one_row_per_run(sample: TableSample, fold_column: str, score_columns: Sequence[str]) -> bool:
    """Each fold occurs once for each model or repeat. An item's id, or its class, is not crossed with it."""
    folds = sample.get_values(fold_column)
    if len(set(folds)) == len(folds):
        return True
    run_columns = [
        sample.get_values(name)
        for name in sample.names
        if name not in (fold_column, *score_columns)
        and not is_row_index_name(name)
        and not any(map(is_fractional_text, sample.get_values(name)))
    ]
    runs = list(zip(*run_columns, strict=False))
    return len(set(zip(folds, runs, strict=False))) == len(folds) == len(set(folds)) * len(set(runs))
