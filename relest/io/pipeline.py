"""The entry point of `relest.io`: reduces inputs to counts, in stages that each return an immutable value.

open_sources -> infer_schema -> aggregate_rows -> validate_counts -> encode_labels -> Counts
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from relest.atomic import validate_output_path
from relest.counts import Bools, Counts, merge_cells
from relest.exceptions import InputError
from relest.io import training_design
from relest.io.aggregated_data import AggregatedData
from relest.io.aggregation import aggregate_rows
from relest.io.backends.base import GroupedCounts
from relest.io.backends.connection import ScanError
from relest.io.count_validation import validate_counts
from relest.io.design_encoding import add_clusters
from relest.io.design_validation import validate_schema
from relest.io.encoding import EncodedData, encode_labels
from relest.io.formats.base import translate_scan_error
from relest.io.log_design import select_other_scorers
from relest.io.pairing_validation import validate_baseline
from relest.io.role_candidates import rank_score_columns
from relest.io.roles import ABOVE_THRESHOLD, BELOW_THRESHOLD, CLUSTER, ID, TRUTH, Role
from relest.io.schema import infer_schema
from relest.io.search_columns import add_search_columns
from relest.io.slice_bins import bin_slices
from relest.io.sources import Inputs, Sources, list_input_paths, open_sources
from relest.io.suggestions import convert_to_comparisons, find_score_columns
from relest.io.types import EvaluationData, ItemIndex, LoadSpec
from relest.io.workspace import Workspace
from relest.io.wrong_rows import add_exported_columns, write_wrong_rows
from relest.options import InputOptions


def load_data(inputs: Inputs, options: InputOptions, spec: LoadSpec) -> list[EvaluationData]:
    """Return one value for all models or, if they are not paired, one for each test set."""
    with open_data(inputs, options, spec) as results:
        return [replace(result, item_index=None) for result in results]


@contextmanager
def open_data(inputs: Inputs, options: InputOptions, spec: LoadSpec) -> Iterator[list[EvaluationData]]:
    """Like `load_data`, but keep the backend open, so that `item_index` can look up item ids."""
    with _translate_system_errors(), Workspace() as workspace:
        if options.errors:
            validate_output_path(options.errors, list_input_paths(inputs, options))
        sources = open_sources(inputs, options, workspace)
        try:
            results = _run_stages(sources, options, spec, workspace)
            if spec.is_gate:
                other_scorers = {
                    name: replace(
                        _run_stages(variant, replace(options, errors=None), spec, workspace)[0],
                        item_index=None,
                    )
                    for name, variant in select_other_scorers(sources, options).items()
                }
                results = [replace(results[0], other_scorers=other_scorers)]
            yield results
        except ScanError as error:
            raise translate_scan_error(str(error), sources.shards) from None
        except InputError as error:
            fixes = [*error.fixes]
            if spec.is_comparison and len(inputs) == 1 and not options.model:
                fixes = [*convert_to_comparisons(fixes, options)]
            fixes = training_design.suggest_training_options(fixes, sources, options, spec)
            if fixes != [*error.fixes]:
                raise InputError(error.cause, *fixes) from None
            raise


def _run_stages(
    sources: Sources, options: InputOptions, spec: LoadSpec, workspace: Workspace
) -> list[EvaluationData]:
    if spec.has_baseline:
        validate_baseline(sources)
    training_design.reject_fold_scores(sources, options)
    schemas = []
    for test_set in [sources] if spec.is_paired else sources.split_inputs():
        schema = infer_schema(test_set, options, spec, workspace)
        training_design.reject_fold_as_cluster(schema, options, spec)
        clustered_options = training_design.cluster_repeated_items(schema, options)
        if clustered_options is not options:
            options, schema = clustered_options, infer_schema(test_set, clustered_options, spec, workspace)
        validate_schema(schema, options)
        if spec.searches_slices:
            schema = add_search_columns(schema, options)
        schemas.append(add_exported_columns(schema, spec) if options.errors else schema)
    results, applied_options = [], set()
    for schema in bin_slices(schemas, options, spec):
        for aggregated in aggregate_rows(schema, options, spec):
            validated = validate_counts(aggregated, options, spec)
            encoded = encode_labels(validated, options, spec)
            if options.errors:
                write_wrong_rows(encoded, options.errors)
            result = _build_result(encoded, sources, options, spec)
            results.append(training_design.add_training_design(result, validated, options, spec))
            applied_options |= _find_applied_options(validated, encoded.models, options)
    options.reject_unapplied_options(applied_options)
    return results


@contextmanager
def _translate_system_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            "Ran out of memory. Check that no label, slice or cluster column is an id or free text."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot read or stage the input: {error}. TMPDIR sets the temporary directory."
        ) from None


def _build_result(
    encoded: EncodedData, sources: Sources, options: InputOptions, spec: LoadSpec
) -> EvaluationData:
    """Reduce the counts to the fewest cells that the command needs, and describe what was read."""
    data = encoded.data
    has_item_ids = ID in data.source_columns and CLUSTER not in data.source_columns
    item_index = ItemIndex(encoded.models, has_item_ids, partial(_find_item_ids, data.grouped))
    if data.class_ambiguity_error or not (
        spec.needs_classes or encoded.models[0].scores or data.positive_label
    ):
        encoded = encoded.drop_labels()
    clustered, cluster_notes = add_clusters(data, encoded.models, spec)
    models = merge_cells(clustered)
    weights = models[0].weights
    if weights and np.allclose(weights.total, models[0].n * weights.maximum.max(), rtol=1e-12, atol=0):
        models = [replace(model, weights=None) for model in models]  # equal weights have no effect
    unused_score_columns = []
    if data.sample and spec.accepts_scores:
        used_columns = data.used_columns
        unused_columns = [name for name in data.sample.names if name not in used_columns]
        score_columns = find_score_columns(data.sample, unused_columns)
        truth_column = data.source_columns.get(TRUTH)
        unused_score_columns = rank_score_columns(data.sample, score_columns, truth_column, options.positive)
    return EvaluationData(
        list(data.model_names.values()),
        models,
        columns=_describe_columns(data),
        notes=list(dict.fromkeys([*data.notes, *cluster_notes, *data.exclusions.notes])),
        files=[name for source in sources.members for name in source.file_names],
        row_counts=data.exclusions.reconcile_rows(int(data.cell_row_counts.sum())),
        weights=weights,
        class_ambiguity_error=data.class_ambiguity_error,
        unused_score_columns=unused_score_columns,
        source_names=[source.title for source in data.schema.sources.predictions if source.title],
        positive_label=data.positive_label,
        item_index=item_index if spec.is_paired else None,
    )


def _find_item_ids(grouped: GroupedCounts, cells: Bools, max_count: int | None) -> Iterator[tuple[str, int]]:
    cell_ids = grouped.cell_ids[cells]
    index_by_cell_id = dict(zip(cell_ids.tolist(), np.flatnonzero(cells).tolist(), strict=True))
    return (
        (item_id, index_by_cell_id[cell_id]) for item_id, cell_id in grouped.find_ids(cell_ids, max_count)
    )


def _describe_columns(data: AggregatedData) -> dict[str, str]:
    """Return the input columns that were used for each reported role."""
    descriptions = {}
    for role in Role:
        columns = dict.fromkeys(
            name for key, name in data.source_columns.items() if key.role is role and name
        )
        if columns and role.value.is_reported and not (role is Role.PRED and data.scores_only):
            descriptions[role.value.display_name] = ", ".join(columns)
    return descriptions


def _find_applied_options(data: AggregatedData, models: Sequence[Counts], options: InputOptions) -> set[str]:
    """Return the options that would affect this test set, among those that apply only to some inputs."""
    schema, tables = data.schema, data.schema.all_tables
    has_labels = bool(data.get_keys(Role.PRED))
    outcome_texts = {text for key in data.get_keys(Role.OUTCOME) for text in data.get_texts(key)}
    has_outcomes = bool(outcome_texts) or any(
        model.judge and not ((model.judge.verdict < 0) | (model.judge.verdict > 1)).any() for model in models
    )
    has_cluster_names = any(
        CLUSTER in table.projection and not (table.is_clustered_by_id or table.schema.is_counts_table)
        for table in tables
    )
    is_applied = {
        "labels": has_labels
        or has_cluster_names
        or models[0].slices
        or models[0].stratum
        or any(table.filters for table in tables),
        "map_truth": has_labels,
        "map_pred": has_labels and options.threshold is None,
        "map_outcome": has_outcomes,
        "partial_credit": has_outcomes,
        "threshold": has_labels or outcome_texts & {ABOVE_THRESHOLD, BELOW_THRESHOLD, "0", "1"},
        "id_per_file": any(table.source.shards and ID in table.projection for table in tables),
        "common": schema.kind == "joined",
    }
    file_options = {name for shard in schema.sources.shards for name in shard.applied_options}
    return file_options | {name for name, applies in is_applied.items() if applies}
