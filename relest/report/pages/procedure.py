"""The parts of a page that describe a training procedure: its seeds, its folds and its fold scores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from relest.exceptions import format_count, format_option
from relest.report.blocks import Block, Paragraph, Table
from relest.report.number_format import NumberFormat, format_percent

if TYPE_CHECKING:
    from relest.api.result import Estimate, Procedure, Result


def describe_procedure_sample(procedure: Procedure) -> str | None:
    """Describe the fold scores, or the items and seeds. Return None if there are neither."""
    if procedure.fold_scores:
        test_size = f"{(procedure.test_size or 0) * 100:.3g}%"
        return f"{procedure.fold_scores:,} fold scores, each on {test_size} of the items"
    if not procedure.seeds:
        return None
    low, high = min(procedure.seeds), max(procedure.seeds)
    seeds = f"{low:,} seeds" if low == high else f"{low:,} to {high:,} seeds"
    return f"{format_count(procedure.items or 0, 'item')} × {seeds}"


def describe_scope(procedure: Procedure | None) -> Paragraph:
    """State whether the result is about fitted models or about their training procedure."""
    if procedure is None:
        options = f"{format_option('seed')} or {format_option('fold')}"
        text = (
            f"This is about the fitted models, and excludes training variance. To include it, pass {options}."
        )
        return Paragraph(text, "muted")
    sources = ["the seeds"] * bool(procedure.seeds) + ["the cross-validation"] * bool(
        procedure.folds or procedure.fold_scores
    )
    text = (
        "This is about the training procedure, not one fitted model: it includes the variance of "
        f"{' and '.join(sources)}."
    )
    return Paragraph(text, "muted")


def build_variance_blocks(result: Result) -> list[Block]:
    """Tabulate the variance components of a result with seeds."""
    components, procedure = result.variance_components, result.procedure
    if components is None or procedure is None or procedure.variance_of is None:
        return []
    from relest.api.metric_specs import is_percent_metric  # loads every metric, which `estimate` rarely needs

    total = components.items + components.seeds
    numbers = NumberFormat(
        10 ** (math.floor(math.log10(total or 1e-4) / 2) - 1),
        is_percent=is_percent_metric(procedure.variance_of),
    )
    rows = [
        (name, numbers.format_value(math.sqrt(variance)), f"{variance / total:.0%}" if total else "")
        for name, variance in vars(components).items()
    ]
    return [
        Table(
            ("Source", "Standard error", "Share"),
            rows,
            title=f"Variance components ({procedure.variance_of})",
        )
    ]


def describe_required_sizes(procedure: Procedure | None) -> str:
    """Say whether more seeds or more items would decide an undecided result; "" if it has neither."""
    if procedure and procedure.fold_scores:
        return "More repeats of the cross-validation would not narrow the interval; more items would."
    if not (procedure and procedure.is_undecided):
        return ""
    seeds, items = procedure.seeds_needed, procedure.items_needed
    if not (seeds or items):
        return "At the observed values, neither more seeds alone nor more items alone would decide it."
    sizes = [f"{seeds:,} seeds on these items"] if seeds else []
    sizes += [f"{items:,} items with these seeds"] if items else []
    text = f"At the observed values, about {', or '.join(sizes)} give 80% power to decide it."
    return text if seeds and items else f"{text} More {'items' if seeds else 'seeds'} alone would not."


def summarize_fold_scores(metrics: Mapping[str, Estimate], level: float) -> Paragraph:
    """State the first of `metrics`."""
    from relest.api.metric_specs import is_percent_metric

    name, estimate = next(iter(metrics.items()))
    numbers = NumberFormat.from_interval(estimate, is_percent=is_percent_metric(name))
    interval = f"{format_percent(level)} interval {numbers.format_interval(estimate)}"
    return Paragraph(f"The mean {name} is {numbers.format_value(estimate.value)} ({interval}).", "bold")
