"""Headers, tables, plots and phrases that several pages share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from relest.exceptions import format_count
from relest.report.blocks import Curve, CurvePlots, Paragraph, Table, transpose_columns
from relest.report.number_format import NumberFormat, format_percent
from relest.report.pages.procedure import describe_procedure_sample, describe_scope

if TYPE_CHECKING:
    from relest import CountsTable, EstimateResult, GateResult, Judge, MetricsResult, OperatingPoint
    from relest.api.result import Estimate, Result

# The coordinate of an operating point on each plot axis.
_COORDINATES: dict[str, Callable[[OperatingPoint], float]] = {
    "Answered": lambda point: point.flagged,
    "Error": lambda point: 1 - point.precision,
    "Recall": lambda point: point.recall or 0,
    "Precision": lambda point: point.precision,
    "1 − specificity": lambda point: 1 - (point.specificity or 0),
}


def format_label(label: str | None) -> str:
    """Format a class or slice label, which may be missing or empty."""
    return "(no prediction)" if label is None else label or "(blank)"


def format_estimate(
    estimate: Estimate, level: float, *, is_percent: bool = True, counts: Sequence[int] | None = None
) -> str:
    """Format a value and its interval for a sentence. `counts` is the numerator and denominator."""
    if estimate.value is None:
        return "undefined"
    numbers = NumberFormat.from_interval(estimate, is_percent=is_percent)
    fraction = "{:,}/{:,}; ".format(*counts) if counts else ""
    interval = f"{format_percent(level)} interval {numbers.format_interval(estimate)}"
    return f"{numbers.format_value(estimate.value)} ({fraction}{interval})"


def unpack_estimate(estimate: Estimate) -> tuple[float | None, ...]:
    """Return the value, lower bound and upper bound."""
    return estimate.value, estimate.lower, estimate.upper


def describe_sample_size(items: int, clusters: int | None, trials: int | None) -> str:
    """Describe the number of items, and their clusters. `trials` is the common size of all clusters."""
    if trials:
        return f"{items:,} items ({format_count(items // trials, 'cluster')} × {trials:,} trials)"
    return format_count(items, "item") + (f" in {format_count(clusters, 'cluster')}" if clusters else "")


def describe_columns(result: Result) -> list[Paragraph]:
    """List the input column of each role, if the input had columns."""
    assignments = "; ".join(f"{role} = {column}" for role, column in (result.columns or {}).items())
    return [Paragraph(f"Columns: {assignments}", "muted")] if assignments else []


def build_header(
    result: EstimateResult | MetricsResult | GateResult | CountsTable,
    *,
    clusters: int | None = None,
    judge: Judge | None = None,
    effective_items: float | None = None,
) -> list[Paragraph]:
    """Summarize the error count, the sampling design and the input columns."""
    procedure = result.procedure
    text = procedure and describe_procedure_sample(procedure)
    if procedure and procedure.seeds:
        text = f"{result.items:,} predictions ({text})"
    text = text or describe_sample_size(result.items, clusters, result.trials)
    if judge:
        text += f", of which {judge.checked:,} are labelled"
    elif result.partial_credit:
        text += f", {result.wrong:,} of them below full credit"
    elif result.wrong is not None:
        text = f"{result.wrong:,} wrong of {text}"
    if effective_items:
        text += f"; effective sample size {effective_items:,.{1 if effective_items < 100 else 0}f}"
    return [
        Paragraph(text, "bold"),
        *describe_columns(result),
        *([describe_scope(procedure)] if procedure else []),
    ]


def describe_judge(judge: Judge | None, error: float | None, numbers: NumberFormat) -> list[Paragraph]:
    """Contrast the judge's uncorrected error with the corrected `error`."""
    if judge is None or judge.error is None:
        return []
    text = f"The judge's uncorrected error is {numbers.format_value(judge.error)}."
    if error is not None:
        text += f" Corrected by the labelled items, it is {numbers.format_value(error)}."
    return [Paragraph(text)]


def build_metric_table(
    title: str,
    metrics: Mapping[str, Estimate],
    level: float,
    methods: Mapping[str, str],
    counts: Mapping[str, Sequence[int]] | None = None,
) -> Table:
    """Tabulate `metrics`, grouped by scale. `counts` adds a column of numerators and denominators."""
    from relest.api.metric_specs import is_percent_metric  # loads every metric, which `estimate` rarely needs

    rows = []
    for is_percent in dict.fromkeys(map(is_percent_metric, metrics)):
        names = [name for name in metrics if is_percent_metric(name) == is_percent]
        for name in names:
            numbers = NumberFormat.from_interval(metrics[name], is_percent=is_percent)
            row = [name, numbers.format_value(metrics[name].value), numbers.format_interval(metrics[name])]
            if counts is not None:
                row.append("{:,}/{:,}".format(*counts[name]) if name in counts else "")
            rows.append([*row, methods[name]])
    number_headers = ["Value", f"{format_percent(level)} interval", *([] if counts is None else ["n/N"])]
    return Table(["Metric", *number_headers, "Method"], rows, f"<{'>' * len(number_headers)}<", title)


def build_diagnostic_table(result: EstimateResult | MetricsResult) -> list[Table]:
    """Tabulate the positive class's sensitivity, specificity and related metrics, if there is one."""
    if not result.diagnostic:
        return []
    title = f"As a diagnostic test for {result.positive}"
    counts = result.diagnostic_counts
    return [build_metric_table(title, result.diagnostic, result.level, result.methods, counts)]


def build_operating_point_table(
    points: Sequence[OperatingPoint], *, is_confidence: bool, selected_threshold: float | None = None
) -> Table:
    """Tabulate `points`. With `is_confidence`, the model abstains below a threshold."""
    if is_confidence:
        threshold_header = "Confidence"
        rates: dict[str, Sequence[float | None]] = {
            "Answered": [point.flagged for point in points],
            "Error": [1 - point.precision for point in points],
        }
    else:
        threshold_header = "Threshold"
        rates = {
            "Flagged": [point.flagged for point in points],
            "Recall": [point.recall for point in points],
            "Specificity": [point.specificity for point in points],
            "Precision": [point.precision for point in points],
        }
    numbers = NumberFormat(0.001, fixed_decimals=1)
    columns = {threshold_header: _format_thresholds([point.threshold for point in points])}
    columns |= {header: list(map(numbers.format_value, values)) for header, values in rates.items()}
    if selected_threshold is None:
        caption = "Observed rates. A threshold from this table does worse on new data about half the time."
    else:
        caption = (
            "Observed rates, at rounded thresholds. A row that barely meets the rule may not generalize."
        )
        columns[""] = ["selected" if point.threshold == selected_threshold else "" for point in points]
    return Table(
        list(columns),
        transpose_columns(columns.values()),
        alignment="",
        title="Operating points",
        caption=caption,
        row_styles=["bold" if point.threshold == selected_threshold else "normal" for point in points],
    )


def _format_thresholds(thresholds: Sequence[float]) -> list[str]:
    """Use the fewest decimals that keep `thresholds` distinct."""
    for decimals in range(0 if all(threshold.is_integer() for threshold in thresholds) else 3, 9):
        texts = [f"{threshold:.{decimals}f}" for threshold in thresholds]
        if len(set(texts)) == len(texts) and max(map(len, texts)) < 14:
            return texts
    return list(map(repr, thresholds))


def build_curve_plots(
    points: Sequence[OperatingPoint], marked_point: OperatingPoint | None, *, is_confidence: bool
) -> list[CurvePlots]:
    """Plot the ROC and precision–recall curves, or with `is_confidence` the risk–coverage curve."""
    if not points:
        return []

    def build_curve(title: str, x_label: str, y_label: str, *origin: tuple[float, float]) -> Curve:
        get_x, get_y = _COORDINATES[x_label], _COORDINATES[y_label]
        coordinates = [*origin, *((get_x(point), get_y(point)) for point in points)]
        marker = None
        if marked_point:
            marker = (get_x(marked_point), get_y(marked_point), f"threshold {marked_point.threshold:.4g}")
        return Curve(title, x_label, y_label, coordinates, marker)

    if is_confidence:
        return [CurvePlots([build_curve("Risk–coverage curve", "Answered", "Error")])]
    roc = replace(build_curve("ROC curve", "1 − specificity", "Recall", (0, 0)), has_diagonal=True)
    precision_recall = build_curve("Precision–recall curve", "Recall", "Precision", (0, points[0].precision))
    return [CurvePlots([roc, precision_recall])]
