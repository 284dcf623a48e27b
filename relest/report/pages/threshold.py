"""The page of `threshold`."""

from relest.api.threshold import ThresholdResult
from relest.exceptions import format_count, format_option, is_command_line
from relest.report.blocks import Block, CsvRows, DisplayLimits, Paragraph, Table
from relest.report.number_format import NumberFormat, format_percent
from relest.report.pages.sections import (
    build_curve_plots,
    build_operating_point_table,
    describe_columns,
    format_estimate,
    unpack_estimate,
)


def build_blocks(result: ThresholdResult, limits: DisplayLimits) -> list[Block]:
    """Lay out the metrics at the threshold, the operating points and the conclusion."""
    size = format_count(result.items, "item")
    if result.clusters:
        size += f" in {format_count(result.clusters, 'cluster')}"
    if result.positives is not None:
        size += f", of which {result.positives:,} are {result.positive}"
    blocks: list[Block] = [Paragraph(size, "bold"), *describe_columns(result)]
    if result.metrics:
        blocks.append(_build_metric_table(result))
    points = result.operating_points
    selected_point = next((point for point in points if point.threshold == result.threshold), None)
    return [
        *blocks,
        build_operating_point_table(
            points, is_confidence=result.abstains, selected_threshold=result.threshold
        ),
        *build_curve_plots(result.curve, selected_point, is_confidence=result.abstains),
        _describe_shortfalls(result) if result.threshold is None else _describe_threshold(result),
    ]


def _build_metric_table(result: ThresholdResult) -> Table:
    numbers = NumberFormat.from_column(list(result.metrics.values()))
    rows = [
        (name, numbers.format_value(estimate.value), numbers.format_interval(estimate))
        for name, estimate in result.metrics.items()
    ]
    headers = ("Metric", "Value", f"{format_percent(result.level)} interval")
    method = "Clopper–Pearson" if result.exact else "jackknife with a minimum margin"
    caption = f"Method: {method}. These intervals are two-sided, so they may cross a rule's limit."
    return Table(headers, rows, title="At the threshold", caption=caption)


def _describe_threshold(result: ThresholdResult) -> Paragraph:
    guarantee = f"With {format_percent(result.level)} confidence, {' and '.join(result.rules)} on new data."
    if not result.exact:
        guarantee += " With clusters or weights, this guarantee is approximate."
    if result.abstains:
        text = (
            f"Answer at a confidence of {result.threshold!r} or more. {guarantee} The proportion answered "
            f"is {format_estimate(result.metrics['answered'], result.level)}."
        )
        return Paragraph(text, "pass")
    options = [format_option("positive", result.positive), format_option("threshold", result.threshold)]
    if is_command_line.get():
        options.insert(0, format_option("score", (result.columns or {}).get("score")))
    usage = f"To apply it in metrics or gate, add: {' '.join(options)}"
    return Paragraph(f"Flag scores of {result.threshold!r} or more. {guarantee} {usage}", "pass")


def _describe_shortfalls(result: ThresholdResult) -> Paragraph:
    text = f"No threshold is shown to give {' and '.join(result.rules)}."
    for shortfall in result.shortfalls:
        required = f"{shortfall.needs:,} {shortfall.of}"
        text += f" Showing {shortfall.rule} requires at least {required}, and there are {shortfall.has:,}."
    if result.items_needed is not None:
        text += f" About {result.items_needed:,} items like these would be enough."
    elif not result.shortfalls:
        text += " More items like these are unlikely to help."
    return Paragraph(text, "undecided")


def iter_csv_rows(result: ThresholdResult) -> CsvRows:
    """Yield one row for each metric at the threshold."""
    yield "threshold", "metric", "value", "lower", "upper"
    for name, estimate in result.metrics.items():
        yield result.threshold, name, *unpack_estimate(estimate)
