"""The sampling design of a test set: its validation, its interval method, and how a result describes it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from relest.api import restrictions
from relest.api.restrictions import Feature, list_design_features, validate_features
from relest.counts import Counts, Floats, sum_by
from relest.exceptions import InputError, format_count, format_option, make_unknown_name_error
from relest.io.types import EvaluationData
from relest.stats.exceptions import ErrorCode, RequirementError, StatsError, UnknownLossError
from relest.stats.inference import IntervalEstimate
from relest.stats.jackknife import JACKKNIFE, JACKKNIFE_WITH_MINIMUM
from relest.stats.proportions import PROPORTION_METHODS
from relest.stats.strata import stratify_by_verdict
from relest.stats.survey import KORN_GRAUBARD

CONFIDENCE_METHODS = (*PROPORTION_METHODS, JACKKNIFE_WITH_MINIMUM, JACKKNIFE, KORN_GRAUBARD)

_MAX_LISTED_MARGINS = 3

T = TypeVar("T")


@dataclass(frozen=True)
class Judge:
    """The items that a judge graded, and how many of them also have a true outcome."""

    items: int
    checked: int
    error: float | None  # according to the judge alone; None if its scores are outside [0, 1]


def validate_design(counts: Counts, *features: Feature | None) -> None:
    """Reject a design that is unsupported, by itself or with `features`."""
    validate_features([*list_design_features(counts), *features])


def resolve_confidence_method(method: str | None, counts: Counts) -> str:
    """Return the method for the error rate: `method` if the design supports it, or the design's default."""
    if method not in (None, *CONFIDENCE_METHODS):
        raise make_unknown_name_error("interval method", str(method), CONFIDENCE_METHODS)
    if method in PROPORTION_METHODS:
        validate_design(counts, restrictions.BINOMIAL_INTERVAL)
        return method
    validate_design(counts, restrictions.KORN_GRAUBARD if method == KORN_GRAUBARD else None)
    if counts.is_iid and counts.credit is None and not (counts.judge or counts.stratum or counts.runs):
        return "clopper-pearson"
    return method or JACKKNIFE_WITH_MINIMUM


def validate_sequential(counts: Counts, estimates: Iterable[IntervalEstimate]) -> None:
    """Reject a gate that does not support `sequential`. `estimates` are those that its rules test."""
    is_exact = all(estimate.is_exact for estimate in estimates)
    validate_design(counts, restrictions.SEQUENTIAL, None if is_exact else restrictions.APPROXIMATE_RULE)


def validate_abstention(counts: Counts) -> None:
    """Reject a design that does not support the `max_error` of `threshold`."""
    validate_design(counts, restrictions.ABSTENTION)


def convert_to_fixed_suite(data: EvaluationData) -> EvaluationData:
    """Treat the clusters as a fixed set of questions, whose trials are independent items.

    Exact binomial methods are then conservative: unequal success probabilities reduce the variance.
    """
    if any(_count_trials(counts) is None for counts in data.models):
        raise InputError(
            f"{format_option('fixed_suite', True)} needs the same number of trials for every question, two "
            f"or more. In a table, {format_option('cluster')} names the question column."
        )
    models = [replace(counts, cluster=None, suite_items=counts.cluster) for counts in data.models]
    for counts in models:
        validate_design(counts)
    note = "The result applies to these questions only, not to a population of similar questions."
    return replace(data, models=models, notes=[*data.notes, note])


def try_as_fixed_suite(data: EvaluationData, analyze: Callable[[EvaluationData], T]) -> T | None:
    """Return `analyze` of `data` as a fixed suite, or None if that is not supported."""
    try:
        return analyze(convert_to_fixed_suite(data)) if _has_repeated_trials(data) else None
    except (InputError, StatsError):
        return None


@contextmanager
def translate_stats_errors() -> Iterator[None]:
    """Re-raise a `StatsError` as an `InputError` that names the options to change."""
    try:
        yield
    except UnknownLossError as error:
        hint = ", or write a formula in p and q"
        raise make_unknown_name_error("loss", error.name, error.choices, hint) from None
    except RequirementError as error:
        raise InputError(f"{error} {_format_hint(error.code)}") from None
    except StatsError as error:
        raise InputError(str(error)) from None


def _format_hint(code: ErrorCode) -> str:
    return {
        ErrorCode.PREDICTIONS: f"Pass {format_option('threshold')} to convert the scores to predictions.",
        ErrorCode.SCORES: f"Name its column with {format_option('score')}.",
        ErrorCode.LABELS: f"Pass a file with {format_option('truth')} and {format_option('pred')}.",
        ErrorCode.COSTS: f"Pass {format_option('cost')}.",
        ErrorCode.REPEATED_TRIALS: f"Name the question column with {format_option('cluster')}.",
        ErrorCode.SHARED_POSITIVES: f"Pass {format_option('unpaired', True)}.",
        ErrorCode.DIRICHLET_POSTERIOR: f"It cannot be combined with {format_option('judge')}.",
        ErrorCode.FINITE_RISK: f"Increase {format_option('loss_weight')}.",
    }[code]


def describe_design(counts: Counts) -> list[str]:
    """Return the notes that state how the design affects a result."""
    notes = []
    features = [name for name, value in (("clusters", counts.cluster), ("weights", counts.weights)) if value]
    if features:
        notes.append(f"Intervals account for the {' and '.join(features)}, and are approximate.")
    if counts.stratum:
        tasks = format_count(len(counts.stratum.names), "task")
        notes.append(f"Each metric is the unweighted mean over {tasks}. The counts are those of all items.")
    if counts.credit is not None:
        notes.append("Outcomes have partial credit: the error is 1 minus their mean score.")
    if counts.judge:
        notes.append("The correction assumes that the labelled items are a random sample of each verdict.")
        strata = stratify_by_verdict(counts.judge, counts.n)
        for stratum in np.setdiff1d(strata, strata[counts.judge.is_labeled]).tolist():
            verdicts = counts.judge.verdict[strata == stratum]
            items = format_count(int(counts.n[strata == stratum].sum()), "item")
            notes.append(
                f"None of the {items} that {_describe_verdicts(verdicts.min(), verdicts.max())} is labelled, "
                "so there is no estimate, and the interval covers any error rate among them. Label some."
            )
    return notes


def describe_minimum_margin(counts: Counts, multipliers: Mapping[str, Floats]) -> list[str]:
    """Return a note on the bounds that the minimum margin sets, given their `find_lifting_multipliers`."""
    unit, unit_count = ("cluster", counts.cluster.count) if counts.cluster else ("item", counts.item_count)
    entries = []
    for name, values in multipliers.items():
        if not np.isnan(values).all():
            size = max(math.ceil(unit_count * np.nanmax(values)), unit_count + 1)
            step = 10 ** max(len(str(size)) - 2, 0)  # round up to two significant digits
            entries.append(f"{math.ceil(size / step) * step:,} for {name}")
    if not entries:
        return []
    omitted_count = len(entries) - _MAX_LISTED_MARGINS
    listing = ", ".join(entries[:_MAX_LISTED_MARGINS]) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
    return [
        f"The minimum margin sets the width: {format_count(unit_count, unit)} cannot exclude that a few "
        f"others fail entirely. The number of {unit}s that would lift it is about {listing}. "
        f"{format_option('interval', JACKKNIFE)} omits it, and assumes no such failure."
    ]


def _describe_verdicts(low: float, high: float) -> str:
    if np.isnan(low):
        return "have no verdict"
    if low == high and low in (0, 1):
        return f"the judge calls {'correct' if low else 'wrong'}"
    return f"the judge scores {low:g}" + (f" to {high:g}" if high > low else "")


def summarize_judge(counts: Counts) -> Judge | None:
    """Return the `judge` field of a result."""
    if counts.judge is None:
        return None
    verdicts = np.nan_to_num(counts.judge.verdict)  # a missing verdict counts as wrong
    are_outcomes = verdicts.min() >= 0 and verdicts.max() <= 1
    error = float(1 - np.average(verdicts, weights=counts.cell_weights)) if are_outcomes else None
    is_checked = counts.judge.is_labeled & ~np.isnan(counts.judge.verdict)
    return Judge(counts.item_count, int(counts.n[is_checked].sum()), error)


def get_trial_count(data: EvaluationData) -> int | None:
    """Return the number of trials per question, if all questions have the same number above 1."""
    counts = data.models[0]
    return _count_trials(counts) if counts.suite_items or _has_repeated_trials(data) else None


def _count_trials(counts: Counts) -> int | None:
    questions = counts.cluster or counts.suite_items
    if not questions:
        return None
    trial_counts = sum_by(questions.codes, counts.n, len(questions.multiplicity)) / questions.multiplicity
    return int(trial_counts[0]) if trial_counts.min() == trial_counts.max() > 1 else None


def _has_repeated_trials(data: EvaluationData) -> bool:
    """Whether each cluster is one item id, as opposed to a group of items such as a patient's scans."""
    return "cluster" in data.columns and data.columns["cluster"] == data.columns.get("id")
