"""Checks that training rows are not pooled with held-out rows."""

import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

import numpy as np

from relest.conditions import Condition
from relest.counts import Bools, Factor
from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import tokenize_name
from relest.io.design_evidence import MAX_CATEGORY_COUNT
from relest.io.design_inference import count_levels
from relest.io.design_sample import DesignSample
from relest.io.roles import Role
from relest.io.values import parse_outcome, sort_naturally
from relest.options import InputOptions

_TRAINING_WORDS = frozenset({"train", "training", "trainset", "trainval", "trn", "insample"})
_TEST_WORDS = frozenset({"test", "testing", "testset", "tst", "holdout", "heldout", "held", "outofsample"})
_VALIDATION_WORDS = frozenset({"val", "valid", "validation", "validate", "dev", "eval", "evaluation", "oof"})
_MAX_SPLIT_NAME_WORDS = 3
_MAX_UNNAMED_SPLITS = 2  # beside the training split; more values are categories, such as transport modes
_MIN_Z = 3.09  # p < 0.001


def suggest_filter(column: str, values: Collection[str], options: InputOptions) -> Suggestion:
    """Return the `where` option with `values` as the condition on `column`."""
    conditions = {**options.where, column: [Condition(column, "=", value) for value in values]}
    return {"where": [str(condition) for kept in conditions.values() for condition in kept]}


def validate_splits(sample: DesignSample) -> None:
    """Reject a column, or file names, with both a training split and a held-out split."""
    table, options = sample.table, sample.options
    filtered_columns = table.schema.get_columns(Role.FILTER)  # a filter states which splits to count
    for column, factor in sample.columns.items():
        if column != SHARD_NAME and options.id != "none":
            _validate_paths(sample, column)
        if column == SHARD_NAME or column in filtered_columns or len(factor.names) > MAX_CATEGORY_COUNT:
            continue
        values = sort_naturally(count_levels(sample, column).keys() - {""})
        training, held_out = _classify_splits({value: _describe_split(column, value) for value in values})
        remaining = [value for value in values if value not in training]
        if training and not held_out and 0 < len(remaining) <= _MAX_UNNAMED_SPLITS:
            is_training, is_remaining = (np.isin(factor.names, names) for names in (training, remaining))
            held_out = [remaining] if _has_lower_error(sample, factor, is_training, is_remaining) else []
        if training and held_out:
            raise InputError(
                f"Column {quote_text(column)} marks training rows ({format_list(training)}), whose error is "
                f"optimistic. Keep the held-out rows with {format_option('where')}; "
                "or, if the model was trained on none of these rows, list every value.",
                *(suggest_filter(column, split, options) for split in (*held_out, values)),
            )
    names = [shard.name for shard in table.source.shards]
    if len(names) < 2 or options.id == "none":
        return
    words_by_name = {
        shard.name: {
            word for part in Path(shard.name).parts if "=" not in part for word in tokenize_name(part)
        }
        for shard in table.source.shards
    }
    common_words = set.intersection(*words_by_name.values())
    training, held_out = _classify_splits(
        {name: words - common_words for name, words in words_by_name.items()}
    )
    if training and held_out:
        raise InputError(
            f"The files {format_list(training)} are named as training rows, whose error is optimistic. Pass "
            f"only {format_list(held_out[0])}; or, if the model was trained on none of these rows, pass "
            f"{format_option('id', 'none')}."
        )


def _validate_paths(sample: DesignSample, column: str) -> None:
    """Reject paths in both a training and a held-out directory, if the former have a lower error."""
    factor = sample.columns[column]
    if not any("/" in path or "\\" in path for path in factor.names[:: len(factor.names) // 20 + 1]):
        return
    directories = [set(re.split(r"[/\\]", path.lower())[:-1]) for path in factor.names]
    is_training = np.array([bool(names & _TRAINING_WORDS) for names in directories])
    is_held_out = np.array([bool(names & (_TEST_WORDS | _VALIDATION_WORDS)) for names in directories])
    if _has_lower_error(sample, factor, is_training, is_held_out & ~is_training):
        raise InputError(
            f"Column {quote_text(column)} has paths of training rows, such as "
            f"{quote_text(factor.names[int(is_training.argmax())])}, whose error is optimistic. Remove those "
            f"rows; or, if the model was trained on none of them, pass {format_option('id', 'none')}."
        )


def _has_lower_error(sample: DesignSample, factor: Factor, is_training: Bools, is_held_out: Bools) -> bool:
    """Return whether the training rows have a lower error, by a z test. The masks index `factor.names`."""
    training_rows, held_out_rows = is_training[factor.codes], is_held_out[factor.codes]
    for errors in sample.errors if training_rows.any() and held_out_rows.any() else ():
        pooled_variance = errors[training_rows | held_out_rows].var()
        variance = pooled_variance * (1 / training_rows.sum() + 1 / held_out_rows.sum())
        if errors[held_out_rows].mean() - errors[training_rows].mean() > _MIN_Z * np.sqrt(variance):
            return True
    return False


def _describe_split(column: str, value: str) -> set[str]:
    """Return the words of a split's name. A boolean column such as is_train names the split of its 1."""
    flag = {"1": True, "0": False}.get(value, parse_outcome(value))
    if flag is None:
        words = tokenize_name(value)
        compounds = {"".join(words), *map("".join, pairwise(words))}  # such as hold-out
        return {*words, *compounds} if len(words) <= _MAX_SPLIT_NAME_WORDS else set()
    name_words = set(tokenize_name(column))
    split_words = name_words - {"is", "in", "set", "split", "flag", "mask"}
    # A column that is named just "test" or "training" may be a diagnostic test or a feature.
    is_split_flag = split_words < name_words or split_words == {"train"}
    if not (is_split_flag and split_words and split_words <= _TRAINING_WORDS | _TEST_WORDS):
        return set()
    return {"train"} if flag == (split_words <= _TRAINING_WORDS) else {"test"}


def _classify_splits(words_by_name: dict[str, set[str]]) -> tuple[list[str], list[list[str]]]:
    """Return the training splits, and the test and the validation splits, each if there are any."""
    training = [name for name, words in words_by_name.items() if words & _TRAINING_WORDS]
    held_out = [
        [name for name, words in words_by_name.items() if words & split_words and name not in training]
        for split_words in (_TEST_WORDS, _VALIDATION_WORDS)
    ]
    return training, [names for names in held_out if names]
