"""Rejects rows that the values of their unused columns show not to be independent test items."""

from collections.abc import Sequence

from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import (
    CATEGORY_WORDS,
    MODEL_WORDS,
    TRIAL_WORDS,
    contains_outcomes,
    is_input_name,
    is_named_after,
    is_person_name,
    is_row_index_name,
    tokenize_name,
)
from relest.io.design_evidence import Groups
from relest.io.design_inference import Dependence, count_levels, find_repeated_prefix, infer_dependence
from relest.io.design_sample import DesignSample, draw_sample, find_discrete_columns
from relest.io.pairing_validation import validate_pairing
from relest.io.roles import CLUSTER, FREQUENCY, ID, MODEL, Role
from relest.io.schema import InputSchema
from relest.io.split_validation import suggest_filter, validate_splits
from relest.io.tables import Table
from relest.io.values import sort_naturally
from relest.options import InputOptions


def validate_independence(schema: InputSchema, options: InputOptions) -> None:
    """Check the splits, the pairing and the dependence of the rows, on one sample of each table."""
    columns = [find_discrete_columns(table) for table in schema.all_tables]
    is_joined = schema.kind == "joined"
    if not any(columns) or (not is_joined and schema.tables[0].log):
        return
    samples = [
        draw_sample(table, names, options, has_ids=is_joined)
        for table, names in zip(schema.all_tables, columns, strict=True)
    ]
    for sample in samples:
        if not sample.table.log:
            validate_splits(sample)
    if is_joined:
        validate_pairing(samples)
    if schema.truth_table:
        samples = [*(sample.join_truth(samples[-1]) for sample in samples[:-1]), samples[-1]]
    for sample in samples:
        if not (sample.row_count and _needs_check(sample.table, options)):
            continue
        if options.cluster and CLUSTER not in sample.factors:  # another table of the join has the clusters
            continue
        dependence = None
        if not (sample.table.schema.has_role(Role.COUNT) or FREQUENCY in sample.table.projection):
            _reject_repeated_people(sample)
            dependence = infer_dependence(sample)
        dependence = dependence or _infer_named_replicates(sample) or _infer_named_trials(sample)
        if dependence:
            raise _make_dependence_error(dependence, sample)
        _reject_repeated_prefixes(sample)


def suggest_for_repeats(
    item_column: str, replicate_column: str, values: Sequence[str], options: InputOptions
) -> list[Suggestion]:
    """Return the options for items that occur once for each of the `values` of `replicate_column`."""
    keep_first = suggest_filter(replicate_column, values[:1], options)
    is_numbered = all(any(map(str.isdecimal, tokenize_name(value))) for value in values)
    is_trial = is_numbered or is_named_after(
        replicate_column, TRIAL_WORDS | CATEGORY_WORDS | {"task", "fold"}
    )
    if is_trial and not is_named_after(replicate_column, MODEL_WORDS):
        return [{"cluster": item_column}, keep_first]
    return [keep_first]  # a cluster must not mix models or gradings


def _needs_check(table: Table, options: InputOptions) -> bool:
    """A counts table has no items, a log declares its design, and id="none" asserts independence."""
    return not (table.has_counts_table or table.log or (options.id == "none" and ID not in table.projection))


def _make_dependence_error(dependence: Dependence, sample: DesignSample) -> InputError:
    options, values = sample.options, dependence.replicate_values
    group_column, replicate_column = dependence.group_column, dependence.replicate_column
    is_sharded = replicate_column == SHARD_NAME
    suggestions: list[Suggestion] = []
    if group_column is None:
        assert replicate_column is not None
        if is_sharded:
            message = (
                f"The files {format_list(values)} have the same sequence of items, so they are replicates "
                "and not shards. Pass one file, or rank them with `compare`."
            )
        else:
            message = (
                f"Column {quote_text(replicate_column)} holds {format_list(values)}, and the same items "
                "appear to occur for each value. Keep one value, or rank them with `compare` and "
                f"{format_option('model', replicate_column)}."
            )
            suggestions = [suggest_filter(replicate_column, values[:1], options)]
    else:
        size, suggestions = f"{round(dependence.mean_group_size, 1):,g} rows", [{"cluster": group_column}]
        message = f"Column {quote_text(group_column)} "
        if dependence.kind == "clusters":
            effect = f"{dependence.design_effect:.1f}"
            message += f"forms groups of about {size} whose errors are correlated (design effect {effect})"
        else:
            message += f"identifies items that have about {size} each"
        if is_sharded:
            message += ", one in each file"
        elif replicate_column is not None:
            message += f", one for each value of {quote_text(replicate_column)} ({format_list(values)})"
            suggestions = suggest_for_repeats(group_column, replicate_column, values, options)
        message += f", so the rows are not independent and need {format_option('cluster', group_column)}."
    if not (MODEL in sample.factors or ID in sample.factors):  # a join needs its ids
        message += f" If every row is an independent item, pass {format_option('id', 'none')}."
        suggestions.append({"id": "none"})
    return InputError(message, *suggestions)


def _reject_repeated_prefixes(sample: DesignSample) -> None:
    if not sample.options.cluster and (match := find_repeated_prefix(sample)):
        column, prefix = match
        raise InputError(
            f"The prefixes in column {quote_text(column)}, such as {quote_text(prefix)}, identify items that "
            f"have several rows each. Save the prefix as a column for {format_option('cluster')}. "
            f"If every row is an independent item, pass {format_option('id', 'none')}.",
            {"id": "none"},
        )


def _reject_repeated_people(sample: DesignSample) -> None:
    """A test set may have too few errors to show that those of one person are correlated."""
    table = sample.table
    for column in filter(is_person_name, () if sample.options.cluster else sample.columns):
        is_boolean = column in table.sample.names and contains_outcomes(table.sample, column)
        if is_boolean and "id" not in tokenize_name(column):
            continue
        for mask in sample.split_models():
            groups = Groups.from_factor(sample.columns[column], mask)
            if groups.count < len(groups.codes):
                raise InputError(
                    f"Several rows have {quote_text(groups.names[int(groups.sizes.argmax())])} in column "
                    f"{quote_text(column)}. Items of one person are not independent, so intervals need "
                    f"{format_option('cluster', column)}. If each row is a different person, pass "
                    f"{format_option('id', 'none')}.",
                    {"cluster": column},
                    {"id": "none"},
                )


def _infer_named_replicates(sample: DesignSample) -> Dependence | None:
    """Shuffled replicates without ids have the same values as stratified folds, so the name decides."""
    table, options = sample.table, sample.options
    projection = table.projection
    has_item_ids = ID in projection and (options.id or not is_row_index_name(projection[ID].column))
    if has_item_ids and CLUSTER not in projection:
        return None
    words = frozenset() if MODEL in projection else MODEL_WORDS
    if not options.cluster:
        words |= TRIAL_WORDS
    slice_columns = table.schema.get_columns(Role.SLICE) if options.cluster else set()
    for column, factor in sample.columns.items():
        if "." in column or column in slice_columns or not is_named_after(column, words):
            continue
        values = sort_naturally(count_levels(sample, column).keys() - {""})
        # A seed for each row is a property of its item, unless the rows are counts.
        has_repeats = len(factor.names) < sample.row_count or table.schema.has_role(Role.COUNT)
        if (
            len(values) > 1
            and has_repeats
            and not (has_item_ids and table.select_rows().find_duplicate_id() is None)
        ):
            return Dependence("replicates", replicate_column=column, replicate_values=values)
    return None


def _infer_named_trials(sample: DesignSample) -> Dependence | None:
    """Find items whose trials each have a unique name. A few such items have the values of categories."""
    trial_columns = [name for name in sample.columns if is_named_after(name, TRIAL_WORDS - {"seed"})]
    if sample.options.cluster or not sample.is_complete or not trial_columns:
        return None
    for column in filter(is_input_name, sample.columns):
        groups = Groups.from_factor(sample.columns[column], sample.split_models()[0])
        if groups.count < 2 or not groups.is_balanced or column in trial_columns:
            continue
        has_distinct_trials = any(
            groups.count_combinations(sample.columns[name].codes) == len(groups.codes)
            for name in trial_columns
        )
        if has_distinct_trials and (sample.truth is None or groups.determines(sample.truth)):
            return Dependence("repeated_items", column, mean_group_size=groups.mean_size, is_balanced=True)
    return None
