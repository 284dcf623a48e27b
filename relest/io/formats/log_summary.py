"""Verifies the records of an evaluation log against the summary that its tool wrote."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from relest.exceptions import InputError, format_option, quote_text
from relest.io.column_profile import normalize_name
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record
from relest.options import InputOptions

_MAX_DECLARED_COUNT = 1_000_000  # of items that a summary counts but does not list, which become records
_TOLERANCE = 1e-4  # a summary may be rounded to four decimals


def is_score(value: Any) -> bool:
    """Return whether `value` is a number other than NaN."""
    return isinstance(value, int | float) and value == value


def are_unit_scores(values: Iterable[Any]) -> bool:
    """Return whether all `values` are in [0, 1] or are missing, as None or NaN."""
    return all(
        value is None or (isinstance(value, int | float) and not (value < 0 or value > 1)) for value in values
    )


def is_close(value: float, declared_value: float) -> bool:
    """Return whether `value` equals a summary's `declared_value`, up to rounding."""
    return math.isclose(value, declared_value, abs_tol=_TOLERANCE)


def average_groups(scores: Iterable[tuple[object, float]]) -> dict[object, float]:
    """Return the mean score of each group, from (group, score) pairs."""
    groups: dict[object, list[float]] = {}
    for group, score in scores:
        groups.setdefault(group, []).append(score)
    return {group: fmean(values) for group, values in groups.items()}


def find_selected_scorer(scorers: Sequence[str], default: str, options: InputOptions) -> str | None:
    """Return the scorer whose values are counted; None if `options` select another column."""
    if not options.outcome:
        return None if options.pred or options.truth else default
    requested = normalize_name(options.outcome[0])
    matches = [name for name in scorers if normalize_name(name) == requested]
    matches += [name for name in scorers if normalize_name(name.rpartition(".")[2]) == requested]
    return next(iter(matches), None)


def parse_item_count(file: LocalFile, summary: Record, key: str) -> int:
    """Return `summary[key]`, the size of a test set whose items need not all be listed."""
    count = summary[key]
    if not (is_score(count) and 0 < count <= _MAX_DECLARED_COUNT and count == int(count)):
        raise InputError(
            f"{file.name}: {key} must be an integer from 1 to {_MAX_DECLARED_COUNT:,}, got {count!r:.60}."
        )
    return int(count)


def verify_count(file: LocalFile, noun: str, count: int, declared_count: Any, hint: str = "") -> None:
    """Require `count` to equal `declared_count`, unless that is None. `hint` is a further sentence."""
    if not isinstance(declared_count, int | float | None):
        raise InputError(
            f"{file.name}: the count of {noun} must be a number, got {quote_text(declared_count)}."
        )
    if declared_count is not None and count != declared_count:
        raise InputError(
            f"{file.name} disagrees with its own summary: it declares {declared_count:,} {noun}, "
            f"but has {count:,}. It may be edited or truncated. {hint}".rstrip()
        )


def verify_mean(
    file: LocalFile,
    options: InputOptions,
    scorer: str,
    mean: float,
    declared_value: Any,
    *,
    custom_metric: str | None = None,
) -> list[str]:
    """Require the `mean` of a scorer to equal `declared_value`, and return notes on a known difference.

    `custom_metric` names the summary's statistic if it is not known to be a mean. Such a statistic may differ
    once `options.outcome` selects the mean explicitly.
    """
    if not is_score(declared_value) or is_close(mean, declared_value):
        return []
    difference = (
        f"reports {quote_text(custom_metric or scorer)} as {declared_value:.4g}, but the mean of "
        f"{quote_text(scorer)} over its items is {mean:.4g}"
    )
    if custom_metric is None:
        raise InputError(
            f"{file.name} disagrees with its own summary: it {difference}. It may be edited or truncated."
        )
    if options.outcome:
        return [f"The log {difference}. This result is for the mean."]
    raise InputError(
        f"{file.name} has a summary that relest cannot reproduce: it {difference}. If that mean is the "
        f"quantity to estimate, pass {format_option('outcome', scorer)}.",
        {"outcome": scorer},
    )


def describe_subset(task: str, item_count: int, dataset_size: Any) -> list[str]:
    """Return a note if the run has fewer items than its dataset."""
    if not isinstance(dataset_size, int) or item_count >= dataset_size:
        return []
    return [
        f"The run of {quote_text(task)} covers {item_count:,} of the {dataset_size:,} items of its dataset. "
        "A limit keeps a prefix, which represents the rest only if the dataset is in random order."
    ]
