"""Excel and OpenDocument workbooks. The selected sheet is converted to CSV, and read as CSV."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from relest.exceptions import InputError, format_list, format_option, make_unknown_name_error, quote_text
from relest.io.column_profile import sort_test_split_first
from relest.io.formats.base import Format, ReaderContext, Shard
from relest.io.formats.confusion_matrix import detect_matrix_kind
from relest.io.formats.csv import open_csv_copy
from relest.io.formats.files import LocalFile
from relest.io.limits import MAX_SHEET_CELLS
from relest.io.prediction_columns import is_candidate_header
from relest.io.values import ERROR_CELL

_HEADER_SEARCH_ROWS = 30


def _is_workbook(file: LocalFile, context: ReaderContext) -> bool:
    return file.head_bytes.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def _open_workbook(file: LocalFile, context: ReaderContext) -> list[Shard]:
    import python_calamine as calamine

    requested_name = context.options.sheet
    is_ods = b"application/vnd.oasis.opendocument" in file.head_bytes  # calamine has no merged cells for ODS
    try:
        _validate_cell_count(file)
        with file.path.open("rb") as stream, calamine.CalamineWorkbook.from_filelike(stream) as workbook:
            if requested_name is not None and requested_name not in workbook.sheet_names:
                raise make_unknown_name_error("sheet", requested_name, workbook.sheet_names)
            visible = calamine.SheetVisibleEnum.Visible
            visible_names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
            names = [requested_name] if requested_name else visible_names
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names]
            sheet = _select_sheet([sheet for sheet in sheets if sheet.height], file, context)
            sheet_count = len(workbook.sheet_names)
    except (calamine.CalamineError, zipfile.BadZipFile, EOFError, NotImplementedError) as error:
        raise InputError(f"{file.name} is corrupt, or is not a workbook: {error}.") from None
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in [] if is_ods else sheet.merged_cell_ranges:
        for row in cells[top + 1 : bottom + 1]:  # a merged cell's value applies to each of its rows
            row[left : left + 1] = cells[top][left : left + 1]
    with file.create_copy(context.workspace) as (copy, output):
        rows = ([] if row == [""] else row for row in _format_rows(cells))
        csv.writer(output, lineterminator="\n").writerows(rows)
    notes = (f"Read the sheet {quote_text(sheet.name)} of {file.name}.",) if sheet_count > 1 else ()
    return [
        replace(shard, notes=notes).with_applied_options("sheet") for shard in open_csv_copy(copy, context)
    ]


def _select_sheet(sheets: list[Any], file: LocalFile, context: ReaderContext) -> Any:
    """Return the only sheet, or else the only one with a usable header or a confusion matrix."""

    def has_header(sheet: Any) -> bool:
        rows = _format_rows(islice(sheet.iter_rows(), _HEADER_SEARCH_ROWS))
        return not context.options.matrix and any(
            is_candidate_header(row, context.options, context.required_roles) for row in rows
        )

    def has_matrix(sheet: Any) -> bool:
        return detect_matrix_kind(filter(any, _format_rows(sheet.iter_rows()))) == "named"

    if not sheets:
        raise InputError(f"{file.name} has no rows.")
    if len(sheets) > 1:
        sheets = list(filter(has_header, sheets)) or list(filter(has_matrix, sheets)) or sheets
    if len(sheets) > 1:
        names = sort_test_split_first([sheet.name for sheet in sheets])
        raise InputError(
            f"{file.name} has the sheets {format_list(names, 20)}. Select one with {format_option('sheet')}.",
            *({"sheet": name} for name in names[:5]),
        )
    return sheets[0]


def _format_rows(rows: Iterable[Iterable[Any]]) -> Iterator[list[str]]:
    return (list(map(_format_cell, row)) for row in rows)


def _format_cell(cell: Any) -> str:
    if type(cell) is float and abs(cell) < 1e16:
        return str(cell).removesuffix(".0")
    return ERROR_CELL if type(cell).__name__ == "CellError" else str(cell)


def _validate_cell_count(file: LocalFile) -> None:
    """calamine allocates a sheet's whole bounding box, so a single distant cell can take gigabytes."""
    if not zipfile.is_zipfile(file.path):
        return
    cell_count = 0
    with zipfile.ZipFile(file.path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                dimension = re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"', member.read(4096))
            letters, height = dimension.groups() if dimension else (b"", b"0")
            width = sum(26**power * (letter - ord("A") + 1) for power, letter in enumerate(letters[::-1]))
            cell_count += max(width * int(height), entry.file_size // 64)
    if cell_count > MAX_SHEET_CELLS:
        raise InputError(
            f"{file.name} exceeds the limit of {MAX_SHEET_CELLS:,} cells. Save the sheet as CSV."
        )


WORKBOOK_FORMAT = Format("workbook", _is_workbook, _open_workbook)
