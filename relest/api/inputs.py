"""Resolution of data arguments (paths, dataframes, arrays or counts) to the inputs of `relest.io`."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from relest.api import restrictions
from relest.api.arguments import OUTCOME_KEYWORDS, TWO_BY_TWO_KEYWORDS, parse_outcome_counts, parse_two_by_two
from relest.api.arrays import Arrays, build_array_table, is_score_matrix
from relest.api.design import get_trial_count
from relest.api.result import ResultType
from relest.api.training import summarize_procedure
from relest.counts import Counts, Factor, RowCounts
from relest.exceptions import InputError, format_option
from relest.io.limits import MAX_MODELS, make_model_limit_error
from relest.io.training_columns import SEED_PER_COLUMN
from relest.io.types import EvaluationData, InputPaths, LoadSpec
from relest.io.values import escape_formula, parse_outcome, sort_naturally
from relest.options import InputOptions

Keywords = Mapping[str, Any]  # of a public function, not yet parsed
NamedTables = Sequence[tuple[str, Any]]  # a model name, and `InputPaths`, a mapping of columns or a dataframe

_ALIASES = {"y_true": "truth", "y_pred": "pred", "sample_weight": "weight", "incorrect": "wrong"}
_DATA_FILE_NAME = re.compile(r"(?i).*\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx?|ods|eval|gz|zst|bz2|xz)")


@dataclass(frozen=True)
class ResolvedInputs:
    """The tables to load, and the options that describe their columns."""

    tables: NamedTables
    options: InputOptions

    @property
    def paths(self) -> list[str | os.PathLike[str]]:
        tables = [self.options.truth_file, *(table for _, table in self.tables)]
        return [path for table in tables if isinstance(table, InputPaths) for path in table.paths]

    def load_paired(self, spec: LoadSpec, stack: ExitStack | None = None) -> EvaluationData:
        """Load all models on shared items. With `stack`, `item_index` is set, and valid until it closes."""
        return load_inputs(self.tables, self.options, spec, stack)[0]

    def load_unpaired(self, spec: LoadSpec) -> EvaluationData:
        """Load each model on its own items. The models share their slice names, but not their cells."""
        if self.options.common:
            common, unpaired = format_option("common", True), format_option("unpaired", True)
            raise InputError(f"{common} applies to paired models, and cannot be combined with {unpaired}.")
        restrictions.validate_features(
            [restrictions.UNPAIRED, restrictions.SEEDS if self.options.seed else None]
        )
        if len(self.tables) > MAX_MODELS:
            raise make_model_limit_error()
        return _combine_test_sets(load_inputs(self.tables, self.options, replace(spec, is_paired=False)))


def load_inputs(
    tables: NamedTables, options: InputOptions, spec: LoadSpec, stack: ExitStack | None = None
) -> list[EvaluationData]:
    """Run the `relest.io` pipeline. With `stack`, the sources stay open until it closes."""
    from relest.io.pipeline import load_data, open_data  # counts passed as numbers need no DuckDB

    if stack is None:
        return load_data(tables, options, spec)
    return stack.enter_context(open_data(tables, options, spec))


def load_test_set(data: Any, y_pred: Any, keywords: Keywords, spec: LoadSpec) -> EvaluationData:
    """Load one model's results, from the counts among `keywords` if there are any."""
    keywords = _resolve_aliases(keywords)
    outcome_counts = [keywords.pop(name, None) for name in OUTCOME_KEYWORDS]
    cell_counts = [keywords.pop(name, None) for name in TWO_BY_TWO_KEYWORDS]
    has_outcome_counts = any(count is not None for count in outcome_counts)
    if any(count is not None for count in cell_counts):
        if has_outcome_counts:
            raise InputError(
                f"Pass either a 2×2 table, or {format_option('correct')} and {format_option('wrong')}."
            )
        reject_data_arguments(data, y_pred, keywords, allowed_names=["positive"])
        positive = "positive" if keywords.get("positive") is None else str(keywords["positive"])
        return EvaluationData(["model"], [parse_two_by_two(cell_counts, positive)], positive_label=positive)
    if has_outcome_counts:
        reject_data_arguments(data, y_pred, keywords)
        return EvaluationData(["model"], [parse_outcome_counts(outcome_counts)])
    return _resolve_single_model(data, y_pred, keywords, spec).load_paired(spec)


def has_count_keywords(keywords: Keywords) -> bool:
    """Return whether `keywords` holds outcome counts or a 2×2 table."""
    names = (*OUTCOME_KEYWORDS, "incorrect", *TWO_BY_TWO_KEYWORDS)
    return any(keywords.get(name) is not None for name in names)


def reject_data_arguments(
    data: Any, y_pred: Any, keywords: Keywords, allowed_names: Sequence[str] = ()
) -> None:
    """Reject data and input options, apart from `allowed_names`, in a call that passes counts."""
    if data is not None or y_pred is not None:
        raise InputError("Pass either counts or a file, not both.")
    specified = {name: value for name, value in _resolve_aliases(keywords).items() if value is not None}
    InputOptions.from_keywords(specified).reject_other_options("counts passed as numbers", allowed_names)


def require_classes(data: EvaluationData) -> None:
    """Reject ambiguous class labels. A result that depends only on the outcomes tolerates them."""
    if data.class_ambiguity_error:
        raise data.class_ambiguity_error


def attach_provenance(result: ResultType, data: EvaluationData) -> ResultType:
    """Return `result` with the fields that record what was read."""
    sources = data.source_names
    return replace(
        result,
        columns=data.columns or None,
        rows=data.row_counts,
        trials=None if data.models[0].runs else get_trial_count(data),
        procedure=summarize_procedure(data),
        partial_credit=data.models[0].credit is not None or None,
        files=tuple(data.files),
        subject=" against ".join(reversed(sources)) if len(sources) < 3 else f"{len(sources)} models",
    )


def get_wrong_count(counts: Counts) -> int | None:
    """Return the `wrong` field of a result, which is None for scores without predictions."""
    return counts.wrong_count if counts.has_predictions else None


def resolve_models(
    arguments: Sequence[Any], keywords: Keywords, spec: LoadSpec, *, are_scores: bool
) -> ResolvedInputs:
    """Resolve the positional `arguments` of `compare`.

    They are a table for each model, one table for all, y_true and each model's predictions (or scores, with
    `are_scores`), or two arrays of outcomes. A mapping in place of the models names them.
    """
    keywords = _resolve_aliases(keywords)
    if len(arguments) < 2 and isinstance(keywords.get("score"), Mapping):
        truth = arguments[0] if arguments else keywords.pop("truth", None)
        return _resolve_arrays(truth, {}, keywords, spec)
    if not arguments:
        arguments = [keywords.pop("pred" if keywords.get("outcome") is None else "outcome", None)]
        if not isinstance(arguments[0], Mapping):
            raise InputError("Pass the models to compare: files, dataframes, or y_true and predictions.")
    elif len(arguments) == 1 and any(keywords.get(role) for role in ("pred", "outcome", "score", "model")):
        return _resolve_tables([("model", as_table(arguments[0]))], keywords)

    truth = None
    starts_with_array = as_table(arguments[0]) is None and keywords.get("truth") is None
    if starts_with_array and (len(arguments) > 2 or isinstance(arguments[-1], Mapping)):
        truth, *arguments = arguments
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        models = {str(name): data for name, data in arguments[0].items()}
    else:
        models = dict(zip(derive_model_names(arguments), arguments, strict=True))
    tables = {name: as_table(data) for name, data in models.items()}
    tables = {name: table for name, table in tables.items() if table is not None}
    if truth is None and (keywords.get("matrix") or len(tables) == len(models)):
        return _resolve_tables(list((models | tables).items()), keywords)
    if tables:
        raise InputError("Pass every model in the same way: all as tables, or all as arrays.")
    if are_scores and keywords.get("score") is None:
        keywords["score"], models = models, {}
    return _resolve_arrays(keywords.pop("truth", None) if truth is None else truth, models, keywords, spec)


def resolve_baseline(
    data: Any, y_pred: Any, baseline: Any, keywords: Keywords, spec: LoadSpec
) -> ResolvedInputs:
    """Resolve the arguments of `gate` to two models: the baseline, then the new model."""
    baseline_table, score = as_table(baseline), keywords.get("score")
    if baseline_table is None and y_pred is None and not isinstance(score, str | None):
        scores = {"baseline": baseline, "new model": score}
        return _resolve_single_model(data, None, {**keywords, "score": scores}, spec)
    new_model = _resolve_single_model(data, y_pred, keywords, spec)
    table, options = new_model.tables[0][1], new_model.options
    has_model_column = bool(options.outcome or options.pred or options.score)
    if baseline_table is None:
        if not isinstance(table, Mapping) or not has_model_column:
            raise InputError("Pass the baseline and the new model in the same way: as tables, or as arrays.")
        return ResolvedInputs(
            [("model", {**table, "baseline": baseline})], _prepend_model(options, "baseline")
        )
    can_name_column = has_model_column and isinstance(baseline, str) and not isinstance(table, InputPaths)
    if can_name_column and not os.path.exists(baseline):  # noqa: PTH110 (Path.exists raises on long names)
        return ResolvedInputs([("model", table)], _prepend_model(options, baseline))
    return ResolvedInputs([("baseline", baseline_table), ("new model", table)], options)


def _prepend_model(options: InputOptions, column_name: str) -> InputOptions:
    if options.outcome:
        return replace(options, outcome=(column_name, *options.outcome))
    if options.pred:
        return replace(options, pred=(column_name, *options.pred))
    return replace(options, score=(column_name, *options.score))


def _resolve_single_model(data: Any, y_pred: Any, keywords: Keywords, spec: LoadSpec) -> ResolvedInputs:
    """`data` is a table, a confusion matrix, y_true, or an array of outcomes."""
    keywords = _resolve_aliases(keywords)
    if isinstance(y_pred, str):  # a column name
        y_pred, keywords = None, _resolve_aliases({**keywords, "y_pred": y_pred})
    table = as_table(data) if y_pred is None else None
    if table is None and not keywords.get("matrix") and not keywords.get("matrix_rows"):
        truth, predictions = _pop_model_arrays(data, y_pred, keywords, spec)
        return _resolve_arrays(truth, predictions, keywords, spec)
    if y_pred is not None:
        raise InputError("y_pred cannot be combined with a confusion matrix.")
    inputs = _resolve_tables([("model", data if table is None else table)], keywords)
    for role in ("pred", "outcome", "score", "judge"):
        if len(getattr(inputs.options, role)) > 1 and inputs.options.seed != SEED_PER_COLUMN:
            raise InputError(f"Only `compare` accepts several models. Pass {format_option(role)} once.")
    return inputs


def _pop_model_arrays(data: Any, y_pred: Any, keywords: dict[str, Any], spec: LoadSpec) -> tuple[Any, Arrays]:
    """Return y_true and the predictions, or None and the outcomes. Remove from `keywords` those used."""
    if data is None and y_pred is None and keywords.get("outcome") is not None:
        return None, {"correct": keywords.pop("outcome")}
    is_truth = data is None
    data = keywords.pop("truth", None) if data is None else data
    y_pred = keywords.pop("pred", None) if y_pred is None else y_pred
    if data is None or isinstance(data, str):
        raise InputError("Pass the data: a file, a dataframe, or y_true and y_pred.")
    if y_pred is not None:
        return data, {"y_pred": y_pred}
    score = keywords.get("score")
    if score is not None and (is_truth or not spec.score_is_confidence or is_score_matrix(score)):
        return data, {}
    if is_truth:
        raise InputError("y_true needs y_pred.")
    return None, {"correct": data}


def _resolve_arrays(truth: Any, predictions: Arrays, keywords: Keywords, spec: LoadSpec) -> ResolvedInputs:
    table, options = build_array_table(truth, predictions, keywords, spec)
    return ResolvedInputs([("model", table)], options)


def _resolve_tables(tables: NamedTables, keywords: Keywords) -> ResolvedInputs:
    truth_table = as_table(keywords.get("truth_file"))
    if truth_table is None and keywords.get("truth_file") is not None:
        raise InputError("truth_file must be a path or a dataframe with ids. Pass an array as y_true.")
    return ResolvedInputs(tables, InputOptions.from_keywords({**keywords, "truth_file": truth_table}))


def _resolve_aliases(keywords: Keywords) -> dict[str, Any]:
    resolved = dict(keywords)
    for alias, name in _ALIASES.items():
        value = resolved.pop(alias, None)
        if value is not None:
            if resolved.get(name) is not None:
                raise InputError(
                    f"{format_option(alias)} is an alias of {format_option(name)}. Pass only one."
                )
            resolved[name] = value
    return resolved


def as_table(data: Any) -> Any:
    """Return `InputPaths`, a mapping of columns or a dataframe; or None if `data` is a single array."""
    if isinstance(data, str | os.PathLike):
        return InputPaths([data])
    if getattr(type(data), "command", None) == "count":  # a CountsTable, escaped as in its CSV file
        return {
            escape_formula(name): [escape_formula(str(value)) for value in values]
            for name, values in data.table.items()
        }
    if isinstance(data, InputPaths | Mapping) or hasattr(type(data), "columns"):
        return data
    if isinstance(data, list | tuple) and data:
        if all(map(_is_file_path, data)):
            return InputPaths(data)
        if all(isinstance(record, Mapping) for record in data):
            names = dict.fromkeys(key for record in data for key in record)
            return {name: [record.get(name) for record in data] for name in names}
    return None


def _is_file_path(value: Any) -> bool:
    """A label such as "sci.med", or one that is also the name of a directory, is not a path."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return parse_outcome(value) is None and bool(_DATA_FILE_NAME.fullmatch(value) or os.path.isfile(value))  # noqa: PTH113


def derive_model_names(arguments: Sequence[Any]) -> list[str]:
    """Use the file stems if they are distinct, else the paths. A model without a path gets a letter."""
    paths = list(map(_get_first_path, arguments))
    letters = [chr(ord("A") + index) if index < 26 else str(index + 1) for index in range(len(paths))]
    for get_name in (_get_stem, str):
        names = [get_name(path) if path else letter for path, letter in zip(paths, letters, strict=True)]
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({letter})" for name, letter in zip(names, letters, strict=True)]


def _get_first_path(data: Any) -> str | None:
    path = data.paths[0] if isinstance(data, InputPaths) else data
    return os.fspath(path).encode(errors="replace").decode() if isinstance(path, str | os.PathLike) else None


def _get_stem(path: str) -> str:
    if path == "-" or path.startswith("/dev/"):
        return "stdin" if path == "-" else path
    if Path(path).is_dir():
        return Path(os.path.abspath(path)).name  # noqa: PTH100 (Path.resolve would follow a symlink)
    is_compressed = Path(path).suffix in (".gz", ".zst", ".bz2", ".xz")
    return Path(Path(path).stem if is_compressed else path).stem


def _combine_test_sets(parts: Sequence[EvaluationData]) -> EvaluationData:
    errors = [part.class_ambiguity_error for part in parts if part.class_ambiguity_error]
    rows = [part.row_counts for part in parts if part.row_counts]
    excluded = sum((Counter(counts.left_out) for counts in rows), Counter())
    return EvaluationData(
        [name for part in parts for name in part.model_names],
        _align_slices([model for part in parts for model in part.models]),
        columns=parts[0].columns,
        notes=[f"{', '.join(part.model_names)}: {note}" for part in parts for note in part.notes],
        files=parts[-1].files,
        row_counts=RowCounts(
            sum(counts.read for counts in rows), sum(counts.counted for counts in rows), dict(excluded)
        ),
        class_ambiguity_error=errors[0] if errors else None,
        source_names=[name for part in parts for name in part.source_names],
        unused_score_columns=parts[0].unused_score_columns,
        positive_label=parts[0].positive_label,
    )


def _align_slices(models: Sequence[Counts]) -> list[Counts]:
    """Keep the slice columns that all models have, and encode each over the union of its values."""
    names_by_column = {
        by: sort_naturally(list({name for model in models for name in model.slices[by].names}))
        for by in models[0].slices
        if all(by in model.slices for model in models)
    }
    return [
        replace(
            model, slices={by: _encode_as(model.slices[by], names) for by, names in names_by_column.items()}
        )
        for model in models
    ]


def _encode_as(column: Factor, names: Sequence[str]) -> Factor:
    code_by_name = {name: code for code, name in enumerate(names)}
    return Factor(names, np.array([code_by_name[name] for name in column.names])[column.codes])
