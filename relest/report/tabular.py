"""Conversion of a result for other libraries: a pandas frame, and a flat mapping of numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from relest.report.pages import iter_csv_rows

if TYPE_CHECKING:
    from relest.api.result import Result

# JSON keys that are renamed or omitted in a path, so that every command has `error` and `error_lower`.
_PATH_SEGMENTS = {"metrics": (), "diagnostic": (), "value": (), "confidence": ("error",)}
_OPERATOR_NAMES = {"<=": "at_most", ">=": "at_least", "@": "_at_", "^": "_pow_", "%": "pct"}


def build_data_frame(result: Result) -> Any:
    """Return the CSV table as a pandas DataFrame."""
    header, *rows = map(list, iter_csv_rows(result))
    return import_module("pandas").DataFrame(rows, columns=header)


def flatten_result(result: Result) -> dict[str, float]:
    """Return the numbers of the JSON by path. Keys have only word characters, `.`, `-` and `/`."""
    content = result.to_dict()
    del content["schema"]
    if hasattr(result, "passed"):
        content["passed"] = result.passed
    numbers: dict[str, float] = {}
    for path, number in dict(_iter_numbers(content, ())).items():
        *parents, name = map(_sanitize_segment, path)
        is_bound = parents and name in ("lower", "upper")
        key = base_key = f"{'/'.join(parents)}_{name}" if is_bound else "/".join([*parents, name])
        duplicate_count = 1
        while key in numbers:  # labels that differ only in punctuation
            duplicate_count += 1
            key = f"{base_key}.{duplicate_count}"
        numbers[key] = number
    return numbers


def _iter_numbers(node: object, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(node, int | float):
        yield path, float(node)
    elif isinstance(node, dict):
        for key, child in node.items():
            yield from _iter_numbers(child, (*path, *_PATH_SEGMENTS.get(key, (key,))))
    elif isinstance(node, list):
        for record in node:  # identified by its leading text fields; a curve's points have none
            fields = record.values() if isinstance(record, dict) else ()
            if names := tuple(takewhile(lambda value: isinstance(value, str), fields)):
                yield from _iter_numbers(record, (*path, *names))


def _sanitize_segment(segment: str) -> str:
    for operator, name in _OPERATOR_NAMES.items():
        segment = segment.replace(operator, name)
    return re.sub(r"[^\w.-]+", "_", segment).strip("_.") or "_"
