"""The pages of `estimate` and `compare-losses`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import cycle
from string import ascii_lowercase

from relest.api.estimate import EstimateResult, LossComparison
from relest.api.result import Estimate, Interval
from relest.exceptions import format_flag, is_command_line
from relest.report.blocks import (
    Block,
    CsvRows,
    DensityPlot,
    DisplayLimits,
    ForestPlot,
    Paragraph,
    Table,
    transpose_columns,
)
from relest.report.number_format import NumberFormat, format_percent
from relest.report.pages.procedure import build_variance_blocks, summarize_fold_scores
from relest.report.pages.sections import (
    build_diagnostic_table,
    build_header,
    build_metric_table,
    describe_judge,
    format_label,
)

_REGION_TITLES = {
    "counts": "Proportion of each region",
    "errors": "Proportion of the errors by true class",
    "cells": "Proportion of each cell",
}
_FORMULA_CAPTION = "W(p, q) is the loss of reporting q when the true value is p."
_MAX_RISK_COLUMNS = 4
_MIN_MATERIAL_SPREAD = 0.1  # as a proportion of the credible interval's width


def build_blocks(result: EstimateResult, limits: DisplayLimits) -> list[Block]:
    """Lay out the error rate and the regions; for `compare-losses`, also the posterior expected losses."""
    blocks: list[Block] = []
    if result.metrics:
        table = build_metric_table("", result.metrics, result.level, result.methods)
        return [*build_header(result), table, summarize_fold_scores(result.metrics, result.level)]
    is_compact = isinstance(result, LossComparison) and not limits.includes_details
    if is_compact:
        result = replace(
            result,
            losses={name: loss for name, loss in result.losses.items() if name not in result.implicit_losses},
        )
    if result.estimates is None:
        header = f"{result.items:,} items in {len(result.regions or ()):,} regions (multinomial)"
        blocks.append(Paragraph(header, "bold"))
    else:
        blocks += build_header(
            result, clusters=result.clusters, judge=result.judge, effective_items=result.effective_items
        )
        blocks += [*build_diagnostic_table(result), *_build_error_rate_blocks(result, limits, is_compact)]
        blocks += build_variance_blocks(result)
    if result.regions:
        blocks += _build_region_tables(result, limits)
    if isinstance(result, LossComparison):
        if result.wrong is None:
            rows = [(name, loss.formula, loss.picks) for name, loss in result.losses.items()]
            blocks.append(Table(("Loss", "W(p, q)", "Estimator"), rows, "<<<", caption=_FORMULA_CAPTION))
        if not is_compact:
            blocks += _build_risk_tables(result)
        conclusion = _describe_spread(result)
    else:
        conclusion = _describe_uncertainty(result)
    summary = [Paragraph(_suggest_estimate(result)), Paragraph(conclusion, "bold")]
    if result.explanation:
        blocks += [Paragraph("Derivation", "heading"), *map(Paragraph, result.explanation)]
        blocks.append(Paragraph("Conclusion", "heading"))
    return [*blocks, *summary]


def _build_error_rate_blocks(result: EstimateResult, limits: DisplayLimits, is_compact: bool) -> list[Block]:
    numbers = NumberFormat.from_column([result.credible], significant_digits=3)
    letters = dict(zip(result.losses, cycle(ascii_lowercase), strict=False))
    method = f"{result.credible_method}, Beta({result.prior[0]:g}, {result.prior[1]:g}) prior"
    interval_rows = [
        ("credible", numbers.format_interval(result.credible), method),
        ("confidence", numbers.format_interval(result.confidence), result.methods["error"]),
    ]
    return [
        *describe_judge(result.judge, result.error, NumberFormat.from_interval(result.credible)),
        _build_loss_table(result, {} if is_compact else letters, numbers),
        Table((f"{format_percent(result.level)} interval", "Error", "Method"), interval_rows, "<><"),
        *([] if is_compact else [_build_density_plot(result, letters, 240 if limits.is_wide else 60)]),
    ]


def _build_loss_table(result: EstimateResult, letters: Mapping[str, str], numbers: NumberFormat) -> Table:
    has_formulas = isinstance(result, LossComparison)
    columns = ({"": list(letters.values())} if letters else {}) | {"Loss": list(result.losses)}
    if has_formulas:
        columns["W(p, q)"] = [loss.formula for loss in result.losses.values()]
    columns["Estimator"] = [loss.picks for loss in result.losses.values()]
    alignment = "<" * len(columns)
    details_hint = (
        f"{format_flag('all') if is_command_line.get() else 'HTML'} adds a plot and expected losses."
    )
    columns["Error p̂"] = [numbers.format_value(result.estimates[name]) for name in result.losses]
    columns["Accuracy"] = [numbers.format_value(1 - result.estimates[name]) for name in result.losses]
    return Table(
        list(columns),
        transpose_columns(columns.values()),
        alignment,
        title="Estimate of the error under each loss" if has_formulas else "",
        caption=_FORMULA_CAPTION + ("" if letters else f" {details_hint}") if has_formulas else "",
        row_styles=["normal" if loss.bayesian else "muted" for loss in result.losses.values()],
    )


def _build_density_plot(result: EstimateResult, letters: Mapping[str, str], bin_count: int) -> DensityPlot:
    edges, heights = result.compute_density(bin_count)
    minimum, maximum = float(edges[0]), float(edges[-1])
    numbers = NumberFormat.from_interval(Interval(minimum, maximum))
    markers = [
        (letters[name], name, estimate)
        for name, estimate in result.estimates.items()
        if minimum <= estimate <= maximum
    ]
    edge_labels = (numbers.format_value(minimum), numbers.format_value(maximum))
    return DensityPlot(edges, heights, (result.credible.lower, result.credible.upper), markers, edge_labels)


def _build_region_tables(result: EstimateResult, limits: DisplayLimits) -> list[Table]:
    regions = all_regions = result.regions
    if limits.is_truncated(len(all_regions)):
        regions = limits.truncate_rows(sorted(all_regions, key=lambda region: -region.count))
    # Losses with identical estimates for every displayed region share a column.
    losses_by_estimates: dict[tuple[float, ...], list[str]] = {}
    for loss in filter(result.losses.__contains__, all_regions[0].estimates):
        losses_by_estimates.setdefault(tuple(region.estimates[loss] for region in regions), []).append(loss)
    numbers, level = NumberFormat.from_column([region.credible for region in regions]), result.level
    rows, simultaneous_rows = [], []
    for index, region in enumerate(regions):
        label = format_label(region.name)
        estimates = (numbers.format_value(column[index]) for column in losses_by_estimates)
        rows.append((label, f"{region.count:,}", *estimates, numbers.format_interval(region.credible)))
        if region.simultaneous:
            simultaneous_rows.append((label, numbers.format_interval(region.simultaneous)))
    loss_headers = (", ".join(losses) for losses in losses_by_estimates.values())
    headers = ("Region", "Items", *loss_headers, f"{format_percent(level)} credible")
    title = _REGION_TITLES.get(result.regions_of or "", f"Proportion of the items by {result.regions_of}")
    caption = (
        f"The prior adds {result.regions_prior_weight or 0:,.10g} pseudo-counts to "
        f"{sum(region.count for region in all_regions):,} items. "
        f"{limits.describe_truncation(len(all_regions), 'regions')}"
    )
    plotted = [
        Estimate(region.estimates.get("quadratic"), region.credible.lower, region.credible.upper)
        for region in regions
    ]
    forest = ForestPlot("proportion", plotted, [True])
    tables = [Table(headers, rows, title=title, caption=caption.strip(), forest=forest)]
    if simultaneous_rows:
        tables.append(Table(("Region", f"{format_percent(level)} simultaneous (Goodman)"), simultaneous_rows))
    return tables


def _build_risk_tables(result: LossComparison) -> list[Table]:
    scoring_losses = [name for name in result.risk if name != "simple"]
    tables = []
    for start in range(0, len(scoring_losses), _MAX_RISK_COLUMNS):
        headers = scoring_losses[start : start + _MAX_RISK_COLUMNS]
        rows = [
            (name, *(_format_relative_risk(result.risk[scoring_loss], name) for scoring_loss in headers))
            for name in result.losses
        ]
        title = "" if start else "Posterior expected loss of each estimate, under each loss"
        tables.append(Table(("Estimate", *headers), rows, title=title))
    caption = "1.00× is the minimum. The simple loss has no column: it is the same for every estimate."
    return [*tables[:-1], replace(tables[-1], caption=caption)]


def _format_relative_risk(risks: Mapping[str, float], estimate_name: str) -> str:
    risk, min_risk = risks[estimate_name], min(risks.values())
    if math.isinf(risk):
        return "infinite"
    if min_risk <= 0:  # ratios are meaningless for a loss that can be negative
        return f"{risk:.3g}"
    return f"{risk / min_risk:,.2f}×" if risk < 1000 * min_risk else "over 1,000×"


def _suggest_estimate(result: EstimateResult) -> str:
    if result.judge and result.error is None:
        return "Report only the interval: for some verdicts, these estimates depend only on the prior."
    if "quadratic" not in result.losses or result.losses["quadratic"].picks != "mean":
        if len(result.losses) == 1:
            return f"Report the {next(iter(result.losses))} estimate, with its interval."
        return "Report the estimate of the loss that matches your costs, with its interval."
    reason = "It is the posterior mean, which minimizes the expected squared error."
    if not (result.estimates and result.credible):
        return f"Unless you have a specific loss, report the quadratic column. {reason}"
    numbers, mean = NumberFormat.from_interval(result.credible), result.estimates["quadratic"]
    return (
        f"The observed error is {numbers.format_value(result.error)}. Report an estimate of "
        f"{numbers.format_value(mean)} (accuracy {numbers.format_value(1 - mean)}). {reason}"
    )


def _describe_uncertainty(result: EstimateResult) -> str:
    level = format_percent(result.level)
    if result.confidence is None:
        region = max(result.regions, key=lambda region: region.count)
        interval = NumberFormat.from_interval(region.credible).format_interval(region.credible)
        return (
            f"With {level} probability, the proportion of the largest region, {region.name}, is {interval}."
        )
    error, numbers = result.confidence, NumberFormat.from_interval(result.confidence)
    accuracy = Interval(1 - error.upper, 1 - error.lower)
    if result.wrong == 0:
        return (
            f"No error was observed, but with {level} confidence the true error may be up to "
            f"{numbers.format_value(error.upper)}, and the accuracy as low as "
            f"{numbers.format_value(accuracy.lower)}."
        )
    return (
        f"With {level} confidence, the true error is {numbers.format_interval(error)}, and the accuracy "
        f"{numbers.format_interval(accuracy)}."
    )


def _describe_spread(result: LossComparison) -> str:
    region = next((region for region in result.regions or () if region.name == result.spread_of), None)
    estimates = [(region or result).estimates[name] for name in result.risk]
    numbers = NumberFormat.from_interval(Interval(0, 2 * result.spread))
    estimand = "the error"
    if region:
        estimand = f"the proportion of {format_label(region.name)}, where it matters most,"
    effect = "matters little" if result.spread_share < _MIN_MATERIAL_SPREAD else "matters"
    return (
        f"The choice of loss {effect} here. The Bayesian estimates of {estimand} range from "
        f"{numbers.format_interval(Interval(min(estimates), max(estimates)))}, which is "
        f"{result.spread_share:.0%} of the credible interval's width."
    )


def iter_csv_rows(result: EstimateResult) -> CsvRows:
    """Yield one row for each loss, for the error rate and then for each region."""

    def unpack_bounds(interval: Interval | None) -> tuple[float | None, float | None]:
        return (interval.lower, interval.upper) if interval else (None, None)

    bound_names = ("credible_lower", "credible_upper", "confidence_lower", "confidence_upper")
    yield "of", "region", "count", "loss", "estimate", *bound_names
    bounds = (*unpack_bounds(result.credible), *unpack_bounds(result.confidence))
    for loss, estimate in (result.estimates or {}).items():
        yield "error", "wrong", result.wrong, loss, estimate, *bounds
    for name, score in (result.metrics or {}).items():
        yield name, None, None, None, score.value, None, None, score.lower, score.upper
    for region in result.regions or ():
        bounds = (*unpack_bounds(region.credible), *unpack_bounds(region.simultaneous))
        for loss, estimate in region.estimates.items():
            yield result.regions_of, region.name, region.count, loss, estimate, *bounds
