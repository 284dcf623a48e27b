"""The page of `metrics`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from relest.api.gaps import Gap
from relest.api.metric_specs import is_higher_better, is_percent_metric
from relest.api.metrics import ClassMetrics, MetricsResult, Slice
from relest.api.result import Estimate
from relest.io.slice_values import has_natural_order
from relest.report.blocks import (
    Block,
    CsvRows,
    DisplayLimits,
    ForestPlot,
    Paragraph,
    Table,
    transpose_columns,
)
from relest.report.number_format import NumberFormat, format_p_value, format_percent
from relest.report.pages import sections
from relest.report.pages.procedure import build_variance_blocks, summarize_fold_scores
from relest.report.pages.sections import format_estimate, format_label, unpack_estimate

_MAX_UNSORTED_CLASSES = 10
_MAX_MATRIX_CLASSES, _MAX_MATRIX_WIDTH = 12, 76
_MAX_HEAT_MAP_CLASSES = 40
_MAX_WIDE_CONFUSIONS = 100
_MAX_MINORITY_PROPORTION = 0.2  # classes are imbalanced if at most this lies outside the majority class


def build_blocks(result: MetricsResult, limits: DisplayLimits) -> list[Block]:
    """Lay out the metrics overall, by class and by slice, and the conclusion."""
    title = "Overall" if result.diagnostic else ""
    overall_table = sections.build_metric_table(title, result.metrics, result.level, result.methods)
    if result.commonest:
        error = NumberFormat.from_interval(result.metrics["error"]).format_value(result.commonest.error)
        caption = f"Always predicting the majority class, {result.commonest.label}, has an error of {error}."
        overall_table = replace(overall_table, caption=caption)
    blocks: list[Block] = [
        *sections.build_header(
            result, clusters=result.clusters, judge=result.judge, effective_items=result.effective_items
        ),
        *sections.build_diagnostic_table(result),
        overall_table,
        *build_variance_blocks(result),
    ]
    if result.items is None:
        return [*blocks, summarize_fold_scores(result.metrics, result.level)]
    if result.operating_points:
        is_confidence = result.positive is None
        blocks.append(
            sections.build_operating_point_table(result.operating_points, is_confidence=is_confidence)
        )
        blocks += sections.build_curve_plots(result.curve or (), result.cut_at, is_confidence=is_confidence)
    if result.classes:
        if not result.free_text:
            blocks += _build_class_tables(result, limits)
        blocks += _build_confusion_tables(result, limits)
    if result.slices_tested_on is not None:
        for _, slices in groupby(result.slices, key=lambda data_slice: data_slice.by):
            blocks.append(_build_slice_table(result, list(slices), result.slices_tested_on, limits))
    blocks += [_describe_gap(gap, result.level) for gap in result.gaps or ()]
    return [*blocks, Paragraph(_summarize_result(result), "bold")]


def _describe_gap(gap: Gap, level: float) -> Paragraph:
    if gap.lowest is None:
        return Paragraph(f"By {gap.by}, fewer than two slices have a {gap.metric}, so there is no gap.")
    text = (
        f"By {gap.by}, {gap.metric} is lowest for {format_label(gap.lowest)} and highest for "
        f"{format_label(gap.highest)}. The gap is "
        f"{format_estimate(gap.gap, level, is_percent=is_percent_metric(gap.metric))}"
    )
    if gap.ratio.value is not None:
        text += f", and the ratio is {format_estimate(gap.ratio, level, is_percent=False)}"
    return Paragraph(f"{text}.")


def _format_compact_column(estimates: Sequence[Estimate], metric: str) -> list[str]:
    is_percent = is_percent_metric(metric)
    digits = 1 if is_percent else 2  # a percentage has a decimal in any case, and three columns must fit
    return [
        NumberFormat.from_interval(estimate, is_percent=is_percent, significant_digits=digits).format_compact(
            estimate
        )
        for estimate in estimates
    ]


def _get_class_estimates(row: ClassMetrics) -> dict[str, Estimate]:
    return {name: value for name, value in vars(row).items() if isinstance(value, Estimate)}


def _build_class_tables(result: MetricsResult, limits: DisplayLimits) -> list[Table]:
    classes, subject = result.classes, "Classes"
    if len(classes) > _MAX_UNSORTED_CLASSES:
        classes = sorted(classes, key=lambda row: (row.support == 0, row.f1.value or 0, -row.support))
        classes, subject = limits.truncate_rows(classes), "Classes by ascending F1"
    estimates = [_get_class_estimates(row) for row in classes]

    def build_table(*metrics: str) -> Table:
        columns = [[row.label for row in classes], [f"{row.support:,}" for row in classes]]
        columns += [_format_compact_column([row[metric] for row in estimates], metric) for metric in metrics]
        return Table(("Class", "Items", *metrics), transpose_columns(columns))

    truncation = limits.describe_truncation(len(result.classes), "classes")
    main_table = replace(
        build_table("precision", "recall", "f1"),
        title=f"{subject}, in %, with {format_percent(result.level)} intervals",
        caption=f"Method: {result.methods['classes']}. {truncation}".strip(),
        forest=ForestPlot(
            "f1", [row.f1 for row in classes], [True], result.metrics["macro_f1"].value, "macro_f1"
        ),
    )
    return [main_table, build_table("specificity", "npv")] if limits.includes_details else [main_table]


def _build_confusion_tables(result: MetricsResult, limits: DisplayLimits) -> list[Table]:
    """Show the confusion matrix if it fits; otherwise its largest off-diagonal cells, and a heat map."""
    labels = [format_label(label) for label in result.confusion.labels]
    truth, pred, counts = result.confusion.cells
    observed_classes = np.flatnonzero(np.bincount(np.append(truth, pred))).tolist()
    label_widths, count_width = [len(labels[index]) for index in observed_classes], len(f"{counts.max():,}")
    matrix_width = max(label_widths) + sum(max(width, count_width) + 2 for width in label_widths)
    fits_width = matrix_width <= _MAX_MATRIX_WIDTH or limits.is_wide
    if len(observed_classes) <= _MAX_MATRIX_CLASSES and fits_width and not result.free_text:
        return [_build_confusion_matrix(result, observed_classes)]

    error_cells = np.flatnonzero(truth != pred)
    top_cells = error_cells[np.argsort(-counts[error_cells], kind="stable")][: limits.max_rows].tolist()
    rows = []
    for cell in top_cells[: _MAX_WIDE_CONFUSIONS if limits.is_wide and limits.max_rows else None]:
        proportion = counts[cell] / result.classes[truth[cell]].support
        rows.append((labels[truth[cell]], labels[pred[cell]], f"{counts[cell]:,}", f"{proportion:.1%}"))
    headers = ("Truth", "Predicted", "Items", "Of true class")
    caption = DisplayLimits(len(rows)).describe_truncation(len(error_cells), "confusions")
    tables = [Table(headers, rows, "<<", "Most frequent confusions", caption)]
    if limits.is_wide and not result.free_text:
        classes, scope = observed_classes, ""
        if len(classes) > _MAX_HEAT_MAP_CLASSES:
            confused_classes = [index for cell in top_cells for index in (truth[cell], pred[cell])]
            classes = list(dict.fromkeys(confused_classes + classes))[:_MAX_HEAT_MAP_CLASSES]
            scope = f" of the {len(classes)} most confused classes"
        tables.insert(0, replace(_build_confusion_matrix(result, classes, scope), is_heat_map=True))
    return [table for table in tables if table.rows]


def _build_confusion_matrix(result: MetricsResult, class_indices: Sequence[int], scope: str = "") -> Table:
    labels, cells = result.confusion.labels, result.confusion.cells
    is_included = np.isin(cells[0], class_indices) & np.isin(cells[1], class_indices)
    cell_counts = {(truth, pred): count for truth, pred, count in cells[:, is_included].T.tolist()}
    rows, intensities = [], []
    for truth in class_indices:
        if labels[truth] is not None and result.classes[truth].support:
            counts = [cell_counts.get((truth, pred), 0) for pred in class_indices]
            rows.append((format_label(labels[truth]), *(f"{count:,}" for count in counts)))
            intensities.append([count / result.classes[truth].support for count in counts])
    headers = ("", *(format_label(labels[pred]) for pred in class_indices))
    title = f"Confusion matrix{scope}: rows are true classes, columns are predictions"
    return Table(headers, rows, title=title, intensities=intensities)


def _build_slice_table(
    result: MetricsResult, all_slices: Sequence[Slice], tested_metric: str, limits: DisplayLimits
) -> Table:
    """Tabulate the slices of one column, which are sorted worst first."""
    overall, sign = result.metrics[tested_metric].value, -1 if is_higher_better(tested_metric) else 1

    def is_significantly_worse(row: Slice) -> bool:
        return row.differs and sign * (row.get_estimate(tested_metric).value or 0) > sign * (overall or 0)

    # Truncation keeps the significantly worse slices, even if small slices have worse point estimates.
    indices = sorted(range(len(all_slices)), key=lambda index: not is_significantly_worse(all_slices[index]))
    slices = [all_slices[index] for index in sorted(limits.truncate_rows(indices))]
    if result.wrong is None:
        columns = {"Items": [f"{row.items:,}" for row in slices]}
    else:
        columns = {"Wrong": [f"{row.wrong:,}/{row.items:,}" for row in slices]}
        columns["error"] = _format_compact_column([row.error for row in slices], "error")
    for metric in slices[0].metrics:
        columns[metric] = _format_compact_column([row.metrics[metric] for row in slices], metric)
    columns["Adjusted p"] = [
        format_p_value(row.p_adjusted) + (" *" if row.differs else "  ") for row in slices
    ]
    caption = (
        f"* differs from the other items in {tested_metric}: {sum(row.differs for row in all_slices):,} of "
        f"{len(all_slices):,}, by {result.methods['slices']} with Holm's correction. "
        f"{limits.describe_truncation(len(all_slices), 'slices')}"
    )
    column_name, level = slices[0].by, format_percent(result.level)
    estimates = [row.get_estimate(tested_metric) for row in slices]
    is_ordered = has_natural_order(column_name, (row.value for row in all_slices))
    order = "in order" if is_ordered else f"worst {tested_metric} first"
    return Table(
        (column_name, *columns),
        transpose_columns([[format_label(row.value) for row in slices], *columns.values()]),
        title=f"By {column_name}, {order}, with rates in % and {level} intervals",
        caption=caption.strip(),
        row_styles=["bold" if row.differs else "normal" for row in slices],
        forest=ForestPlot(tested_metric, estimates, [is_percent_metric(tested_metric)], overall, "overall"),
    )


def _summarize_result(result: MetricsResult) -> str:
    text = _describe_requested_metrics(result) or _describe_error(result)
    flagged_count = sum(data_slice.differs for data_slice in result.slices)
    if flagged_count:
        verb = "differs" if flagged_count == 1 else "differ"
        text += f" {flagged_count:,} of {len(result.slices):,} slices {verb} from the rest"
        text += f" in {result.slices_tested_on}."
    return text


def _describe_requested_metrics(result: MetricsResult) -> str:
    """Describe the metrics that an option added, or return "" if there are none."""
    clauses, level = [], result.level
    if "auc" in result.metrics:
        clauses.append(f"the AUC is {format_estimate(result.metrics['auc'], level, is_percent=False)}")
    if result.diagnostic and result.diagnostic_counts:
        for name in ("sensitivity", "specificity"):
            counts = result.diagnostic_counts[name]
            clauses.append(f"{name} is {format_estimate(result.diagnostic[name], level, counts=counts)}")
        if result.prevalence and result.positive:
            ppv = format_estimate(result.diagnostic["ppv"], level)
            clauses.append(
                f"at a prevalence of {result.prevalence[result.positive] * 100:.4g}% the PPV is {ppv}"
            )
    if clauses:  # a sentence that starts with a parameterized metric keeps that name's case
        clauses[0] = clauses[0][0].upper() + clauses[0][1:]
    parameterized_names = [name for name in result.metrics if name.startswith("pass") or name.endswith("]")]
    for name in parameterized_names[:2]:
        estimate = format_estimate(result.metrics[name], level, is_percent=is_percent_metric(name))
        clauses.append(f"{name} is {estimate}")
    if len(clauses) > 1:
        return f"{', '.join(clauses[:-1])} and {clauses[-1]}."
    return f"{clauses[0]}." if clauses else ""


def _describe_error(result: MetricsResult) -> str:
    """Describe the error, or a minority class's recall if its miss rate is over twice the error."""
    error, classes = result.metrics["error"], [row for row in result.classes if row.support]
    if result.commonest and result.commonest.error <= _MAX_MINORITY_PROPORTION:
        worst = min(classes, key=lambda row: row.recall.value or 0)
        recall = worst.recall.value or 0
        if 1 - recall > 2 * (error.value or 0):
            counts = (
                None
                if result.effective_items or result.procedure
                else (round(recall * worst.support), worst.support)
            )
            estimate = format_estimate(worst.recall, result.level, counts=counts)
            return f"The recall of {worst.label} is {estimate}. The low error hides this minority class."
    text = f"The error is {format_estimate(error, result.level)}."
    if result.wrong and len(result.classes) > 1 and not result.free_text:
        text += f" The class with the lowest F1 is {min(classes, key=lambda row: row.f1.value or 0).label}."
    return text


def iter_csv_rows(result: MetricsResult) -> CsvRows:
    """Yield one row for each metric overall, by class and by slice, then one for each confusion cell."""
    yield "scope", "by", "name", "items", "metric", "value", "lower", "upper", "p_adjusted"
    for metric, estimate in result.metrics.items():
        yield "overall", "", "", result.items, metric, *unpack_estimate(estimate), None
    for metric, estimate in (result.diagnostic or {}).items():
        yield "diagnostic", "", result.positive, result.items, metric, *unpack_estimate(estimate), None
    for row in result.classes:
        for metric, estimate in _get_class_estimates(row).items():
            yield "class", "", row.label, row.support, metric, *unpack_estimate(estimate), None
    for data_slice in result.slices:
        keys = ("slice", data_slice.by, data_slice.value, data_slice.items)
        error = {} if data_slice.wrong is None else {"error": data_slice.error}
        for metric, estimate in {**error, **data_slice.metrics}.items():
            p_adjusted = data_slice.p_adjusted if metric == result.slices_tested_on else None
            yield *keys, metric, *unpack_estimate(estimate), p_adjusted
    for gap in result.gaps or ():
        for name, estimate in (("gap", gap.gap), ("ratio", gap.ratio)):
            yield name, gap.by, "", result.items, gap.metric, *unpack_estimate(estimate), None
    for cell in result.confusion:
        yield "confusion", cell["truth"], cell["pred"], cell["items"], *[None] * 5
