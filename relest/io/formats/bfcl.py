"""The Berkeley Function Calling Leaderboard's score files: a line of totals, then one line per failure."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path

from relest.exceptions import InputError
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import ParsedLog, create_log_format
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import open_json_stream, read_first_record
from relest.io.formats.log_summary import parse_item_count, verify_count, verify_mean

_FILENAME = re.compile(r"BFCL_v\d+_(?P<category>.+)_score\.json(\.\w+)?")
_TOTAL_KEYS = {"accuracy", "correct_count", "total_count"}


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    """Other files with these keys are rows of counts."""
    if not read_first_record(file, context).keys() >= _TOTAL_KEYS:
        return False
    with open_json_stream(file, context.options) as stream:
        second_record = next(islice(stream.iter_records(), 1, None), None)
    has_failures = isinstance(second_record, dict) and "total_count" not in second_record
    return has_failures or _FILENAME.fullmatch(Path(file.name).name) is not None


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    match = _FILENAME.fullmatch(Path(file.name).name)
    task = match["category"] if match else ""
    with open_json_stream(file, context.options) as stream:
        rows = stream.iter_records()
        totals = next(rows)
        failures = Counter(str(row["id"]) for row in rows if row.get("valid") is not True)
    item_count, correct_count = parse_item_count(file, totals, "total_count"), totals["correct_count"]
    verify_count(file, "failures", failures.total(), item_count - correct_count)
    verify_mean(file, context.options, "valid", correct_count / item_count, totals["accuracy"])
    # Passing ids are not listed. Runs of one category still pair, if each failing id has one index in all.
    failed_indices = {
        context.item_registry.assign_index((task, item_count), (item_id, occurrence))
        for item_id, count in failures.items()
        for occurrence in range(count)
    }
    if max(failed_indices, default=0) >= item_count:
        raise InputError(
            f"{file.name} and the files before it list over {item_count:,} distinct failures of "
            f"{item_count:,} items, so they are not runs of one test set."
        )
    records = [
        {"id": f"{index + 1} of {item_count}", "valid": index not in failed_indices, "task": task}
        for index in range(item_count)
    ]
    return ParsedLog(records, LogMetadata("valid", task, has_task_name=bool(match)), "BFCL scores")


BFCL_FORMAT = create_log_format("BFCL", _is_log, _parse_log)
