"""The page of `slices`."""

from relest.api.slices import DETECTION_POWER, SignificantSlice, SlicesResult
from relest.exceptions import format_count, format_list, format_option, is_command_line
from relest.report.blocks import Block, CsvRows, DisplayLimits, ForestPlot, Paragraph, Table
from relest.report.number_format import NumberFormat, format_p_value, format_percent
from relest.report.pages.sections import (
    describe_columns,
    describe_sample_size,
    format_estimate,
    unpack_estimate,
)


def build_blocks(result: SlicesResult, limits: DisplayLimits) -> list[Block]:
    """Lay out the slices, the filter that selects each, and the conclusion."""
    size = describe_sample_size(result.items, result.clusters, result.trials)
    searched = format_list(result.searched_columns, 200 if limits.includes_details else 20)
    blocks: list[Block] = [
        Paragraph(f"{size}, with an error of {format_estimate(result.error, result.level)}", "bold"),
        *describe_columns(result),
        Paragraph(f"Searched: {searched}", "muted"),
    ]
    if result.difference:
        change = format_estimate(result.difference, result.level)
        blocks.append(Paragraph(f"On all items, the error minus the baseline's is {change}."))
    if result.slices:
        blocks.append(_build_slice_table(result, limits))
        for number, row in enumerate(limits.truncate_rows(result.slices), 1):
            blocks.append(Paragraph(f"{number}: {_format_filter(row)}"))
    return [*blocks, Paragraph(_describe_conclusion(result), "bold")]


def _format_filter(row: SignificantSlice) -> str:
    if is_command_line.get():
        return " ".join(format_option("where", condition) for condition in row.where)
    return format_option("where", list(row.where))


def _build_slice_table(result: SlicesResult, limits: DisplayLimits) -> Table:
    slices, level = limits.truncate_rows(result.slices), format_percent(result.level)
    estimates = [row.difference or row.error for row in slices]
    errors, numbers = (
        NumberFormat.from_column([row.error for row in slices]),
        NumberFormat.from_column(estimates),
    )
    rows = []
    for number, (row, estimate) in enumerate(zip(slices, estimates, strict=True), 1):
        before = errors.format_value(row.baseline_error.value) if row.baseline_error else f"{row.wrong:,}"
        name, interval = " and ".join(map(str, row.conditions)), numbers.format_interval(estimate)
        values = (f"{row.items:,}", before, errors.format_value(row.error.value), interval)
        rows.append((str(number), name, *values, format_p_value(row.p_adjusted)))
    if result.difference:
        headers = ("", "Slice", "Items", "Baseline", "Error", f"{level} interval of change", "Adjusted p")
    else:
        headers = ("", "Slice", "Items", "Wrong", "Error", f"{level} interval", "Adjusted p")
    caption = (
        f"Method: {result.method}. Intervals and p-values are adjusted for the search. "
        f"Each slice is also significant without those above it. "
        f"{limits.describe_truncation(len(result.slices), 'slices')}"
    )
    reference = (0.0, "no change") if result.difference else (result.error.value, "overall")
    forest = ForestPlot("", estimates, [True], *reference)
    return Table(headers, rows, "<<", caption=caption.strip(), forest=forest)


def _describe_conclusion(result: SlicesResult) -> str:
    claim = "a regression" if result.difference else "a higher error than the other items"
    candidates = format_count(result.candidate_count, "candidate")
    if result.slices:
        return f"Found {format_count(len(result.slices), 'slice')} with {claim}, among {candidates}."
    text = f"Found no slice with {claim}, among {candidates}. That does not show that there is none"
    detectable = result.detectable
    if detectable is None:
        return f"{text}."
    if detectable.error is None:
        return f"{text}: a slice of {detectable.items:,} items could not be found at any error."
    return (
        f"{text}: a slice of {detectable.items:,} items needs an error of about {detectable.error:.0%} to be "
        f"found with {format_percent(DETECTION_POWER)} power."
    )


def iter_csv_rows(result: SlicesResult) -> CsvRows:
    """Yield one row for each slice."""
    changes = ("baseline_error", "difference", "difference_lower", "difference_upper")
    yield (
        "slice",
        "items",
        "wrong",
        "error",
        "lower",
        "upper",
        "p_adjusted",
        *(changes if result.difference else ()),
    )
    for row in result.slices:
        values = [" and ".join(row.where), row.items, row.wrong, *unpack_estimate(row.error), row.p_adjusted]
        if row.baseline_error and row.difference:
            values += [row.baseline_error.value, *unpack_estimate(row.difference)]
        yield values
