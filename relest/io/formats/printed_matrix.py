"""A confusion matrix as a program prints it: a NumPy array in brackets, or columns aligned with spaces."""

import csv
import re

from relest.exceptions import InputError
from relest.io.formats.base import Format, ReaderContext, Shard
from relest.io.formats.confusion_matrix import detect_matrix_kind
from relest.io.formats.csv import open_csv_copy
from relest.io.formats.files import LocalFile

_MAX_FILE_BYTES = 2**20
_ROW = r"\[[\d\s.,e+]+\]"
# The array starts a line, or follows a caption such as "Confusion matrix:" or "array(".
_ARRAY = re.compile(rf"^[^\n\"',;\t{{\[]*\[\s*({_ROW}(?:,?\s*{_ROW})+)\s*\]", re.MULTILINE)
_NUMBER = re.compile(r"[\d.e+]+")


def _parse_printed_rows(file: LocalFile, context: ReaderContext) -> list[list[str]]:
    """Return the rows of the matrix, or [] if `file` is anything else."""
    if file.size > _MAX_FILE_BYTES or context.is_copy or context.options.delimiter:
        return []
    text = file.path.read_bytes().decode(context.options.encoding or "utf-8", "replace").lstrip("\ufeff")
    if re.match(r'\s*(\{|\[\s*[{"]|\[\s*\[[^\]]*,)', text):  # JSON
        return []
    arrays = [list(map(_NUMBER.findall, re.findall(_ROW, array))) for array in _ARRAY.findall(text)]
    arrays = [rows for rows in arrays if all(len(row) == len(rows) for row in rows)]
    if not arrays:
        if re.search(r"[,;\t|]", text) or " " not in text:
            return []
        rows = [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        return rows if detect_matrix_kind(rows) else []
    if len(arrays) > 1:
        raise InputError(f"{file.name} contains {len(arrays):,} printed matrices. Keep one.")
    (rows,) = arrays
    if "confusion" not in text.lower() or context.options.no_header:
        return rows
    labels = list(map(str, range(len(rows))))  # with labels, the matrix needs no option
    return [["", *labels], *([label, *row] for label, row in zip(labels, rows, strict=True))]


def _open_printed_matrix(file: LocalFile, context: ReaderContext) -> list[Shard]:
    with file.create_copy(context.workspace) as (copy, output):
        csv.writer(output, lineterminator="\n").writerows(_parse_printed_rows(file, context))
    return [shard.with_applied_options("encoding") for shard in open_csv_copy(copy, context)]


PRINTED_MATRIX_FORMAT = Format(
    "printed matrix", lambda file, context: bool(_parse_printed_rows(file, context)), _open_printed_matrix
)
