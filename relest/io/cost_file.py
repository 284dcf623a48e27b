"""Reads a cost file: rows of truth, prediction and cost, or a matrix with one row for each true class."""

from relest.exceptions import InputError, quote_text
from relest.io.column_profile import match_pred_name, match_truth_name
from relest.io.formats.base import ReaderContext
from relest.io.formats.confusion_matrix import detect_axis, trim_grid
from relest.io.formats.files import stage_file
from relest.io.formats.registry import open_file
from relest.io.values import clean_text, normalize_number
from relest.io.workspace import Workspace
from relest.options import InputOptions


def read_costs(path: str) -> list[tuple[str, str, str]]:
    """Return the (truth, prediction, cost) entries of the file, as text."""
    no_costs_error = InputError(
        f"{quote_text(path)} holds no costs. It needs the columns truth, pred and cost, or a matrix."
    )
    with Workspace() as workspace:
        context = ReaderContext(InputOptions(), "everything", workspace, 1, open_file)
        shard = open_file(stage_file(path, workspace), context)[0]
        if shard.read_grid is None:
            raise no_costs_error
        grid = trim_grid((row for row, _ in shard.read_grid()), shard.name)
    header, *rows = ([clean_text(value) for value in row] for row in grid.rows)
    entries = _parse_entries(header, rows)
    if not entries:
        raise no_costs_error
    decimal_comma = shard.layout.columns.decimal_comma
    return [(truth, pred, normalize_number(cost, decimal_comma)) for truth, pred, cost in entries]


def _parse_entries(header: list[str], rows: list[list[str]]) -> list[tuple[str, str, str]]:
    truth_column, pred_column = max(header, key=match_truth_name), max(header, key=match_pred_name)
    cost_column = next((name for name in header if name.lower() == "cost"), None)
    if cost_column and match_truth_name(truth_column) and match_pred_name(pred_column):
        truth_index, pred_index, cost_index = map(header.index, (truth_column, pred_column, cost_column))
        return [(row[truth_index], row[pred_index], row[cost_index]) for row in rows]
    entries = [
        (row[0], label, cost) for row in rows for label, cost in zip(header[1:], row[1:], strict=True) if cost
    ]
    if detect_axis(header[0]) == "pred":
        return [(truth, pred, cost) for pred, truth, cost in entries]
    return entries
