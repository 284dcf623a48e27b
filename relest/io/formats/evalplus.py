"""EvalPlus's results: for each task, the status of each sample on the base tests and on the added tests."""

from collections.abc import Iterator
from itertools import zip_longest
from statistics import fmean
from typing import Any

from relest.exceptions import InputError, format_list, quote_text
from relest.io.formats.base import LogMetadata, ReaderContext
from relest.io.formats.evaluation_log import ParsedLog, create_log_format
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import Record, open_json_stream
from relest.io.formats.log_summary import average_groups, verify_count, verify_mean

_SIGNATURE = (
    r'\s*\{\s*("date":\s*"[^"]*",\s*"hash":\s*"\w*",\s*"eval":'
    r'|("(date|hash)":\s*"[^"]*",\s*)*"eval":\s*\{\s*"[^"]+":.*?"(base_status|base_fail_tests|nfiles)":)'
)
_OUTCOMES: dict[Any, bool | None] = {
    None: None,
    **{"pass": True, "fail": False, "timeout": False},
    **{"success": True, "failed": False, "timed out": False},  # until version 0.2.0
}


def _is_log(file: LocalFile, context: ReaderContext) -> bool:
    return file.matches_text_prefix(_SIGNATURE, context.options)


def _parse_log(file: LocalFile, context: ReaderContext) -> ParsedLog:
    records: list[Record] = []
    header: Record = {}
    with open_json_stream(file, context.options) as stream:
        for key in stream.iter_keys():
            if key == "eval":
                for task_id in stream.iter_keys():
                    records += _iter_records(task_id, stream.read_value(), file)
            else:
                header[key] = stream.read_value()
    has_plus_tests = any(record["plus_status"] is not None for record in records)
    for suite in ("base", "plus") if has_plus_tests else ():
        column = f"{suite}_status"
        means = average_groups((record["id"], bool(record[column])) for record in records)
        declared_value = header.get("pass_at_k", {}).get(suite, {}).get("pass@1")
        verify_mean(file, context.options, column, fmean(means.values()), declared_value)
    has_trials = len({record["id"] for record in records}) < len(records)
    metadata = LogMetadata("plus_status" if has_plus_tests else "base_status", has_trials=has_trials)
    return ParsedLog(records, metadata, "EvalPlus results")


def _iter_records(task_id: str, samples: Any, file: LocalFile) -> Iterator[Record]:
    """As in EvalPlus's pass@k, a sample passes the added tests only if it passes the base tests too."""
    if isinstance(samples, dict):  # until version 0.2.0: a [status, details] pair for each sample
        verify_count(file, f"samples of {task_id}", len(samples["base"]), samples["nfiles"])
        pairs = zip_longest(samples["base"], samples.get("plus") or (), fillvalue=[None])
        statuses = [(base[0], plus[0]) for base, plus in pairs]
    else:
        statuses = [(sample["base_status"], sample.get("plus_status")) for sample in samples]
    for base_status, plus_status in statuses or [(None, None)]:
        if unknown_statuses := {base_status, plus_status} - _OUTCOMES.keys():
            raise InputError(
                f"{file.name}: a status of {quote_text(task_id)} must be pass, fail or timeout, got "
                f"{format_list(unknown_statuses)}."
            )
        yield {
            "id": task_id,
            "task_id": task_id,
            "base_status": _OUTCOMES[base_status],
            "plus_status": None if plus_status is None else _OUTCOMES[base_status] and _OUTCOMES[plus_status],
        }


EVALPLUS_FORMAT = create_log_format("EvalPlus", _is_log, _parse_log)
