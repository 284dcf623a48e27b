"""The page of `count`."""

from relest.api.count import CountsTable
from relest.report.blocks import Block, CsvRows, DisplayLimits, Table, transpose_columns
from relest.report.pages.sections import build_header


def build_blocks(result: CountsTable, limits: DisplayLimits) -> list[Block]:
    """Lay out the first rows of the counts table."""
    columns = list(result.table.values())
    rows = transpose_columns(
        [f"{cell:,.12g}" if isinstance(cell, float) else str(cell) for cell in limits.truncate_rows(column)]
        for column in columns
    )
    alignment = "".join("<" if isinstance(column[0], str) else ">" for column in columns)
    caption = limits.describe_truncation(len(columns[0]), "rows")
    return [*build_header(result), Table(list(result.table), rows, alignment, caption=caption)]


def iter_csv_rows(result: CountsTable) -> CsvRows:
    """Yield the counts table, which other commands read back."""
    yield result.table
    yield from zip(*result.table.values(), strict=True)
