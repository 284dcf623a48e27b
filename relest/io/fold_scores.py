"""Reads one score for each cross-validation fold, from scikit-learn's output or from any small table."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from relest.counts import Floats
from relest.exceptions import InputError, format_count, format_list, format_option, quote_text
from relest.io.backends.duckdb import SqlRows
from relest.io.backends.sql_projection import TableScanner
from relest.io.column_profile import TableSample
from relest.io.formats.base import Shard
from relest.io.roles import ID, ColumnExpression, ColumnKey, Role
from relest.io.sources import DataSource, Inputs, open_sources
from relest.io.training_columns import (
    SEARCH_SCORE_COLUMN,
    find_cross_validate_columns,
    has_scikit_learn_scores,
    is_fold_name,
    is_seed_name,
    split_words,
)
from relest.io.values import clean_text, find_matching_indices, is_missing_token, normalize_number
from relest.io.workspace import Workspace
from relest.options import InputOptions

MAX_ROWS = 100_000
_APPLICABLE_OPTIONS = (
    *("fold_score", "test_size", "fold", "seed", "model", "where"),
    *("sheet", "records", "encoding", "delimiter", "no_header"),
)
_REPEAT_WORDS = {"repeat", "repetition", "rep", "iteration"}

Columns = Mapping[str, list[str]]


@dataclass(frozen=True, eq=False)
class FoldScores:
    """The scores of one training procedure."""

    name: str
    scores: Mapping[str, Floats]  # by column; each has the shape (splits,)
    split_names: Sequence[str] | None = None  # distinct; without them, splits pair by their order
    fold_count: int | None = None  # of one repeat, if the table states it


@dataclass(frozen=True)
class FoldScoreInput:
    """One input. If `is_search`, its procedures are the candidates of a hyperparameter search."""

    procedures: Sequence[FoldScores]
    is_search: bool = False
    columns: Mapping[str, str] | None = None  # role -> the input column
    notes: Sequence[str] = ()
    test_size: float | None = None  # if the input states it
    file_names: Sequence[str] = ()
    title: str | None = None


def load_fold_scores(inputs: Inputs, options: InputOptions) -> list[FoldScoreInput] | None:
    """Read each input, or return None if they hold no fold scores."""
    with Workspace() as workspace:
        tables = [(name, _drop_object_columns(data)) for name, data in inputs]
        sources = open_sources(tables, options, workspace)
        if not options.fold_score and not any(
            has_scikit_learn_scores(shard.layout.columns.names) for shard in sources.shards
        ):
            return None
        _validate_options(options)
        applied_options = {name for shard in sources.shards for name in shard.applied_options}
        options.reject_unapplied_options(applied_options)
        return [
            replace(
                _read_source(source, options, workspace),
                test_size=_get_test_size(data),
                file_names=source.file_names,
                title=source.title,
            )
            for source, (_, data) in zip(sources.predictions, inputs, strict=True)
        ]


def _validate_options(options: InputOptions) -> None:
    for condition in chain.from_iterable(options.where.values()):
        if condition.operator != "=":
            raise InputError(
                f"For fold scores, {format_option('where')} takes COL=VALUE, got {quote_text(condition)}."
            )
    names = [name for name in options.specified_names if name not in _APPLICABLE_OPTIONS]
    if names:
        suggestion: dict[str, object] = dict.fromkeys(names)
        if options.outcome and not options.fold_score:
            suggestion["fold_score"] = list(options.outcome)
        raise InputError(
            f"{format_option(names[0])} does not apply to cross-validation scores: each row is a whole fold, "
            "not an item.",
            suggestion,
            dict.fromkeys(names),
        )


def _drop_object_columns(data: Any) -> Any:
    """Keep the columns of a scikit-learn dict that DuckDB can scan, and format the parameters as text."""
    if not isinstance(data, Mapping) or not has_scikit_learn_scores(data):
        return data
    return {
        name: list(map(str, values)) if str(name).startswith("param") else values
        for name, values in data.items()
        if name not in ("estimator", "indices")
    }


def _get_test_size(data: Any) -> float | None:
    """Return the test fraction of cross_validate(return_indices=True)."""
    indices = data.get("indices") if isinstance(data, Mapping) else None
    if not isinstance(indices, Mapping):
        return None
    test_count, train_count = (sum(map(len, indices[part])) for part in ("test", "train"))
    return test_count / (test_count + train_count)


def _read_source(source: DataSource, options: InputOptions, workspace: Workspace) -> FoldScoreInput:
    if not source.shards:
        raise InputError("Fold scores must be a file, a dict or an eager dataframe. Collect it first.")
    if sum(shard.estimated_row_count for shard in source.shards) > MAX_ROWS:
        raise InputError(f"{source.name} has over {MAX_ROWS:,} rows, which is the limit for fold scores.")
    sample = source.shards[0].layout.columns

    def read_columns(names: Sequence[str]) -> Columns:
        filters = {
            sample.require_column(name, "filter"): [condition.value for condition in conditions]
            for name, conditions in options.where.items()
        }
        all_names = list(dict.fromkeys([*names, *filters]))
        parts = [_read_shard(shard, all_names, workspace) for shard in source.shards]
        columns: Columns = {name: [text for part in parts for text in part[name]] for name in all_names}
        for name, values in filters.items():
            rows = {row for value in values for row in find_matching_indices(value, columns[name])}
            columns = _take_rows(columns, sorted(rows))
        if not columns[names[0]]:
            raise InputError(f"{source.name} has no rows{' that match the filter' if filters else ''}.")
        return columns

    split_columns = [name for name in sample.names if SEARCH_SCORE_COLUMN.fullmatch(name)]
    if split_columns:
        for name in ("fold_score", "fold", "seed"):
            if getattr(options, name):
                raise InputError(f"{format_option(name)} does not apply to cv_results_.", {name: None})
        label_columns = _find_label_columns(sample, options)
        if {"iter", "n_resources"} <= set(sample.names):
            raise InputError(
                f"{source.name} is the result of successive halving, whose candidates were scored on "
                "different resources. Cross-validate the search itself, with cross_validate(search, X, y)."
            )
        columns = read_columns([*split_columns, *label_columns])
        return _parse_search(columns, split_columns, label_columns, source.name)

    score_columns = [sample.require_column(name, "fold score") for name in options.fold_score]
    score_columns = score_columns or find_cross_validate_columns(sample.names)
    if not score_columns:
        raise InputError(f"{source.name} has no fold scores. Name them with {format_option('fold_score')}.")
    roles = _find_design_columns(sample, options, score_columns)
    columns = read_columns([*score_columns, *roles.values()])
    model_names = (
        columns[roles["model"]] if "model" in roles else [source.model_name] * len(columns[score_columns[0]])
    )
    rows_by_model: dict[str, list[int]] = {}
    for row, name in enumerate(model_names):
        rows_by_model.setdefault(name, []).append(row)
    procedures = [
        _parse_folds(name, _take_rows(columns, rows), score_columns, roles, source.name)
        for name, rows in rows_by_model.items()
    ]
    if "model" not in roles:
        _reject_pooled_models(sample, {*score_columns, *roles.values(), *columns})
    return FoldScoreInput(procedures, columns={"fold score": ", ".join(score_columns), **roles})


def _read_shard(shard: Shard, names: Sequence[str], workspace: Workspace) -> Columns:
    """Return the normalized text of whole columns, in row order."""
    sample = shard.layout.columns
    keys = {ColumnKey(Role.FILTER, str(index)): name for index, name in enumerate(names)}
    projection = {key: ColumnExpression(sample.require_column(name, "input")) for key, name in keys.items()}
    scanner = TableScanner([shard], [projection], has_integer_ids=False)
    rows = SqlRows.from_scanner(workspace.database, scanner, keys, {}).add_row_numbers()
    texts = rows.aggregate([ID, *keys]).texts
    order = np.argsort(np.array(texts[ID].names, np.int64)[texts[ID].codes])
    columns = {}
    for key, name in keys.items():
        values = [normalize_number(clean_text(text), sample.decimal_comma) for text in texts[key].names]
        columns[name] = [values[code] for code in texts[key].codes[order].tolist()]
    return columns


def _take_rows(columns: Columns, rows: Sequence[int]) -> Columns:
    return {name: [values[row] for row in rows] for name, values in columns.items()}


def _parse_scores(columns: Columns, name: str, source_name: str) -> Floats:
    """A missing score is NaN."""
    try:
        return np.array(
            [math.nan if not text or is_missing_token(text) else float(text) for text in columns[name]]
        )
    except ValueError as error:
        raise InputError(f"{source_name}: column {quote_text(name)} must be numeric, but {error}.") from None


def _find_design_columns(
    sample: TableSample, options: InputOptions, score_columns: Sequence[str]
) -> dict[str, str]:
    """Return the column of each of the roles model, fold and repeat that the table has."""
    names = [name for name in sample.names if name not in score_columns]
    candidates = {
        "model": (options.model, []),
        "fold": (options.fold, list(filter(is_fold_name, names))),
        "repeat": (options.seed, [n for n in names if is_seed_name(n) or _REPEAT_WORDS & {*split_words(n)}]),
    }
    roles = {}
    for role, (requested, inferred) in candidates.items():
        if requested and (requested != "none" or requested in names):
            roles[role] = sample.require_column(requested, role)
        elif not requested and len(inferred) == 1 and sample.count_distinct_values(inferred[0]) > 1:
            roles[role] = inferred[0]
    return roles


def _reject_pooled_models(sample: TableSample, used_columns: set[str]) -> None:
    """An unused column of text that splits the rows into equal groups may name several models."""
    for name in sample.names:
        values = [] if name in used_columns else sample.get_values(name)
        sizes = Counter(values)
        if 1 < len(sizes) < len(values) and len({*sizes.values()}) == 1 and all(map(_is_word, sizes)):
            raise InputError(
                f"Column {quote_text(name)} splits the fold scores into {format_list(sizes)}, which may be "
                f"different models. Select one, or pass it to {format_option('seed')} if they are repeats.",
                {"model": name},
                {"where": f"{name}={values[0]}"},
            )


def _is_word(text: str) -> bool:
    return any(map(str.isalpha, text))


def _parse_folds(
    name: str, columns: Columns, score_columns: Sequence[str], roles: Mapping[str, str], source_name: str
) -> FoldScores:
    scores = {column: _parse_scores(columns, column, source_name) for column in score_columns}
    for column, values in scores.items():
        if len(values) < 2 or not np.isfinite(values).all():
            raise InputError(
                f"{source_name}: column {quote_text(column)} needs a finite score for each of two or more "
                f"folds, got {np.isfinite(values).sum():,} in {format_count(len(values), 'row')}."
            )
    repeats = columns[roles["repeat"]] if "repeat" in roles else [""] * len(columns[score_columns[0]])
    folds = columns[roles["fold"]] if "fold" in roles else [""] * len(repeats)
    occurrences: Counter[tuple[str, str]] = Counter()
    split_names = []
    for key in zip(repeats, folds, strict=True):
        occurrences[key] += 1
        split_names.append("/".join(filter(None, [*key, str(occurrences[key]) * (occurrences[key] > 1)])))
    fold_count = min(Counter(repeats).values()) if "repeat" in roles else None
    if "fold" in roles and len(set(folds)) < len(folds):
        fold_count = min(len(set(folds)), fold_count or len(folds))
    if fold_count == 1:
        raise InputError(
            f"{source_name} has one score for each value of {quote_text(roles.get('repeat', ''))}, so its "
            f"rows are not folds. Scores on one test set lack the variance of its items: pass the "
            f"predictions, with {format_option('seed')}. For random splits, pass "
            f"{format_option('seed', 'none')} and {format_option('test_size')}."
        )
    return FoldScores(name, scores, split_names if "fold" in roles else None, fold_count)


def _find_label_columns(sample: TableSample, options: InputOptions) -> list[str]:
    if options.model:
        return [sample.require_column(options.model, "model")]
    parameters = [name for name in sample.names if name.startswith("param_")]
    return parameters or [name for name in sample.names if name == "params"]


def _parse_search(
    columns: Columns, split_columns: Sequence[str], label_columns: Sequence[str], source_name: str
) -> FoldScoreInput:
    """Parse cv_results_, which has a row for each candidate, and a column for each split and metric."""
    names = _derive_candidate_names(columns, label_columns)
    columns_by_metric: dict[str, list[str]] = {}
    for column in split_columns:
        columns_by_metric.setdefault(column.partition("_")[2], []).append(column)
    scores = {
        metric: np.transpose([_parse_scores(columns, name, source_name) for name in sorted(metric_columns)])
        for metric, metric_columns in columns_by_metric.items()
    }
    notes = []
    is_kept = np.all([np.isfinite(values).all(axis=1) for values in scores.values()], axis=0)
    if not is_kept.all():
        notes.append(f"Excluded {format_count(int((~is_kept).sum()), 'candidate')} with a failed fold.")
    if not is_kept.any() or min(map(len, columns_by_metric.values())) < 2:
        raise InputError(
            f"{source_name} needs a candidate with a finite score on each of two or more splits."
        )
    procedures = [
        FoldScores(names[row], {metric: values[row] for metric, values in scores.items()})
        for row in np.flatnonzero(is_kept).tolist()
    ]
    description = ", ".join(f"split*_{metric}" for metric in scores)
    return FoldScoreInput(procedures, is_search=True, columns={"fold score": description}, notes=notes)


def _derive_candidate_names(columns: Columns, label_columns: Sequence[str]) -> list[str]:
    """Name each row after the parameters that vary, and add its index where that is not unique."""
    varying = [name for name in label_columns if len(set(columns[name])) > 1] or label_columns
    names = []
    for row in range(len(next(iter(columns.values())))):
        parts = [
            f"{name.removeprefix('param_')}={text}" if name.startswith("param_") else text
            for name in varying
            if (text := columns[name][row]) not in ("", "--")  # NumPy's text for a masked value
        ]
        names.append(", ".join(parts))
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name} #{row}".strip() for row, name in enumerate(names)
    ]
