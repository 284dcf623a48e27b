"""Checks that paired rows are the same items, and that a gate's baseline is another input."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from relest.counts import Bools
from relest.exceptions import InputError, Suggestion, format_option, quote_text
from relest.io.backends.sql_projection import SHARD_NAME
from relest.io.column_profile import has_any_word, is_input_name
from relest.io.design_evidence import Groups
from relest.io.design_sample import DesignSample
from relest.io.roles import ID
from relest.io.sources import Sources

_MIN_SHARED_VALUES = 5
_RUN_SPECIFIC_WORDS = {"id", "prompt", "input", "text", "path", "time", "timestamp", "date", "at"}
_OUTPUT_WORDS = {
    *("output", "response", "completion", "generation", "generated", "answer", "pred", "prediction"),
    *("reason", "reasoning", "explanation", "rationale", "message", "error", "comment", "feedback", "raw"),
}


def validate_baseline(sources: Sources) -> None:
    """Reject a file that is both the baseline and the candidate. An identical copy is an unchanged model."""
    baseline, *candidates = (
        {Path(name).resolve(): name for name in source.file_names if Path(name).is_file()}
        for source in sources.predictions
    )
    shared_names = [name for path, name in baseline.items() if any(path in paths for paths in candidates)]
    if shared_names:
        raise InputError(
            f"{format_option('baseline')} must be the predictions of another run, got "
            f"{quote_text(shared_names[0])}, which is also the file under test."
        )


def validate_pairing(samples: Sequence[DesignSample]) -> None:
    """Reject a join whose paired rows disagree on another column that identifies the items."""
    first, *others = [(sample, mask) for sample in samples for mask in sample.split_models()]
    for other, column in product(others, first[0].columns):
        if column != SHARD_NAME and column in other[0].columns:
            _validate_item_column(column, first, other)


def _validate_item_column(column: str, *sides: tuple[DesignSample, Bools]) -> None:
    samples = [sample for sample, _ in sides]
    has_ids = all(ID in sample.factors for sample in samples)
    id_maps, is_row_number, is_integer = [], True, False
    for sample, mask in sides:
        mask = mask if has_ids else mask & sample.head_mask
        groups = Groups.from_factor(sample.columns[column], mask)
        ids = [str(number) for number in np.cumsum(mask)[groups.row_indices].tolist()]
        if has_ids:
            ids = [sample.factors[ID].names[code] for code in sample.factors[ID].codes[groups.row_indices]]
        if groups.count < max(0.9 * len(set(ids)), _MIN_SHARED_VALUES):
            return
        is_row_number &= _is_row_number(ids[:100])
        is_integer |= groups.is_integer
        unique_rows = groups.first_rows.tolist()
        id_maps.append({name: ids[row] for name, row in zip(groups.names, unique_rows, strict=True)})
    first, second = id_maps
    shared = [value for value in first if value in second]
    moved = [value for value in shared if first[value] != second[value]]
    overlap = len(shared) / min(len(first), len(second))
    is_complete = all(sample.is_complete for sample in samples)
    if is_integer:  # ranks and row numbers are unique too, and measurements collide by chance
        is_item_key = is_row_number and is_input_name(column) and not has_any_word(column, {"len", "length"})
        is_item_key = is_item_key and (overlap >= 0.9 or not is_complete)
    else:
        is_item_key = overlap >= 0.5 or not is_complete
    options = samples[0].options
    pairing = f"column {quote_text(samples[0].table.projection[ID].column)}" if has_ids else "position"
    unpaired: list[Suggestion] = [] if options.truth_file is not None else [{"unpaired": True}]
    if is_item_key and len(shared) >= _MIN_SHARED_VALUES and len(moved) >= max(2, 0.05 * len(shared)):
        raise InputError(
            f"Pairing by {pairing} contradicts column {quote_text(column)}: {quote_text(moved[0])} is item "
            f"{quote_text(first[moved[0]])} of one input and item {quote_text(second[moved[0]])} of another. "
            f"Pair on that column with {format_option('id', column)}.",
            {"id": column},
        )
    # Disjoint values may be other items or each model's own output, so only the name can tell.
    is_text = all(" " in value for value in first) and not has_any_word(column, _OUTPUT_WORDS)
    names_item = (is_input_name(column) or is_text) and not has_any_word(column, _RUN_SPECIFIC_WORDS)
    is_unverified = is_row_number and not options.id and any(sample.truth is None for sample in samples)
    if names_item and is_unverified and not shared and not is_integer:
        id_value = samples[0].table.projection[ID].column if has_ids else "row"
        raise InputError(
            f"Pairing by {pairing} contradicts column {quote_text(column)}, in which the inputs share no "
            f"value. If the rows are the same items regardless, pass {format_option('id', id_value)}.",
            *unpaired,
            {"id": id_value},
        )


def _is_row_number(ids: Sequence[str]) -> bool:
    return any(list(ids) == [str(start + index) for index in range(len(ids))] for start in (0, 1))
