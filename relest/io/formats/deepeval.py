"""deepeval's test runs: one record per test case."""

import re
from collections import Counter
from collections.abc import Iterator

from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import (
    MAX_TEXT_LENGTH,
    ParsedLog,
    create_log_format,
    fill_missing_keys,
    get_requested_keys,
    make_incomplete_run_error,
    select_short_values,
)
from relest.io.formats.files import LocalFile
from relest.io.formats.item_identity import hash_content
from relest.io.formats.json_records import JsonStream, Record, open_json_stream
from relest.io.formats.log_summary import verify_count

_SIGNATURE = (
    r'\s*\{\s*("testRunData":\s*\{\s*)?("testFile":[^\[]*)?'
    r'"testCases":\s*\[\s*(\{\s*"name":\s*"([^"\\]|\\.)*",\s*"input":|\],\s*"conversationalTestCases")'
)
_DEFAULT_NAME = re.compile(r"(conversational_)?test_case_\d+")


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return file.matches_text_prefix(_SIGNATURE, context.options)


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    requested_keys, totals = get_requested_keys(context.options), Counter[str]()
    with open_json_stream(file, context.options) as stream:
        records = [_build_record(case, requested_keys) for case in _iter_cases(stream, totals)]
    if not totals:  # deepeval saves after each case, and writes the totals at the end
        raise make_incomplete_run_error(file, "it has no totals")
    if len(records) < totals.total():
        raise make_incomplete_run_error(file, f"it has {len(records):,} of {totals.total():,} test cases")
    passed_count = sum(record["success"] is True for record in records)
    verify_count(file, "passed test cases", passed_count, totals.get("testPassed"))
    fill_missing_keys(records)
    _assign_ids(records)
    has_trials = len({record["id"] for record in records}) < len(records)
    metadata = LogMetadata("success", has_trials=has_trials, pools_trials=True)
    return ParsedLog(records, metadata, "a deepeval test run", has_positional_ids=True)


def _assign_ids(records: list[Record]) -> None:
    """Give each distinct test one id, in place.

    A case without a name is named after its position, or after the pytest function that runs it. So equal
    names may be distinct tests, and distinct default names may be trials of one.
    """
    ids: dict[tuple[str, str], str] = {}
    name_counts = Counter[str]()
    for record in records:
        name = record["id"]
        key = "" if _DEFAULT_NAME.fullmatch(name) else name, record["content"]
        if key not in ids:
            name_counts[name] += 1
            ids[key] = name if name_counts[name] == 1 else f"{name} #{name_counts[name]}"
        record["id"] = ids[key]


def _iter_cases(stream: JsonStream, totals: Counter[str]) -> Iterator[Record]:
    """Yield the test cases, and store the run's passed and failed counts in `totals`."""
    for key in stream.iter_keys():
        if key == "testRunData":
            yield from _iter_cases(stream, totals)
        elif key in ("testCases", "conversationalTestCases"):
            yield from stream.iter_array()
        else:
            value = stream.read_value()
            if key in ("testPassed", "testFailed") and isinstance(value, int):
                totals[key] = value


def _build_record(case: Record, requested_keys: set[str]) -> Record:
    metrics = case.get("metricsData") or []
    # One metric's error leaves the outcome unknown only if no other metric failed. A flaky one never decides.
    has_failed_metric = any(
        metric.get("success") is False and not (metric.get("error") or metric.get("flaky"))
        for metric in metrics
    )
    has_error = any(metric.get("error") for metric in metrics)
    has_failed_call = has_error and not (case.get("success") or has_failed_metric)
    user_turns = [turn.get("content") for turn in case.get("turns") or () if turn.get("role") == "user"]
    question = case.get("input") or case.get("scenario") or user_turns
    return {
        **{metric["name"]: None if metric.get("error") else metric.get("success") for metric in metrics},
        **{key: case[key] for key in requested_keys & case.keys()},
        "id": case["name"],
        "success": None if has_failed_call else case.get("success"),
        "expected": str(case.get("input") or "")[:MAX_TEXT_LENGTH],  # paired runs must agree on this column
        "content": hash_content([question, case.get("expectedOutput"), case.get("context")]),
        "metadata": select_short_values(case.get("metadata") or case.get("additionalMetadata")),
    }


DEEPEVAL_FORMAT = create_log_format("deepeval", _is_log, _parse_log)
