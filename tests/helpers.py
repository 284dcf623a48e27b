import csv
from pathlib import Path

import pytest

import relest

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
REFERENCE = ROOT / "tests/reference"
MAX_SUGGESTION_STEPS = 3


def _parse_cell(text):
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return text


def load_reference(name, **conditions):
    """Return the rows of a reference file that match `conditions`, with numbers parsed."""
    with (REFERENCE / f"{name}.csv").open() as stream:
        rows = [{key: _parse_cell(text) for key, text in row.items()} for row in csv.DictReader(stream)]
    matches = [row for row in rows if conditions.items() <= row.items()]
    assert matches
    return matches


def get_statistics(result):
    """Return a result's JSON without the keys that describe how the input was read."""
    return {key: value for key, value in result.to_dict().items() if key not in ("columns", "notes", "rows")}


def replace_notes_with_count(content):
    """Notes spell an option as a flag or as a keyword, so only their count is the same for all callers."""
    return content | {"notes": len(content["notes"])}


def get_counts(result):
    return result.wrong, result.items


def assert_rejected(call, cause, expected_counts=None, **options):
    """Assert that `call` raises an InputError that matches `cause`.

    Following first suggestions must lead to `expected_counts` (wrong, items), or to no result if it is None.
    """
    with pytest.raises(relest.InputError, match=cause) as error_info:
        call(**options)
    suggestions, counts = error_info.value.fixes, None
    for _ in range(MAX_SUGGESTION_STEPS):
        if not suggestions:
            break
        options |= suggestions[0]
        try:
            result = call(**options)
        except relest.InputError as error:
            suggestions = error.fixes
        else:
            counts = get_counts(result.models[-1] if hasattr(result, "models") else result)
            break
    assert counts == expected_counts, options


def get_bounds(interval):
    return interval.lower, interval.upper
