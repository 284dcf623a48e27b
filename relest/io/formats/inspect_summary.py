"""What the header of an Inspect log declares about a scorer: its metric, reducer, clusters and groups."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import comb
from statistics import fmean, median, mode
from typing import Any

from relest.io.formats.json_records import Record

Reducer = Callable[[Sequence[float]], float | None]  # of one sample's scores; None if it is undefined

_DISPERSION_METRIC = re.compile(r"(?i)stderr|^(std|var|ci|lower|upper)(_|\d|$)")
_MEAN_METRICS = ("accuracy", "mean")


@dataclass(frozen=True)
class ScorerSummary:
    """The defaults describe a scorer without a summary."""

    value: Any = None
    custom_metric: str | None = None  # the metric's name, unless it is known to be a mean
    reducer: str = "mean"
    cluster_key: str | None = None  # in a sample's metadata
    group_key: str | None = None  # `value` is the unweighted mean over the groups of this metadata key


def find_score_column(score: Record, scorers: Sequence[str]) -> str | None:
    """Return the column of an entry of `results.scores`, or of `results.headline`."""
    scorer, name = score.get("scorer"), score.get("score") or score.get("name")
    return next((column for column in (f"{scorer}.{name}", scorer, name) if column in scorers), None)


def list_metadata_keys(results: Record) -> set[str]:
    """Return the metadata keys by which any metric clusters or groups the samples."""
    metrics = (
        metric for score in results.get("scores") or () for metric in score.get("metrics", {}).values()
    )
    keys = (_get_parameter(metric, name) for metric in metrics for name in ("cluster", "group_key"))
    return set(filter(None, keys))


def parse_scorer_summary(header: Record, column: str | None, scorers: Sequence[str]) -> ScorerSummary:
    """Return the summary that Inspect displays first for the scorer in `column`."""
    results = header.get("results") or {}
    headline = results.get("headline") or {}
    if find_score_column(headline, scorers) != column:
        headline = {}
    scores = [score for score in results.get("scores") or () if find_score_column(score, scorers) == column]
    default: Record = scores[0] if scores else {}
    score = next((score for score in scores if score.get("reducer") == headline.get("reducer")), default)
    reducers = header["eval"].get("config", {}).get("epochs_reducer") or ["mean"]
    reducer = score.get("reducer") or reducers[0]
    metrics = score.get("metrics", {})
    cluster_key = next(filter(None, (_get_parameter(metric, "cluster") for metric in metrics.values())), None)
    estimates = [metric for metric in metrics.values() if not _DISPERSION_METRIC.search(_get_name(metric))]
    if metrics.get(headline.get("metric")) in estimates:
        estimates.insert(0, metrics[headline["metric"]])
    # A grouped metric has an entry for each group, and may have one for all of them.
    metric = next((metric for metric in estimates if _is_overall(metric)), None)
    if metric is None:
        return ScorerSummary(reducer=reducer, cluster_key=cluster_key)
    name = _get_name(metric)
    is_mean = name in _MEAN_METRICS and not _get_parameter(metric, "to_float")
    group_key = _get_parameter(metric, "group_key") if _get_parameter(metric, "all") == "groups" else None
    return ScorerSummary(metric["value"], None if is_mean else name, reducer, cluster_key, group_key)


def _get_wrapped_metric(metric: Record) -> Record:
    """Return the metric that `grouped` applies to each group; {} for any other metric."""
    wrapped = (metric.get("params") or {}).get("metric")
    return wrapped if isinstance(wrapped, dict) else {}


def _get_name(metric: Record) -> str:
    return str(_get_wrapped_metric(metric).get("name") or metric["name"]).rpartition("/")[2]


def _get_parameter(metric: Record, name: str) -> Any:
    return (metric.get("params") or {}).get(name) or _get_wrapped_metric(metric).get("params", {}).get(name)


def _is_overall(metric: Record) -> bool:
    """Older versions number a label that another grouped metric has taken, as in all2."""
    label = _get_parameter(metric, "all_label") or "all"
    return not _get_parameter(metric, "group_key") or bool(
        re.fullmatch(rf"{re.escape(label)}\d*", metric["name"])
    )


def _reduce_majority(scores: Sequence[float]) -> float | None:
    return mode(scores) if 2 * scores.count(mode(scores)) > len(scores) else None


def _reduce_passes(name: str, k: int, scores: Sequence[float]) -> float | None:
    pass_count, trial_count = sum(score >= 1 for score in scores), len(scores)
    if name == "at_least":
        return float(pass_count >= k)
    if trial_count < k:
        return None
    if name == "pass_at":
        return 1 - comb(trial_count - pass_count, k) / comb(trial_count, k)
    return comb(pass_count, k) / comb(trial_count, k)


def find_reducer(name: str) -> Reducer | None:
    """Return the equivalent of one of Inspect's built-in reducers; None for any other `name`."""
    if match := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d{1,6})", name):
        return partial(_reduce_passes, match[1], int(match[2]))
    reducers: dict[str, Reducer] = {"mean": fmean, "median": median, "mode": mode, "max": max, "min": min}
    return _reduce_majority if name == "majority" else reducers.get(name)
