"""Infers from a sample's values whether its rows depend on each other, and through which columns."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from relest.counts import Bools, Factor, Ints
from relest.exceptions import InputError
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import CATEGORY_WORDS, is_input_name, is_named_after
from relest.io.design_evidence import (
    MAX_CATEGORY_COUNT,
    MIN_DESIGN_EFFECT,
    MIN_GROUP_COUNT,
    MIN_LOG_EVIDENCE,
    MIN_LOG_LIKELIHOOD_RATIO,
    Groups,
    get_longest_sequence,
    has_same_sequence,
    is_aligned,
    is_periodic,
    is_sorted,
    measure_error_correlation,
    measure_sequence_evidence,
)
from relest.io.design_sample import DesignSample, get_column_key, strip_last_part
from relest.io.roles import CLUSTER, TRUTH, Role
from relest.io.values import sort_naturally

_MIN_CLUSTER_COUNT = 15
_MIN_BLOCK_SIZE = 8
_MAX_TRIAL_COUNT = 20  # of an item whose errors vary; a larger group is a subclass
_MIN_ITEM_CORRELATION = 0.5  # the errors of one item are this alike, and those of one category are not
_MAX_VERIFIED_COLUMNS = 4  # of a large table; each takes a scan


@dataclass(frozen=True)
class Dependence:
    """Why the rows of a table are not independent items."""

    kind: Literal["repeated_items", "replicates", "clusters"]
    group_column: str | None = None  # identifies the item or the cluster; replicates have none
    replicate_column: str | None = None  # such as a seed, a model or SHARD_NAME; each value has an item once
    replicate_values: Sequence[str] = ()
    mean_group_size: float = 0.0
    design_effect: float = 1.0
    is_balanced: bool = False  # the groups have about the same size


def infer_dependence(sample: DesignSample) -> Dependence | None:
    """Return the dependence that `cluster` does not already describe.

    If items repeat, so do their features, which then resemble clusters. The most regular and finest
    grouping is therefore the item.
    """
    finest = max(
        _find_grouping_columns(sample),
        key=lambda found: (
            found.replicate_column is not None,
            found.is_balanced,
            found.kind == "repeated_items",
            -found.mean_group_size,
            is_input_name(found.group_column or ""),
        ),
        default=None,
    )
    if finest is None or not finest.is_balanced:
        return next(_find_replicate_columns(sample), finest) or _find_repeated_sentences(sample)
    return _find_enclosing_clusters(sample, finest) or finest


def _find_repeated_sentences(sample: DesignSample) -> Dependence | None:
    """Find questions that repeat. Unlike a code or a word, a sentence is no category, however few there are.

    A prompt template is told apart by another input text that varies within its rows.
    """
    if not sample.is_complete:
        return None
    mask = sample.split_models()[0]
    grouped = {name: _group_rows(sample, name, mask) for name in sample.columns if name != SHARD_NAME}
    texts = {name: groups for name, groups in grouped.items() if groups.count > 2 and groups.is_sentences}
    for column, groups in texts.items():
        if groups.mean_size < 1.5 or groups.is_skewed or 2 * len(groups.codes) < mask.sum():
            continue
        if any(is_input_name(name) and other.count > groups.count for name, other in texts.items()):
            continue
        truth = sample.truth
        if truth is not None and (not groups.determines(truth) or _is_class_name(groups, truth)):
            continue
        has_many_errors = any(10 <= errors.sum() <= len(errors) - 10 for errors in sample.errors)
        if not has_many_errors or _measure_clustering(sample, groups)[1]:
            return Dependence("repeated_items", column, mean_group_size=groups.mean_size)
    return None


def find_repeated_prefix(sample: DesignSample) -> tuple[str, str] | None:
    """Return a column of composite keys whose prefixes identify repeated items, and one such prefix."""
    mask = sample.split_models()[0]
    for column, factor in sample.columns.items() if sample.is_complete else ():
        if column == SHARD_NAME or len(factor.names) < 0.9 * mask.sum():
            continue
        prefixes = Factor.from_texts(list(map(strip_last_part, factor.names))).take(factor.codes)
        groups = Groups.from_factor(prefixes, mask)
        if groups.count < MIN_GROUP_COUNT or not groups.is_balanced or groups.is_words:
            continue
        truth = sample.truth
        if truth is None:
            design_effect, is_correlated = _measure_clustering(sample, groups)
            is_item = is_correlated and design_effect - 1 > _MIN_ITEM_CORRELATION * (groups.mean_size - 1)
        else:
            is_item = groups.determines(truth) and not _is_class_name(groups, truth)
            is_item = is_item and groups.measure_purity_evidence(truth) > MIN_LOG_EVIDENCE
        if is_item and groups.mean_size <= _MAX_TRIAL_COUNT:
            return column, groups.names[0]
    return None


def _find_enclosing_clusters(sample: DesignSample, items: Dependence) -> Dependence | None:
    """Return clusters of the repeated items, such as the passages of questions, from one row of each."""
    if not sample.is_complete or items.group_column is None:
        return None
    groups = Groups.from_factor(sample.columns[items.group_column], sample.split_models()[0])
    mask = np.isin(np.arange(sample.row_count), groups.row_indices[groups.first_rows])
    columns = (name for name, factor in sample.columns.items() if groups.determines(factor.codes))
    return next(
        filter(None, (_classify_groups(sample, name, mask) for name in columns if name != SHARD_NAME)), None
    )


def count_levels(sample: DesignSample, column: str) -> dict[str, float]:
    """Return the relative frequency of each value of a low-cardinality column, over the whole table."""
    factor = sample.columns[column]
    if len(factor.names) > 10 * MAX_CATEGORY_COUNT:
        return {}
    if sample.is_complete or sample.head_row_count < sample.row_count:
        counts = factor.sum_by_name(np.where(sample.head_mask, sample.scattered_fraction, 1))
        return dict(zip(factor.names, counts.tolist(), strict=True))
    key = get_column_key(column)
    with suppress(InputError):  # the cardinality is high after all
        grouped = sample.select_rows().aggregate([key])
        return dict(zip(grouped.texts[key].names, grouped.texts[key].sum_by_name(grouped.n), strict=True))
    return {}


def _find_grouping_columns(sample: DesignSample) -> Iterator[Dependence]:
    columns = [name for name, factor in sample.columns.items() if len(factor.names) >= MIN_GROUP_COUNT]
    if not sample.is_complete:
        yield from filter(
            None, (_find_frequent_items(sample, name) for name in columns if name != SHARD_NAME)
        )
        columns = [name for name in columns if _needs_verification(sample, name)]
        columns = sorted(columns, key=lambda name: not is_input_name(name))[:_MAX_VERIFIED_COLUMNS]
    for column in columns:
        if column == SHARD_NAME:
            continue
        complete_groups = sample if sample.is_complete else sample.fetch_groups(column)
        for mask in complete_groups.split_models():
            if dependence := _classify_groups(complete_groups, column, mask):
                yield dependence
                break


def _group_rows(sample: DesignSample, column: str, mask: Bools) -> Groups:
    """Keep one row of a value for each cluster, since the clusters account for the repeats within them."""
    factor = sample.columns[column]
    if CLUSTER in sample.factors:
        pairs = factor.codes + len(factor.names) * sample.factors[CLUSTER].codes.astype(np.int64)
        first_rows = np.flatnonzero(mask)[np.unique(pairs[mask], return_index=True)[1]]
        mask = np.isin(np.arange(len(mask)), first_rows)
    return Groups.from_factor(factor, mask)


def _find_frequent_items(sample: DesignSample, column: str) -> Dependence | None:
    """Find items of a large table that repeat so often that its sample has many rows of each."""
    mask = sample.split_models()[0]
    groups = _group_rows(sample, column, mask if sample.head_mask.all() else mask & ~sample.head_mask)
    if groups.count < MIN_GROUP_COUNT or groups.mean_size < 10 or groups.is_words or groups.is_fractional:
        return None
    truth = sample.truth
    if groups.is_skewed or (
        truth is not None and (not groups.determines(truth) or _is_class_name(groups, truth))
    ):
        return None
    design_effect, is_correlated = _measure_clustering(sample, groups)
    if not is_correlated or design_effect - 1 < _MIN_ITEM_CORRELATION * (groups.mean_size - 1):
        return None
    if any(groups.is_trend(errors.astype(float)) for errors in sample.errors):
        return None
    mean_size = groups.mean_size / sample.scattered_fraction
    return Dependence("repeated_items", column, mean_group_size=mean_size, is_balanced=True)


def _needs_verification(sample: DesignSample, column: str) -> bool:
    """Screen a column of a large table by the rows of the sample that happen to share a value."""
    groups = _group_rows(sample, column, sample.split_models()[0])
    if groups.count < MIN_GROUP_COUNT or _is_category(column, groups):
        return False
    if sample.head_row_count == sample.row_count:  # the repeats may all follow the head
        return True
    if len(groups.codes) - groups.count < 3:
        return False
    if sample.truth is not None and groups.determines(sample.truth):
        return not _is_class_name(groups, sample.truth) or _has_open_answers(sample)
    if sample.truth is None:
        repeat_count = len(groups.codes) - groups.count
        for factor in sample.columns.values():
            # By chance, repeat_count / len(factor.names) repeats would share their value of `factor`.
            is_conclusive = repeat_count > 4 * len(factor.names)
            if is_conclusive and groups.count_combinations(factor.codes) == len(groups.codes):
                return True
        repeated_rows = groups.row_indices[groups.sizes[groups.codes] > 1]
        if not groups.is_integer and all(errors[repeated_rows].sum() < 5 for errors in sample.errors):
            return True
    if groups.mean_size > groups.count / 10 and groups.count <= MAX_CATEGORY_COUNT:
        return False
    return any(
        measure_error_correlation(groups.codes, errors[groups.row_indices], trim=True)[1] > 2
        and not (groups.mean_size > 5 and groups.is_trend(errors.astype(float)))
        for errors in sample.errors
    )


def _classify_groups(sample: DesignSample, column: str, mask: Bools) -> Dependence | None:
    groups = _group_rows(sample, column, mask)
    if groups.count < MIN_GROUP_COUNT or not groups.has_many_repeats:
        return None
    if groups.is_fractional and not groups.is_balanced:  # a score with few values
        return None
    crossed = [name for name, factor in sample.columns.items() if groups.is_crossed_with(factor)]
    replicate_column = next(iter(crossed), None)
    replicates = Groups.from_factor(sample.columns[crossed[0]], mask) if crossed else None
    design_effect, is_correlated = _measure_clustering(sample, groups)
    correlation = (design_effect - 1) / (groups.mean_size - 1) if is_correlated else 0.0
    kind: Literal["repeated_items", "clusters"]
    if _are_repeated_items(sample, column, groups, replicates, correlation):
        kind = "repeated_items"
    elif is_correlated and CLUSTER not in sample.factors and _are_clusters(sample, column, groups):
        kind, replicate_column, replicates = "clusters", None, None
    else:
        return None
    values = sort_naturally(replicates.names) if replicates else ()
    return Dependence(
        kind, column, replicate_column, values, groups.mean_size, design_effect, groups.is_balanced
    )


def _measure_clustering(sample: DesignSample, groups: Groups) -> tuple[float, bool]:
    """Return the largest design effect of any model, and whether one is both large and significant."""
    # In a scattered column, one deviant value is more likely a sentinel, such as a token limit.
    is_designed = groups.is_balanced or groups.is_contiguous
    min_ratio = MIN_LOG_LIKELIHOOD_RATIO + math.log(len(sample.columns))  # Bonferroni's correction
    results = [
        measure_error_correlation(groups.codes, errors[groups.row_indices], trim=not is_designed)
        for errors in sample.errors
    ]
    is_correlated = any(effect >= MIN_DESIGN_EFFECT and ratio > min_ratio for effect, ratio in results)
    return max((effect for effect, _ in results), default=1.0), is_correlated


def _are_repeated_items(
    sample: DesignSample, column: str, groups: Groups, replicates: Groups | None, correlation: float
) -> bool:
    """`correlation` is the intraclass correlation of the errors, or 0 if it is not significant."""
    truth = sample.truth
    if truth is not None and not groups.determines(truth):
        return False
    has_many_errors = any(10 <= errors.sum() <= len(errors) - 10 for errors in sample.errors)
    # In a table that is sorted by outcome, every contiguous column has correlated errors.
    repeats_errors = groups.is_balanced and correlation > _MIN_ITEM_CORRELATION
    repeats_errors = repeats_errors and not any(
        is_sorted(errors.astype(np.int64)) for errors in sample.errors
    )
    if truth is not None and groups.measure_purity_evidence(truth) > MIN_LOG_EVIDENCE:
        if _is_class_name(groups, truth):
            return groups.is_balanced and (replicates is not None or _has_open_answers(sample))
        is_subclass = (
            has_many_errors
            and groups.mean_size > _MAX_TRIAL_COUNT
            and not correlation > _MIN_ITEM_CORRELATION
        )
        return replicates is not None or repeats_errors or (not is_subclass and _is_item_key(groups, truth))
    # The truth is absent or nearly constant, so the evidence is the layout.
    if repeats_errors and not groups.is_fractional:
        return True
    if _is_category(column, groups) and (has_many_errors or replicates is None):
        return False
    if replicates:
        if groups.is_words and replicates.count > groups.count:
            return False
        # Each category may number its own items.
        is_local_index = groups.is_integer and (replicates.is_words or replicates.count > groups.count)
        return correlation > 0 or not (is_local_index and has_many_errors)
    # Equal groups of a key are items, unless there are enough errors to show that they are independent.
    is_key = is_input_name(column) if groups.is_integer else not (groups.is_words or groups.is_fractional)
    return (
        is_key
        and groups.is_balanced
        and groups.count >= 2 * max(groups.mean_size, 10)
        and not has_many_errors
    )


def _is_item_key(groups: Groups, truth: Ints) -> bool:
    """Tell an item's key from a subclass or a measurement, which may determine the truth too."""
    if groups.is_words:
        return groups.count >= 3 * groups.mean_size and not groups.is_skewed
    if groups.is_balanced or groups.is_contiguous:
        return True
    is_common_class = truth == np.bincount(truth).argmax()
    is_feature = groups.is_trend(is_common_class.astype(float)) or groups.is_trend(truth.astype(float))
    return not is_feature and groups.count >= groups.mean_size


def _are_clusters(sample: DesignSample, column: str, groups: Groups) -> bool:
    """Tell clusters from the other columns that errors depend on: classes, categories and measurements."""
    group_count = groups.count if sample.is_complete else math.inf  # a large table's groups are a subset
    if groups.count < _MIN_CLUSTER_COUNT or groups.mean_size > min(3 * group_count, 500):
        return False
    if _is_category(column, groups):
        return False
    labels = [factor.codes for key, factor in sample.factors.items() if key.role is Role.PRED]
    if any(codes is not None and _is_class_name(groups, codes) for codes in (sample.truth, *labels)):
        return False
    if groups.is_balanced:
        return True
    if any(groups.is_trend(errors.astype(float)) for errors in sample.errors):
        return False
    is_output = any(groups.determines(codes) for codes in labels)  # such as a raw response or a score
    return groups.is_contiguous or not (groups.is_words or groups.is_skewed or is_output)


def _is_category(column: str, groups: Groups) -> bool:
    """Numbered categories have the same values as clusters, so only their name can tell them apart."""
    is_named_category = groups.mean_size >= 10 and is_named_after(column, CATEGORY_WORDS)
    is_numbered_category = is_named_category and not column.lower().endswith("id")
    return groups.count <= MAX_CATEGORY_COUNT and (groups.is_words or is_numbered_category)


def _is_class_name(groups: Groups, labels: Ints) -> bool:
    """Return whether the column has about one value for each label."""
    class_count = np.count_nonzero(np.bincount(labels[groups.row_indices]))
    return bool(groups.count <= 1.1 * class_count + 1) and groups.determines(labels)


def _has_open_answers(sample: DesignSample) -> bool:
    """Return whether the truth is an answer to each item, as opposed to one of a set of classes."""
    predictions = [factor for key, factor in sample.factors.items() if key.role is Role.PRED]
    if TRUTH not in sample.factors or not predictions:
        return bool(sample.errors)  # a truth file has none; its join with the predictions decides
    is_class = np.isin(predictions[0].names, ["", *sample.factors[TRUTH].names])[predictions[0].codes]
    return any(2 * np.count_nonzero(errors & ~is_class) > errors.sum() for errors in sample.errors[:1])


def _find_replicate_columns(sample: DesignSample) -> Iterator[Dependence]:
    for column, factor in sample.columns.items():
        if len(factor.names) * _MIN_BLOCK_SIZE > sample.row_count:
            continue
        level_counts = count_levels(sample, column)
        values = sort_naturally(level_counts.keys() - {""})
        if len(values) < 2:
            continue
        head = sample
        if not sample.is_complete and _has_dominant_value(factor, sample.head_mask):
            first, second = (level_counts[value] for value in values[:2])
            if abs(first - second) > 4 * math.sqrt(first + second):
                continue
            head = sample.fetch_blocks(column, values[:2])
        for mask in head.split_models():
            blocks = Groups.from_factor(head.columns[column], mask & head.head_mask)
            if _are_replicates(head, column, blocks):
                yield Dependence("replicates", replicate_column=column, replicate_values=values)


def _has_dominant_value(factor: Factor, mask: Bools) -> bool:
    return bool(np.bincount(factor.codes[mask], minlength=1).max() >= 0.95 * mask.sum())


def _are_replicates(sample: DesignSample, column: str, blocks: Groups) -> bool:
    """Return whether rows at the same position in different blocks are the same item."""
    if blocks.count < 2 or blocks.mean_size < _MIN_BLOCK_SIZE:
        return False
    if CLUSTER in sample.factors and has_same_sequence(blocks, sample.factors[CLUSTER].codes):
        return False
    truth = sample.truth
    if truth is not None and not has_same_sequence(blocks, truth):
        return False
    if truth is not None and measure_sequence_evidence(blocks, truth) > MIN_LOG_EVIDENCE:
        return True
    if sample.is_complete and not blocks.is_balanced:
        return False
    for name, factor in sample.columns.items():  # the blocks may be the item numbers within each category
        groups = Groups.from_factor(factor, sample.head_mask)
        if (
            groups.count == blocks.sizes.max()
            and _is_category(name, groups)
            and has_same_sequence(blocks, factor.codes)
        ):
            return False
    return any(_has_same_errors(column, blocks, errors, truth) for errors in sample.errors)


def _has_same_errors(column: str, blocks: Groups, errors: Bools, truth: Ints | None) -> bool:
    """Return whether the blocks have their errors at the same positions, within each true class."""
    sequence = get_longest_sequence(blocks, errors.astype(np.int64))
    if sequence.any() and is_periodic(sequence):
        return False
    if sequence.any() and is_sorted(
        sequence
    ):  # any rows that are sorted by outcome have errors at the same positions
        is_partition = column == SHARD_NAME or is_named_after(column, CATEGORY_WORDS | {"fold"})
        if is_partition or blocks.is_words or not has_same_sequence(blocks, errors.astype(np.int64)):
            return False
    elif not is_aligned(blocks, errors):
        return False
    block_errors = errors[blocks.row_indices]
    classes = np.zeros_like(blocks.codes) if truth is None else truth[blocks.row_indices]
    masks = (classes == code for code in np.unique(classes)[:MAX_CATEGORY_COUNT])
    ratios = (measure_error_correlation(blocks.positions[mask], block_errors[mask])[1] for mask in masks)
    return sum(ratios) > MIN_LOG_EVIDENCE
